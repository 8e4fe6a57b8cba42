//! Finding functions by their names in cuda.h, as NVIDIA's own libraries do.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use cuda_sys::{
    CUdriverProcAddress_flags as Flags, CUdriverProcAddressQueryResult as Found, CUresult, Export,
    Version,
};

use crate::entry;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure, put};

/// Whether `export` is `symbol` itself, or `symbol` with a suffix such as `_v2`.
fn is_variant_of(export: Export, symbol: &[u8]) -> bool {
    let suffix = export.name().as_bytes().strip_prefix(symbol);
    matches!(suffix, Some([] | [b'_', b'v', b'0'..=b'9']))
}

impl Call {
    /// The newest variant of `symbol` that a program for CUDA `version` knows, or why there is none.
    ///
    /// # Safety
    /// `symbol` is null, or ends in NUL.
    unsafe fn look_up(
        &self,
        symbol: *const c_char,
        version: c_int,
        flags: u64,
    ) -> Answer<Result<Export, Found>> {
        let version = Version::from_raw(version.try_into().map_err(|_| INVALID_VALUE)?);
        ensure(
            !symbol.is_null() && version <= self.settings.version,
            INVALID_VALUE,
        )?;
        // The variants for which a null stream is the thread's own are not modelled.
        ensure(
            flags <= Flags::CU_GET_PROC_ADDRESS_LEGACY_STREAM.0.into(),
            NOT_SUPPORTED,
        )?;
        // SAFETY: the caller's promise.
        let symbol = unsafe { CStr::from_ptr(symbol) }.to_bytes();
        let variants: Vec<_> = Export::all()
            .filter(|&export| is_variant_of(export, symbol) && self.settings.exports(export))
            .collect();
        let known = variants.iter().filter(|export| export.since() <= version);
        let newest = known.max_by_key(|export| (export.since(), export.name()));
        Ok(newest.copied().ok_or(if variants.is_empty() {
            Found::CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND
        } else {
            Found::CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
        }))
    }

    pub(crate) unsafe fn cu_get_proc_address(
        &mut self,
        symbol: *const c_char,
        function: *mut *mut c_void,
        version: c_int,
        flags: u64,
        status: *mut Found,
    ) -> Answer {
        // SAFETY: the API's contract, in which the status is optional.
        unsafe {
            let found = self.look_up(symbol, version, flags)?;
            let _ = put(
                status,
                found.err().unwrap_or(Found::CU_GET_PROC_ADDRESS_SUCCESS),
            );
            put(function, found.map_or(ptr::null_mut(), entry::address))
        }
    }

    pub(crate) unsafe fn cu_get_proc_address_v1(
        &mut self,
        symbol: *const c_char,
        function: *mut *mut c_void,
        version: c_int,
        flags: u64,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe {
            let found = self.look_up(symbol, version, flags)?;
            put(function, found.map_or(ptr::null_mut(), entry::address))?;
            ensure(found.is_ok(), CUresult::CUDA_ERROR_NOT_FOUND)
        }
    }
}
