//! The memory that the library holds, when buffers are dropped away from where they were made.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuda_tensor::Tensor;

use super::allocation::reserved_row;
use super::{KIB, Library, MIB, Ours, Peer};
use crate::Bench;

/// A small buffer of a stalled stream is dropped, and two other streams go on sharing temporaries.
pub(super) fn janitor(bench: &mut Bench, ours: &Ours, _: &Peer) -> Result<()> {
    const TEMPORARY: usize = 128 * MIB;
    const STALL: Duration = Duration::from_millis(400);
    let stalled = ours.stream()?;
    let owner = ours.stream()?;
    let workers = [ours.stream()?, ours.stream()?];
    let small = Ours::alloc(&owner, KIB)?;
    let free = ours.free_memory()?;
    ours.spin(&stalled, STALL, &small, None)?;
    ours.spin(&owner, Duration::ZERO, &small, None)?;
    drop(small);

    let start = Instant::now();
    let mut least_free = free;
    for _ in (0..200).take_while(|_| start.elapsed() < STALL) {
        let temporary = Ours::alloc(&workers[0], TEMPORARY)?;
        for stream in workers.iter().rev() {
            ours.spin(stream, Duration::ZERO, &temporary, None)?;
        }
        drop(temporary);
        workers.iter().try_for_each(Ours::synchronize)?;
        least_free = least_free.min(ours.free_memory()?);
    }
    bench.report(reserved_row("janitor", free - least_free, TEMPORARY));
    Ok(())
}

/// One thread makes tensors, and another, which has free lists of its own, drops them.
pub(super) fn handoff(bench: &mut Bench, ours: &Ours, _: &Peer) -> Result<()> {
    const BYTES: usize = 4 * MIB;
    const QUEUE: usize = 8;
    let free = ours.free_memory()?;
    let mut least_free = free;
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(QUEUE);
        scope.spawn(move || {
            drop(Tensor::<u8>::empty([1]));
            receiver.into_iter().for_each(drop);
        });
        for _ in 0..50 {
            for _ in 0..100 {
                sender.send(Tensor::<u8>::empty([BYTES])?)?;
            }
            least_free = least_free.min(ours.free_memory()?);
        }
        anyhow::Ok(())
    })?;
    bench.report(reserved_row(
        "handoff",
        free - least_free,
        (QUEUE + 2) * BYTES,
    ));
    Ok(())
}
