//! The kernels that this crate launches for its own fills and copies.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr;

use cuda_sys::{CUfunction, CUstream};

use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::{Active, Context, Lifespan};

/// A module with one kernel.
pub(crate) trait Source: Send + Sync + 'static {
    /// It ends in NUL.
    const PTX: &str;
    const NAME: &CStr;
}

/// A kernel that its context loads once, and keeps until its end.
pub(crate) struct Builtin<S>(Handle<CUfunction>, PhantomData<S>);

impl<S: Source> Builtin<S> {
    /// Loading may wait for the device, so this is called before a submission and not in it.
    pub(crate) fn of(context: &Context) -> Result<Self> {
        Self::if_possible(context)?.ok_or_else(|| Error::unsupported("compiling PTX"))
    }

    /// As [`of`](Self::of). `None` if the driver lacks its compiler for PTX, or may not use it.
    pub(crate) fn if_possible(context: &Context) -> Result<Option<Self>> {
        let active = context.enter()?;
        let loaded = context.extension(|| {
            Self::load(&active, context)
                .map(Some)
                .or_else(|error| match error.status() {
                    Some(Status::JitCompilerNotFound | Status::JitCompilationDisabled) => Ok(None),
                    _ => Err(error),
                })
        })?;
        Ok(Option::as_ref(&loaded).map(|loaded| Self(loaded.0, PhantomData)))
    }

    fn load(active: &Active<'_>, context: &Context) -> Result<Self> {
        let _relaxed = active.relax();
        // SAFETY: the image is PTX that ends in NUL, and the module lives as long as the context.
        let function = unsafe {
            let module = Handle::new(query!(cu_module_load_data(_, S::PTX.as_ptr().cast()))?);
            context.at_end(Lifespan::Context, move || {
                call!(cu_module_unload(module.get()))
            });
            query!(cu_module_get_function(_, module.get(), S::NAME.as_ptr()))?
        };
        Ok(Self(Handle::new(function), PhantomData))
    }

    /// # Safety
    /// The arguments are the bytes of the kernel's parameters, and the submission that gave `stream`
    /// orders all that the kernel touches with them.
    pub(crate) unsafe fn launch<const N: usize>(
        &self,
        blocks: u32,
        threads: u32,
        arguments: [&[u8]; N],
        stream: CUstream,
    ) -> Result<()> {
        let mut arguments = arguments.map(|bytes| bytes.as_ptr() as *mut c_void);
        let (function, arguments) = (self.0.get(), arguments.as_mut_ptr());
        // SAFETY: the caller's promise.
        unsafe {
            call!(cu_launch_kernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                arguments,
                ptr::null_mut()
            ))
        }
    }
}
