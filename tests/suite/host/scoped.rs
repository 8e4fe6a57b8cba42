//! Registration of borrowed slices.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use cuda_driver::{Device, Error};
use cuda_sys::{CUresult, CUstreamCaptureMode, Driver, Export};
use cuda_tests::*;

const MOMENT: Duration = Duration::from_millis(20);

fn the_scope_waits_for_work_on_every_stream() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let expected = random::<u32>(70_001, 1);
    let (source, mut copy) = (
        first.alloc_from_host(&expected)?,
        first.alloc(expected.len())?,
    );
    let mut data = vec![0; expected.len() + 2];
    let _stalls =
        first
            .context()
            .with_registered_mut(&mut data[1..=expected.len()], |host| {
                let stalls = [
                    Stall::at_most(&first, MOMENT)?,
                    Stall::at_most(&second, MOMENT)?,
                ];
                first.copy(host, &source)?;
                second.copy(&mut copy, host)?;
                anyhow::Ok(stalls)
            })??;
    assert_same(&data, &[&[0], &expected[..], &[0]].concat());
    data.fill(0);
    assert_same(&first.to_vec(&copy)?, &expected);
    Ok(())
}

fn a_shared_slice_is_read_in_place() -> Outcome {
    let stream = stream()?;
    let data = random::<f32>(50_000, 2);
    let mut device = stream.alloc(data.len())?;
    stream.context().with_registered(&data, |host| {
        assert_eq!(host.read()?.as_ptr(), data.as_ptr());
        stream.copy(&mut device, host)
    })??;
    assert_same(&stream.to_vec(&device)?, &data);
    assert!(
        stream
            .context()
            .with_registered::<u8, _>(&[], |host| host.is_empty())?
    );
    Ok(())
}

fn a_panic_waits_and_unregisters() -> Outcome {
    let stream = stream()?;
    let (mut data, mut stall) = ([0u32; 500], None);
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        stream
            .context()
            .with_registered_mut(&mut data, |host| -> Outcome {
                stall = Some(Stall::at_most(&stream, MOMENT)?);
                stream.fill(host, 4)?;
                resume_unwind(Box::new("on purpose"))
            })
    }));
    assert!(unwound.is_err());
    assert_eq!(data, [4; 500]);
    stream.context().with_registered_mut(&mut data, |_| ())?;
    Ok(())
}

fn a_graph_cannot_reach_the_slice_afterwards() -> Outcome {
    let stream = stream()?;
    let device = stream.alloc_from_host(&[1u8; 300])?;
    let mut data = [0; 300];
    let graph = stream.context().with_registered_mut(&mut data, |host| {
        let graph = stream
            .capture(|stream| stream.copy(host, &device))?
            .0
            .instantiate()?;
        stream.launch_graph(&graph).map(|()| graph)
    })??;
    assert_eq!(data, [1; 300]);
    data.fill(2);
    let error = assert_err!(stream.launch_graph(&graph), Error::InvalidArgument { .. });
    assert!(error.to_string().contains("scope"), "{error}");
    stream.context().synchronize()?;
    assert_eq!(data, [2; 300]);
    Ok(())
}

fn another_librarys_capture_cannot_take_the_slice() -> Outcome {
    let (stream, driver) = (stream()?, Driver::global()?);
    let (begin, end) = (
        driver.cu_stream_begin_capture()?,
        driver.cu_stream_end_capture()?,
    );
    let (destroy, raw) = (driver.cu_graph_destroy()?, stream.as_raw());
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    let (context, mut graph) = (stream.context(), std::ptr::null_mut());
    let fill = context.with_registered_mut(&mut [0u8; 64], |host| {
        // SAFETY: the stream is alive, and the graph is destroyed once.
        context.with_current(|| unsafe {
            let (begun, fill) = (begin(raw, mode), stream.fill(host, 1));
            assert_eq!(
                [begun, end(raw, &mut graph), destroy(graph)],
                [CUresult::CUDA_SUCCESS; 3]
            );
            fill
        })
    })??;
    assert_err!(fill, Error::Capturing { .. });
    Ok(())
}

fn a_forgotten_guard_does_not_keep_the_scope_open() -> Outcome {
    let stream = stream()?;
    let mut data = [3u8; 300];
    let mut device = stream.alloc(300)?;
    let _stall = Stall::at_most(&stream, MOMENT)?;
    stream.context().with_registered_mut(&mut data, |host| {
        std::mem::forget(host.read()?);
        stream.copy(&mut device, host)
    })??;
    data.fill(0);
    assert_eq!(stream.to_vec(&device)?, [3; 300]);
    stream.context().with_registered_mut(&mut data, |_| ())?;
    Ok(())
}

fn memory_cannot_be_pinned_twice() -> Outcome {
    let context = context()?;
    let data = [0u8; 64];
    let inner = context.with_registered(&data[..40], |_| {
        context.with_registered(&data[30..], |_| ())
    })?;
    let error = assert_err!(inner, Error::InvalidArgument { .. });
    assert!(error.to_string().contains("already"), "{error}");

    let pinned = context.alloc_pinned::<u8>(64)?;
    assert_err!(
        context.with_registered(&pinned.read()?, |_| ()),
        Error::InvalidArgument { .. }
    );
    Ok(())
}

fn resets_and_captures_are_kept_apart_from_a_scope() -> Outcome {
    let (stream, device) = (stream()?, Device::new(0)?);
    let context = stream.context();
    assert_err!(
        context.with_registered(&[0u8], |_| device.reset())?,
        Error::Busy { .. }
    );
    assert_err!(
        stream.capture(|_| context.with_registered(&[0u8], |_| ())),
        Error::Busy { .. }
    );
    Ok(())
}

fn a_device_without_read_only_registration_takes_writable_pages() -> Outcome {
    let stream = stream()?;
    emulator().fail_call(
        Some(Export::cu_mem_host_register),
        0,
        CUresult::CUDA_ERROR_NOT_SUPPORTED,
    );
    assert_eq!(
        stream
            .context()
            .with_registered(&[1u8, 2], |host| stream.to_vec(host))??,
        [1, 2]
    );
    Ok(())
}

fn a_failed_wait_still_ends_the_work_and_the_registration() -> Outcome {
    let stream = stream()?;
    let mut data = [0u8; 64];
    emulator().fail_call(
        Some(Export::cu_event_synchronize),
        0,
        CUresult::CUDA_ERROR_UNKNOWN,
    );
    let scope = stream
        .context()
        .with_registered_mut(&mut data, |host| stream.fill(host, 1));
    assert_err!(scope, Error::Driver { .. });
    assert_eq!(data, [1; 64]);
    stream.context().with_registered_mut(&mut data, |_| ())?;
    Ok(())
}

tests![
    the_scope_waits_for_work_on_every_stream,
    a_shared_slice_is_read_in_place,
    a_panic_waits_and_unregisters,
    a_graph_cannot_reach_the_slice_afterwards,
    another_librarys_capture_cannot_take_the_slice,
    isolated a_forgotten_guard_does_not_keep_the_scope_open,
    memory_cannot_be_pinned_twice,
    resets_and_captures_are_kept_apart_from_a_scope,
    emulated a_device_without_read_only_registration_takes_writable_pages,
    emulated a_failed_wait_still_ends_the_work_and_the_registration,
];
