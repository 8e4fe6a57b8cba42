//! Checks a launch, and queues it.

use std::ffi::c_void;
use std::{array, iter, mem, ptr};

use cuda_sys::{CUfunction, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUstream};

use super::{Argument, Arguments, Function, LaunchConfig};
use crate::order::{Access, Usage};
use crate::{Context, Error, Result, Stream};

impl Stream {
    /// Queues a kernel, after the work on other streams that conflicts with its arguments.
    ///
    /// The arguments are a tuple: `&buffer` is read, `&mut buffer` is written, and a
    /// [`Pod`](crate::Pod) value is copied. Buffers and the module may be dropped right afterwards.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the count or a size of the arguments differs from the kernel's
    /// signature, if `config` exceeds a limit, or if the kernel belongs to another context.
    /// [`Error::Unreachable`] for a buffer that the stream's device cannot address, and
    /// [`Error::Busy`] for one under a conflicting host guard. Nothing is queued then.
    ///
    /// # Safety
    /// The arguments have the types that the kernel expects. The kernel has no data race, and stays
    /// within its module's globals and the memory of its arguments, of which it writes only what
    /// was passed by `&mut` or declared with [`Argument::writes`].
    #[doc(alias("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel"))]
    #[inline]
    pub unsafe fn launch(
        &self,
        function: &Function,
        config: LaunchConfig,
        arguments: impl Arguments,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        arguments.with_list(|list| unsafe { self.launch_list(function, &config, list) })
    }

    unsafe fn launch_list(
        &self,
        function: &Function,
        config: &LaunchConfig,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        function.prepare(self.context(), config, arguments, |parameters, usages| {
            self.submit(usages, |stream| {
                if config.is_empty() {
                    return Ok(());
                }
                // SAFETY: the launch was checked, and the caller vouches for the kernel.
                unsafe { enqueue(function.as_raw(), config, parameters.as_mut_ptr(), stream) }
            })
        })
    }
}

