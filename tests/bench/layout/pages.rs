//! Scattered pages of a cache, on the device and to and from pinned memory. Every time runs from the
//! two lists of page numbers on the host to the end of the copies.
//!
//! The ceiling is a bare kernel that checks nothing, and for the `bus` rows one long copy.

use anyhow::{Result, ensure};
use cuda_driver::region::CopyBatch;
use cuda_driver::{Argument, BufferRef, LaunchConfig, Module, Stream};
use cuda_tensor::{TensorView, TensorViewMut};

use crate::measure::{interleave, timed};
use crate::{Bench, Row, Unit};

const PAGES: usize = 4096;
/// The pages of each cache.
const SLOTS: usize = 2 * PAGES;
const SIZES: [usize; 3] = [4 << 10, 16 << 10, 64 << 10];
const ROUNDS: usize = 7;

static PTX: &str = include_str!("pages.ptx");

/// The seconds of each way to move the pages.
struct Times {
    indexed: f64,
    /// With the building of the batch, and that alone.
    batch: f64,
    build: f64,
    kernel: f64,
    long_copy: f64,
}

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    if !bench.wants("pages") {
        return Ok(());
    }
    let stream = cuda_tensor::current_stream()?;
    let data = cuda_tests::random::<u8>(SLOTS * SIZES[2], 1);
    let on_device = stream.alloc_from_host(&data)?;
    let mut other = stream.alloc::<u8>(data.len())?;
    let mut pinned = stream.context().alloc_pinned_from_host(&data)?;

    let (mut indexed, mut bus, mut batches, mut builds) = (vec![], vec![], vec![], vec![]);
    for route in ["on_device", "up", "down"] {
        for size in SIZES {
            let times = match route {
                "on_device" => measure(&stream, &mut other, &on_device, &data, size),
                "up" => measure(&stream, &mut other, &pinned, &data, size),
                _ => measure(&stream, &mut pinned, &on_device, &data, size),
            }?;
            let row = |ours| {
                Row::new(
                    format!("{route}_{}k", size >> 10),
                    Unit::Microseconds(1),
                    ours,
                )
            };
            indexed.push(row(times.indexed).ceiling(times.kernel).reaches(0.7));
            batches.push(row(times.batch).ceiling(times.kernel).reaches(0.7));
            if route != "on_device" && size >= 16 << 10 {
                bus.push(row(times.indexed).ceiling(times.long_copy).reaches(0.9));
            }
            builds.push(times.build);
        }
    }
    bench.report_worst("pages", indexed);
    bench.report_worst("pages/bus", bus);
    bench.report_worst("pages/batch", batches);
    let build = crate::measure::median(builds);
    bench.report(Row::new(
        "pages/batch/push",
        Unit::Nanoseconds(PAGES),
        build,
    ));
    Ok(())
}

/// `src` holds `data`.
fn measure(
    stream: &Stream,
    dst: &mut BufferRef<u8>,
    src: &BufferRef<u8>,
    data: &[u8],
    size: usize,
) -> Result<Times> {
    let mut rng = fastrand::Rng::with_seed(size as u64);
    let [to, from] = [(); 2].map(|()| {
        let mut slots = Vec::from_iter(0..SLOTS);
        rng.shuffle(&mut slots);
        slots[..PAGES].to_vec()
    });
    let pairs = || {
        to.iter()
            .zip(&from)
            .map(|(to, from)| (to * size, from * size))
    };
    let mut dst = dst.slice_mut(..SLOTS * size)?;
    let src = src.slice(..SLOTS * size)?;

    let kernel = Module::from_static_ptx(stream.context(), PTX)?.function("copy_pages")?;
    let mut list = stream.context().alloc_pinned::<[u64; 2]>(PAGES)?;
    let mut list_on_device = stream.alloc::<[u64; 2]>(PAGES)?;
    let mut bare = |dst: &mut BufferRef<u8>| {
        for (entry, (to, from)) in list.write()?.iter_mut().zip(pairs()) {
            *entry = [dst.as_raw() + to as u64, src.as_raw() + from as u64];
        }
        stream.copy(&mut list_on_device, &list)?;
        let sizes = (PAGES as u32, size as u32 / 16);
        let arguments = (
            &list_on_device,
            sizes.0,
            sizes.1,
            Argument::writes(dst),
            Argument::reads(&src),
        );
        // SAFETY: the list holds aligned pages of the two buffers, which are declared.
        Ok(unsafe { stream.launch(&kernel, LaunchConfig::new(sizes.0, 256), arguments) }?)
    };
    let mut indexed = |dst: &mut BufferRef<u8>| {
        let src = TensorView::from_buffer(&src, [SLOTS, size])?;
        Ok(TensorViewMut::from_buffer(dst, [SLOTS, size])?.copy_indexed(0, &to, &src, &from)?)
    };
    let build = |dst: &mut BufferRef<u8>| -> Result<CopyBatch> {
        let mut batch = CopyBatch::new();
        for (to, from) in pairs() {
            batch.push(
                &mut dst.slice_mut(to..to + size)?,
                &src.slice(from..from + size)?,
            )?;
        }
        Ok(batch)
    };
    let mut batch = |dst: &mut BufferRef<u8>| Ok(stream.copy_batch(&build(dst)?)?);
    let mut long_copy = |dst: &mut BufferRef<u8>| {
        Ok(stream.copy(
            &mut dst.slice_mut(..PAGES * size)?,
            &src.slice(..PAGES * size)?,
        )?)
    };

    type Way<'a> = &'a mut dyn FnMut(&mut BufferRef<u8>) -> Result<()>;
    for way in [&mut indexed as Way<'_>, &mut batch, &mut bare] {
        stream.fill(&mut dst, 0)?;
        way(&mut dst)?;
        for (to, from) in pairs().step_by(PAGES / 64 - 1) {
            let found = stream.to_vec(&dst.slice(to..to + size)?)?;
            ensure!(
                found == data[from..from + size],
                "a page of {size} bytes is wrong"
            );
        }
    }
    let dst = std::cell::RefCell::new(dst);
    let time = |way: Way<'_>| {
        timed(|| way(&mut dst.borrow_mut()).and_then(|()| Ok(stream.synchronize()?)))
    };
    let [indexed, batch, build, kernel, long_copy] = interleave(
        ROUNDS,
        [
            &mut || time(&mut indexed),
            &mut || time(&mut batch),
            &mut || timed(|| build(&mut dst.borrow_mut())),
            &mut || time(&mut bare),
            &mut || time(&mut long_copy),
        ],
    )?;
    Ok(Times {
        indexed,
        batch,
        build,
        kernel,
        long_copy,
    })
}
