//! Devices, streams and events.

use std::time::Duration;

use cuda_driver::{Device, Error, Event, EventFlags, Stream, attribute};
use cuda_tests::*;

use super::{A_MOMENT, raw};

fn a_device_describes_itself() -> Outcome {
    let device = Device::new(0)?;
    assert!(!device.name()?.is_empty() && device.total_memory()? > 1 << 28);
    assert_eq!(device.attribute(attribute::WARP_SIZE)?, 32);
    assert!(device.attribute(attribute::UNIFIED_ADDRESSING)?);
    assert!(device.attribute(attribute::MAX_SHARED_MEMORY_PER_BLOCK)? >= 48 << 10);
    assert_ne!(
        device.attribute(attribute::COMPUTE_MODE)?,
        attribute::ComputeMode::Prohibited
    );
    assert!(device.compute_capability()? >= (5, 0));
    let groups: Vec<_> = device
        .uuid()?
        .to_string()
        .split('-')
        .map(str::len)
        .collect();
    assert_eq!(groups, [3, 8, 4, 4, 4, 12]);
    Ok(())
}

fn a_priority_is_clamped_to_the_range() -> Outcome {
    let context = context()?;
    let range = context.stream_priorities()?;
    assert!(range.start() < range.end());
    assert_eq!(
        Stream::with_priority(&context, -1000)?.priority()?,
        *range.start()
    );
    assert_eq!(Stream::new(&context)?.priority()?, 0);
    Ok(())
}

fn events_order_streams_and_take_the_time() -> Outcome {
    let (context, first, second) = (context()?, stream()?, stream()?);
    let timed = || Event::with_flags(&context, EventFlags::TIMING | EventFlags::BLOCKING_SYNC);
    let (start, end, plain) = (timed()?, timed()?, Event::new(&context)?);
    assert!(plain.is_complete()?);
    first.record(&start)?;
    start.synchronize()?;
    let stall = Stall::new(&first)?;
    first.record(&plain)?;
    second.wait(&plain)?;
    second.record(&end)?;
    std::thread::sleep(A_MOMENT);
    assert!(!end.is_complete()? && !second.is_complete()?);
    drop(stall);
    assert!(end.elapsed_since(&start)? >= A_MOMENT / 2);
    assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);
    assert!(second.is_complete()?);
    assert_err!(plain.elapsed_since(&start), Error::InvalidArgument { .. });
    Ok(())
}

fn a_borrowed_stream_survives_us_and_may_end_before_our_memory() -> Outcome {
    let (context, mut theirs) = (context()?, std::ptr::null_mut());
    // SAFETY: the stream is alive during every call on the borrowed handle.
    let buffer = unsafe {
        let create = cuda_sys::Driver::global()?.cu_stream_create()?;
        context.with_current(|| create(&mut theirs, 1))?;
        let buffer = Stream::borrow_raw(theirs, context).alloc_from_host(&[8u8, 9])?;
        raw!(cu_stream_destroy(theirs));
        buffer
    };
    assert_eq!(stream()?.to_vec(&buffer)?, [8, 9]);
    Ok(())
}

fn handles_survive_the_trip_through_their_raw_form() -> Outcome {
    let (context, stream) = (context()?, stream()?);
    let buffer = stream.alloc_from_host(&[5u8])?;
    let error = stream.clone().into_raw().unwrap_err().into_parts().0;
    assert!(matches!(error, Error::Busy { .. }));
    let (stream, event) = (stream.into_raw()?, Event::new(&context)?.into_raw()?);
    // SAFETY: both were just given up.
    let (stream, event) = unsafe {
        drop(Event::borrow_raw(event, context.clone())?);
        (
            Stream::from_raw(stream, context.clone()),
            Event::from_raw(event, context)?,
        )
    };
    stream.record(&event)?;
    stream.synchronize()?;
    assert!(event.is_complete()?);
    assert_eq!(stream.to_vec(&buffer)?, [5]);
    Ok(())
}

tests![
    a_device_describes_itself,
    a_priority_is_clamped_to_the_range,
    events_order_streams_and_take_the_time,
    a_borrowed_stream_survives_us_and_may_end_before_our_memory,
    handles_survive_the_trip_through_their_raw_form,
];
