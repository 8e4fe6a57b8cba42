//! Our work in another library's capture.

use std::ptr;

use cuda_driver::array::{Array, ArrayDescriptor, ArrayFlags, ArrayPart, Format, TilePool};
use cuda_driver::graph::Graph;
use cuda_driver::{Error, Event, Result, Stream};
use cuda_sys::CUstreamCaptureMode;
use cuda_tests::{Outcome, allow_leaks, assert_err, require_no_sanitizer, stream, tests};

use super::{SUCCESS, driver, run, setup};

/// Captures `stream` in the strictest mode, as PyTorch does.
fn capture_as_another_library(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
    let (raw, mut graph) = (stream.as_raw(), ptr::null_mut());
    // SAFETY: the stream is alive, and the graph is new.
    stream.context().with_current(|| unsafe {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        assert_eq!(driver!(cu_stream_begin_capture(raw, mode)), SUCCESS);
        let worked = work();
        assert_eq!(
            driver!(cu_stream_end_capture(raw, &mut graph)),
            SUCCESS,
            "{worked:?}"
        );
        worked.and(Graph::from_raw(graph, stream.context().clone()))
    })?
}

/// Allocates what would take the place of dropped buffers of this size.
fn assert_never_reused(stream: &Stream, len: usize, addresses: &[u64]) -> Outcome {
    for _ in 0..2 {
        let squatters: Vec<_> = (0..16)
            .map(|_| stream.alloc_zeroed::<u32>(len).unwrap())
            .collect();
        assert!(
            squatters
                .iter()
                .all(|buffer| !addresses.contains(&buffer.as_raw()))
        );
        drop(squatters);
        stream.context().trim()?;
    }
    Ok(())
}

fn memory_that_another_capture_used_is_never_reused() -> Outcome {
    require_no_sanitizer("leaks on purpose")?;
    allow_leaks();
    let (owned, kernels) = setup()?;
    // SAFETY: `owned` outlives it.
    let borrowed = unsafe { Stream::borrow_raw(owned.as_raw(), owned.context().clone()) };
    for stream in [&owned, &borrowed] {
        let (input, mut output) = (stream.alloc_from_host(&[4u32; 8])?, stream.alloc::<u32>(8)?);
        let mut addresses = vec![input.as_raw()];
        let graph = capture_as_another_library(stream, || {
            let mut temporary = stream.alloc(8)?;
            addresses.push(temporary.as_raw());
            stream.copy(&mut temporary, &input)?;
            drop(input);
            kernels.increment(stream, &mut temporary)?;
            stream.copy(&mut output, &temporary)
        })?;
        assert_never_reused(&owned, 8, &addresses)?;
        run(stream, &graph)?;
        assert_eq!(stream.to_vec(&output)?, [5; 8]);
        assert!(matches!(
            output.into_raw().unwrap_err().error(),
            Error::Busy { .. }
        ));
    }
    Ok(())
}

fn a_stream_that_is_drawn_into_another_capture_notices() -> Outcome {
    require_no_sanitizer("leaks on purpose")?;
    allow_leaks();
    let (stream, side) = (stream()?, stream()?);
    let (input, mut output) = (side.alloc_from_host(&[4u32; 8])?, side.alloc::<u32>(8)?);
    let (address, event) = (input.as_raw(), Event::new(stream.context())?);
    side.synchronize()?;
    let graph = capture_as_another_library(&stream, || {
        stream.record(&event)?;
        side.wait(&event)?;
        side.copy(&mut output, &input)?;
        stream.join(&side)
    })?;
    drop(input);
    assert_never_reused(&side, 8, &[address])?;
    run(&side, &graph)?;
    assert_eq!(side.to_vec(&output)?, [4; 8]);
    Ok(())
}

fn calls_that_would_break_another_capture_are_refused() -> Outcome {
    let stream = stream()?;
    let (mut data, unrelated) = (stream.alloc_zeroed::<u8>(1)?, stream.alloc::<u8>(1 << 20)?);
    let graph = capture_as_another_library(&stream, || {
        let info = stream.capture_info()?.unwrap();
        assert!(stream.is_capturing()? && info.id.is_some() && info.dependencies.is_none());
        assert_err!(stream.synchronize(), Error::Capturing { .. });
        assert_err!(stream.to_vec(&data), Error::Capturing { .. });
        assert_err!(
            stream.copy_from_host(&mut data, &[1]),
            Error::Capturing { .. }
        );
        drop(unrelated);
        Ok(())
    })?;
    assert_eq!(graph.nodes()?, []);
    Ok(())
}

fn an_array_that_another_capture_used_stays_mapped() -> Outcome {
    cuda_tests::require_version(11, 6)?;
    allow_leaks();
    let stream = stream()?;
    let descriptor =
        ArrayDescriptor::new([64, 64], Format::U32).with_flags(ArrayFlags::DEFERRED_MAPPING);
    let mut array = Array::new(stream.context(), descriptor)?;
    let pool = TilePool::new(stream.context(), 2 << 20)?;
    stream.map_array(&mut array, ArrayPart::Whole, &pool)?;
    let mut output = stream.alloc::<u32>(64 * 64)?;
    let _graph = capture_as_another_library(&stream, || {
        stream.copy_region(output.region_mut([64, 64])?, array.region()?)
    })?;
    assert_err!(
        stream.unmap_array(&mut array, ArrayPart::Whole),
        Error::Busy { .. }
    );
    Ok(())
}

tests![
    isolated memory_that_another_capture_used_is_never_reused,
    isolated a_stream_that_is_drawn_into_another_capture_notices,
    calls_that_would_break_another_capture_are_refused,
    emulated an_array_that_another_capture_used_stays_mapped,
];
