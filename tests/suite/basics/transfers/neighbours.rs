//! Copies beside other streams, other copies and other libraries' captures.

use std::{ptr, thread};

use cuda_driver::stream_ops::{Condition, Signal};
use cuda_driver::{Stream, set_transfer_threads};
use cuda_sys::{CUstreamCaptureMode, Export};
use cuda_tests::*;

use super::assert_is_staged;
use crate::basics::{MIB, raw};

/// Holds a stream until this drops.
struct Held(Signal<u32>);

impl Held {
    fn new(stream: &Stream) -> anyhow::Result<Self> {
        let signal = Signal::new(stream.context(), 0)?;
        stream.wait_signal(&signal, Condition::Equal(1))?;
        Ok(Self(signal))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.store(1).unwrap();
    }
}

/// Makes more uploads than there are slots, each while the stream is held. One that waited for the
/// stream would never return.
fn assert_small_uploads_are_queued(stream: &Stream) -> Outcome {
    let mut buffer = stream.alloc::<u8>(200_000)?;
    for round in 0..70 {
        let held = Held::new(stream)?;
        stream.copy_from_host(&mut buffer, &vec![round; 200_000])?;
        drop(held);
        assert_eq!(stream.to_vec(&buffer.slice(..1)?)?, [round]);
    }
    Ok(())
}

fn a_stalled_streams_upload_keeps_only_its_own_slot() -> Outcome {
    let stalled = stream()?;
    let held = Held::new(&stalled)?;
    let buffer = stalled.alloc_from_host(&[7u8; 200_000])?;
    assert_small_uploads_are_queued(&stream()?)?;
    drop(held);
    assert_eq!(stalled.to_vec(&buffer)?, [7; 200_000]);
    Ok(())
}

fn a_stalled_stream_cannot_take_every_slot() -> Outcome {
    let stalled = stream()?;
    let free = stream()?;
    let mut buffer = stalled.alloc::<u8>(200_000)?;
    thread::scope(|scope| {
        let held = Held::new(&stalled)?;
        let uploads = scope.spawn(|| {
            (0..100)
                .try_for_each(|round| stalled.copy_from_host(&mut buffer, &vec![round; 200_000]))
        });
        // It waits for its stream once it gets no further slot.
        while calls(Export::cu_stream_synchronize) == 0 {
            thread::yield_now();
        }
        assert_small_uploads_are_queued(&free)?;
        assert!(!uploads.is_finished());
        drop(held);
        anyhow::Ok(uploads.join().unwrap()?)
    })?;
    assert_eq!(stalled.to_vec(&buffer)?, [99; 200_000]);
    Ok(())
}

/// A stream of ours could share a hardware queue with a stalled one.
fn large_copies_use_only_the_stream_that_they_are_given() -> Outcome {
    set_transfer_threads(4)?;
    let context = context()?;
    for stream in [
        stream()?,
        Stream::per_thread(&context),
        Stream::legacy(&context),
    ] {
        let data = random::<u8>(9 * MIB, 1);
        let mut buffer = stream.alloc(data.len())?;
        let streams =
            || calls(Export::cu_stream_create) + calls(Export::cu_stream_create_with_priority);
        let before = streams();
        stream.copy_from_host(&mut buffer, &data)?;
        assert_same(&stream.to_vec(&buffer)?, &data);
        assert_eq!(streams(), before);
    }
    Ok(())
}

fn a_large_copy_that_is_stuck_halfway_leaves_slots_and_threads_to_others() -> Outcome {
    set_transfer_threads(15)?;
    let stalled = stream()?;
    let free = stream()?;
    let data = random::<u8>(256 * MIB, 2);
    let buffer = stalled.alloc_from_host(&data)?;
    let copies = || calls(Export::cu_memcpy_dtoh_async);
    for _ in 0..10 {
        let before = copies();
        let was_stuck = thread::scope(|scope| {
            let download = scope.spawn(|| stalled.to_vec(&buffer));
            while copies() == before {
                thread::yield_now();
            }
            let held = Held::new(&stalled)?;
            assert_is_staged(&free)?;
            let was_stuck = !download.is_finished();
            drop(held);
            assert_same(&download.join().unwrap()?, &data);
            anyhow::Ok(was_stuck)
        })?;
        if was_stuck {
            return Ok(());
        }
    }
    anyhow::bail!("the download always ended before its stream could be held")
}

/// Runs `work` while the stream is captured in the strictest mode, and checks that the capture lasts.
fn during_a_capture_of(stream: &Stream, work: impl FnOnce() -> Outcome) -> Outcome {
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    let mut graph = ptr::null_mut();
    // SAFETY: the stream is alive, and the graph is new.
    stream.context().with_current(|| unsafe {
        raw!(cu_stream_begin_capture(stream.as_raw(), mode));
        let worked = work();
        raw!(cu_stream_end_capture(stream.as_raw(), &mut graph));
        raw!(cu_graph_destroy(graph));
        worked
    })?
}

fn copies_on_any_thread_leave_another_librarys_capture_whole() -> Outcome {
    set_transfer_threads(3)?;
    let captured = stream()?;
    let loader = stream()?;
    let data = random::<u8>(9 * MIB, 3);
    let mut buffer = loader.alloc::<u8>(data.len())?;
    let mut pinned = loader.context().alloc_pinned::<u8>(data.len())?;
    let file = tempfile::tempfile()?;
    let mut copy_all_sizes = || {
        for len in [12, 200_000, 300_000, data.len()] {
            for mut part in [buffer.slice_mut(..len)?, pinned.slice_mut(..len)?] {
                loader.copy_from_host(&mut part, &data[..len])?;
                loader.copy_to_file(&file, 0, &part)?;
                loader.copy_from_file(&mut part, &file, 0)?;
                assert_same(&loader.to_vec(&part)?, &data[..len]);
            }
        }
        Ok(())
    };
    during_a_capture_of(&captured, || {
        thread::scope(|scope| scope.spawn(&mut copy_all_sizes).join().unwrap())?;
        copy_all_sizes()
    })
}

fn no_slot_is_lost_to_another_librarys_capture() -> Outcome {
    let other = stream()?;
    let mut buffer = other.alloc::<u8>(200_000)?;
    for _ in 0..40 {
        let captured = stream()?;
        let _uploaded = captured.alloc_from_host(&[1u8; 12])?;
        during_a_capture_of(&captured, || {
            // Uploads of changing length leave slots with too little room for the next.
            for len in [100_000, 200_000].repeat(10) {
                other.copy_from_host(&mut buffer.slice_mut(..len)?, &vec![2; len])?;
            }
            Ok(())
        })?;
    }
    assert_small_uploads_are_queued(&other)
}

tests![
    emulated a_stalled_streams_upload_keeps_only_its_own_slot,
    emulated a_stalled_stream_cannot_take_every_slot,
    isolated large_copies_use_only_the_stream_that_they_are_given,
    emulated a_large_copy_that_is_stuck_halfway_leaves_slots_and_threads_to_others,
    isolated copies_on_any_thread_leave_another_librarys_capture_whole,
    emulated no_slot_is_lost_to_another_librarys_capture,
];
