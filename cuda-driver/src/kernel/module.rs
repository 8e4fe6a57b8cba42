//! Modules: code that is loaded into one context.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, ptr};

use cuda_sys::{CUmodule, CUmoduleLoadingMode, Export};

use super::code::Code;
use super::image::Image;
use super::signature::Signatures;
use super::{Function, Global, JitOptions, c_string, jit, unknown_name};
use crate::base::call::{Handle, available};
use crate::base::error::Result;
use crate::base::process;
use crate::engine::context::{Context, Cost, Lifespan};

raw_enum! {
    /// When the driver puts a module's kernels on the device. `CUDA_MODULE_LOADING` chooses it.
    pub enum LoadingMode: CUmoduleLoadingMode {
        /// When the module is loaded.
        Eager = CU_MODULE_EAGER_LOADING,
        /// When each kernel is first looked up.
        Lazy = CU_MODULE_LAZY_LOADING,
    }
}

/// Compiled kernels and global variables, loaded into one context.
///
/// Load a module from PTX or a binary image, look up a [`Function`] in it, and pass that to
/// [`Stream::launch`](crate::Stream::launch). With the feature `nvrtc`, `Module::compile` takes
/// CUDA C++ instead.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::{Device, LaunchConfig, Module, Stream};
///
/// // `nvcc --ptx` makes such text from: extern "C" __global__ void answer(int* out) { *out = 42; }
/// const PTX: &str = "
/// .version 7.4
/// .target sm_50
/// .address_size 64
/// .visible .entry answer(.param .u64 out) {
///     .reg .b64 %rd<1>;
///     ld.param.u64 %rd0, [out];
///     st.global.u32 [%rd0], 42;
///     ret;
/// }";
///
/// let context = Device::new(0)?.primary_context()?;
/// let answer = Module::from_ptx(&context, PTX)?.function("answer")?;
///
/// let stream = Stream::new(&context)?;
/// let mut out = stream.alloc::<i32>(1)?;
/// // SAFETY: the kernel's one thread writes one element of `out`.
/// unsafe { stream.launch(&answer, LaunchConfig::new(1, 1), (&mut out,)) }?;
/// assert_eq!(stream.to_vec(&out)?, [42]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A clone is another handle to the same module. The module stays loaded while one of its
/// [`Function`]s or [`Global`]s, a queued launch or a graph needs it.
///
/// The driver waits for all work in the context when it loads or unloads code, so load modules
/// before the work starts. For the same reason, dropping the last handle does not unload the module
/// at once. The next [`Context::synchronize`], [`Context::trim`] or load does that.
#[derive(Clone)]
pub struct Module {
    raw: Handle<CUmodule>,
    pub(super) code: Arc<Code>,
    /// Then `code` is the library's, and unloads that.
    in_library: bool,
    log: Arc<str>,
}

/// # Loading code and looking up kernels
impl Module {
    /// Compiles PTX for the context's device, and loads it.
    ///
    /// # Errors
    /// [`Error::Compile`](crate::Error::Compile), with the compiler's log.
    #[doc(alias = "cuModuleLoadDataEx")]
    pub fn from_ptx(context: &Arc<Context>, ptx: &str) -> Result<Self> {
        Self::from_ptx_with(context, ptx, &JitOptions::new())
    }

    /// Compiles PTX with these compiler options, and loads it. Its errors are those of
    /// [`from_ptx`](Self::from_ptx).
    pub fn from_ptx_with(context: &Arc<Context>, ptx: &str, options: &JitOptions) -> Result<Self> {
        // SAFETY: the driver checks PTX by itself.
        unsafe { Self::load(context, &Image::ptx(ptx)?, options, None) }
    }

