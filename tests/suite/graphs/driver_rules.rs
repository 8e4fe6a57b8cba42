//! The driver's own rules of capture, which hold the emulator to what a GPU does.

use std::ptr;

use cuda_driver::{Event, Stream};
use cuda_sys::{CUresult, CUstream, CUstreamCaptureMode as Mode};
use cuda_tests::{Outcome, require_no_sanitizer, stream, tests};

use super::{SUCCESS, assert_refused, driver};

const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
const GLOBAL: Mode = Mode::CU_STREAM_CAPTURE_MODE_GLOBAL;
const RELAXED: Mode = Mode::CU_STREAM_CAPTURE_MODE_RELAXED;

/// The status of `call` during a capture, and that of ending the capture.
fn during_capture(
    mode: Mode,
    call: impl FnOnce(CUstream) -> CUresult,
) -> anyhow::Result<[CUresult; 2]> {
    require_no_sanitizer("makes calls fail on purpose")?;
    let stream = stream()?;
    let (raw, mut graph) = (stream.as_raw(), ptr::null_mut());
    // SAFETY: the stream is alive, and the graph is new.
    Ok(stream.context().with_current(|| unsafe {
        assert_eq!(driver!(cu_stream_begin_capture(raw, mode)), SUCCESS);
        let statuses = [call(raw), driver!(cu_stream_end_capture(raw, &mut graph))];
        if statuses[1] == SUCCESS {
            assert_eq!(driver!(cu_graph_destroy(graph)), SUCCESS);
        }
        statuses
    })?)
}

/// As [`during_capture`], for calls whose handles and pointers are all valid.
macro_rules! statuses {
    ($mode:expr, |$stream:pat_param| $($accessor:ident($($argument:expr),*));+) => {
        // SAFETY: the handles are alive, and the pointers valid.
        during_capture($mode, |$stream| unsafe { *[$(driver!($accessor($($argument),*))),+].last().unwrap() })?
    };
}

fn waiting_for_a_captured_stream_or_its_context_invalidates() -> Outcome {
    assert_eq!(
        statuses!(RELAXED, |raw| cu_stream_synchronize(raw)),
        [UNSUPPORTED, INVALIDATED]
    );
    assert_eq!(
        statuses!(RELAXED, |raw| cu_stream_query(raw)),
        [UNSUPPORTED, INVALIDATED]
    );
    assert_eq!(
        statuses!(RELAXED, |_| cu_ctx_synchronize()),
        [UNSUPPORTED, INVALIDATED]
    );
    Ok(())
}

fn events_cannot_cross_the_edge_of_a_capture() -> Outcome {
    let (other, owner) = (stream()?, Event::new(&cuda_tests::context()?)?);
    let event = owner.as_raw();
    other.record(&owner)?;
    let isolation = CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    assert_eq!(
        statuses!(RELAXED, |raw| cu_stream_wait_event(raw, event, 0)),
        [isolation, INVALIDATED]
    );
    assert_eq!(
        statuses!(RELAXED, |raw| cu_stream_wait_event(raw, event, 1)),
        [SUCCESS; 2]
    );
    let captured = CUresult::CUDA_ERROR_CAPTURED_EVENT;
    assert_eq!(
        statuses!(RELAXED, |raw| cu_event_record(event, raw); cu_event_query(event)),
        [captured, INVALIDATED]
    );
    Ok(())
}

fn a_fork_with_work_must_be_joined() -> Outcome {
    let (fork, event) = (stream()?, Event::new(&cuda_tests::context()?)?);
    let data = fork.alloc::<u8>(1)?;
    let statuses = statuses!(RELAXED, |raw|
        cu_event_record(event.as_raw(), raw);
        cu_stream_wait_event(fork.as_raw(), event.as_raw(), 0);
        cu_memset_d8_async(data.as_raw(), 0, 1, fork.as_raw())
    );
    assert_eq!(
        statuses,
        [SUCCESS, CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED]
    );
    Ok(())
}

fn only_a_relaxed_capture_lets_other_streams_wait() -> Outcome {
    let other = stream()?;
    assert_eq!(
        statuses!(RELAXED, |_| cu_stream_synchronize(other.as_raw())),
        [SUCCESS; 2]
    );
    assert_eq!(
        statuses!(GLOBAL, |_| cu_stream_synchronize(other.as_raw())),
        [UNSUPPORTED, INVALIDATED]
    );
    assert_eq!(
        statuses!(GLOBAL, |_| cu_mem_alloc(&mut 0, 1)),
        [UNSUPPORTED, INVALIDATED]
    );
    Ok(())
}

fn a_graph_cannot_be_launched_into_a_capture() -> Outcome {
    let replay = stream()?
        .capture(|stream| stream.alloc_zeroed::<u8>(1))?
        .0
        .instantiate()?;
    assert_eq!(
        statuses!(RELAXED, |raw| cu_graph_launch(replay.as_raw(), raw)),
        [UNSUPPORTED, INVALIDATED]
    );
    Ok(())
}

fn a_capture_that_other_code_invalidates_gives_errors() -> Outcome {
    require_no_sanitizer("makes calls fail on purpose")?;
    let stream = stream()?;
    let mut data = stream.alloc_zeroed::<u8>(1)?;
    let spoil = |stream: &Stream| {
        stream.fork()?.fill(&mut data, 1)?;
        // SAFETY: the stream is alive.
        let queried = unsafe { driver!(cu_stream_query(stream.as_raw())) };
        assert_eq!(queried, UNSUPPORTED);
        assert_eq!(stream.capture_info()?.unwrap().id, None);
        assert_refused(stream.fill(&mut data, 2), "invalidated");
        Ok(())
    };
    let status = stream.capture(spoil).unwrap_err().status();
    assert_eq!(status, Some(cuda_driver::Status::StreamCaptureInvalidated));
    stream.context().synchronize()?;
    assert_eq!(stream.to_vec(&data)?, [0]);
    Ok(())
}

tests![
    waiting_for_a_captured_stream_or_its_context_invalidates,
    events_cannot_cross_the_edge_of_a_capture,
    a_fork_with_work_must_be_joined,
    only_a_relaxed_capture_lets_other_streams_wait,
    a_graph_cannot_be_launched_into_a_capture,
    a_capture_that_other_code_invalidates_gives_errors,
];
