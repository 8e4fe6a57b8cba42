//! Fills and copies within the device. Each job's row is its slowest element width.

use anyhow::{Result, ensure};
use cuda_tensor::{Element, Tensor};
use cuda_tests::{assert_same, random};

use super::{GIB, Rivals};
use crate::measure::{interleave, timed};
use crate::{Bench, Row, Unit, raw};

const REPEATS: usize = 10;

/// Seconds for `REPEATS` calls of `enqueue`, and the wait for them.
fn queued(
    mut enqueue: impl FnMut() -> Result<()>,
    wait: impl FnOnce() -> Result<()>,
) -> Result<f64> {
    timed(|| {
        (0..REPEATS)
            .try_for_each(|_| enqueue())
            .and_then(|()| wait())
    })
}

fn report(bench: &mut Bench, job: &str, bytes: usize, widths: [[f64; 3]; 4]) {
    let row = |name, [ours, peer, ceiling]: [f64; 3]| {
        Row::new(name, Unit::Rate(bytes * REPEATS), ours)
            .peer(peer)
            .ceiling(ceiling)
            .reaches(0.95)
    };
    let slowest = widths
        .into_iter()
        .max_by(|a, b| (a[0] / a[2]).total_cmp(&(b[0] / b[2])));
    bench.report(row(job.to_owned(), slowest.expect("there are four")));
    for (index, times) in widths.into_iter().enumerate() {
        bench.report(row(format!("{job}/{}_byte", 1 << index), times));
    }
}

pub(super) fn fill(bench: &mut Bench, rivals: &Rivals) -> Result<()> {
    let widths = [
        fill_of::<u8>(rivals)?,
        fill_of::<u16>(rivals)?,
        fill_of::<u32>(rivals)?,
        fill_of::<u64>(rivals)?,
    ];
    report(bench, "fill", GIB, widths);
    Ok(())
}

/// cudarc can only write zeros.
fn fill_of<T: Element + PartialEq>(rivals: &Rivals) -> Result<[f64; 3]> {
    let value = random::<T>(1, 5)[0];
    let mut tensor = Tensor::<T>::empty([GIB / size_of::<T>()])?;
    let (mut slice, target) = (
        rivals.peer.alloc_zeros::<u8>(GIB)?,
        rivals.raw.alloc::<u8>(GIB)?,
    );
    // SAFETY: the buffer is this long.
    let memset = || unsafe {
        raw!(cu_memset_d32_async(
            target.as_raw(),
            0x1234_5678,
            GIB / 4,
            rivals.raw_stream()
        ))
    };
    let times = interleave(
        7,
        [
            &mut || {
                queued(
                    || Ok(tensor.fill(value)?),
                    || Ok(cuda_tensor::synchronize()?),
                )
            },
            &mut || {
                queued(
                    || Ok(rivals.peer.memset_zeros(&mut slice)?),
                    || Ok(rivals.peer.synchronize()?),
                )
            },
            &mut || queued(memset, || rivals.raw_synchronize()),
        ],
    )?;
    ensure!(
        tensor.to_vec()?.iter().all(|element| *element == value),
        "the fill is wrong"
    );
    Ok(times)
}

pub(super) fn copy(bench: &mut Bench, rivals: &Rivals) -> Result<()> {
    let data = random::<u64>(GIB / 8, 6);
    let widths = [
        copy_of::<u8>(rivals, &data)?,
        copy_of::<u16>(rivals, &data)?,
        copy_of::<u32>(rivals, &data)?,
        copy_of::<u64>(rivals, &data)?,
    ];
    // Bytes read and written.
    report(bench, "copy", 2 * GIB, widths);
    Ok(())
}

fn copy_of<T: Element>(rivals: &Rivals, data: &[u64]) -> Result<[f64; 3]> {
    let src = Tensor::<T>::from_host(bytemuck::cast_slice(data), [GIB / size_of::<T>()])?;
    let mut dst = Tensor::<T>::zeros(src.shape())?;
    let (peer_src, mut peer_dst) = (
        rivals.peer.clone_htod(data)?,
        rivals.peer.alloc_zeros::<u64>(data.len())?,
    );
    let target = rivals.raw.alloc::<u8>(GIB)?;
    // SAFETY: both buffers are this long, and the source is only ever read.
    let memcpy = || unsafe {
        raw!(cu_memcpy_dtod_async(
            target.as_raw(),
            src.as_raw(),
            GIB,
            rivals.raw_stream()
        ))
    };
    let times = interleave(
        7,
        [
            &mut || {
                queued(
                    || Ok(dst.copy_from(&src)?),
                    || Ok(cuda_tensor::synchronize()?),
                )
            },
            &mut || {
                queued(
                    || Ok(rivals.peer.memcpy_dtod(&peer_src, &mut peer_dst)?),
                    || Ok(rivals.peer.synchronize()?),
                )
            },
            &mut || queued(memcpy, || rivals.raw_synchronize()),
        ],
    )?;
    assert_same::<u8>(
        bytemuck::cast_slice(&dst.to_vec()?),
        bytemuck::cast_slice(data),
    );
    Ok(times)
}
