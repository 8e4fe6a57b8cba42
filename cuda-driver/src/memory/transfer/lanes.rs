//! Large copies. Each thread has a lane of two slots: it fills or empties one while the bus moves
//! the other.

use std::ops::Range;
use std::sync::{Condvar, OnceLock};

use cuda_sys::{CUdeviceptr, CUstream};

use super::chunks::{Chunks, LARGEST_CHUNK};
use super::slot::Slot;
use super::workers::{self, MOST_THREADS, transfer_threads};
use crate::base::call::Handle;
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock, wait};
use crate::engine::context::Context;
use crate::engine::order::{Access, Usage};
use crate::engine::stream::Stream;
use crate::memory::Span;

pub(super) const MOST_PINNED_BYTES: usize = MOST_THREADS * 2 * LARGEST_CHUNK;

/// Writes the bytes that start at this offset of the copy.
pub(crate) type Producer<'a> = &'a (dyn Fn(usize, &mut [u8]) -> Result<()> + Sync);
/// Takes the bytes that start at this offset of the copy.
pub(crate) type Consumer<'a> = &'a (dyn Fn(usize, &[u8]) -> Result<()> + Sync);

struct Lane {
    uploads: Handle<CUstream>,
    /// The same for all lanes, which makes downloads faster. Uploads gain nothing from that.
    downloads: Handle<CUstream>,
    slots: Vec<Slot>,
}

#[derive(Default)]
struct Stock {
    idle: Vec<Lane>,
    created: usize,
    downloads: Option<Handle<CUstream>>,
}

#[derive(Default)]
pub(super) struct Lanes {
    stock: Mutex<Stock>,
    returned: Condvar,
}

impl Lanes {
    /// An idle lane or a new one. If all are taken, waits or gives `None`.
    fn take(&self, context: &Context, must_wait: bool) -> Result<Option<Lane>> {
        let active = context.enter()?;
        let mut stock = lock(&self.stock);
        while stock.idle.is_empty() && stock.created == MOST_THREADS {
            if !must_wait {
                return Ok(None);
            }
            stock = wait(&self.returned, stock);
        }
        if let Some(lane) = stock.idle.pop() {
            return Ok(Some(lane));
        }
        let downloads = match stock.downloads {
            Some(stream) => stream,
            None => *stock.downloads.insert(context.internal_stream(&active)?),
        };
        stock.created += 1;
        drop(stock);
        let lane = context.internal_stream(&active).and_then(|uploads| {
            let slots = Slot::create_many(context, 2, LARGEST_CHUNK)?;
            Ok(Some(Lane {
                uploads,
                downloads,
                slots,
            }))
        });
        lane.inspect_err(|_| self.update(|stock| stock.created -= 1))
    }

    fn update(&self, change: impl FnOnce(&mut Stock)) {
        change(&mut lock(&self.stock));
        self.returned.notify_one();
    }
}

impl Lane {
    /// # Safety
    /// The chunks lie in device memory from `dst` on, which the caller has claimed.
    unsafe fn upload(
        &mut self,
        chunks: &Chunks,
        dst: CUdeviceptr,
        produce: Producer<'_>,
    ) -> Result<()> {
        while let Some(range) = chunks.take() {
            let slot = &mut self.slots[0];
            produce(range.start, slot.bytes(range.len())?)?;
            // SAFETY: the chunk lies in the caller's range, fits a slot and is this thread's alone.
            unsafe { slot.upload(dst + range.start as u64, range.len(), self.uploads.get()) }?;
            self.slots.swap(0, 1);
        }
        Ok(())
    }

    /// # Safety
    /// The chunks lie in device memory from `src` on, which the caller has claimed.
    unsafe fn download(
        &mut self,
        chunks: &Chunks,
        src: CUdeviceptr,
        consume: Consumer<'_>,
    ) -> Result<()> {
        let mut arriving: Option<Range<usize>> = None;
        loop {
            let next = chunks.take();
            if let Some(range) = &next {
                let slot = &mut self.slots[0];
                slot.wait()?;
                // SAFETY: the chunk lies in the caller's range, and fits the idle slot.
                unsafe {
                    slot.download(src + range.start as u64, range.len(), self.downloads.get())
                }?;
            }
            if let Some(range) = arriving {
                consume(range.start, self.slots[1].bytes(range.len())?)?;
            }
            self.slots.swap(0, 1);
            arriving = next;
            if arriving.is_none() {
                return Ok(());
            }
        }
    }

    fn finish(&mut self) -> Result<()> {
        let waited = self.slots.iter_mut().try_for_each(Slot::wait);
        waited.inspect_err(|_| {
            for stream in [self.uploads, self.downloads] {
                // SAFETY: the stream lives as long as the context, which is active.
                drop(unsafe { call!(cu_stream_synchronize(stream.get())) });
            }
        })
    }
}

impl Stream {
    /// Returns once all that `produce` wrote is in `dst`.
    pub(crate) fn upload_large<T>(&self, dst: &Span<T>, produce: Producer<'_>) -> Result<()> {
        let (address, chunks) = (
            dst.address(),
            Chunks::new(dst.bytes(), transfer_threads(), 0),
        );
        // SAFETY: the chunks cover the span, which is claimed while the lanes run.
        let work = |lane: &mut Lane| unsafe { lane.upload(&chunks, address, produce) };
        self.run_lanes(
            super::host::UPLOAD,
            dst.usage(Access::Write),
            &chunks,
            &work,
        )
    }

    /// Returns once `consume` has had every byte of `src`, or with an error.
    pub(crate) fn download_large<T>(
        &self,
        src: &Span<T>,
        host_address: usize,
        consume: Consumer<'_>,
    ) -> Result<()> {
        let (address, chunks) = (
            src.address(),
            Chunks::new(src.bytes(), transfer_threads(), host_address),
        );
        // SAFETY: the chunks cover the span, which is claimed while the lanes run.
        let work = |lane: &mut Lane| unsafe { lane.download(&chunks, address, consume) };
        self.run_lanes(
            super::host::DOWNLOAD,
            src.usage(Access::Read),
            &chunks,
            &work,
        )
    }

    fn run_lanes(
        &self,
        what: &'static str,
        usage: Usage<'_>,
        chunks: &Chunks,
        work: &(dyn Fn(&mut Lane) -> Result<()> + Sync),
    ) -> Result<()> {
        let context = &**self.context();
        let lanes = &context.staging().lanes;
        let failure = OnceLock::new();
        let take_part = |is_caller: bool| {
            let lane = context
                .enter_relaxed()
                .and_then(|active| Ok(lanes.take(context, is_caller)?.map(|lane| (lane, active))));
            let result = match lane {
                Ok(Some((mut lane, _active))) => {
                    let result = work(&mut lane).and(lane.finish());
                    lanes.update(|stock| stock.idle.push(lane));
                    result
                }
                // A worker without a lane only makes the copy slower.
                _ if !is_caller => Ok(()),
                no_lane => no_lane.map(drop),
            };
            if let Err(error) = result {
                chunks.abandon();
                let _ = failure.set(error);
            }
        };
        self.submit_and_wait(what, &[usage], |stream| {
            // Before any lane is taken, so that a copy that has to wait holds up no other.
            // SAFETY: the stream is alive and its context current.
            unsafe { call!(cu_stream_synchronize(stream)) }?;
            if chunks.count() != 0 {
                let helpers = transfer_threads().min(chunks.count().div_ceil(2)) - 1;
                workers::run_with_helpers(helpers, &|| take_part(false), || take_part(true));
            }
            Ok(())
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }
}
