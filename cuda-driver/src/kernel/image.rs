//! Code as the driver takes it: by address alone, with no length.

use std::ffi::{CString, c_void};
use std::fs;
use std::path::Path;

use super::c_string;
use super::extents::{ELF_MAGIC, FATBIN_MAGIC, check_cubin, check_fatbin};
use crate::base::error::{Error, Result};

pub(super) enum Image {
    Ptx(CString),
    /// In words, because the driver reads its headers in place, and followed by zeros.
    Binary(Vec<u64>),
}

impl Image {
    pub(super) fn ptx(text: &str) -> Result<Self> {
        let text = text.trim_end_matches('\0');
        // The driver tells formats by their first bytes, and would trust a binary one's sizes.
        if text.starts_with(|first: char| first.is_control() && !first.is_whitespace()) {
            return Err(Error::invalid("this is a binary image, not PTX"));
        }
        // It also reads more of those bytes than a very short text has.
        c_string("the PTX", &format!("{text:<64}\n")).map(Self::Ptx)
    }

    /// A cubin, a fatbin or PTX.
    pub(super) fn any(bytes: &[u8]) -> Result<Self> {
        if bytes.starts_with(ELF_MAGIC) {
            check_cubin(bytes)?;
        } else if bytes.starts_with(FATBIN_MAGIC) {
            check_fatbin(bytes)?;
        } else {
            // What is left of a binary image's first bytes is no PTX either.
            let text = str::from_utf8(bytes)
                .ok()
                .filter(|_| bytes.len() >= FATBIN_MAGIC.len());
            let unknown = || Error::invalid("the image is not a cubin, a fatbin or PTX");
            return Self::ptx(text.ok_or_else(unknown)?);
        }
        let mut words = vec![0; bytes.len() / size_of::<u64>() + 2];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Ok(Self::Binary(words))
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(|error| Error::Io {
            path: Some(path.into()),
            error,
        })?;
        Self::any(&bytes).map_err(|error| Error::InvalidFile {
            path: path.into(),
            reason: error.to_string(),
        })
    }

    pub(super) fn as_ptr(&self) -> *const c_void {
        match self {
            Self::Ptx(text) => text.as_ptr().cast(),
            Self::Binary(words) => words.as_ptr().cast(),
        }
    }

    pub(super) fn as_ptx(&self) -> Option<&str> {
        match self {
            Self::Ptx(text) => text.to_str().ok(),
            Self::Binary(_) => None,
        }
    }
}
