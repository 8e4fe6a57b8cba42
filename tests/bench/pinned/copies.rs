//! One large copy each way between pinned and device memory, and the host's reading of the former.

use std::hint::black_box;

use anyhow::{Context, Result};
use cuda_tests::{assert_same, random};
use cudarc::driver::CudaContext;

use crate::measure::{interleave, timed};
use crate::{Bench, Row, Unit, raw};

const BYTES: usize = 256 << 20;
const ROUNDS: usize = 9;
const TARGET: f64 = 0.97;

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    let stream = cuda_tests::stream()?;
    let data = random::<u8>(BYTES, 1);
    let mut host = stream.context().alloc_pinned_from_host(&data)?;
    let mut device = stream.alloc_zeroed::<u8>(BYTES)?;
    stream.synchronize()?;

    // The raw calls use our memory, since where it lies matters more than who copies it.
    let raw_stream = cuda_tests::stream()?;
    let (queue, address) = (raw_stream.as_raw(), device.as_raw());
    let pointer = host
        .as_host_ptr()
        .context("pinned memory has a host pointer")?
        .cast();

    let peer = CudaContext::new(0)?.new_stream()?;
    // SAFETY: it is written before it is read.
    let mut peer_host = unsafe { peer.context().alloc_pinned::<u8>(BYTES) }?;
    peer_host.as_mut_slice()?.copy_from_slice(&data);
    let mut peer_device = peer.alloc_zeros::<u8>(BYTES)?;

    // Before the raw calls can do our work for us.
    stream.copy(&mut device, &host)?;
    host.write()?.fill(0);
    stream.copy(&mut host, &device)?;
    assert_same(&host.read()?, &data);

    let up = interleave(
        ROUNDS,
        [
            &mut || timed(|| Ok(stream.copy(&mut device, &host).and(stream.synchronize())?)),
            &mut || {
                timed(|| {
                    Ok(peer
                        .memcpy_htod(&peer_host, &mut peer_device)
                        .and(peer.synchronize())?)
                })
            },
            &mut || {
                // SAFETY: both sides are this long, and nothing else is using them.
                timed(|| unsafe {
                    raw!(cu_memcpy_htod_async(address, pointer, BYTES, queue))?;
                    raw!(cu_stream_synchronize(queue))
                })
            },
        ],
    )?;
    let down = interleave(
        ROUNDS,
        [
            &mut || timed(|| Ok(stream.copy(&mut host, &device).and(stream.synchronize())?)),
            &mut || {
                timed(|| {
                    Ok(peer
                        .memcpy_dtoh(&peer_device, &mut peer_host)
                        .and(peer.synchronize())?)
                })
            },
            &mut || {
                // SAFETY: as above.
                timed(|| unsafe {
                    raw!(cu_memcpy_dtoh_async(pointer, address, BYTES, queue))?;
                    raw!(cu_stream_synchronize(queue))
                })
            },
        ],
    )?;
    let both = std::array::from_fn(|who| (up[who] + down[who]) / 2.0);
    for (job, [ours, peer, raw]) in [
        ("pinned", both),
        ("pinned/upload", up),
        ("pinned/download", down),
    ] {
        let row = Row::new(job, Unit::Rate(BYTES), ours);
        bench.report(row.peer(peer).ceiling(raw).reaches(TARGET));
    }

    let pinned = host.read()?;
    let sum = |bytes: &[u8]| {
        let add = |sum: u8, &byte: &u8| sum.wrapping_add(byte);
        timed(|| Ok(black_box(bytes).iter().fold(0, add)))
    };
    let [ours, vec] = interleave(3, [&mut || sum(&pinned), &mut || sum(&data)])?;
    bench.report(Row::new("pinned/host_read", Unit::Rate(BYTES), ours).ceiling(vec));
    Ok(())
}