impl Function {
    /// Checks a launch in `context`, and calls `f` with its `kernelParams` and all that it uses,
    /// the module included. After it, the shared memory fits a `u32`. The grid may be empty.
    #[inline]
    pub(crate) fn prepare<'a, R>(
        &'a self,
        context: &Context,
        config: &LaunchConfig,
        arguments: &[Argument<'a>],
        f: impl FnOnce(&mut [*mut c_void], &mut [Usage<'a>]) -> Result<R>,
    ) -> Result<R> {
        if **self.context() != *context {
            return Err(self.wrong_context(context));
        }
        self.check_config(config)?;
        self.check_sizes(arguments)?;
        let mut used = 1;
        for (allocation, _) in arguments.iter().flat_map(Argument::uses) {
            allocation.ensure_reachable(context)?;
            used += 1;
        }
        let code = &self.module().code.allocation;
        let mut uses = arguments.iter().flat_map(Argument::uses);
        let next_usage = || {
            let (allocation, access) = uses.next().unwrap_or((code, Access::Read));
            Usage::new(allocation, access)
        };
        let mut values = arguments.iter().filter_map(Argument::passed);
        let passed = values.clone().count();
        let next_value = || values.next().map_or(ptr::null_mut(), |(value, _)| value);
        with_array(passed, next_value, |parameters| {
            with_array(used, next_usage, |usages| f(parameters, usages))
        })
    }

    #[inline]
    fn check_sizes(&self, arguments: &[Argument<'_>]) -> Result<()> {
        let Some(parameters) = self.parameters() else {
            return Ok(());
        };
        let sizes = arguments.iter().filter_map(Argument::passed);
        let sizes = sizes.map(|(_, size)| size);
        let expected = parameters.iter().map(|parameter| parameter.size);
        if sizes.clone().eq(expected.clone()) {
            return Ok(());
        }
        Err(self.wrong_sizes(sizes.collect(), expected.collect()))
    }

    #[cold]
    fn wrong_sizes(&self, given: Vec<usize>, expected: Vec<usize>) -> Error {
        let difference =
            iter::zip(&given, &expected).position(|(given, expected)| given != expected);
        match difference.filter(|_| given.len() == expected.len()) {
            Some(index) => self.refuse(format_args!(
                "takes {} bytes for its argument at index {index}, and was given {}",
                expected[index], given[index]
            )),
            None => self.refuse(format_args!(
                "takes {} arguments (of {expected:?} bytes), and was given {} (of {given:?})",
                expected.len(),
                given.len()
            )),
        }
    }

    #[cold]
    fn wrong_context(&self, context: &Context) -> Error {
        if self.context().is_reset() || context.is_reset() {
            return Error::DeviceReset;
        }
        let (home, here) = (self.context().device(), context.device());
        self.refuse(format_args!(
            "is loaded in a context on {home}, and cannot run in another on {here}; load it there too"
        ))
    }
}

/// Calls `f` with the first `len` results of `next`, which lie on the stack unless they are very
/// many. `next` may be called more often than that.
#[inline]
fn with_array<T, R>(len: usize, mut next: impl FnMut() -> T, f: impl FnOnce(&mut [T]) -> R) -> R {
    let (mut few, mut many, mut rest): ([T; 8], [T; 80], Vec<T>);
    f(if len <= 8 {
        few = array::from_fn(|_| next());
        &mut few[..len]
    } else if len <= 80 {
        many = array::from_fn(|_| next());
        &mut many[..len]
    } else {
        rest = iter::repeat_with(next).take(len).collect();
        &mut rest
    })
}

impl LaunchConfig {
    /// The attributes that make it a cooperative or cluster launch, for kernel nodes too.
    pub(crate) fn raw_attributes(&self) -> impl Iterator<Item = CUlaunchAttribute> {
        // SAFETY: all zeros is the attribute that the driver ignores.
        let blank: CUlaunchAttribute = unsafe { mem::zeroed() };
        let cooperative = self.is_cooperative().then(|| {
            let mut raw = blank;
            raw.id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
            raw.value.cooperative = 1;
            raw
        });
        let cluster = self.cluster().map(|cluster| {
            let mut raw = blank;
            raw.id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            raw.value.clusterDim.x = cluster.x;
            raw.value.clusterDim.y = cluster.y;
            raw.value.clusterDim.z = cluster.z;
            raw
        });
        cooperative.into_iter().chain(cluster)
    }
}

/// # Safety
/// As [`Stream::launch`], for a launch that was checked, with its context current.
#[inline]
unsafe fn enqueue(
    function: CUfunction,
    config: &LaunchConfig,
    parameters: *mut *mut c_void,
    stream: CUstream,
) -> Result<()> {
    let (grid, block, shared) = (config.grid(), config.block(), config.shared_memory() as u32);
    let no_extra = ptr::null_mut();
    // SAFETY: the caller's promise.
    unsafe {
        if config.cluster().is_some() {
            let mut attributes = [mem::zeroed(); 2];
            iter::zip(&mut attributes, config.raw_attributes()).for_each(|(slot, raw)| *slot = raw);
            let raw = CUlaunchConfig {
                gridDimX: grid.x,
                gridDimY: grid.y,
                gridDimZ: grid.z,
                blockDimX: block.x,
                blockDimY: block.y,
                blockDimZ: block.z,
                sharedMemBytes: shared,
                hStream: stream,
                attrs: attributes.as_mut_ptr(),
                numAttrs: 2,
            };
            call!(cu_launch_kernel_ex(&raw, function, parameters, no_extra))
        } else if config.is_cooperative() {
            call!(cu_launch_cooperative_kernel(
                function, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream,
                parameters
            ))
        } else {
            call!(cu_launch_kernel(
                function, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream,
                parameters, no_extra
            ))
        }
    }
}
