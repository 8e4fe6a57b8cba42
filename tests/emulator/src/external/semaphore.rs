//! Imported semaphores. Only streams signal them, and they order nothing for the race check.

use std::ffi::{c_int, c_uint, c_void};

use cuda_sys::{
    CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC, CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS,
    CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS, CUdevice, CUexternalSemaphore,
    CUexternalSemaphoreHandleType as Type, CUstream,
};

use super::{describe_object, take_descriptor};
use crate::objects::Object;
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, ensure, put};

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Binary,
    Counter,
    Key,
    NvSci,
}

struct Semaphore {
    family: Family,
    /// `None` while a binary semaphore is clear, or a mutex is held.
    value: Option<u64>,
}

impl Object for Semaphore {
    const WHAT: &'static str = "external semaphore";
}

struct Signal(Vec<(CUexternalSemaphore, u64)>);

struct Wait(Vec<(CUexternalSemaphore, u64)>);

impl Work for Signal {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        for &(handle, value) in &self.0 {
            run.state.object::<Semaphore, _>(handle)?.value = Some(value);
        }
        Ok(Progress::Done)
    }
}

impl Work for Wait {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        for &(handle, wanted) in &self.0 {
            let semaphore = run.state.object::<Semaphore, _>(handle)?;
            let is_ready = match semaphore.family {
                Family::Counter => semaphore.value >= Some(wanted),
                _ => semaphore.value == Some(wanted),
            };
            if !is_ready {
                return Ok(Progress::Blocked);
            }
        }
        for &(handle, _) in &self.0 {
            let semaphore = run.state.object::<Semaphore, _>(handle)?;
            if matches!(semaphore.family, Family::Binary | Family::Key) {
                semaphore.value = None;
            }
        }
        Ok(Progress::Done)
    }
}

/// What the parameters of signals and waits have in common.
struct Values {
    counter: u64,
    key: u64,
    fence: *mut c_void,
    /// The other fields, for the transcript.
    rest: String,
}

impl Call {
    pub(crate) unsafe fn cu_import_external_semaphore(
        &mut self,
        output: *mut CUexternalSemaphore,
        desc: *const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC,
    ) -> Answer {
        let context = self.current()?;
        // SAFETY: the API's contract.
        let desc = unsafe { desc.as_ref() }.ok_or(INVALID_VALUE)?;
        ensure(desc.flags == 0 && desc.reserved == [0; 16], INVALID_VALUE)?;
        let (family, value) = match desc.type_ {
            Type::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD
            | Type::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_WIN32
            | Type::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_WIN32_KMT => (Family::Binary, None),
            Type::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D11_KEYED_MUTEX
            | Type::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D11_KEYED_MUTEX_KMT => {
                (Family::Key, Some(0))
            }
            Type::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_NVSCISYNC => (Family::NvSci, None),
            _ => (Family::Counter, Some(0)),
        };
        // SAFETY: the API's contract, by which the type says what the union holds.
        unsafe {
            let object = match desc.type_ {
                Type::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD
                | Type::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD => {
                    take_descriptor(desc.handle.fd)
                }
                _ => describe_object(desc.handle.win32.handle, desc.handle.win32.name),
            }?;
            self.transcribe(format_args!("type {}, {object}", desc.type_.0));
            put(
                output,
                self.objects
                    .insert(Some(context), Semaphore { family, value }),
            )
        }
    }

    pub(crate) fn cu_destroy_external_semaphore(
        &mut self,
        semaphore: CUexternalSemaphore,
    ) -> Answer {
        self.destroy_object::<Semaphore, _>(semaphore).map(drop)
    }

    pub(crate) unsafe fn cu_signal_external_semaphores_async(
        &mut self,
        semaphores: *const CUexternalSemaphore,
        params: *const CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS,
        count: c_uint,
        stream: CUstream,
    ) -> Answer {
        // SAFETY: the API's contract.
        let signals = (0..count as usize).map(|index| unsafe {
            let (raw, flags) = ((*params.add(index)).params, (*params.add(index)).flags);
            let values = Values {
                counter: raw.fence.value,
                key: raw.keyedMutex.key,
                fence: raw.nvSciSync.fence,
                rest: format!("flags {flags}"),
            };
            self.choose_value(*semaphores.add(index), values)
        });
        let signals = signals.collect::<Answer<_>>()?;
        self.enqueue(stream, Signal(signals)).map(drop)
    }

    pub(crate) unsafe fn cu_wait_external_semaphores_async(
        &mut self,
        semaphores: *const CUexternalSemaphore,
        params: *const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS,
        count: c_uint,
        stream: CUstream,
    ) -> Answer {
        // SAFETY: the API's contract.
        let waits = (0..count as usize).map(|index| unsafe {
            let (raw, flags) = ((*params.add(index)).params, (*params.add(index)).flags);
            let values = Values {
                counter: raw.fence.value,
                key: raw.keyedMutex.key,
                fence: raw.nvSciSync.fence,
                rest: format!("{} ms, flags {flags}", raw.keyedMutex.timeoutMs),
            };
            self.choose_value(*semaphores.add(index), values)
        });
        let waits = waits.collect::<Answer<_>>()?;
        self.enqueue(stream, Wait(waits)).map(drop)
    }

    fn choose_value(
        &mut self,
        handle: CUexternalSemaphore,
        values: Values,
    ) -> Answer<(CUexternalSemaphore, u64)> {
        let value = match self.object::<Semaphore, _>(handle)?.family {
            Family::Binary => 1,
            Family::Counter => values.counter,
            Family::Key => values.key,
            Family::NvSci => values.fence as u64,
        };
        self.transcribe(format_args!("{value:#x}, {}", values.rest));
        Ok((handle, value))
    }

    pub(crate) fn cu_device_get_nv_sci_sync_attributes(
        &mut self,
        list: *mut c_void,
        device: CUdevice,
        flags: c_int,
    ) -> Answer {
        self.ensure_device(device)?;
        ensure(!list.is_null() && (1..4).contains(&flags), INVALID_VALUE)?;
        self.transcribe(format_args!("{list:?}, device {device}, flags {flags}"));
        Ok(())
    }
}
