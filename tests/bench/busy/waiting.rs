//! Work beside other work that it does not conflict with, and so should not wait for.

use std::time::Duration;

use anyhow::{Result, ensure};
use cuda_driver::{BufferRef, LaunchConfig};
use cuda_tests::random;

use super::{KIB, Library, MIB, Ours, Peer};
use crate::measure::{beside, interleave, median, p99, timed};
use crate::{Bench, Row, Unit};

pub(super) fn side_read(bench: &mut Bench, ours: &Ours, peer: &Peer) -> Result<()> {
    let [ours, peer] = interleave(
        3,
        [&mut || read_beside_a_kernel(ours), &mut || {
            read_beside_a_kernel(peer)
        }],
    )?;
    bench.report(
        Row::new("side_read", Unit::Microseconds(1), ours)
            .peer(peer)
            .at_most(1000.0),
    );
    Ok(())
}

fn read_beside_a_kernel<L: Library>(library: &L) -> Result<f64> {
    let main = library.stream()?;
    let side = library.stream()?;
    let data = random::<u8>(4 * KIB, 21);
    let mut found = vec![0; data.len()];
    let mut result = L::alloc(&main, data.len())?;
    let unrelated = L::alloc(&main, KIB)?;
    L::upload(&main, &mut result, &data)?;
    L::synchronize(&main)?;
    library.spin(&main, Duration::from_millis(200), &unrelated, None)?;
    let seconds = timed(|| L::download(&side, &mut found, &result))?;
    L::synchronize(&main)?;
    ensure!(found == data, "the buffer came back changed");
    Ok(seconds)
}

pub(super) fn shared_weights(bench: &mut Bench, ours: &Ours, peer: &Peer) -> Result<()> {
    let separate = step_beside_a_reader(ours, false)?;
    let shared = step_beside_a_reader(ours, true)?;
    let row = Row::new("shared_weights", Unit::Microseconds(1), shared);
    bench.report(
        row.peer(step_beside_a_reader(peer, true)?)
            .ceiling(separate)
            .reaches(0.5),
    );
    Ok(())
}

/// The p99 of a short step, while another thread launches more kernels than the driver can queue.
fn step_beside_a_reader<L: Library>(library: &L, is_shared: bool) -> Result<f64> {
    let busy = library.stream()?;
    let stream = library.stream()?;
    let weights = L::alloc(&busy, MIB)?;
    let separate = L::alloc(&busy, MIB)?;
    let own = if is_shared { &weights } else { &separate };
    let step = || {
        library
            .spin(&stream, Duration::ZERO, own, None)
            .and(L::synchronize(&stream))
    };
    step()?;
    let read = || library.spin(&busy, Duration::from_micros(200), &weights, None);
    let steps = beside(Duration::from_millis(600), read, step)?;
    L::synchronize(&busy)?;
    Ok(p99(steps))
}

/// A decode step on the active blocks of a KV cache, while another stream swaps idle blocks out.
/// The ceiling keeps the two kinds of block in separate allocations.
pub(super) fn paged_cache(bench: &mut Bench, ours: &Ours, _: &Peer) -> Result<()> {
    const PART: usize = 128 * MIB;
    let compute = ours.stream()?;
    let swap = ours.stream()?;
    let mut swapped = ours.context.alloc_pinned::<u8>(PART)?;
    let mut decode = |active: &mut BufferRef<u8>, idle: &BufferRef<u8>| {
        let mut step = || {
            swap.copy(&mut swapped, idle)?;
            let seconds = timed(|| {
                let arguments = (500_000u64, active.as_raw(), &mut *active);
                // SAFETY: it reads and writes the first byte of the active blocks.
                unsafe { compute.launch(&ours.kernel, LaunchConfig::new(1, 1), arguments) }?;
                Ours::synchronize(&compute)
            });
            swap.synchronize()?;
            seconds
        };
        (0..15).map(|_| step()).collect::<Result<_>>().map(median)
    };
    let separate = decode(&mut compute.alloc(PART)?, &compute.alloc(PART)?)?;
    let mut active = compute.alloc::<u8>(2 * PART)?;
    let idle = active.split_off(PART)?;
    let row = Row::new(
        "paged_cache",
        Unit::Microseconds(1),
        decode(&mut active, &idle)?,
    );
    bench.report(row.ceiling(separate).reaches(0.9));
    Ok(())
}
