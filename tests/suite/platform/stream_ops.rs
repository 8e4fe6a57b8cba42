//! Writes and waits that streams do.

use std::time::Duration;

use cuda_driver::stream_ops::{BarrierScope, Condition, MemOpBatch, Signal, Word};
use cuda_driver::{
    AllocOptions, Device, DeviceBuffer, Error, LaunchConfig, Status, Stream, attribute,
};
use cuda_sys::{CUresult, Export, Version};
use cuda_tests::kernels::Kernels;
use cuda_tests::{
    Outcome, Stall, assert_err, context, emulator, on_gpu, require_stream_memory_operations,
    require_version, skip, stream, tests,
};

use super::{assert_invalid, completes, is_blocked};

/// Zeroed device memory that the driver's memory operations accept.
pub(super) fn unpooled<T: Word>(
    stream: &Stream,
    len: usize,
) -> cuda_driver::Result<DeviceBuffer<T>> {
    stream.alloc_with(len, &AllocOptions::exportable())
}

/// Checks that a wait goes on at each of `blocking`, and ends at `ending`.
fn check_wait<T: Word>(condition: Condition<T>, blocking: &[T], ending: T) -> Outcome {
    require_stream_memory_operations()?;
    let stream = stream()?;
    let signal = Signal::new(stream.context(), blocking[0])?;
    stream.wait_signal(&signal, condition)?;
    let mut ended_early = None;
    for &value in blocking {
        signal.store(value)?;
        if !is_blocked(&stream)? {
            ended_early.get_or_insert(value);
        }
    }
    signal.store(ending)?;
    assert!(completes(&stream)?, "{condition:?} goes on at {ending:?}");
    assert!(
        ended_early.is_none(),
        "{condition:?} ended at {ended_early:?}"
    );
    Ok(())
}

fn the_host_ends_narrow_waits() -> Outcome {
    check_wait(Condition::AtLeast(5u32), &[0, 4], 6)?;
    check_wait(Condition::AtLeast(2u32), &[u32::MAX - 1, 1], 2)?;
    check_wait(Condition::Equal(5u32), &[4, 6], 5)?;
    check_wait(Condition::AnySet(0b110u32), &[0, 0b1001], 0b100)?;
    check_wait(Condition::AnyClear(0b110u32), &[u32::MAX, 0b110], 0b011)
}

fn the_host_ends_wide_waits() -> Outcome {
    let high = 1u64 << 40;
    check_wait(Condition::AtLeast(high), &[0, high - 1], high)?;
    check_wait(Condition::Equal(high + 1), &[1, high], high + 1)?;
    check_wait(Condition::AnySet(high), &[!high], high)?;
    check_wait(Condition::AnyClear(high), &[high], !high)
}

fn a_signal_follows_the_streams_work() -> Outcome {
    require_stream_memory_operations()?;
    let stream = stream()?;
    let (narrow, wide) = (
        Signal::new(stream.context(), 1u32)?,
        Signal::new(stream.context(), 1u64)?,
    );
    let stall = Stall::new(&stream)?;
    stream.signal(&narrow, u32::MAX)?;
    stream.signal(&wide, 7 << 32)?;
    assert!(is_blocked(&stream)?);
    assert_eq!((narrow.load()?, wide.load()?), (1, 1));
    drop(stall);
    stream.synchronize()?;
    assert_eq!((narrow.load()?, wide.load()?), (u32::MAX, 7 << 32));
    Ok(())
}

fn a_later_write_of_another_stream_ends_a_wait() -> Outcome {
    require_stream_memory_operations()?;
    let (waiting, writing) = (stream()?, stream()?);
    let signal = Signal::new(waiting.context(), 0u32)?;
    waiting.wait_signal(&signal, Condition::Equal(1))?;
    let was_blocked = is_blocked(&waiting)?;
    writing.signal(&signal, 1)?;
    let ended = completes(&waiting)?;
    signal.store(1)?;
    assert!(
        was_blocked && ended,
        "blocked: {was_blocked}, ended: {ended}"
    );
    Ok(())
}

fn a_dropped_signal_outlives_its_work() -> Outcome {
    require_stream_memory_operations()?;
    let stream = stream()?;
    let (dropped, kept) = (
        Signal::new(stream.context(), 0u32)?,
        Signal::new(stream.context(), 0u32)?,
    );
    let stall = Stall::new(&stream)?;
    stream.signal(&dropped, 4)?;
    stream.wait_signal(&dropped, Condition::Equal(4))?;
    stream.signal(&kept, 5)?;
    drop(dropped);
    drop(stall);
    stream.context().synchronize()?;
    assert_eq!(kept.load()?, 5);
    Ok(())
}

