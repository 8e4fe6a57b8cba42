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
/// A library is used in the context that it was loaded for. Dropping it unloads it, once none of
/// its modules, functions or globals is alive and no queued launch or graph needs it. The driver
/// waits for the whole context when it unloads code. So if streams still have work, unloading is
/// put off until the next [`Context::synchronize`], [`Context::trim`] or load.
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

    /// Compiles PTX with these compiler options, and loads it. Its errors are those of
    /// [`from_ptx`](Self::from_ptx).
    pub fn from_ptx_with(context: &Arc<Context>, ptx: &str, options: &JitOptions) -> Result<Self> {
        // SAFETY: the driver checks PTX by itself.
        unsafe { Self::load(context, &Image::ptx(ptx)?, options) }
    }

    /// Loads a cubin, a fatbin or PTX, as [`Module::from_image`] does.
    ///
    /// # Safety
    /// A binary image must be the output of NVIDIA's tools, possibly truncated. Only its sizes are
    /// checked.
    pub unsafe fn from_image(context: &Arc<Context>, image: &[u8]) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::from_image_with(context, image, &JitOptions::new()) }
    }

    /// Loads a cubin, a fatbin or PTX, and uses these options to compile any PTX.
    ///
    /// # Safety
    /// A binary image must be the output of NVIDIA's tools, possibly truncated. Only its sizes are
    /// checked.
    pub unsafe fn from_image_with(
        context: &Arc<Context>,
        image: &[u8],
        options: &JitOptions,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::load(context, &Image::any(image)?, options) }
    }

    /// Loads a file that holds a cubin, a fatbin or PTX, as [`Module::from_file`] does.
    ///
    /// # Safety
    /// A binary image must be the output of NVIDIA's tools, possibly truncated. Only its sizes are
    /// checked.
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

    /// Takes ownership of a raw library, to use it in `ctx` and unload it on drop. After an error
    /// the caller still owns it.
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

    /// Uses a raw library that other code owns, and never unloads it.
    ///
    /// # Safety
    /// `handle` is null, or a library that stays loaded until all handles made from the result are
    /// dropped and their work has finished. The caller orders any other use of its globals with
    /// that work.
    pub unsafe fn borrow_raw(handle: CUlibrary, ctx: Arc<Context>) -> Result<Self> {
        let raw = Handle::non_null(handle, "library")?;
        let code = Code::borrowed(&ctx);
        Ok(Self { raw, code })
    }

    /// The raw handle. This value keeps ownership of it.
    pub const fn as_raw(&self) -> CUlibrary {
        self.raw.get()
    }

    /// Gives up ownership and returns the raw handle. The caller unloads it, after all other
    /// handles and queued work are done with it. If the device has been reset, it is already
    /// unloaded.
    pub fn into_raw(self) -> CUlibrary {
        self.code.disown();
        self.as_raw()
    }

    /// The kernel with this name.
    ///
    /// # Errors
    /// An error with [`Status::NotFound`] if there is no such kernel.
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

    /// Returns the library's module in its context. The module keeps the library loaded, and is
    /// unloaded with it.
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

    /// Looks up a `__device__` or `__constant__` variable, with the same effects as
    /// [`Module::global`].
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

    /// Looks up a `__managed__` variable, with the same effects as [`Module::global`].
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
    /// An error with [`Status::NotFound`] if there is no such function.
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

    /// The context that it was loaded for.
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
