//! Copies between ordinary host memory and the device. The ceiling is a copy with pinned memory.

use anyhow::Result;
use cuda_tensor::Tensor;
use cuda_tests::{assert_same, context, random};

use super::{GIB, Rivals};
use crate::measure::{Contestant, cpu_seconds, interleave, timed, timed_loop};
use crate::{Bench, Row, Unit, raw};

const ROUNDS: usize = 7;

fn report_cpu(
    bench: &mut Bench,
    job: &str,
    ours: Contestant<'_>,
    peer: Contestant<'_>,
) -> Result<()> {
    let [ours, peer] = interleave(
        1,
        [&mut || cpu_seconds(&mut *ours), &mut || {
            cpu_seconds(&mut *peer)
        }],
    )?;
    bench.report(Row::new(format!("{job}/cpu"), Unit::Less("CPU s"), ours).peer(peer));
    Ok(())
}

pub(super) fn upload(bench: &mut Bench, rivals: &Rivals) -> Result<()> {
    let data = random::<u8>(GIB, 1);
    let (mut pinned, target) = (
        context()?.alloc_pinned::<u8>(GIB)?,
        rivals.raw.alloc::<u8>(GIB)?,
    );
    pinned.write()?.copy_from_slice(&data);
    let (mut tensor, mut slice) = (
        Tensor::<u8>::zeros([GIB])?,
        rivals.peer.alloc_zeros::<u8>(GIB)?,
    );

    let ours = &mut || {
        timed(|| {
            Ok(tensor
                .copy_from_host(&data)
                .and(cuda_tensor::synchronize())?)
        })
    };
    let peer = &mut || {
        timed(|| {
            Ok(rivals
                .peer
                .memcpy_htod(&data, &mut slice)
                .and(rivals.peer.synchronize())?)
        })
    };
    let ceiling = &mut || {
        timed(|| {
            // SAFETY: both buffers are this long, and outlive the wait.
            unsafe {
                raw!(cu_memcpy_async(
                    target.as_raw(),
                    pinned.as_raw(),
                    GIB,
                    rivals.raw_stream()
                ))
            }?;
            rivals.raw_synchronize()
        })
    };
    let [our_time, peer_time, ceiling] = interleave(ROUNDS, [ours, peer, ceiling])?;
    let row = Row::new("upload", Unit::Rate(GIB), our_time)
        .peer(peer_time)
        .ceiling(ceiling);
    bench.report(row.beats_peer(4.5).reaches(0.85));
    report_cpu(bench, "upload", ours, peer)?;

    assert_same(&tensor.to_vec()?, &data);
    assert_same(&rivals.peer.clone_dtoh(&slice)?, &data);
    Ok(())
}

pub(super) fn download(bench: &mut Bench, rivals: &Rivals) -> Result<()> {
    let data = random::<u8>(GIB, 2);
    let (tensor, slice) = (
        Tensor::from_host(&data, [GIB])?,
        rivals.peer.clone_htod(&data)?,
    );
    let pinned = context()?.alloc_pinned::<u8>(GIB)?;
    let (mut our_out, mut peer_out) = (vec![1; GIB], vec![1; GIB]);

    let ours = &mut || timed(|| Ok(tensor.copy_to_host(&mut our_out)?));
    let peer = &mut || {
        timed(|| {
            Ok(rivals
                .peer
                .memcpy_dtoh(&slice, &mut peer_out)
                .and(rivals.peer.synchronize())?)
        })
    };
    let ceiling = &mut || {
        timed(|| {
            // SAFETY: both buffers are this long and idle, and outlive the wait.
            unsafe {
                raw!(cu_memcpy_async(
                    pinned.as_raw(),
                    tensor.as_raw(),
                    GIB,
                    rivals.raw_stream()
                ))
            }?;
            rivals.raw_synchronize()
        })
    };
    let [our_time, peer_time, ceiling] = interleave(ROUNDS, [ours, peer, ceiling])?;
    let row = Row::new("download", Unit::Rate(GIB), our_time)
        .peer(peer_time)
        .ceiling(ceiling);
    bench.report(row.beats_peer(2.5));
    report_cpu(bench, "download", ours, peer)?;

    for out in [&our_out[..], &peer_out, &pinned.read()?] {
        assert_same(out, &data);
    }
    Ok(())
}

pub(super) fn download_new(bench: &mut Bench, rivals: &Rivals) -> Result<()> {
    let data = random::<u8>(GIB, 3);
    let (tensor, slice) = (
        Tensor::from_host(&data, [GIB])?,
        rivals.peer.clone_htod(&data)?,
    );

    let ours = &mut || timed(|| Ok(tensor.to_vec()?));
    let peer = &mut || timed(|| Ok(rivals.peer.clone_dtoh(&slice)?));
    let [our_time, peer_time] = interleave(3, [ours, peer])?;
    bench.report(
        Row::new("download_new", Unit::Rate(GIB), our_time)
            .peer(peer_time)
            .beats_peer(8.0),
    );
    report_cpu(bench, "download_new", ours, peer)?;

    assert_same(&tensor.to_vec()?, &data);
    Ok(())
}

pub(super) fn round_trip(bench: &mut Bench, rivals: &Rivals) -> Result<()> {
    const BYTES: usize = 4096;
    const TRIPS: usize = 500;
    let data = random::<u8>(BYTES, 4);
    let (pinned, device) = (
        context()?.alloc_pinned::<u8>(BYTES)?,
        rivals.raw.alloc::<u8>(BYTES)?,
    );
    let (host, device, stream) = (pinned.as_raw(), device.as_raw(), rivals.raw_stream());
    let check = |returned: Vec<u8>| {
        anyhow::ensure!(returned == data, "the data came back changed");
        Ok(())
    };

    let [ours, peer, ceiling] = interleave(
        21,
        [
            &mut || {
                timed_loop(TRIPS, || {
                    check(Tensor::from_host(&data, [BYTES])?.to_vec()?)
                })
            },
            &mut || {
                timed_loop(TRIPS, || {
                    check(rivals.peer.clone_dtoh(&rivals.peer.clone_htod(&data)?)?)
                })
            },
            &mut || {
                timed_loop(TRIPS, || {
                    // SAFETY: both buffers are this long, and outlive the wait.
                    unsafe {
                        raw!(cu_memcpy_htod_async(
                            device,
                            host as *const _,
                            BYTES,
                            stream
                        ))?;
                        raw!(cu_memcpy_dtoh_async(host as *mut _, device, BYTES, stream))?;
                    }
                    rivals.raw_synchronize()
                })
            },
        ],
    )?;
    let row = Row::new("round_trip", Unit::Microseconds(TRIPS), ours)
        .peer(peer)
        .ceiling(ceiling);
    bench.report(row.beats_peer(1.1));
    Ok(())
}