fn the_host_ends_a_wait_that_a_reset_is_behind() -> Outcome {
    require_stream_memory_operations()?;
    let stream = stream()?;
    let signal = Signal::new(stream.context(), 0u32)?;
    stream.wait_signal(&signal, Condition::Equal(1))?;
    let reset = std::thread::spawn(|| Device::new(0)?.reset());
    std::thread::sleep(Duration::from_millis(50));
    assert!(!reset.is_finished());
    signal.store(1)?;
    reset.join().expect("the reset panicked")?;
    assert_err!(signal.load(), Error::DeviceReset);
    assert_err!(signal.store(2), Error::DeviceReset);
    assert_err!(cuda_tests::stream()?.signal(&signal, 2), Error::DeviceReset);
    Ok(())
}

fn words_of_buffers_are_ordered_between_streams() -> Outcome {
    require_stream_memory_operations()?;
    let (first, second) = (stream()?, stream()?);
    let mut narrow = unpooled::<u32>(&first, 3)?;
    let mut wide = first.context().alloc_pinned::<u64>(2)?;
    let stall = Stall::at_most(&first, Duration::from_millis(20))?;
    first.write_value(&mut narrow, 1, 7)?;
    first.write_value(&mut wide, 1, u64::MAX - 1)?;
    second.wait_value(&narrow, 1, Condition::Equal(7))?;
    second.wait_value(&wide, 1, Condition::AnySet(1 << 63))?;
    second.write_value(&mut narrow, 2, 8)?;
    assert_eq!(first.to_vec(&narrow)?, [0, 7, 8]);
    assert_eq!(*wide.read()?, [0, u64::MAX - 1]);
    drop(stall);
    Ok(())
}

fn pooled_and_managed_words_are_written_but_not_awaited() -> Outcome {
    cuda_tests::require_pools()?;
    let stream = stream()?;
    for options in [
        AllocOptions::pooled(),
        AllocOptions::in_current_pool(),
        AllocOptions::managed(),
    ] {
        let mut buffer = stream.alloc_with::<u64>(3, &options)?;
        stream.fill(&mut buffer, 0)?;
        stream.write_value(&mut buffer, 1, 5 << 32 | 6)?;
        assert_eq!(stream.to_vec(&buffer)?, [0, 5 << 32 | 6, 0]);
        assert_err!(
            stream.write_value(&mut buffer, 3, 1),
            Error::OutOfBounds { .. }
        );
        assert_invalid(
            stream.wait_value(&buffer, 0, Condition::Equal(0)),
            "pooled or managed",
        );
        assert_invalid(
            MemOpBatch::new().write_value(&mut buffer, 0, 1),
            "pooled or managed",
        );
    }
    Ok(())
}

fn a_kernel_and_a_host_callback_use_a_signal() -> Outcome {
    let stream = stream()?;
    let kernel = Kernels::load(stream.context())?.increment;
    let signal = Signal::new(stream.context(), 1u32)?;
    // SAFETY: the kernel adds one to one word, which nothing else uses meanwhile.
    unsafe { stream.launch(&kernel, LaunchConfig::new(1, 1), (&signal, 1u64)) }?;
    let inside = signal.clone();
    stream.launch_host_fn_once(move || {
        let tenfold = inside.load().and_then(|value| inside.store(value * 10));
        tenfold.expect("allowed in a callback");
    })?;
    stream.synchronize()?;
    assert_eq!(signal.load()?, 20);
    Ok(())
}

fn a_word_must_be_in_bounds_and_unguarded() -> Outcome {
    let stream = stream()?;
    let mut buffer = stream.context().alloc_pinned::<u32>(2)?;
    for index in [2, usize::MAX] {
        assert_err!(
            stream.write_value(&mut buffer, index, 1),
            Error::OutOfBounds { len: 2, .. }
        );
        assert_err!(
            stream.wait_value(&buffer, index, Condition::Equal(0)),
            Error::OutOfBounds { .. }
        );
    }
    let mut batch = MemOpBatch::new();
    batch.write_value(&mut buffer, 0, 1)?;
    let guard = buffer.read()?;
    assert_err!(stream.run_batch(&batch), Error::Busy { .. });
    stream.synchronize()?;
    assert_eq!(*guard, [0, 0]);
    Ok(())
}

fn a_word_of_another_device_is_refused() -> Outcome {
    emulator().set_device_count(2);
    let other = Stream::new(&Device::new(1)?.primary_context()?)?;
    let mut buffer = unpooled::<u32>(&stream()?, 1)?;
    assert_err!(
        other.write_value(&mut buffer, 0, 1),
        Error::Unreachable { .. }
    );
    let mut batch = MemOpBatch::new();
    batch.write_value(&mut buffer, 0, 1)?;
    assert_err!(other.run_batch(&batch), Error::Unreachable { .. });

    let signal = Signal::new(&context()?, 0u32)?;
    other.signal(&signal, 3)?;
    other.synchronize()?;
    assert_eq!(signal.load()?, 3);
    Ok(())
}

