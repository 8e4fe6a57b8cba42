//! Copies with another context's memory during a capture. Two contexts of one GPU stand for two GPUs.

use cuda_driver::region::CopyBatch;
use cuda_driver::{AllocOptions, Device, Error, Stream};
use cuda_sys::{CUresult, CUstreamCaptureMode, Driver};
use cuda_tests::{Outcome, assert_err, emulator, stream, tests};

fn a_copy_that_would_invalidate_the_capture_is_refused() -> Outcome {
    let stream = stream()?;
    let other = Stream::new(&stream.device().create_context()?)?;
    let mut far = other.alloc_with::<u8>(16, &AllocOptions::exportable())?;
    let mut near = stream.alloc::<u8>(16)?;
    let mut spare = stream.alloc_zeroed::<u8>(16)?;
    let (graph, ()) = stream.capture(|private| {
        private.fill(&mut near, 3)?;
        assert_err!(private.copy(&mut near, &far), Error::Capturing { .. });
        assert_err!(private.copy(&mut far, &near), Error::Capturing { .. });
        let corner = far.region([4, 4])?.crop([0, 0], [2, 2])?;
        assert_err!(
            private.copy_region(near.slice_mut(..4)?.region_mut([2, 2])?, corner),
            Error::Capturing { .. }
        );
        let mut batch = CopyBatch::new();
        batch.push(&mut spare, &near)?;
        batch.push(&mut far, &near)?;
        assert_err!(private.copy_batch(&batch), Error::Capturing { .. });
        Ok(())
    })?;
    stream.launch_graph(&graph.instantiate()?)?;
    assert_eq!(stream.to_vec(&near)?, [3; 16]);
    assert_eq!(stream.to_vec(&spare)?, [0; 16]);
    Ok(())
}

fn the_drivers_peer_copy_invalidates_a_capture_and_ours_does_not() -> Outcome {
    let stream = stream()?;
    let other = Stream::new(&stream.device().create_context()?)?;
    let far = other.alloc_with::<u8>(16, &AllocOptions::exportable())?;
    let mut near = stream.alloc::<u8>(16)?;
    stream.synchronize()?;
    let driver = Driver::global()?;
    let raw = stream.as_raw();
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the handles and both buffers outlive the capture, which never becomes a graph.
    stream.context().with_current(|| unsafe {
        assert_eq!(
            driver.cu_stream_begin_capture()?(raw, mode),
            CUresult::CUDA_SUCCESS
        );
        assert_err!(stream.copy(&mut near, &far), Error::Capturing { .. });
        let ours = stream.context().as_raw();
        let theirs = other.context().as_raw();
        assert_eq!(
            driver.cu_memcpy_peer_async()?(near.as_raw(), ours, far.as_raw(), theirs, 16, raw),
            CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
        );
        assert_eq!(
            driver.cu_stream_end_capture()?(raw, &mut std::ptr::null_mut()),
            CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        );
        Ok(())
    })?
}

fn with_peer_access_a_copy_between_devices_is_captured() -> Outcome {
    emulator().set_device_count(2);
    let near = stream()?;
    let far = Stream::new(&Device::new(1)?.primary_context()?)?;
    near.context().enable_peer_access(far.context())?;
    let mut source = far.alloc::<u8>(4)?;
    let mut copy = near.alloc::<u8>(4)?;
    let (graph, ()) = near.capture(|private| private.copy(&mut copy, &source))?;
    far.fill(&mut source, 9)?;
    near.launch_graph(&graph.instantiate()?)?;
    assert_eq!(near.to_vec(&copy)?, [9; 4]);
    Ok(())
}

tests![
    isolated a_copy_that_would_invalidate_the_capture_is_refused,
    isolated the_drivers_peer_copy_invalidates_a_capture_and_ours_does_not,
    emulated with_peer_access_a_copy_between_devices_is_captured,
];