    /// Loads a cubin, a fatbin or PTX, told apart by their first bytes.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for an unknown format or a
    /// truncated image, which is never passed to the driver.
    /// [`Error::Compile`](crate::Error::Compile), with the compiler's log, if PTX does not compile.
    ///
    /// # Safety
    /// A binary image must be the output of NVIDIA's tools, possibly truncated. Only its sizes are
    /// checked.
    pub unsafe fn from_image(context: &Arc<Context>, image: &[u8]) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::from_image_with(context, image, &JitOptions::new()) }
    }

    /// Loads a cubin, a fatbin or PTX like [`from_image`](Self::from_image), and uses these options
    /// to compile any PTX.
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
        unsafe { Self::load(context, &Image::any(image)?, options, None) }
    }

    /// Loads a file that holds a cubin, a fatbin or PTX.
    ///
    /// # Errors
    /// [`Error::Io`](crate::Error::Io) if the file cannot be read,
    /// [`Error::InvalidFile`](crate::Error::InvalidFile) for an unknown format or a truncated
    /// image, and [`Error::Compile`](crate::Error::Compile) if PTX does not compile.
    ///
    /// # Safety
    /// A binary image must be the output of NVIDIA's tools, possibly truncated. Only its sizes are
    /// checked.
    pub unsafe fn from_file(context: &Arc<Context>, path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            Self::load(
                context,
                &Image::read(path.as_ref())?,
                &JitOptions::new(),
                None,
            )
        }
    }

    /// Loads a cubin, with the signatures from the PTX that it was made from.
    ///
    /// # Safety
    /// As [`from_image`](Self::from_image).
    pub(crate) unsafe fn from_cubin_of(
        context: &Arc<Context>,
        cubin: &[u8],
        signatures: Signatures,
    ) -> Result<Self> {
        let image = Image::any(cubin)?;
        // SAFETY: the caller's promise.
        unsafe { Self::load(context, &image, &JitOptions::new(), Some(signatures)) }
    }

    /// Without `signatures`, they are read from the image.
    ///
    /// # Safety
    /// The image is PTX, or a whole cubin or fatbin: the driver gets no length.
    unsafe fn load(
        context: &Arc<Context>,
        image: &Image,
        options: &JitOptions,
        signatures: Option<Signatures>,
    ) -> Result<Self> {
        let active = context.enter_relaxed()?;
        // Loading waits for the device anyway, so what was dropped earlier is released first.
        context.collect(&active, Cost::Synchronizing);
        let signatures = signatures.unwrap_or_else(|| Signatures::for_old_driver(image.as_ptx()));
        // SAFETY: the context is current, and the caller vouches for the image.
        let (raw, log) = unsafe { jit::load_module(image, options) }?;
        let log = log.into();
        Ok(Self {
            log,
            ..Self::owned(raw, context, signatures)
        })
    }

    pub(super) fn assemble(raw: Handle<CUmodule>, code: Arc<Code>, in_library: bool) -> Self {
        let log = Arc::default();
        Self {
            raw,
            code,
            in_library,
            log,
        }
    }

    fn owned(raw: Handle<CUmodule>, context: &Arc<Context>, signatures: Signatures) -> Self {
        // SAFETY: it runs once, when nothing uses the module.
        let unload = move || unsafe { call!(cu_module_unload(raw.get())) };
        Self::assemble(
            raw,
            Code::owned(context, signatures, Lifespan::Context, unload),
            false,
        )
    }

    /// Looks up the kernel with this name. A C++ kernel that is not `extern "C"` has a mangled
    /// name.
    ///
    /// # Errors
    /// An error with [`Status::NotFound`](crate::Status::NotFound) if there is no such kernel. Its
    /// message lists the nearest names that exist.
    #[doc(alias = "cuModuleGetFunction")]
    pub fn function(&self, name: &str) -> Result<Function> {
        match &self.code.kept_functions {
            Some(kept) => kept.find(self, name),
            None => self.look_up(name),
        }
    }

    pub(super) fn look_up(&self, name: &str) -> Result<Function> {
        let symbol = c_string("the kernel's name", name)?;
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the module is loaded, the name ends in NUL, and the result belongs to the module.
        unsafe {
            let raw = query!(cu_module_get_function(_, self.as_raw(), symbol.as_ptr()))
                .map_err(|error| unknown_name::explain(error, name, || self.names()))?;
            Function::new(raw, name, self.clone())
        }
    }

    /// All its kernels, in no particular order. For a binary image it needs CUDA 12.4.
    #[doc(alias("cuModuleEnumerateFunctions", "cuModuleGetFunctionCount"))]
    pub fn functions(&self) -> Result<Vec<Function>> {
        // Listed functions may not be loaded yet, and looking one up by name loads it.
        self.names()?
            .iter()
            .map(|name| self.function(name))
            .collect()
    }

    fn names(&self) -> Result<Vec<String>> {
        if let Some(names) = self.code.signatures.names() {
            return Ok(names.map(String::from).collect());
        }
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the module is loaded, and the list has room for `count` of its functions.
        unsafe {
            let count = query!(cu_module_get_function_count(_, self.as_raw()))?;
            let mut all = vec![ptr::null_mut(); count as usize];
            if count != 0 {
                call!(cu_module_enumerate_functions(
                    all.as_mut_ptr(),
                    count,
                    self.as_raw()
                ))?;
            }
            let name = |raw| super::driver_name(query!(cu_func_get_name(_, raw))?);
            all.into_iter().map(name).collect()
        }
    }

    /// Looks up the global variable with this name. The first lookup waits for the module's earlier
    /// launches, and its later launches run one at a time: see [`Global`].
    ///
    /// # Errors
    /// An error with [`Status::NotFound`](crate::Status::NotFound) if there is no such variable.
    /// [`Error::Busy`](crate::Error::Busy) for a first lookup while a graph uses the module.
    #[doc(alias = "cuModuleGetGlobal")]
    pub fn global(&self, name: &str) -> Result<Global> {
        // SAFETY: the module is loaded, and the pointers are valid for the call.
        unsafe {
            Global::look_up(&self.code, name, false, |address, bytes, name| {
                call!(cu_module_get_global(address, bytes, self.as_raw(), name))
            })
        }
    }

    /// The compiler's warnings and remarks. Empty if the driver had the code in its cache.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The context that it is loaded into.
    #[inline]
    pub fn context(&self) -> &Arc<Context> {
        self.code.context()
    }

    /// When this process's modules put their kernels on the device.
    #[doc(alias = "cuModuleGetLoadingMode")]
    pub fn loading_mode() -> Result<LoadingMode> {
        process::start()?;
        if !available(Export::cu_module_get_loading_mode) {
            // Lazy loading came with that function.
            return Ok(LoadingMode::Eager);
        }
        // SAFETY: the only pointer is the output.
        LoadingMode::from_raw(unsafe { query!(cu_module_get_loading_mode(_)) }?)
    }
}