fn a_batch_runs_in_order_and_again() -> Outcome {
    require_stream_memory_operations()?;
    let stream = stream()?;
    let (go, done) = (
        Signal::new(stream.context(), 0u64)?,
        Signal::new(stream.context(), 0u32)?,
    );
    let (mut kept, mut dropped) = (unpooled::<u64>(&stream, 2)?, unpooled::<u32>(&stream, 1)?);
    let mut batch = MemOpBatch::new();
    batch
        .write_value(&mut dropped, 0, 9)?
        .wait_value(&dropped, 0, Condition::AtLeast(9))?
        .wait_signal(&go, Condition::Equal(1 << 33))?
        .write_value(&mut kept, 1, 5 << 32)?
        .signal(&go, 0)?
        .signal(&done, 1)?;
    drop(dropped);
    stream.context().trim()?;
    for _ in 0..2 {
        stream.fill(&mut kept, 0)?;
        done.store(0)?;
        stream.run_batch(&batch)?;
        let waited = is_blocked(&stream)? && done.load()? == 0;
        go.store(1 << 33)?;
        assert_eq!(stream.to_vec(&kept)?, [0, 5 << 32]);
        assert!(waited);
        assert_eq!((go.load()?, done.load()?), (0, 1));
    }
    Ok(())
}

fn a_batch_may_be_empty_or_full_and_no_more() -> Outcome {
    require_stream_memory_operations()?;
    let stream = stream()?;
    let mut buffer = unpooled::<u32>(&stream, MemOpBatch::MAX_LEN)?;
    let mut batch = MemOpBatch::new();
    stream.run_batch(&batch)?;
    for index in 0..MemOpBatch::MAX_LEN {
        batch.write_value(&mut buffer, index, index as u32)?;
    }
    assert_invalid(batch.write_value(&mut buffer, 0, 9), "at most 255");
    stream.run_batch(&batch)?;
    assert_eq!(stream.to_vec(&buffer)?, Vec::from_iter(0..255));
    Ok(())
}

fn a_batch_takes_barriers_and_flushes_where_it_can() -> Outcome {
    require_version(11, 7)?;
    let stream = stream()?;
    let mut buffer = unpooled::<u32>(&stream, 1)?;
    let mut batch = MemOpBatch::new();
    batch
        .barrier(BarrierScope::Device)?
        .write_value(&mut buffer, 0, 2)?
        .barrier(BarrierScope::System)?;
    stream.run_batch(&batch)?;
    assert_eq!(stream.to_vec(&buffer)?, [2]);

    match stream.run_batch(batch.flush_remote_writes()?) {
        result
            if stream
                .device()
                .attribute(attribute::CAN_FLUSH_REMOTE_WRITES)? =>
        {
            result?
        }
        result => drop(assert_err!(result, Error::Unsupported { .. })),
    }
    Ok(())
}

fn a_graph_replays_and_keeps_its_operations() -> Outcome {
    require_version(11, 7)?;
    let stream = stream()?;
    let (go, done) = (
        Signal::new(stream.context(), 1u32)?,
        Signal::new(stream.context(), 0u32)?,
    );
    let (graph, ()) = stream.capture(|captured| {
        captured.wait_signal(&go, Condition::Equal(1))?;
        captured.signal(&done, 6)
    })?;
    let graph = graph.instantiate()?;
    drop(go);
    stream.context().synchronize()?;
    assert_eq!(done.load()?, 0);
    for _ in 0..2 {
        done.store(0)?;
        stream.launch_graph(&graph)?;
        stream.synchronize()?;
        assert_eq!(done.load()?, 6);
    }
    Ok(())
}

fn an_old_driver_that_refuses_them_is_explained() -> Outcome {
    if on_gpu() && cuda_driver::driver_version()? >= Version::new(11, 7) {
        skip!("the driver has them switched on");
    } else if !on_gpu() {
        emulator().set_driver_version(Version::new(11, 4));
        let refusal = CUresult::CUDA_ERROR_NOT_SUPPORTED;
        emulator().fail_call(Some(Export::cu_stream_write_value_32_v1), 0, refusal);
    }
    let stream = stream()?;
    let Err(error) = stream.signal(&Signal::new(stream.context(), 0u32)?, 1) else {
        skip!("the kernel module has them switched on");
    };
    assert_eq!(error.status(), Some(Status::NotSupported));
    assert!(error.to_string().contains("NVreg_EnableStreamMemOPs=1"));
    Ok(())
}

tests![
    isolated an_old_driver_that_refuses_them_is_explained,
    the_host_ends_narrow_waits,
    the_host_ends_wide_waits,
    a_signal_follows_the_streams_work,
    isolated a_later_write_of_another_stream_ends_a_wait,
    a_dropped_signal_outlives_its_work,
    isolated the_host_ends_a_wait_that_a_reset_is_behind,
    words_of_buffers_are_ordered_between_streams,
    pooled_and_managed_words_are_written_but_not_awaited,
    a_kernel_and_a_host_callback_use_a_signal,
    a_word_must_be_in_bounds_and_unguarded,
    emulated a_word_of_another_device_is_refused,
    a_batch_runs_in_order_and_again,
    a_batch_may_be_empty_or_full_and_no_more,
    a_batch_takes_barriers_and_flushes_where_it_can,
    a_graph_replays_and_keeps_its_operations,
];
