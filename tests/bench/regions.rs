//! A 4K frame between a `Vec` and pitched memory, and many small copies as a batch.
//! The peer is the driver's own call: one 2D copy, or one copy for each page.

use anyhow::Result;
use cuda_driver::BufferRef;
use cuda_driver::region::{CopyBatch, Region, RegionMut};
use cuda_sys::{CUDA_MEMCPY2D, CUmemorytype};
use cuda_tests::{assert_same, random};

use crate::measure::{interleave, timed};
use crate::{Bench, Row, Unit, raw};

const ROUNDS: usize = 9;
const FRAME: [usize; 2] = [3840, 2160];
const PAGES: usize = 1024;
const PAGE: usize = 16 << 10;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    if bench.wants("regions") {
        frame(bench)?;
        let (stream, data) = (cuda_tests::stream()?, random::<u8>(PAGES * PAGE, 2));
        let (on_device, pinned) = (
            stream.alloc_from_host(&data)?,
            stream.context().alloc_pinned_from_host(&data)?,
        );
        pages(bench, "regions/batch_on_device", &on_device, &data)?;
        pages(bench, "regions/batch_up", &pinned, &data)?;
    }
    Ok(())
}

fn frame(bench: &mut Bench) -> Result<()> {
    let (stream, row) = (cuda_tests::stream()?, FRAME[0] * size_of::<u32>());
    let pixels = random::<u32>(FRAME[0] * FRAME[1], 1);
    let (mut back, mut raw_back) = (vec![0; pixels.len()], vec![0u32; pixels.len()]);
    let context = stream.context();
    // Wider than the frame, so that its rows have gaps.
    let mut canvas = context.alloc_pitched::<u32>([FRAME[0] + 64, FRAME[1]])?;
    let raw_canvas = context.alloc_pitched::<u32>(canvas.extent())?;
    let (host, device) = (
        CUmemorytype::CU_MEMORYTYPE_HOST,
        CUmemorytype::CU_MEMORYTYPE_DEVICE,
    );
    let up = CUDA_MEMCPY2D {
        srcMemoryType: host,
        srcHost: pixels.as_ptr().cast(),
        srcPitch: row,
        dstMemoryType: device,
        dstDevice: raw_canvas.as_raw(),
        dstPitch: raw_canvas.pitch(),
        WidthInBytes: row,
        Height: FRAME[1],
        ..Default::default()
    };
    let down = CUDA_MEMCPY2D {
        srcMemoryType: device,
        srcDevice: up.dstDevice,
        srcPitch: up.dstPitch,
        dstMemoryType: host,
        dstHost: raw_back.as_mut_ptr().cast(),
        dstPitch: row,
        ..up
    };
    let raw_stream = cuda_tests::stream()?;
    let raw_copy = |copy: &CUDA_MEMCPY2D| {
        // SAFETY: both sides hold the frame, and nothing else is using them.
        timed(|| unsafe {
            raw!(cu_memcpy_2d_async(copy, raw_stream.as_raw()))?;
            raw!(cu_stream_synchronize(raw_stream.as_raw()))
        })
    };
    let mut upload = || {
        let dst = canvas.region_mut().crop([0, 0], FRAME)?;
        stream.copy_region(dst, Region::from_slice(&pixels, FRAME)?)?;
        Ok(stream.synchronize()?)
    };
    let up = interleave(ROUNDS, [&mut || timed(&mut upload), &mut || raw_copy(&up)])?;
    let mut download = || {
        let src = canvas.region().crop([0, 0], FRAME)?;
        Ok(stream.copy_region(RegionMut::from_slice(&mut back, FRAME)?, src)?)
    };
    let down = interleave(
        ROUNDS,
        [&mut || timed(&mut download), &mut || raw_copy(&down)],
    )?;
    assert_same(&back, &pixels);
    assert_same(&raw_back, &pixels);
    for (job, [ours, driver]) in [("regions/frame_up", up), ("regions/frame_down", down)] {
        bench.report(Row::new(job, Unit::Rate(row * FRAME[1]), ours).peer(driver));
    }
    Ok(())
}

/// Reverses the pages of `src`, which holds `data`.
fn pages(bench: &mut Bench, job: &str, src: &BufferRef<u8>, data: &[u8]) -> Result<()> {
    let stream = cuda_tests::stream()?;
    stream.context().synchronize()?;
    let (mut dst, raw_dst) = (stream.alloc(data.len())?, stream.alloc::<u8>(data.len())?);
    let moves = || (0..PAGES).map(|page| (page * PAGE, (PAGES - 1 - page) * PAGE));
    let mut batched = || {
        let mut batch = CopyBatch::new();
        for (to, from) in moves() {
            batch.push(
                &mut dst.slice_mut(to..to + PAGE)?,
                &src.slice(from..from + PAGE)?,
            )?;
        }
        Ok(stream.copy_batch(&batch).and(stream.synchronize())?)
    };
    // SAFETY: the pages lie in the buffers, and all earlier work on them is done or on this stream.
    let one_by_one = || unsafe {
        for (to, from) in moves() {
            let (to, from) = (raw_dst.as_raw() + to as u64, src.as_raw() + from as u64);
            raw!(cu_memcpy_async(to, from, PAGE, stream.as_raw()))?;
        }
        raw!(cu_stream_synchronize(stream.as_raw()))
    };
    let [ours, driver] = interleave(
        ROUNDS,
        [&mut || timed(&mut batched), &mut || timed(one_by_one)],
    )?;
    assert_same(
        &stream.to_vec(&dst)?,
        &data.rchunks(PAGE).collect::<Vec<_>>().concat(),
    );
    bench.report(Row::new(job, Unit::Nanoseconds(PAGES), ours).peer(driver));
    Ok(())
}
