use std::ffi::CStr;
use std::fmt;

use crate::Version;
use crate::generated::EXPORTS;

/// Identifies one function that a driver's library may export. Each has a constant here, with the
/// same name as its accessor on [`Driver`](crate::Driver).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Export(pub(crate) u16);

impl Export {
    /// Every export that has an accessor.
    pub fn all() -> impl ExactSizeIterator<Item = Self> {
        (0..EXPORTS.len() as u16).map(Self)
    }

    /// The export with exactly this name, such as `cuMemAlloc_v2`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|export| export.symbol().to_bytes() == name.as_bytes())
    }

    /// The exact name in the driver's library, such as `cuMemAlloc_v2`.
    pub fn name(self) -> &'static str {
        self.symbol().to_str().unwrap_or_default()
    }

    /// The name of its accessor on [`Driver`](crate::Driver), such as `cu_mem_alloc`.
    pub fn accessor(self) -> &'static str {
        EXPORTS[self.index()].1
    }

    /// The first CUDA version that has it.
    pub fn since(self) -> Version {
        Version::from_raw(EXPORTS[self.index()].2)
    }

    /// Its position in [`Export::all`], for tables with an entry for each export.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn symbol(self) -> &'static CStr {
        EXPORTS[self.index()].0
    }
}

impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
