//! Context and stream settings, green contexts, tensor maps and diagnostics.

mod contexts;
mod device_query;
mod diagnostics;
mod green;
mod stream_ops;
mod streams;
mod tensor_map_rules;
mod tma;
mod versions;

use std::time::{Duration, Instant};

use cuda_driver::{Error, Result, Stream};

/// Asserts that `result` is an invalid argument whose message has `words`.
#[track_caller]
fn assert_invalid<T>(result: Result<T>, words: &str) {
    let error = cuda_tests::assert_err!(result, Error::InvalidArgument { .. });
    assert!(
        error.to_string().contains(words),
        "{words:?} is not in: {error}"
    );
}

/// Whether the stream's work ends within `limit`.
fn completes_within(stream: &Stream, limit: Duration) -> Result<bool> {
    let start = Instant::now();
    // The emulator runs work only when it is asked twice.
    while !(stream.is_complete()? || stream.is_complete()?) {
        if start.elapsed() > limit {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(true)
}

fn is_blocked(stream: &Stream) -> Result<bool> {
    Ok(!completes_within(stream, Duration::from_millis(5))?)
}

fn completes(stream: &Stream) -> Result<bool> {
    completes_within(stream, Duration::from_secs(10))
}
