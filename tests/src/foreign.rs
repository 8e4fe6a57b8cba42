//! Another library's capture.

use std::time::{Duration, Instant};
use std::{ptr, thread};

use anyhow::{Result, ensure};
use cuda_driver::Stream;
use cuda_driver::graph::Graph;
use cuda_sys::{CUresult, CUstreamCaptureMode, Driver};

use crate::Outcome;

/// Captures `stream` in the strictest mode, as PyTorch does. It fails unless the capture is whole.
/// Any thread's calls can break such a capture, so the test must be `isolated`.
pub fn capture_as_another_library<R>(
    stream: &Stream,
    work: impl FnOnce() -> Result<R>,
) -> Result<(Graph, R)> {
    let driver = Driver::global()?;
    let begin = driver.cu_stream_begin_capture()?;
    let end = driver.cu_stream_end_capture()?;
    let raw = stream.as_raw();
    let mut graph = ptr::null_mut();
    // SAFETY: the stream is alive, and the graph is new.
    stream.context().with_current(|| unsafe {
        let begun = begin(raw, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL);
        ensure!(begun == CUresult::CUDA_SUCCESS, "{begun:?}");
        let worked = work();
        let ended = end(raw, &mut graph);
        let failure = worked.as_ref().err();
        ensure!(
            ended == CUresult::CUDA_SUCCESS,
            "the capture ended with {ended:?}, and the work with {failure:?}"
        );
        Ok((Graph::from_raw(graph, stream.context().clone())?, worked?))
    })?
}

/// Waits until graphs keep no memory. The driver lets go of theirs on a thread of its own.
pub fn wait_until_graphs_hold_nothing() -> Outcome {
    let context = crate::context()?;
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        context.trim()?;
        let held = context.memory_status()?.held_by_graphs;
        if held == 0 {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "graphs still hold {held} bytes");
        thread::sleep(Duration::from_millis(2));
    }
}
