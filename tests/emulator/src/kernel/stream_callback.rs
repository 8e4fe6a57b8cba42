//! Stream callbacks. Unlike host functions, they are also called after a fault, with its status.

use std::ffi::{c_uint, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use cuda_sys::{CUresult, CUstream, CUstreamCallback};

use super::host_call::HostCall;
use crate::state::{Answer, Call, INVALID_VALUE, ensure};

struct Pending {
    callback: unsafe extern "C" fn(CUstream, CUresult, *mut c_void),
    stream: CUstream,
    data: *mut c_void,
    called: AtomicBool,
}

// SAFETY: the API lets any thread pass the pointers back to the callback.
unsafe impl Send for Pending {}
// SAFETY: as above.
unsafe impl Sync for Pending {}

impl Pending {
    fn call_once(&self, status: CUresult) {
        if !self.called.swap(true, Ordering::AcqRel) {
            // SAFETY: the caller of the API vouched for the callback and its argument.
            unsafe { (self.callback)(self.stream, status, self.data) };
        }
    }
}

unsafe extern "C" fn on_success(pending: *mut c_void) {
    // SAFETY: the watching thread keeps it until this work is done.
    unsafe { &*pending.cast::<Pending>() }.call_once(CUresult::CUDA_SUCCESS);
}

impl Call {
    pub(crate) fn cu_stream_add_callback(
        &mut self,
        stream: CUstream,
        callback: CUstreamCallback,
        data: *mut c_void,
        flags: c_uint,
    ) -> Answer {
        ensure(flags == 0, INVALID_VALUE)?;
        let pending = Arc::new(Pending {
            callback: callback.ok_or(INVALID_VALUE)?,
            stream,
            data,
            called: AtomicBool::new(false),
        });
        let (function, data) = (on_success, Arc::as_ptr(&pending).cast_mut().cast());
        let (point, export) = (
            self.enqueue(stream, HostCall { function, data })?,
            self.export,
        );
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(2));
            let mut call = Call::new(export);
            while !call.advance(point.tick) {
                call.pause();
            }
            let fault = call.fault;
            drop(call);
            if let Some(status) = fault {
                pending.call_once(status);
            }
        });
        Ok(())
    }
}
