//! Finds the driver's explanation of a call that has just failed on this thread.
//!
//! The log is read only after the failure, so a call that succeeds pays nothing. Its lines look like
//! `[time][thread][CUDA][E] message`, and those of a call end with `Returning 1 (NAME) from cuXxx`.

use std::ffi::c_char;
use std::ptr;

use cuda_sys::{CUresult, Driver, Export};

use crate::base::process;
use crate::base::status::Status;

/// More than the whole log, which has at most 25,600 bytes.
const DECLARED_BYTES: usize = 32 << 10;

/// The driver writes past the size that it is told, so it gets far more room than that.
const ALLOCATED_BYTES: usize = 3 * DECLARED_BYTES;

/// `None` if the driver has no log, or said nothing but the status.
pub(crate) fn explain(export: Export, status: Status) -> Option<Box<str>> {
    // Polling and the allocator expect the first two, and after the third no call is possible.
    if let Status::NotReady | Status::OutOfMemory | Status::Deinitialized = status {
        return None;
    }
    process::ensure_callable().ok()?;
    // Not through `call!`, whose failure would ask for an explanation.
    let function = Driver::global().and_then(Driver::cu_logs_dump_to_memory);
    let function = function.ok()?;
    // SAFETY: `dump` gives a buffer that is large enough, and null asks for the whole log.
    let log = dump(
        |buffer, size| match unsafe { function(ptr::null_mut(), buffer, size, 0) } {
            CUresult::CUDA_SUCCESS => Ok(()),
            _ => Err(()),
        },
    );
    find(&log.ok()?, thread_id(), export.name(), status)
}

/// The text that `call` has the driver write, given a buffer and its size.
pub(crate) fn dump<E>(
    call: impl FnOnce(*mut c_char, *mut usize) -> Result<(), E>,
) -> Result<String, E> {
    let (mut buffer, mut size) = (vec![0u8; ALLOCATED_BYTES], DECLARED_BYTES);
    call(buffer.as_mut_ptr().cast(), &mut size)?;
    Ok(text(&buffer[..size.min(ALLOCATED_BYTES)]).into_owned())
}

pub(crate) fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}

fn find(log: &str, thread: u64, call: &str, status: Status) -> Option<Box<str>> {
    let mut messages = log.lines().rev().filter_map(|line| message(line, thread));
    let (code, name) = conclusion(messages.next()?)?;
    if code != status.as_raw().0 || without_version(name) != without_version(call) {
        return None;
    }
    let mut lines: Vec<_> = messages
        .take_while(|message| conclusion(message).is_none())
        .collect();
    lines.reverse();
    (!lines.is_empty()).then(|| lines.join("; ").into())
}

/// The text of a line, if `thread` wrote it.
fn message(line: &str, thread: u64) -> Option<&str> {
    let (fields, text) = line.split_once("] ")?;
    (fields.split("][").nth(1)?.parse() == Ok(thread)).then(|| text.trim())
}

/// The status and the function that a call's last message names.
fn conclusion(message: &str) -> Option<(u32, &str)> {
    let (code, rest) = message.strip_prefix("Returning ")?.split_once(' ')?;
    Some((code.parse().ok()?, rest.rsplit_once(" from ")?.1))
}

fn without_version(name: &str) -> &str {
    name.split(['_', '.']).next().unwrap_or(name)
}

#[cfg(unix)]
fn thread_id() -> u64 {
    // SAFETY: always allowed.
    unsafe { libc::pthread_self() as usize as u64 }
}

#[cfg(windows)]
fn thread_id() -> u64 {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn GetCurrentThreadId() -> u32;
    }
    GetCurrentThreadId().into()
}
