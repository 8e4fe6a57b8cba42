//! The driver's log, and the texts of statuses.

use std::collections::{HashMap, VecDeque};
use std::ffi::{CStr, CString, c_char, c_uint, c_void};

use cuda_sys::{CUlogIterator, CUlogLevel, CUlogsCallback, CUlogsCallbackHandle, CUresult};

use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, put};

const KEPT_LINES: usize = 100;

#[derive(Default)]
struct Log {
    lines: VecDeque<String>,
    written: CUlogIterator,
}

struct Subscriber(CUlogsCallback, *mut c_void);

impl Object for Subscriber {
    const WHAT: &'static str = "log callback";
}

/// Never removed, since callers keep the pointers.
#[derive(Default)]
struct Texts(HashMap<String, CString>);

/// The number by which the driver's log names a thread.
fn thread_id() -> u64 {
    unsafe extern "system" {
        #[cfg_attr(windows, link_name = "GetCurrentThreadId")]
        safe fn pthread_self() -> std::ffi::c_ulong;
    }
    pthread_self() as _
}

impl State {
    fn log(&mut self, message: &str) {
        let log = self.area::<Log>();
        if log.lines.len() == KEPT_LINES {
            log.lines.pop_front();
        }
        let line = format!("[00:00:00.000][{}][CUDA][E] {message}\n", thread_id());
        log.lines.push_back(line);
        log.written += 1;
        for Subscriber(callback, data) in self.objects.all() {
            let (level, mut text) = (CUlogLevel::CU_LOG_LEVEL_ERROR, format!("{message}\0"));
            // SAFETY: the subscriber's promise, and the text has that length.
            callback.inspect(|callback| unsafe {
                callback(*data, level, text.as_mut_ptr().cast(), message.len())
            });
        }
    }

    /// The lines from `position` on, or all without one. The position moves past them.
    unsafe fn log_from(&mut self, position: *mut CUlogIterator, flags: c_uint) -> Answer<String> {
        ensure(flags == 0, INVALID_VALUE)?;
        let log = self.area::<Log>();
        // SAFETY: the API's contract.
        let start =
            unsafe { position.as_mut() }.map_or(0, |start| std::mem::replace(start, log.written));
        let known = log
            .lines
            .len()
            .saturating_sub(log.written.saturating_sub(start) as usize);
        Ok(log.lines.range(known..).map(String::as_str).collect())
    }

    unsafe fn put_constant(&mut self, output: *mut *const c_char, text: Option<String>) -> Answer {
        let text = text.ok_or(INVALID_VALUE)?;
        let texts = &mut self.area::<Texts>().0;
        let text = texts
            .entry(text)
            .or_insert_with_key(|text| CString::new(&**text).unwrap_or_default());
        // SAFETY: the caller's promise.
        unsafe { put(output, text.as_ptr()) }
    }
}

impl Call {
    /// As `ensure` with `INVALID_VALUE`, and a refusal is explained in the log.
    pub(crate) fn require(&mut self, holds: bool, explanation: &str) -> Answer {
        if !holds {
            let (code, name) = (INVALID_VALUE.0, INVALID_VALUE.name().unwrap_or_default());
            let conclusion = format!("Returning {code} ({name}) from {}", self.export);
            self.log(explanation);
            self.log(&conclusion);
        }
        ensure(holds, INVALID_VALUE)
    }

    pub(crate) unsafe fn cu_get_error_name(
        &mut self,
        status: CUresult,
        text: *mut *const c_char,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.put_constant(text, status.name().map(str::to_owned)) }
    }

    /// The name, in words.
    pub(crate) unsafe fn cu_get_error_string(
        &mut self,
        status: CUresult,
        text: *mut *const c_char,
    ) -> Answer {
        let words = |name: &str| {
            name.replace("CUDA_ERROR_", "")
                .replace('_', " ")
                .to_lowercase()
        };
        // SAFETY: the API's contract.
        unsafe { self.put_constant(text, status.name().map(words)) }
    }

    pub(crate) unsafe fn cu_logs_register_callback(
        &mut self,
        callback: CUlogsCallback,
        data: *mut c_void,
        handle: *mut CUlogsCallbackHandle,
    ) -> Answer {
        ensure(callback.is_some(), INVALID_VALUE)?;
        // SAFETY: the API's contract, in which the output is optional.
        let _ = unsafe {
            put(
                handle,
                self.objects.insert(None, Subscriber(callback, data)),
            )
        };
        Ok(())
    }

    pub(crate) fn cu_logs_unregister_callback(&mut self, handle: CUlogsCallbackHandle) -> Answer {
        self.destroy_object::<Subscriber, _>(handle).map(drop)
    }

    pub(crate) unsafe fn cu_logs_current(
        &mut self,
        position: *mut CUlogIterator,
        flags: c_uint,
    ) -> Answer {
        self.require(flags == 0, "flags must be 0")?;
        // SAFETY: the API's contract.
        unsafe { put(position, self.area::<Log>().written) }
    }

    pub(crate) unsafe fn cu_logs_dump_to_memory(
        &mut self,
        position: *mut CUlogIterator,
        buffer: *mut c_char,
        size: *mut usize,
        flags: c_uint,
    ) -> Answer {
        self.require(
            !buffer.is_null() && !size.is_null(),
            "the buffer and its size cannot be NULL",
        )?;
        // SAFETY: the API's contract, and the text fits with its NUL.
        unsafe {
            let text = self.log_from(position, flags)?;
            ensure(text.len() < *size, INVALID_VALUE)?;
            buffer.copy_from(text.as_ptr().cast(), text.len());
            put(buffer.add(text.len()), 0)?;
            put(size, text.len())
        }
    }

    pub(crate) unsafe fn cu_logs_dump_to_file(
        &mut self,
        position: *mut CUlogIterator,
        path: *const c_char,
        flags: c_uint,
    ) -> Answer {
        self.require(!path.is_null(), "the path cannot be NULL")?;
        // SAFETY: the API's contract.
        let (path, text) = unsafe { (CStr::from_ptr(path), self.log_from(position, flags)?) };
        std::fs::write(&*path.to_string_lossy(), text)
            .map_err(|_| CUresult::CUDA_ERROR_OPERATING_SYSTEM)
    }
}
