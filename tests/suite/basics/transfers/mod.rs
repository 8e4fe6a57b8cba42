//! Copies between buffers and slices, vectors and files.

mod batches;
mod machines;
mod neighbours;

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use cuda_driver::{Error, Stream, set_transfer_threads};
use cuda_sys::Export;
use cuda_tests::*;

use super::MIB;

/// Both sides of each change of path, and lengths that no chunk divides.
const SIZES: [usize; 13] = [
    0,
    1,
    4096,
    24 << 10,
    (24 << 10) + 1,
    MIB / 4 + 1,
    MIB / 4,
    MIB + 1,
    2 * MIB + 1,
    MIB / 2 - 1,
    MIB / 2,
    9 * MIB + 3,
    70 * MIB + 5,
];

/// Checks that a large upload gets pinned slots, and so is not left to the driver.
fn assert_is_staged(stream: &Stream) -> Outcome {
    set_transfer_threads(cuda_driver::transfer_threads().max(2))?;
    let data = random::<u8>(9 * MIB, 9);
    let mut buffer = stream.alloc(data.len())?;
    let before = calls(Export::cu_memcpy_htod_async);
    stream.copy_from_host(&mut buffer, &data)?;
    assert!(calls(Export::cu_memcpy_htod_async) - before > 1);
    assert_same(&stream.to_vec(&buffer)?, &data);
    Ok(())
}

/// The system's status of each worker thread.
fn workers() -> anyhow::Result<Vec<String>> {
    if !cfg!(target_os = "linux") {
        skip!("reads the threads' states from /proc");
    }
    let mut workers = Vec::new();
    for task in std::fs::read_dir("/proc/self/task")? {
        let status = std::fs::read_to_string(task?.path().join("status")).unwrap_or_default();
        workers.extend(status.contains("cuda-transfer").then_some(status));
    }
    Ok(workers)
}

