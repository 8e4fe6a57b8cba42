//! Dumps of the device's state after a fault, for cuda-gdb.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cuda_sys::{CUCoredumpGenerationFlags as Flags, CUcoredumpSettings as Setting, Version};

use super::c_path;
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::engine::context::Context;

/// The longest path that the driver keeps, with its NUL.
const PATH_BYTES: usize = 1024;

bitflags::bitflags! {
    /// What a core dump leaves out, and what happens after it is written.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct CoreDumpFlags: u32 {
        /// Leaves out the images of modules as they were before relocation.
        const SKIP_NONRELOCATED_IMAGES = Flags::CU_COREDUMP_SKIP_NONRELOCATED_ELF_IMAGES.0 as u32;
        /// Leaves out global memory, which is most of a dump.
        const SKIP_GLOBAL_MEMORY = Flags::CU_COREDUMP_SKIP_GLOBAL_MEMORY.0 as u32;
        /// Leaves out shared memory.
        const SKIP_SHARED_MEMORY = Flags::CU_COREDUMP_SKIP_SHARED_MEMORY.0 as u32;
        /// Leaves out local memory.
        const SKIP_LOCAL_MEMORY = Flags::CU_COREDUMP_SKIP_LOCAL_MEMORY.0 as u32;
        /// Leaves out constant memory.
        const SKIP_CONSTANT_MEMORY = Flags::CU_COREDUMP_SKIP_CONSTBANK_MEMORY.0 as u32;
        /// The process goes on after the dump, and calls report the fault.
        const SKIP_ABORT = Flags::CU_COREDUMP_SKIP_ABORT.0 as u32;
        // Flags of newer drivers survive a read and a write.
        const _ = !0;
    }
}

/// The core-dump settings of one context, or those that later contexts start with. They need
/// CUDA 12.1, and the driver's `CUDA_COREDUMP_*` environment variables override them.
///
/// **After writing a dump the driver aborts the process**, unless
/// [`CoreDumpFlags::SKIP_ABORT`] is set.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::diagnostics::{CoreDump, CoreDumpFlags};
///
/// let dump = CoreDump::global();
/// dump.set_file("fault.nvcudmp")?;
/// dump.set_flags(CoreDumpFlags::SKIP_GLOBAL_MEMORY | CoreDumpFlags::SKIP_ABORT)?;
/// dump.set_enabled(true)?;
///
/// let context = cuda_driver::Device::new(0)?.primary_context()?;
/// assert!(CoreDump::of(&context).is_enabled()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct CoreDump(Option<Arc<Context>>);

impl CoreDump {
    /// The settings that new contexts start with.
    #[doc(alias("cuCoredumpGetAttributeGlobal", "cuCoredumpSetAttributeGlobal"))]
    pub fn global() -> Self {
        Self(None)
    }

    /// The settings of `context`.
    #[doc(alias("cuCoredumpGetAttribute", "cuCoredumpSetAttribute"))]
    pub fn of(context: &Arc<Context>) -> Self {
        Self(Some(context.clone()))
    }

    /// Whether a fault writes a dump.
    pub fn is_enabled(&self) -> Result<bool> {
        Ok(self.read(Setting::CU_COREDUMP_ENABLE_ON_EXCEPTION)? != [0])
    }

