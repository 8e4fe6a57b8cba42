//! Copies that wait for their stream: those of any size, and of any number of ranges.

use std::ops::Range;
use std::slice;

use cuda_sys::{CUdeviceptr, CUstream};

use super::bus::Way;
use super::chunks::{Chunks, Grain, LARGEST_CHUNK, THREADED_FROM};
use super::pipeline::Pipeline;
use super::{DOWNLOAD, UPLOAD, transfer_threads, workers};
use crate::base::call::Handle;
use crate::base::error::Result;
use crate::engine::context::Active;
use crate::engine::order::{Access, Usage};
use crate::engine::resource::MemoryKind;
use crate::engine::stream::Stream;
use crate::memory::Span;

/// The bus is fastest when both sides of a copy are aligned.
const PACKING: usize = 256;

/// Writes the bytes that start at this offset of the copy.
pub(crate) type Producer<'a> = &'a (dyn Fn(usize, &mut [u8]) -> Result<()> + Sync);
/// Takes the bytes that start at this offset of the copy.
pub(crate) type Consumer<'a> = &'a (dyn Fn(usize, &[u8]) -> Result<()> + Sync);

/// Where a span lies in a pinned buffer, which the host can copy by itself.
pub(super) fn pinned_start<T>(span: &Span<T>) -> Option<Handle<*mut u8>> {
    let resource = span.resource();
    let start = || Handle::new(resource.host().wrapping_add(span.offset()));
    (resource.kind() == MemoryKind::Pinned).then(start)
}

/// Ranges of memory that one copy fills, laid end to end.
#[derive(Default)]
pub(super) struct Targets(Vec<Target>);

struct Target {
    /// Its place in the copy.
    range: Range<usize>,
    address: CUdeviceptr,
    pinned: Option<Handle<*mut u8>>,
}

/// What one target has of a range of the copy.
pub(super) struct Part {
    pub(super) target: usize,
    /// From the target's start.
    pub(super) offset: usize,
    /// From the range's start.
    pub(super) within: Range<usize>,
}

impl Targets {
    pub(super) fn one<T>(span: &Span<T>) -> Self {
        let mut targets = Self::default();
        targets.push(span);
        targets
    }

    pub(super) fn push<T>(&mut self, span: &Span<T>) {
        let start = self.bytes().next_multiple_of(PACKING);
        self.0.push(Target {
            range: start..start + span.bytes(),
            address: span.address(),
            pinned: pinned_start(span),
        });
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.last().map_or(0, |last| last.range.end)
    }

    /// Whether the bytes from `offset` on are the last that the threads put into slots. The device is
    /// slow to fetch lines that a core holds, and no later chunk pushes these out of the cache.
    pub(super) fn is_in_the_tail(&self, offset: usize) -> bool {
        let has_slots = self.0.first().is_some_and(|first| first.pinned.is_none());
        let rest = self.bytes() - offset;
        has_slots && self.bytes() >= THREADED_FROM && rest <= transfer_threads() * LARGEST_CHUNK
    }

    pub(super) fn parts(&self, range: Range<usize>) -> impl Iterator<Item = Part> {
        let first = self
            .0
            .partition_point(|target| target.range.end <= range.start);
        // An empty target has no address.
        let rest = (first..).zip(&self.0[first..]);
        let rest = rest.filter(|(_, target)| !target.range.is_empty());
        rest.map_while(move |(index, target)| {
            let start = target.range.start.max(range.start);
            let end = target.range.end.min(range.end);
            (start < range.end).then(|| Part {
                target: index,
                offset: start - target.range.start,
                within: start - range.start..end - range.start,
            })
        })
    }
}

/// A stream whose earlier work has finished, during a call that has claimed the copy's buffers.
pub(super) struct Idle<'a> {
    pub(super) stream: &'a Stream,
    pub(super) active: &'a Active<'a>,
    pub(super) raw: CUstream,
}

