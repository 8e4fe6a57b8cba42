//! Libraries: code that the driver holds for the whole process.

use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, ptr};

use cuda_sys::{CUlibrary, Export};

use super::code::Code;
use super::image::Image;
use super::signature::Signatures;
use super::{
    Global, JitOptions, LibraryGlobal, LibraryKernel, Module, c_string, explained, jit,
    unknown_name,
};
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::{Context, Cost, Lifespan};

/// Kernels and globals, loaded through the driver's library interface. Needs CUDA 12.0.
///
/// It serves the context that it was loaded for. Dropping it unloads it, once no module, function
/// or global of it, no queued launch and no graph needs it. The driver waits for the whole context
/// then, so while streams have work it is left to the next [`Context::synchronize`], trim or load.
///
/// ```
/// # cuda_emulator::install()?;
/// # let ptx = ".version 7.4\n.global .u32 limit = 7;\n.entry scale(.param .u64 data) {}";
/// use cuda_driver::{Device, Function, Library, Stream};
///
/// let context = Device::new(0)?.primary_context()?;
/// let library = Library::from_ptx(&context, ptx)?;
/// assert_eq!(library.kernel_count()?, 1);
/// assert_eq!(library.global("limit")?.load::<u32>(&Stream::new(&context)?)?, 7);
///
/// let scale: Function = library.kernel("scale")?.function()?;
/// drop(library); // `scale` keeps it loaded
/// assert_eq!(scale.name(), "scale");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Library {
    raw: Handle<CUlibrary>,
    pub(super) code: Arc<Code>,
}

impl Library {
    /// Compiles PTX for the context's device, and loads it.
    ///
    /// # Errors
    /// [`Error::Compile`], with the compiler's log.
    #[doc(alias = "cuLibraryLoadData")]
    pub fn from_ptx(context: &Arc<Context>, ptx: &str) -> Result<Self> {
        Self::from_ptx_with(context, ptx, &JitOptions::new())
    }

    /// As [`from_ptx`](Self::from_ptx), with settings for the compiler.
    pub fn from_ptx_with(context: &Arc<Context>, ptx: &str, options: &JitOptions) -> Result<Self> {
        // SAFETY: the driver checks PTX by itself.
        unsafe { Self::load(context, &Image::ptx(ptx)?, options) }
    }

