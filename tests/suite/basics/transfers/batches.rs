//! Many ranges of slices and files in one job.

use std::fs::File;
use std::io::{ErrorKind, Write};

use cuda_driver::{Error, UploadBatch};
use cuda_sys::Export;
use cuda_tests::*;

use crate::basics::MIB;

fn file_of(data: &[u8]) -> anyhow::Result<File> {
    // In the build folder, since a temporary folder in memory may refuse direct reads.
    let mut file =
        tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).or_else(|_| tempfile::tempfile())?;
    file.write_all(data)?;
    Ok(file)
}

fn random_ranges_arrive_in_parts_of_one_buffer() -> Outcome {
    let stream = stream()?;
    let data = [1, 2].map(|seed| random::<u8>(6 * MIB + 77, seed));
    let files = [file_of(&data[0])?, file_of(&data[1])?];
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut buffer = stream.alloc_zeroed::<u8>(24 * MIB)?;
        let mut expected = Vec::new();
        let mut batch = UploadBatch::new();
        batch.bypass_page_cache(seed % 2 == 1);
        let mut rest = buffer.view_mut();
        while rest.len() > 5 * MIB {
            let source = random.usize(..2);
            let bits = random.u32(..23);
            let len = random.usize(..1 << bits);
            let start = random.usize(..=data[source].len() - len);
            let range = &data[source][start..][..len];
            let (part, tail) = rest.into_split_at(len)?;
            match random.u8(..3) {
                0 => batch.push_slice(part, range)?,
                _ => batch.push_file(part, &files[source], start as u64)?,
            }
            let gap = random.usize(..3);
            rest = tail.into_slice(gap..)?;
            expected.extend_from_slice(range);
            expected.resize(expected.len() + gap, 0);
        }
        stream.upload_batch(batch)?;
        expected.resize(buffer.len(), 0);
        assert_same(&stream.to_vec(&buffer)?, &expected);
    }
    Ok(())
}

fn rows_with_a_stride_arrive_packed() -> Outcome {
    let stream = stream()?;
    let data = random::<u8>(9 * MIB + 13, 3);
    let file = file_of(&data)?;
    // Gaps on both sides of each way to read them, and rows longer than any window.
    let shapes = [
        (3, 1001),
        (256, 2048),
        (1000, 1000),
        (5000, 5001),
        (4096, 40_000),
        (70_001, 300_000),
        (3 * MIB + 1, 3 * MIB + 9),
        (17, 4 * MIB),
    ];
    for bypass in [false, true] {
        for (row_bytes, stride) in shapes {
            // The last row ends where the file does.
            let offset = (data.len() - row_bytes) % stride;
            let rows: Vec<_> = data[offset..]
                .chunks(stride)
                .map(|row| &row[..row_bytes])
                .collect();
            let mut buffer = stream.alloc::<u8>(rows.len() * row_bytes)?;
            let mut batch = UploadBatch::new();
            batch.bypass_page_cache(bypass);
            batch.push_file_rows(
                buffer.view_mut(),
                &file,
                offset as u64,
                row_bytes,
                stride as u64,
            )?;
            stream.upload_batch(batch)?;
            assert_same(&stream.to_vec(&buffer)?, &rows.concat());
        }
    }
    Ok(())
}

fn one_batch_fills_every_kind_of_buffer_after_the_work_on_it() -> Outcome {
    let stream = stream()?;
    let other = cuda_tests::stream()?;
    let data = random::<u32>(MIB, 4);
    let file = file_of(bytemuck::cast_slice(&data))?;
    let mut on_device = other.alloc::<u32>(data.len())?;
    let mut pinned = stream.context().alloc_pinned::<u32>(data.len())?;
    let mut empty = other.alloc::<u64>(0)?;
    let _stall = Stall::at_most(&other, crate::basics::A_MOMENT)?;
    other.fill(&mut on_device, 7)?;
    other.copy(&mut pinned, &on_device)?;

    let mut batch = UploadBatch::new();
    batch.push_file(empty.view_mut(), &file, 0)?;
    batch.push_file(pinned.view_mut(), &file, 0)?;
    batch.push_slice(on_device.view_mut(), &data)?;
    stream.upload_batch(batch)?;
    assert_same(&pinned.read()?, &data);
    assert_same(&other.to_vec(&on_device)?, &data);
    Ok(stream.upload_batch(UploadBatch::new())?)
}

