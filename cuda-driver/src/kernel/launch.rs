//! Queues kernels.

use std::ffi::c_void;
use std::{iter, ptr};

use cuda_sys::{CUlaunchAttribute, CUstream};

use super::check::with_array;
use super::{Arguments, Function, LaunchAttribute, LaunchConfig, explained};
use crate::base::error::{Error, Result};
use crate::engine::order::Usage;
use crate::engine::stream::Stream;

/// # Launching kernels
impl Stream {
    /// Queues a kernel launch. It runs after any work on other streams that conflicts with its
    /// arguments.
    ///
    /// The arguments are a tuple. Pass `&buffer` for memory that the kernel reads, `&mut buffer`
    /// for memory that it writes, and a [`Pod`](crate::Pod) value to copy it. The buffers and the
    /// module may be dropped right after the call.
    ///
    /// ```
    /// # let emulator = cuda_emulator::install()?;
    /// # emulator.register_kernel("scale", |launch| {
    /// #     let (data, factor, len) = (launch.argument(0)?, launch.argument::<f32>(1)?, launch.argument(2)?);
    /// #     launch.slice_mut::<f32>(data, len)?.iter_mut().for_each(|x| *x *= factor);
    /// #     Ok(())
    /// # });
    /// # let ptx = ".version 7.4 .entry scale(.param .u64 data, .param .f32 factor, .param .u64 len) {}";
    /// use cuda_driver::{Device, LaunchConfig, Module, Stream};
    ///
    /// let context = Device::new(0)?.primary_context()?;
    /// let stream = Stream::new(&context)?;
    /// // extern "C" __global__ void scale(float* data, float factor, size_t len)
    /// let scale = Module::from_ptx(&context, ptx)?.function("scale")?;
    ///
    /// let mut data = stream.alloc_from_host(&[1.0f32, 2.0, 3.0])?;
    /// let len = data.len();
    /// // SAFETY: the kernel touches `len` elements of `data`.
    /// unsafe { stream.launch(&scale, LaunchConfig::for_elements(len), (&mut data, 2.0f32, len)) }?;
    /// assert_eq!(stream.to_vec(&data)?, [2.0, 4.0, 6.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the number or a size of the arguments differs from the
    /// kernel's signature, if `config` exceeds a limit, or if the kernel belongs to another
    /// context. [`Error::Unreachable`] for a buffer that the stream's device cannot address.
    /// [`Error::Busy`] if the host holds a conflicting [`ReadGuard`](crate::ReadGuard) or
    /// [`WriteGuard`](crate::WriteGuard) on a buffer. After an error, nothing is queued.
    ///
    /// # Safety
    /// - The arguments have the types that the kernel expects.
    /// - The kernel has no data race, and touches only its module's globals and the memory of its
    ///   arguments.
    /// - Of that memory, it writes only what was passed by `&mut` or declared with
    ///   [`Argument::writes`](super::Argument::writes).
    /// - During the call, no other thread makes the first lookup of a
    ///   [global](crate::Module::global) that the kernel uses.
    #[doc(alias("cuLaunchKernel", "cuLaunchCooperativeKernel"))]
    #[inline]
    pub unsafe fn launch(
        &self,
        function: &Function,
        config: LaunchConfig,
        arguments: impl Arguments,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_with(function, config, &[], arguments) }
    }

    /// Queues a kernel like [`launch`](Self::launch), with attributes that apply to this launch
    /// alone. Needs CUDA 11.8.
    ///
    /// # Safety
    /// The requirements of [`launch`](Self::launch) apply, and so do those that each
    /// [`LaunchAttribute`] states.
    #[doc(alias = "cuLaunchKernelEx")]
    #[inline]
    pub unsafe fn launch_with(
        &self,
        function: &Function,
        config: LaunchConfig,
        attributes: &[LaunchAttribute<'_>],
        arguments: impl Arguments,
    ) -> Result<()> {
        let config = &config;
        arguments.with_list(move |list| {
            function.prepare(self.context(), config, list, move |parameters, usages| {
                let parameters = parameters.as_mut_ptr();
                // SAFETY: the launch was checked, and the rest is the caller's promise.
                unsafe { self.launch_checked(function, config, attributes, parameters, usages) }
            })
        })
    }

    /// Not generic, so that a program has one copy of it however many signatures it launches.
    ///
    /// # Safety
    /// As [`launch_with`](Self::launch_with), for a checked launch.
    unsafe fn launch_checked(
        &self,
        function: &Function,
        config: &LaunchConfig,
        attributes: &[LaunchAttribute<'_>],
        parameters: *mut *mut c_void,
        usages: &[Usage<'_>],
    ) -> Result<()> {
        // SAFETY: the caller's promise, and a submission makes the context current.
        let enqueue = |stream| unsafe {
            if !attributes.is_empty() || config.cluster().is_some() {
                self.enqueue_extended(function, config, attributes, parameters)
            } else {
                enqueue_plain(function, config, parameters, stream)
            }
        };
        let launched = self.submit(usages, enqueue);
        launched.map_err(|error| refused(error, function, config))
    }

    /// # Safety
    /// As [`launch_with`](Self::launch_with), for a checked launch, with the context current.
    #[inline(never)]
    unsafe fn enqueue_extended(
        &self,
        function: &Function,
        config: &LaunchConfig,
        attributes: &[LaunchAttribute<'_>],
        parameters: *mut *mut c_void,
    ) -> Result<()> {
        let stream = self.queue().raw();
        let count = attributes.len() + config.raw_attributes().count();
        with_array(count, CUlaunchAttribute::default, |slots| {
            let own = attributes.iter().map(|attribute| attribute.to_raw(self));
            for (slot, raw) in iter::zip(&mut *slots, own.chain(config.raw_attributes().map(Ok))) {
                *slot = raw?;
            }
            if config.is_empty() {
                // Whoever waits for its events must still wait for the work before it.
                let mut events = attributes.iter().filter_map(LaunchAttribute::event);
                // SAFETY: each event is alive, and was checked to be of the stream's context.
                return events.try_for_each(|event| unsafe {
                    call!(cu_event_record(event.as_raw(), stream))
                });
            }
            let (raw, no_extra) = (config.to_raw(stream, slots), ptr::null_mut());
            // SAFETY: the caller's promise, and the attributes outlive the call.
            unsafe {
                call!(cu_launch_kernel_ex(
                    &raw,
                    function.as_raw(),
                    parameters,
                    no_extra
                ))
            }
        })
    }
}

/// # Safety
/// As [`Stream::launch`], for a checked launch, with the context current.
#[inline]
unsafe fn enqueue_plain(
    function: &Function,
    config: &LaunchConfig,
    parameters: *mut *mut c_void,
    stream: CUstream,
) -> Result<()> {
    let (grid, block, shared) = (config.grid(), config.block(), config.shared_memory() as u32);
    let (function, no_extra) = (function.as_raw(), ptr::null_mut());
    // SAFETY: the caller's promise.
    unsafe {
        if config.is_empty() {
            Ok(())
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

#[cold]
fn refused(error: Error, function: &Function, config: &LaunchConfig) -> Error {
    let (name, grid, block) = (function.name(), config.grid(), config.block());
    explained(error, || {
        format!("kernel `{name}`, {grid} blocks of {block} threads")
    })
}