impl Idle<'_> {
    pub(super) fn pipeline(&self) -> Pipeline<'_> {
        // SAFETY: the submission has refused a capture, and the stream lives during the call.
        unsafe { Pipeline::new(self.stream.context(), self.active, self.raw) }
    }

    /// # Safety
    /// The targets are claimed for writing. Either all of them are pinned, or none.
    pub(super) unsafe fn upload(
        &self,
        targets: &Targets,
        grain: Grain,
        produce: Producer<'_>,
    ) -> Result<()> {
        let chunks = Chunks::new(targets.bytes(), grain);
        if targets.bytes() == 0 {
            return Ok(());
        }
        if targets.0[0].pinned.is_some() {
            return workers::share(chunks.piece_count(), chunks.threads, &|piece| {
                let range = chunks.piece(piece);
                targets.parts(range.clone()).try_for_each(|part| {
                    let start = targets.0[part.target].pinned.expect("all are pinned").get();
                    // SAFETY: the part lies in initialised memory that is claimed, and in one piece.
                    let bytes = unsafe {
                        slice::from_raw_parts_mut(start.add(part.offset), part.within.len())
                    };
                    produce(range.start + part.within.start, bytes)
                })
            });
        }
        self.pipeline()
            .run(Way::Up, &chunks, produce, &|range, slot| {
                targets.parts(range).try_for_each(|part| {
                    let to = targets.0[part.target].address + part.offset as u64;
                    let from = slot.wrapping_add(part.within.start).cast();
                    // SAFETY: the part lies in its target and in the slot, which waits for the copy.
                    unsafe { call!(cu_memcpy_htod_async(to, from, part.within.len(), self.raw)) }
                })
            })
    }

    /// # Safety
    /// The span is claimed for reading.
    pub(super) unsafe fn download<T>(
        &self,
        src: &Span<T>,
        grain: Grain,
        consume: Consumer<'_>,
    ) -> Result<()> {
        let chunks = Chunks::new(src.bytes(), grain);
        if src.bytes() == 0 {
            return Ok(());
        }
        if let Some(start) = pinned_start(src) {
            return workers::share(chunks.piece_count(), chunks.threads, &|piece| {
                let range = chunks.piece(piece);
                // SAFETY: the piece lies in initialised memory that nothing writes meanwhile.
                let bytes =
                    unsafe { slice::from_raw_parts(start.get().add(range.start), range.len()) };
                consume(range.start, bytes)
            });
        }
        let empty = |offset, bytes: &mut [u8]| consume(offset, bytes);
        self.pipeline()
            .run(Way::Down, &chunks, &empty, &|range, slot| {
                let from = src.address() + range.start as u64;
                // SAFETY: the chunk lies in the span and fits the slot, which waits for the copy.
                unsafe {
                    call!(cu_memcpy_dtoh_async(
                        slot.cast(),
                        from,
                        range.len(),
                        self.raw
                    ))
                }
            })
    }
}

impl Stream {
    /// Waits for the stream before `copy` runs, so that a copy that has to wait holds no staging
    /// memory, neither ours nor the driver's.
    pub(super) fn once_idle(
        &self,
        what: &'static str,
        usages: &[Usage<'_>],
        copy: impl FnOnce(&Idle<'_>) -> Result<()>,
    ) -> Result<()> {
        self.submit_and_wait(what, usages, |raw| {
            let active = &self.context().enter()?;
            // SAFETY: the stream is alive and its context current.
            unsafe { call!(cu_stream_synchronize(raw)) }?;
            copy(&Idle {
                stream: self,
                active,
                raw,
            })
        })
    }

    /// Returns once all that `produce` wrote is in `dst`.
    pub(crate) fn upload_large<T>(
        &self,
        dst: &Span<T>,
        grain: Grain,
        produce: Producer<'_>,
    ) -> Result<()> {
        let targets = Targets::one(dst);
        // SAFETY: there is one target, and the submission claims it.
        let copy = |idle: &Idle<'_>| unsafe { idle.upload(&targets, grain, produce) };
        self.once_idle(UPLOAD, &[dst.usage(Access::Write)], copy)
    }

    /// Returns once `consume` has had every byte of `src`, or with an error.
    pub(crate) fn download_large<T>(
        &self,
        src: &Span<T>,
        grain: Grain,
        consume: Consumer<'_>,
    ) -> Result<()> {
        // SAFETY: the submission claims the span.
        let copy = |idle: &Idle<'_>| unsafe { idle.download(src, grain, consume) };
        self.once_idle(DOWNLOAD, &[src.usage(Access::Read)], copy)
    }
}