/// # Raw handles
impl Module {
    /// The raw handle. This value keeps ownership of it.
    pub const fn as_raw(&self) -> CUmodule {
        self.raw.get()
    }

    /// Takes ownership of a raw module, and unloads it after the last drop. After an error the
    /// caller still owns it.
    ///
    /// # Safety
    /// `raw` is null, or a loaded module of `context` that nothing else will use or unload.
    #[doc(alias = "cuModuleUnload")]
    pub unsafe fn from_raw(raw: CUmodule, context: Arc<Context>) -> Result<Self> {
        let _active = context.enter()?;
        let raw = Handle::non_null(raw, "module")?;
        Ok(Self::owned(raw, &context, Signatures::default()))
    }

    /// Uses a raw module that other code owns, and never unloads it.
    ///
    /// # Safety
    /// `raw` is null, or a module of `context` that stays loaded until all handles made from the
    /// result are dropped and their work has finished. The caller orders any other use of its
    /// globals with that work.
    pub unsafe fn borrow_raw(raw: CUmodule, context: Arc<Context>) -> Result<Self> {
        let raw = Handle::non_null(raw, "module")?;
        Ok(Self::assemble(raw, Code::borrowed(&context), false))
    }

    /// Gives up ownership and returns the raw handle. The caller unloads it, after all other
    /// handles and queued work are done with it. A library's module still belongs to the library,
    /// and a static module to the context.
    pub fn into_raw(self) -> CUmodule {
        if !self.in_library {
            self.code.disown();
        }
        self.as_raw()
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("device", &self.context().device())
            .field("raw", &self.as_raw())
            .finish_non_exhaustive()
    }
}
