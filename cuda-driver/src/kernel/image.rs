//! Code as the driver takes it: by address alone, with no length.

use std::ffi::{CString, c_void};

use super::c_string;
use crate::{Error, Result};

pub(super) enum Image {
    Ptx(CString),
}

impl Image {
    pub(super) fn ptx(text: &str) -> Result<Self> {
        let text = text.trim_end_matches('\0');
        // The driver tells formats by their first bytes, and would trust a binary one's sizes.
        if text.starts_with(|first: char| first.is_control() && !first.is_whitespace()) {
            return Err(Error::invalid("this is a binary image, not PTX"));
        }
        c_string("the PTX", text).map(Self::Ptx)
    }

    pub(super) fn as_ptr(&self) -> *const c_void {
        match self {
            Self::Ptx(text) => text.as_ptr().cast(),
        }
    }

    pub(super) fn as_ptx(&self) -> Option<&str> {
        match self {
            Self::Ptx(text) => text.to_str().ok(),
        }
    }
}
