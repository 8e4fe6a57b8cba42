//! Core-dump settings. They are kept, and no dump is ever written.

use std::collections::HashMap;
use std::ffi::c_void;
use std::slice;

use cuda_sys::CUcoredumpSettings as Setting;

use crate::context::ContextId;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure};

/// The global values have no context.
#[derive(Default)]
struct Values(HashMap<(Option<ContextId>, Setting), Vec<u8>>);

/// The default value, and the most bytes that a value has.
fn describe(setting: Setting) -> Answer<(&'static [u8], usize)> {
    match setting {
        Setting::CU_COREDUMP_ENABLE_ON_EXCEPTION | Setting::CU_COREDUMP_ENABLE_USER_TRIGGER => {
            Ok((&[0], 1))
        }
        Setting::CU_COREDUMP_FILE => Ok((b"core.cuda.%h.%p\0", 1024)),
        Setting::CU_COREDUMP_PIPE => Ok((b"corepipe.cuda.%h.%p\0", 1024)),
        Setting::CU_COREDUMP_GENERATION_FLAGS => Ok((&[0; 4], 4)),
        _ => Err(NOT_SUPPORTED),
    }
}

impl State {
    /// Gives a new context the global settings.
    pub(crate) fn inherit_core_dump_settings(&mut self, context: ContextId) {
        let values = &mut self.area::<Values>().0;
        let global = values.iter().filter(|((owner, _), _)| owner.is_none());
        let copies = global.map(|(&(_, setting), value)| ((Some(context), setting), value.clone()));
        values.extend(copies.collect::<Vec<_>>());
    }

    /// The current context, unless the setting is only global.
    fn core_dump_owner(&mut self, setting: Setting) -> Answer<ContextId> {
        let global_only = [
            Setting::CU_COREDUMP_ENABLE_USER_TRIGGER,
            Setting::CU_COREDUMP_PIPE,
        ];
        ensure(!global_only.contains(&setting), INVALID_VALUE)?;
        self.current()
    }

    unsafe fn read_core_dump(
        &mut self,
        owner: Option<ContextId>,
        setting: Setting,
        value: *mut c_void,
        size: *mut usize,
    ) -> Answer {
        let (default, most) = describe(setting)?;
        // SAFETY: the API's contract.
        let size = unsafe { size.as_mut() }.ok_or(INVALID_VALUE)?;
        if value.is_null() {
            *size = most;
            return Ok(());
        }
        let bytes = self.area::<Values>().0.get(&(owner, setting));
        let bytes = bytes.map_or(default, Vec::as_slice);
        ensure(bytes.len() <= *size, INVALID_VALUE)?;
        // SAFETY: the API's contract, and the bytes fit.
        unsafe { value.copy_from(bytes.as_ptr().cast(), bytes.len()) };
        Ok(())
    }

    unsafe fn write_core_dump(
        &mut self,
        owner: Option<ContextId>,
        setting: Setting,
        value: *mut c_void,
        size: *mut usize,
    ) -> Answer {
        let (_, most) = describe(setting)?;
        // SAFETY: the API's contract.
        let size = unsafe { size.as_mut() }.ok_or(INVALID_VALUE)?;
        if value.is_null() {
            *size = most;
            return Ok(());
        }
        ensure((1..=most).contains(size), INVALID_VALUE)?;
        // SAFETY: the API's contract.
        let bytes = unsafe { slice::from_raw_parts(value.cast::<u8>(), *size) };
        self.area::<Values>()
            .0
            .insert((owner, setting), bytes.to_vec());
        Ok(())
    }
}

impl Call {
    pub(crate) unsafe fn cu_coredump_get_attribute(
        &mut self,
        setting: Setting,
        value: *mut c_void,
        size: *mut usize,
    ) -> Answer {
        let context = self.core_dump_owner(setting)?;
        // SAFETY: the API's contract.
        unsafe { self.read_core_dump(Some(context), setting, value, size) }
    }

    pub(crate) unsafe fn cu_coredump_get_attribute_global(
        &mut self,
        setting: Setting,
        value: *mut c_void,
        size: *mut usize,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.read_core_dump(None, setting, value, size) }
    }

    pub(crate) unsafe fn cu_coredump_set_attribute(
        &mut self,
        setting: Setting,
        value: *mut c_void,
        size: *mut usize,
    ) -> Answer {
        let context = self.core_dump_owner(setting)?;
        // SAFETY: the API's contract.
        unsafe { self.write_core_dump(Some(context), setting, value, size) }
    }

    pub(crate) unsafe fn cu_coredump_set_attribute_global(
        &mut self,
        setting: Setting,
        value: *mut c_void,
        size: *mut usize,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.write_core_dump(None, setting, value, size) }
    }
}