    /// Sets whether a fault writes a dump.
    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        let setting = Setting::CU_COREDUMP_ENABLE_ON_EXCEPTION;
        self.write(setting, &mut [enabled.into()])
    }

    /// Where the dump goes.
    pub fn file(&self) -> Result<PathBuf> {
        self.read_path(Setting::CU_COREDUMP_FILE)
    }

    /// Sets where the dump goes. The driver replaces `%h`, `%p` and `%t` with the host, the process
    /// and the time.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a path with a NUL, or of more than 1023 bytes.
    pub fn set_file(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write_path(Setting::CU_COREDUMP_FILE, path.as_ref())
    }

    /// What the dump leaves out. Needs CUDA 12.5.
    pub fn flags(&self) -> Result<CoreDumpFlags> {
        let bits = u32::from_ne_bytes(self.read(flags_setting()?)?);
        Ok(CoreDumpFlags::from_bits_retain(bits))
    }

    /// Replaces the flags. Needs CUDA 12.5.
    pub fn set_flags(&self, flags: CoreDumpFlags) -> Result<()> {
        self.write(flags_setting()?, bytemuck::bytes_of_mut(&mut flags.bits()))
    }

    /// The path of the process's trigger pipe, or `None` unless it is
    /// [enabled](Self::enable_trigger_pipe).
    pub fn trigger_pipe() -> Result<Option<PathBuf>> {
        let global = Self::global();
        let enabled = global.read(Setting::CU_COREDUMP_ENABLE_USER_TRIGGER)? != [0];
        let pipe = enabled.then(|| global.read_path(Setting::CU_COREDUMP_PIPE));
        pipe.transpose()
    }

    /// Makes the driver create a pipe at `path`, and write a dump whenever something is written to
    /// it. Use it for kernels that hang. It applies to the whole process, and can be done only
    /// once.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a path with a NUL, or of more than 1023 bytes.
    pub fn enable_trigger_pipe(path: impl AsRef<Path>) -> Result<()> {
        let global = Self::global();
        global.write_path(Setting::CU_COREDUMP_PIPE, path.as_ref())?;
        global.write(Setting::CU_COREDUMP_ENABLE_USER_TRIGGER, &mut [1])
    }

    fn read_path(&self, setting: Setting) -> Result<PathBuf> {
        let bytes: [u8; PATH_BYTES] = self.read(setting)?;
        let bytes = CStr::from_bytes_until_nul(&bytes).map_or(&bytes[..], CStr::to_bytes);
        #[cfg(unix)]
        let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes);
        #[cfg(not(unix))]
        let path = String::from_utf8_lossy(bytes).into_owned();
        Ok(path.into())
    }

    fn write_path(&self, setting: Setting, path: &Path) -> Result<()> {
        let mut bytes = c_path(path)?.into_bytes_with_nul();
        if bytes.len() > PATH_BYTES {
            return Err(Error::invalid(format!(
                "a core dump's path has at most {} bytes, not {}",
                PATH_BYTES - 1,
                bytes.len() - 1
            )));
        }
        self.write(setting, &mut bytes)
    }

    fn read<const N: usize>(&self, setting: Setting) -> Result<[u8; N]> {
        #[repr(align(4))]
        struct Aligned<T>(T);

        process::start()?;
        let active = self.0.as_deref().map(Context::enter).transpose()?;
        let (mut bytes, mut size) = (Aligned([0; N]), N);
        let value: *mut c_void = bytes.0.as_mut_ptr().cast();
        // SAFETY: the value has `size` bytes, which is the size of the setting's type.
        unsafe {
            match active {
                Some(_) => call!(cu_coredump_get_attribute(setting, value, &mut size)),
                None => call!(cu_coredump_get_attribute_global(setting, value, &mut size)),
            }
        }?;
        Ok(bytes.0)
    }

    fn write(&self, setting: Setting, bytes: &mut [u8]) -> Result<()> {
        process::start()?;
        let active = self.0.as_deref().map(Context::enter).transpose()?;
        let (value, mut size) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: the `size` bytes are a value of the setting's type.
        unsafe {
            match active {
                Some(_) => call!(cu_coredump_set_attribute(setting, value, &mut size)),
                None => call!(cu_coredump_set_attribute_global(setting, value, &mut size)),
            }
        }
    }
}

fn flags_setting() -> Result<Setting> {
    Error::require_driver("a core-dump flag", Version::new(12, 5))?;
    Ok(Setting::CU_COREDUMP_GENERATION_FLAGS)
}
