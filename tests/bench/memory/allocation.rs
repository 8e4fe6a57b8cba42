//! Creating and dropping tensors.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;

use anyhow::{Result, ensure};
use cuda_tensor::Tensor;

use super::Rivals;
use crate::measure::{interleave, timed_loop};
use crate::{Bench, Row, Unit, raw};

const MIB: usize = 1 << 20;

/// Seconds for one create and drop, on the slowest of `threads` that all do so at once.
fn on_threads(threads: usize, count: usize, work: impl Fn() -> Result<()> + Sync) -> Result<f64> {
    let start = Barrier::new(threads);
    let on_one = || {
        let warmed = work();
        start.wait();
        warmed.and_then(|()| timed_loop(count, &work))
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(on_one)).collect();
        let mut times = threads
            .into_iter()
            .map(|thread| thread.join().expect("no panic"));
        times.try_fold(0.0, |slowest, time| {
            Ok(f64::max(slowest, time? / count as f64))
        })
    })
}

pub(super) fn alloc(bench: &mut Bench, rivals: &Rivals) -> Result<()> {
    let ours = || {
        black_box(&Tensor::<f32>::empty([black_box(MIB / 4)])?);
        Ok(())
    };
    let peer = || {
        // SAFETY: the memory is never read.
        black_box(&unsafe { rivals.peer.alloc::<f32>(MIB / 4) }?);
        Ok(())
    };
    let [one, peer_one, eight, peer_eight] = interleave(
        7,
        [
            &mut || on_threads(1, 500_000, ours),
            &mut || on_threads(1, 10_000, peer),
            &mut || on_threads(8, 500_000, ours),
            &mut || on_threads(8, 1000, peer),
        ],
    )?;
    let unit = Unit::Nanoseconds(1);
    bench.report(Row::new("alloc", unit, one).peer(peer_one).beats_peer(10.0));
    // The ceiling of eight threads is to be as fast as one.
    bench.report(
        Row::new("alloc/8_threads", unit, eight)
            .peer(peer_eight)
            .ceiling(one)
            .reaches(0.5),
    );
    Ok(())
}

pub(super) fn step(bench: &mut Bench, rivals: &Rivals) -> Result<()> {
    const LEN: usize = 64 * MIB / 4;
    const STEPS: usize = 50;
    let target = rivals.raw.alloc::<f32>(LEN)?;
    let [ours, peer, ceiling] = interleave(
        9,
        [
            &mut || {
                timed_loop(STEPS, || {
                    drop(Tensor::<f32>::zeros([LEN])?);
                    Ok(cuda_tensor::synchronize()?)
                })
            },
            &mut || {
                timed_loop(STEPS, || {
                    drop(rivals.peer.alloc_zeros::<f32>(LEN)?);
                    Ok(rivals.peer.synchronize()?)
                })
            },
            &mut || {
                timed_loop(STEPS, || {
                    // SAFETY: the buffer is this long.
                    unsafe {
                        raw!(cu_memset_d8_async(
                            target.as_raw(),
                            0,
                            target.bytes(),
                            rivals.raw_stream()
                        ))
                    }?;
                    rivals.raw_synchronize()
                })
            },
        ],
    )?;
    drop(Tensor::full([LEN], 1.0f32)?);
    ensure!(
        Tensor::<f32>::zeros([LEN])?
            .to_vec()?
            .iter()
            .all(|&value| value == 0.0)
    );
    let row = Row::new("step", Unit::Microseconds(STEPS), ours)
        .peer(peer)
        .ceiling(ceiling);
    bench.report(row.beats_peer(5.0));
    Ok(())
}