    /// Loads a cubin, a fatbin or PTX, as [`Module::from_image`] does.
    ///
    /// # Safety
    /// As [`Module::from_image`].
    pub unsafe fn from_image(context: &Arc<Context>, image: &[u8]) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::from_image_with(context, image, &JitOptions::new()) }
    }

    /// As [`from_image`](Self::from_image), with settings for the compiler.
    ///
    /// # Safety
    /// As [`Module::from_image`].
    pub unsafe fn from_image_with(
        context: &Arc<Context>,
        image: &[u8],
        options: &JitOptions,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::load(context, &Image::any(image)?, options) }
    }

    /// Loads a file, as [`Module::from_file`] does.
    ///
    /// # Safety
    /// As [`Module::from_image`].
    pub unsafe fn from_file(context: &Arc<Context>, path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::load(context, &Image::read(path.as_ref())?, &JitOptions::new()) }
    }

    /// # Safety
    /// The image is PTX, or a whole cubin or fatbin: the driver gets no length.
    unsafe fn load(context: &Arc<Context>, image: &Image, options: &JitOptions) -> Result<Self> {
        let active = context.enter_relaxed()?;
        // Loading waits for the device anyway, so what was dropped earlier is released first.
        context.collect(&active, Cost::Synchronizing);
        let signatures = Signatures::for_old_driver(image.as_ptx());
        let (mut names, mut values) = options.to_raw();
        let (count, names, values) = (names.len() as u32, names.as_mut_ptr(), values.as_mut_ptr());
        let (code, no_names, no_values) = (image.as_ptr(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the caller vouches for the image, which the driver copies; options are numbers.
        let loaded = unsafe {
            query!(cu_library_load_data(
                _,
                code,
                names,
                values,
                count,
                no_names,
                no_values,
                0
            ))
            .and_then(|raw| Self::adopt(raw, context, signatures))
        };
        // The driver compiles on first use, so this is where a broken image fails.
        let compiled = loaded.and_then(|library| library.module().map(|_| library));
        // SAFETY: the context is current, and the caller vouches for the image.
        compiled.map_err(|error| unsafe { jit::with_log_of_retry(error, image, options) })
    }

    /// # Safety
    /// `raw` is null or a library that nothing else will unload.
    unsafe fn adopt(
        raw: CUlibrary,
        context: &Arc<Context>,
        signatures: Signatures,
    ) -> Result<Self> {
        let raw = Handle::non_null(raw, "library")?;
        // SAFETY: it runs once, when nothing uses the library.
        let unload = move || unsafe { call!(cu_library_unload(raw.get())) };
        let code = Code::owned(context, signatures, Lifespan::Process, unload);
        Ok(Self { raw, code })
    }

    /// Takes over a library, to use it in `ctx` and unload it. On an error it stays the caller's.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a null handle.
    ///
    /// # Safety
    /// `handle` is null, or a live library that nothing else will use or unload.
    #[doc(alias = "cuLibraryUnload")]
    pub unsafe fn from_raw(handle: CUlibrary, ctx: Arc<Context>) -> Result<Self> {
        let _active = ctx.enter()?;
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(handle, &ctx, Signatures::default()) }
    }

    /// Uses a library that somebody else unloads.
    ///
    /// # Safety
    /// `handle` is null, or a live library until our handles are gone and our work is done. Any
    /// other use of its globals is ordered with ours.
    pub unsafe fn borrow_raw(handle: CUlibrary, ctx: Arc<Context>) -> Result<Self> {
        let raw = Handle::non_null(handle, "library")?;
        let code = Code::borrowed(&ctx);
        Ok(Self { raw, code })
    }

    /// The raw handle, which stays ours.
    pub const fn as_raw(&self) -> CUlibrary {
        self.raw.get()
    }

    /// Leaves unloading to the caller, who must wait until other handles and work are done with
    /// it. If the device has been reset, it is unloaded already.
    pub fn into_raw(self) -> CUlibrary {
        self.code.disown();
        self.as_raw()
    }

    /// The kernel with this name.
    ///
    /// # Errors
    /// [`Status::NotFound`].
    #[doc(alias = "cuLibraryGetKernel")]
    pub fn kernel(&self, name: &str) -> Result<LibraryKernel<'_>> {
        let symbol = c_string("the kernel's name", name)?;
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the library is loaded, and the name ends in NUL.
        let raw = unsafe { query!(cu_library_get_kernel(_, self.as_raw(), symbol.as_ptr())) }
            .map_err(|error| unknown_name::explain(error, name, || self.names()))?;
        LibraryKernel::new(raw, name.into(), self)
    }

    fn names(&self) -> Result<Vec<String>> {
        match self.code.signatures.names() {
            Some(names) => Ok(names.map(String::from).collect()),
            None => Ok(self
                .kernels()?
                .iter()
                .map(|kernel| kernel.name().into())
                .collect()),
        }
    }

    /// How many kernels it has. For a binary image it needs CUDA 12.4.
    #[doc(alias = "cuLibraryGetKernelCount")]
    pub fn kernel_count(&self) -> Result<usize> {
        let _active = self.context().enter_relaxed()?;
        if let Some(names) = self.code.signatures.names() {
            return Ok(names.len());
        }
        // SAFETY: the library is loaded, and the only pointer is the output.
        Ok(unsafe { query!(cu_library_get_kernel_count(_, self.as_raw())) }? as usize)
    }

    /// All its kernels, in no particular order. For a binary image it needs CUDA 12.4.
    #[doc(alias = "cuLibraryEnumerateKernels")]
    pub fn kernels(&self) -> Result<Vec<LibraryKernel<'_>>> {
        if let Some(names) = self.code.signatures.names() {
            return names.map(|name| self.kernel(name)).collect();
        }
        let _active = self.context().enter_relaxed()?;
        let mut all = vec![ptr::null_mut(); self.kernel_count()?];
        let count = all.len() as u32;
        // SAFETY: the library is loaded, and the list has room for `count` of its kernels.
        unsafe {
            if count != 0 {
                call!(cu_library_enumerate_kernels(
                    all.as_mut_ptr(),
                    count,
                    self.as_raw()
                ))?;
            }
            all.into_iter()
                .map(|raw| LibraryKernel::named_by_driver(raw, self))
                .collect()
        }
    }

    /// Its module in its context. That keeps the library loaded, and is unloaded with it.
    #[doc(alias = "cuLibraryGetModule")]
    pub fn module(&self) -> Result<Module> {
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the library is loaded, and the only pointer is the output.
        let raw = unsafe { query!(cu_library_get_module(_, self.as_raw())) }?;
        Ok(Module::assemble(
            Handle::non_null(raw, "module")?,
            self.code.clone(),
            true,
        ))
    }

    /// The variable with this name, as [`Module::global`] finds it.
    #[doc(alias = "cuLibraryGetGlobal")]
    pub fn global(&self, name: &str) -> Result<LibraryGlobal<'_>> {
        // SAFETY: the library is loaded, and the pointers are valid for the call.
        let global = unsafe {
            Global::look_up(&self.code, name, false, |address, bytes, name| {
                call!(cu_library_get_global(address, bytes, self.as_raw(), name))
            })
        };
        Ok(LibraryGlobal(global?, PhantomData))
    }

    /// As [`global`](Self::global), for a `__managed__` variable.
    #[doc(alias = "cuLibraryGetManaged")]
    pub fn managed(&self, name: &str) -> Result<LibraryGlobal<'_>> {
        // SAFETY: as in `global`, and this call finds only managed variables.
        let global = unsafe {
            Global::look_up(&self.code, name, true, |address, bytes, name| {
                call!(cu_library_get_managed(address, bytes, self.as_raw(), name))
            })
        };
        Ok(LibraryGlobal(global?, PhantomData))
    }

    /// The address of a device function that was compiled to have the same one on every device.
    /// Kernels can call it while the library is loaded; the host cannot.
    ///
    /// # Errors
    /// [`Status::NotFound`].
    #[doc(alias = "cuLibraryGetUnifiedFunction")]
    pub fn unified_function(&self, symbol: &str) -> Result<*mut ()> {
        let name = c_string("the function's name", symbol)?;
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the library is loaded, and the name ends in NUL.
        let raw = unsafe {
            query!(cu_library_get_unified_function(
                _,
                self.as_raw(),
                name.as_ptr()
            ))
        }
        .map_err(invalid_as_not_found)
        .map_err(|error| explained(error, || format!("unified function `{symbol}`")))?;
        if raw.is_null() {
            return Err(Error::invalid(format!(
                "the driver gave a null address for `{symbol}`"
            )));
        }
        Ok(raw.cast())
    }

    /// The context that it serves.
    pub fn context(&self) -> &Arc<Context> {
        self.code.context()
    }
}

/// For a library with no unified function at all, the driver calls every name invalid.
fn invalid_as_not_found(error: Error) -> Error {
    match error.status() {
        Some(Status::InvalidValue) => {
            Error::from_call(Export::cu_library_get_unified_function, Status::NotFound)
        }
        _ => error,
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Library")
            .field("device", &self.context().device())
            .field("raw", &self.as_raw())
            .finish_non_exhaustive()
    }
}
