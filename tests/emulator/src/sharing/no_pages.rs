//! Stands in for `pages` where there are no files in memory.

use std::ffi::c_int;

use crate::state::{Answer, NOT_SUPPORTED};

pub(super) struct Pages {
    pub(super) bytes: usize,
    pub(super) label: String,
}

pub(super) struct Window {
    pub(super) start: *mut u8,
}

impl Pages {
    pub(super) fn new(_: String, _: usize) -> Answer<Self> {
        Err(NOT_SUPPORTED)
    }

    pub(super) fn from_descriptor(_: usize) -> Answer<Self> {
        Err(NOT_SUPPORTED)
    }

    pub(super) fn descriptor(&self) -> Answer<c_int> {
        Err(NOT_SUPPORTED)
    }

    pub(super) fn ticket(&self) -> [u64; 8] {
        [0; 8]
    }

    pub(super) fn from_ticket(_: [u64; 8]) -> Answer<Self> {
        Err(NOT_SUPPORTED)
    }
}

impl Window {
    pub(super) fn reserve(_: usize) -> Answer<Self> {
        Err(NOT_SUPPORTED)
    }

    pub(super) fn show(&self, _: usize, _: usize, _: Option<&Pages>) -> Answer {
        Err(NOT_SUPPORTED)
    }
}
