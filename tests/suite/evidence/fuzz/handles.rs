//! The bytes that name memory and events to another process.

use anyhow::ensure;
use cuda_driver::Error;
use cuda_driver::ipc::{EventHandle, MemoryHandle};
use cuda_tests::*;

use super::{extreme, fuzz};

const TAGS: [&[u8; 8]; 2] = [b"CUmem\0\0\x01", b"CUpool\0\x01"];

fn a_memory_handle_is_read_exactly_if_it_is_well_formed() -> Outcome {
    let mut verdicts = [0; 2];
    fuzz(20_000, |rng| {
        let mut bytes = TAGS[rng.usize(..2)].to_vec();
        for _ in 0..3 {
            let field = if rng.bool() {
                rng.i64(0..99)
            } else {
                extreme(rng)
            };
            bytes.extend(field.to_le_bytes());
        }
        bytes.resize_with(MemoryHandle::BYTES, || rng.u8(..));
        match rng.u8(..8) {
            0 => bytes.resize(rng.usize(..2 * MemoryHandle::BYTES), 0),
            1 => bytes[rng.usize(..MemoryHandle::BYTES)] ^= 1 << rng.u8(..8),
            _ => {}
        }
        let field = |at: usize| bytemuck::pod_read_unaligned::<u64>(&bytes[at..at + 8]) as u128;
        let is_well_formed = bytes.len() == MemoryHandle::BYTES
            && TAGS.iter().any(|tag| bytes.starts_with(*tag))
            && field(8) + field(16) * field(24) <= isize::MAX as u128;
        verdicts[usize::from(is_well_formed)] += 1;
        match MemoryHandle::from_bytes(&bytes) {
            Ok(handle) => ensure!(is_well_formed && handle.to_bytes()[..] == bytes),
            Err(error) => {
                ensure!(!is_well_formed && matches!(error, Error::InvalidArgument { .. }))
            }
        }
        Ok(())
    })?;
    assert!(verdicts.iter().all(|&count| count > 0), "{verdicts:?}");
    Ok(())
}

fn an_event_handle_is_read_exactly_if_it_has_the_length() -> Outcome {
    fuzz(2000, |rng| {
        let bytes = random::<u8>(rng.usize(..2 * EventHandle::BYTES), rng.u64(..));
        let read = EventHandle::from_bytes(&bytes).map(|handle| handle.to_bytes().to_vec());
        ensure!(read.ok() == (bytes.len() == EventHandle::BYTES).then_some(bytes));
        Ok(())
    })
}

tests![
    a_memory_handle_is_read_exactly_if_it_is_well_formed,
    an_event_handle_is_read_exactly_if_it_has_the_length,
];
