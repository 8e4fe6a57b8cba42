use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{fmt, mem};

use crate::generated::EXPORTS;
use crate::{Export, LoaderError, library};

type Resolver = Box<dyn Fn(&CStr) -> *mut c_void + Send + Sync>;

/// Marks a slot whose export the driver lacks. A null slot has not been looked up yet.
const MISSING: *mut c_void = ptr::without_provenance_mut(1);

/// The emulator's `cuEmulatorSetUsableBytes`, which takes a block's address and a size.
type SetUsableBytes = extern "C" fn(u64, usize);

static GLOBAL: OnceLock<Driver> = OnceLock::new();

/// A loaded CUDA driver, with one method for each of its C functions.
///
/// Such a method is called an *accessor*: it returns a pointer to the C function, which you then
/// call. It looks the function up in the driver's library on first use, and costs one atomic load
/// from then on. It returns [`LoaderError::MissingExport`] if the driver lacks the function.
///
/// Most programs get the driver from [`global`](Self::global). The accessors follow, grouped by
/// topic.
pub struct Driver {
    slots: Box<[AtomicPtr<c_void>; EXPORTS.len()]>,
    resolver: Resolver,
    origin: String,
    set_usable_bytes: Option<SetUsableBytes>,
}

/// # Loading a driver
impl Driver {
    /// The process's driver: the one [installed](Self::install), or else the one that
    /// [`load`](Self::load) finds.
    ///
    /// # Errors
    /// Those of [`load`](Self::load). A failure is not remembered, so a driver can still be
    /// installed after it.
    #[inline]
    pub fn global() -> Result<&'static Self, LoaderError> {
        match GLOBAL.get() {
            Some(driver) => Ok(driver),
            None => Self::load_global(),
        }
    }

    #[cold]
    fn load_global() -> Result<&'static Self, LoaderError> {
        Self::load().map(|driver| GLOBAL.get_or_init(|| driver))
    }

    /// Makes this the [process's driver](Self::global).
    ///
    /// # Errors
    /// [`LoaderError::AlreadyInstalled`] if the process has one.
    pub fn install(self) -> Result<&'static Self, LoaderError> {
        let mut ours = Some(self);
        let global = GLOBAL.get_or_init(|| ours.take().expect("initialised once"));
        match ours {
            None => Ok(global),
            Some(_) => Err(LoaderError::AlreadyInstalled {
                origin: global.origin.clone(),
            }),
        }
    }

    /// Opens the library that `CUDA_DRIVER_LIBRARY` names, or else the system's.
    ///
    /// # Errors
    /// [`LoaderError::LibraryNotFound`], with what was tried.
    pub fn load() -> Result<Self, LoaderError> {
        // SAFETY: the system and the environment are trusted, as they are for every shared library.
        unsafe { Self::from_first_of(library::candidates()) }
    }

    /// Opens the library at `path`. It is never unloaded.
    ///
    /// # Errors
    /// [`LoaderError::LibraryNotFound`] if it cannot be opened.
    ///
    /// # Safety
    /// The library must be sound to load, and implement the Driver API in what it exports.
    pub unsafe fn from_path(path: impl AsRef<Path>) -> Result<Self, LoaderError> {
        // SAFETY: the caller's promise.
        unsafe { Self::from_first_of(vec![path.as_ref().to_owned()]) }
    }

    /// A driver whose functions come from `resolver`, which gets an export's exact name and
    /// returns its address, or null. `origin` names the driver in messages.
    ///
    /// # Safety
    /// Each address must be a function that implements that export, until the process ends.
    pub unsafe fn from_resolver(
        origin: impl Into<String>,
        resolver: impl Fn(&CStr) -> *mut c_void + Send + Sync + 'static,
    ) -> Self {
        Self {
            slots: Box::new([const { AtomicPtr::new(ptr::null_mut()) }; EXPORTS.len()]),
            resolver: Box::new(resolver),
            origin: origin.into(),
            set_usable_bytes: None,
        }
    }

    /// For the emulator, which is told the true sizes of buffers that lie in larger blocks.
    #[doc(hidden)]
    pub fn with_usable_bytes(mut self, set: SetUsableBytes) -> Self {
        self.set_usable_bytes = Some(set);
        self
    }

    /// Tells an emulator how much of a block later kernels may use. A real driver is not called.
    #[doc(hidden)]
    #[inline]
    pub fn set_usable_bytes(address: u64, bytes: usize) {
        if let Some(set) = GLOBAL.get().and_then(|driver| driver.set_usable_bytes) {
            set(address, bytes);
        }
    }

    /// # Safety
    /// Each candidate that can be loaded is a CUDA driver.
    unsafe fn from_first_of(candidates: Vec<PathBuf>) -> Result<Self, LoaderError> {
        // SAFETY: the caller vouches for the candidates. A symbol is read as an address, or with
        // the type that the emulator gives it, and stays valid because the library is never unloaded.
        unsafe {
            let (library, path) = library::open_first(candidates)
                .map_err(|attempts| LoaderError::LibraryNotFound { attempts })?;
            let mut driver = Self::from_resolver(path.display().to_string(), |name| {
                let symbol = library.get::<*mut c_void>(name.to_bytes_with_nul());
                symbol.map_or(ptr::null_mut(), |address| *address)
            });
            let set = library.get::<SetUsableBytes>(b"cuEmulatorSetUsableBytes\0");
            driver.set_usable_bytes = set.ok().map(|function| *function);
            Ok(driver)
        }
    }

    /// Where the driver came from: its library's name or path, or its resolver's description.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The address of `export`, if the driver has it.
    #[inline]
    pub fn address(&self, export: Export) -> Option<NonNull<c_void>> {
        let address = self.slots[export.index()].load(Ordering::Acquire);
        if address > MISSING {
            NonNull::new(address)
        } else if address.is_null() {
            self.resolve(export)
        } else {
            None
        }
    }

    #[cold]
    fn resolve(&self, export: Export) -> Option<NonNull<c_void>> {
        let address = NonNull::new((self.resolver)(export.symbol()));
        self.slots[export.index()]
            .store(address.map_or(MISSING, NonNull::as_ptr), Ordering::Release);
        address
    }

    /// # Safety
    /// `F` is the function pointer type of `export`.
    #[inline]
    pub(crate) unsafe fn function<F: Copy>(&self, export: Export) -> Result<F, LoaderError> {
        match self.address(export) {
            // SAFETY: the resolver promised this export's function, and the caller its type.
            Some(address) => Ok(unsafe { mem::transmute_copy(&address) }),
            None => Err(LoaderError::MissingExport(export)),
        }
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver")
            .field("origin", &self.origin)
            .finish_non_exhaustive()
    }
}