fn a_bad_range_is_refused_and_nothing_is_written() -> Outcome {
    let stream = stream()?;
    let file = file_of(&[1; 100])?;
    let mut buffer = stream.alloc_zeroed::<u8>(20)?;
    let refusals = [
        (0, 3, 3, "whole number"),
        (0, 0, 4, "whole number"),
        (0, 5, 4, "overlap"),
        (u64::MAX - 3, 5, 5, "any file"),
        (0, 5, u64::MAX / 2, "any file"),
    ];
    for (offset, row_bytes, stride, words) in refusals {
        let added =
            UploadBatch::new().push_file_rows(buffer.view_mut(), &file, offset, row_bytes, stride);
        assert_err!(added, Error::InvalidArgument { reason } if reason.contains(words));
    }
    let added = UploadBatch::new().push_slice(buffer.view_mut(), &[1; 3]);
    assert_err!(added, Error::LengthMismatch { src: 3, dst: 20 });

    let (head, tail) = buffer.split_at_mut(10)?;
    let mut batch = UploadBatch::new();
    batch.push_file(head, &file, 0)?;
    batch.push_file_rows(tail, &file, 46, 5, 50)?;
    let error = assert_err!(stream.upload_batch(batch), Error::Io { error, .. } if error.kind() == ErrorKind::UnexpectedEof);
    assert!(error.to_string().contains("101"), "{error}");
    assert_eq!(stream.to_vec(&buffer)?, [0; 20]);
    Ok(())
}

fn a_failed_read_names_its_bytes_and_loses_no_slot() -> Outcome {
    let stream = stream()?;
    let data = random::<u8>(8 * MIB, 5);
    let named = tempfile::NamedTempFile::new()?;
    std::fs::write(named.path(), &data)?;
    let unreadable = File::options().write(true).open(named.path())?;
    let mut buffer = stream.alloc::<u8>(2 * data.len())?;
    for _ in 0..30 {
        let (head, tail) = buffer.split_at_mut(data.len())?;
        let mut batch = UploadBatch::new();
        batch.push_slice(head, &data)?;
        batch.push_file(tail, &unreadable, 0)?;
        let error = assert_err!(stream.upload_batch(batch), Error::Io { .. });
        assert!(error.to_string().contains("cannot read bytes"), "{error}");
    }
    super::assert_is_staged(&stream)
}

fn a_thousand_ranges_wait_for_the_stream_no_more_often_than_one() -> Outcome {
    let stream = stream()?;
    stream.context().preload()?;
    let data = random::<u8>(4_000_000, 6);
    let mut waits = Vec::new();
    for ranges in [1, 1000] {
        let parts = data.chunks(data.len() / ranges);
        let mut buffers = parts
            .clone()
            .map(|part| stream.alloc(part.len()))
            .collect::<Result<Vec<_>, _>>()?;
        let mut batch = UploadBatch::new();
        for (buffer, part) in buffers.iter_mut().zip(parts.clone()) {
            batch.push_slice(buffer.view_mut(), part)?;
        }
        let before = calls(Export::cu_stream_synchronize);
        stream.upload_batch(batch)?;
        waits.push(calls(Export::cu_stream_synchronize) - before);
        for (buffer, part) in buffers.iter().zip(parts) {
            assert_same(&stream.to_vec(buffer)?, part);
        }
    }
    assert_eq!(waits[0], waits[1]);
    Ok(())
}

fn empty_buffers_may_lie_between_the_others() -> Outcome {
    let stream = stream()?;
    let data = [&[1u8, 2][..], &[], &[3]];
    let (mut pinned, mut device) = (Vec::new(), Vec::new());
    for values in data {
        pinned.push(stream.context().alloc_pinned::<u8>(values.len())?);
        device.push(stream.alloc::<u8>(values.len())?);
    }
    let mut batch = UploadBatch::new();
    for ((pinned, device), values) in pinned.iter_mut().zip(&mut device).zip(data) {
        batch.push_slice(pinned.view_mut(), values)?;
        batch.push_slice(device.view_mut(), values)?;
    }
    stream.upload_batch(batch)?;
    for ((pinned, device), values) in pinned.iter().zip(&device).zip(data) {
        assert_eq!(*pinned.read()?, *values);
        assert_eq!(stream.to_vec(device)?, values);
    }
    Ok(())
}

tests![
    random_ranges_arrive_in_parts_of_one_buffer,
    rows_with_a_stride_arrive_packed,
    one_batch_fills_every_kind_of_buffer_after_the_work_on_it,
    a_bad_range_is_refused_and_nothing_is_written,
    isolated a_failed_read_names_its_bytes_and_loses_no_slot,
    isolated a_thousand_ranges_wait_for_the_stream_no_more_often_than_one,
    isolated empty_buffers_may_lie_between_the_others,
];