/// For what new threads do by themselves, some time after they have started.
fn eventually(mut holds: impl FnMut() -> anyhow::Result<bool>) -> Outcome {
    let deadline = Instant::now() + Duration::from_secs(10);
    while !holds()? {
        anyhow::ensure!(
            Instant::now() < deadline,
            "the workers are {:?}",
            workers()?
        );
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn expect_workers(count: usize) -> Outcome {
    eventually(|| Ok(workers()?.len() == count))
}

fn every_size_makes_the_round_trip() -> Outcome {
    let stream = stream()?;
    for size in SIZES {
        let data = random::<u8>(size, size as u64);
        let buffer = stream.alloc_from_host(&data)?;
        assert_same(&stream.to_vec(&buffer)?, &data);
        let mut out = vec![0; size + 2];
        stream.copy_to_host(&mut out[1..=size], &buffer)?;
        assert_same(&out, &[&[0], &data[..], &[0]].concat());
    }
    Ok(())
}

fn a_copy_into_a_view_leaves_its_neighbours() -> Outcome {
    let stream = stream()?;
    for size in SIZES {
        let data = random::<u8>(size, 1);
        let mut buffer = stream.alloc_zeroed::<u8>(size + 10)?;
        stream.copy_from_host(&mut buffer.slice_mut(3..3 + size)?, &data)?;
        assert_same(
            &stream.to_vec(&buffer)?,
            &[&[0; 3], &data[..], &[0; 7]].concat(),
        );
    }
    Ok(())
}

fn the_source_may_change_once_an_upload_returns() -> Outcome {
    let (context, stream) = (context()?, stream()?);
    for size in [4096, 300_000, 9 * MIB] {
        let original = random::<u8>(size, 2);
        let (mut pageable, mut pinned) = (original.clone(), context.alloc_pinned::<u8>(size)?);
        let mut pinned = pinned.write()?;
        pinned.copy_from_slice(&original);
        for source in [&mut pageable[..], &mut pinned[..]] {
            let mut buffer = stream.alloc(size)?;
            let _stall = Stall::at_most(&stream, Duration::from_millis(20))?;
            stream.copy_from_host(&mut buffer, source)?;
            source.fill(0);
            assert_same(&stream.to_vec(&buffer)?, &original);
        }
    }
    Ok(())
}

fn a_small_upload_does_not_wait_for_the_stream() -> Outcome {
    let stream = stream()?;
    let mut buffer = stream.alloc_from_host(&[0u32; 8])?;
    let stall = Stall::new(&stream)?;
    stream.copy_from_host(&mut buffer, &[5; 8])?;
    assert!(!stream.is_complete()?);
    drop(stall);
    assert_eq!(stream.to_vec(&buffer)?, [5; 8]);
    Ok(())
}

fn a_small_upload_into_pinned_memory_is_complete_on_return() -> Outcome {
    let stream = stream()?;
    let mut buffer = stream.context().alloc_pinned::<u32>(8)?;
    let _stall = Stall::at_most(&stream, Duration::from_millis(30))?;
    stream.copy_from_host(&mut buffer, &[5; 8])?;
    assert!(stream.is_complete()?);
    assert_eq!(*buffer.read()?, [5; 8]);
    Ok(())
}

fn more_small_uploads_than_slots_all_arrive() -> Outcome {
    let stream = stream()?;
    let data = random::<u8>(500 * 20_000, 8);
    let mut buffer = stream.alloc::<u8>(data.len())?;
    let _stall = Stall::at_most(&stream, Duration::from_millis(30))?;
    for (index, piece) in data.chunks(20_000).enumerate() {
        stream.copy_from_host(
            &mut *buffer.slice_mut(index * 20_000..(index + 1) * 20_000)?,
            piece,
        )?;
    }
    assert_same(&stream.to_vec(&buffer)?, &data);
    Ok(())
}

fn uploads_of_many_streams_keep_their_slots_until_they_have_run() -> Outcome {
    let (context, mut kept, mut buffers) = (context()?, Vec::new(), Vec::new());
    for index in 0..60u32 {
        let stream = Stream::new(&context)?;
        buffers.push(stream.alloc_from_host(&[index; 100])?);
        kept.extend((index % 2 == 0).then_some(stream));
    }
    let reader = stream()?;
    for (index, buffer) in (0..).zip(&buffers) {
        assert_eq!(reader.to_vec(buffer)?, [index; 100]);
    }
    Ok(())
}

fn a_wrong_length_names_both_and_writes_nothing() -> Outcome {
    let stream = stream()?;
    let mut buffer = stream.alloc_from_host(&[1u16, 2, 3])?;
    for len in [2, 4] {
        let (mut host, other) = (vec![9; len], stream.alloc_zeroed(len)?);
        assert_err!(stream.copy_from_host(&mut buffer, &host), Error::LengthMismatch { src, dst: 3 } if *src == len);
        assert_err!(stream.copy(&mut buffer, &other), Error::LengthMismatch { src, dst: 3 } if *src == len);
        assert_err!(stream.copy_to_host(&mut host, &buffer), Error::LengthMismatch { src: 3, dst } if *dst == len);
        assert_eq!(host, vec![9; len]);
    }
    assert_eq!(stream.to_vec(&buffer)?, [1, 2, 3]);
    Ok(())
}

fn many_threads_share_the_slots() -> Outcome {
    let context = context()?;
    let round_trip = |seed| -> Outcome {
        let (stream, data) = (Stream::new(&context)?, random::<u8>(9 * MIB, seed));
        assert_same(&stream.to_vec(&*stream.alloc_from_host(&data)?)?, &data);
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..20)
            .map(|seed| scope.spawn(move || round_trip(seed)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

fn two_threads_upload_into_halves_of_one_buffer() -> Outcome {
    let (stream, data) = (stream()?, random::<u8>(16 * MIB, 3));
    let mut buffer = stream.alloc::<u8>(data.len())?;
    let (mut head, mut tail) = buffer.split_at_mut(8 * MIB)?;
    thread::scope(|scope| {
        let other =
            scope.spawn(|| cuda_tests::stream()?.copy_from_host(&mut head, &data[..8 * MIB]));
        stream
            .copy_from_host(&mut tail, &data[8 * MIB..])
            .and(other.join().unwrap())
    })?;
    assert_same(&stream.to_vec(&buffer)?, &data);
    Ok(())
}

fn a_large_copy_that_waits_holds_up_no_other() -> Outcome {
    let (stalled, free, data) = (stream()?, stream()?, random::<u8>(40 * MIB, 4));
    let (mut first, mut second) = (
        stalled.alloc_from_host(&data)?,
        free.alloc_from_host(&data)?,
    );
    let stall = Stall::new(&stalled)?;
    thread::scope(|scope| {
        let waiting = scope.spawn(|| stalled.copy_from_host(&mut first, &data));
        thread::sleep(Duration::from_millis(20));
        free.copy_from_host(&mut second, &data)?;
        assert!(!waiting.is_finished());
        drop(stall);
        Ok(waiting.join().unwrap()?)
    })
}

fn a_file_range_makes_the_round_trip() -> Outcome {
    let stream = stream()?;
    for size in SIZES.into_iter().filter(|&size| size < 10 * MIB) {
        let (data, mut file) = (random::<u8>(size + 5, 5), tempfile::tempfile()?);
        file.write_all(&data)?;
        let mut buffer = stream.alloc::<u8>(size)?;
        stream.copy_from_file(&mut buffer, &file, 5)?;
        let error = assert_err!(
            stream.copy_from_file(&mut buffer, &file, 6),
            Error::Io { .. }
        );
        assert!(error.to_string().contains("past the end"), "{error}");

        let copy = tempfile::NamedTempFile::new()?;
        stream.copy_to_file(copy.as_file(), 0, &buffer)?;
        assert_same(&std::fs::read(copy.path())?, &data[5..]);
    }
    Ok(())
}

fn staging_stays_within_64_mib() -> Outcome {
    set_transfer_threads(15)?;
    many_threads_share_the_slots()?;
    every_size_makes_the_round_trip()?;
    let pinned = emulator()
        .leaks()
        .into_iter()
        .filter(|leak| leak.what == "pinned memory");
    let bytes: usize = pinned.map(|leak| leak.bytes).sum();
    assert!((8 * MIB..=64 * MIB).contains(&bytes), "{bytes}");
    Ok(())
}

fn the_number_of_threads_is_settable() -> Outcome {
    assert_err!(set_transfer_threads(0), Error::InvalidArgument { .. });
    assert_err!(set_transfer_threads(16), Error::InvalidArgument { .. });
    let (stream, data) = (stream()?, random::<u8>(20 * MIB, 6));
    for (threads, is_chunked) in [(1, false), (3, true)] {
        set_transfer_threads(threads)?;
        let before = calls(Export::cu_memcpy_htod_async);
        let buffer = stream.alloc_from_host(&data)?;
        assert_eq!(
            calls(Export::cu_memcpy_htod_async) - before >= 10,
            is_chunked
        );
        assert_same(&stream.to_vec(&buffer)?, &data);
    }
    Ok(())
}

fn idle_workers_sleep() -> Outcome {
    set_transfer_threads(4)?;
    stream()?.alloc_from_host(&random::<u8>(40 * MIB, 7))?;
    expect_workers(3)?;
    let switches = || -> anyhow::Result<Vec<String>> {
        let is_chosen = |line: &&str| line.contains("ctxt") || line.starts_with("State");
        Ok(workers()?
            .iter()
            .map(|status| status.lines().filter(is_chosen).collect())
            .collect())
    };
    // They are asleep once nothing about them changes any more.
    eventually(|| {
        let before = switches()?;
        thread::sleep(Duration::from_millis(200));
        Ok(before.iter().all(|worker| worker.contains("sleeping")) && switches()? == before)
    })
}

tests![
    every_size_makes_the_round_trip,
    a_copy_into_a_view_leaves_its_neighbours,
    the_source_may_change_once_an_upload_returns,
    a_small_upload_does_not_wait_for_the_stream,
    a_small_upload_into_pinned_memory_is_complete_on_return,
    more_small_uploads_than_slots_all_arrive,
    uploads_of_many_streams_keep_their_slots_until_they_have_run,
    a_wrong_length_names_both_and_writes_nothing,
    many_threads_share_the_slots,
    two_threads_upload_into_halves_of_one_buffer,
    a_large_copy_that_waits_holds_up_no_other,
    a_file_range_makes_the_round_trip,
    emulated staging_stays_within_64_mib,
    isolated the_number_of_threads_is_settable,
    isolated idle_workers_sleep,
];
