//! Moves the chunks of one large copy. The caller hands each from the threads to the bus, or from
//! the bus to the threads, and gives its slot back afterwards.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::time::Instant;
use std::{hint, slice};

use cuda_sys::CUstream;

use super::Staging;
use super::bus::{Bursts, Way};
use super::chunks::{Chunks, LARGEST_CHUNK};
use super::slots::{LargeSlots, Slot};
use super::workers::{self, Job, PATIENCE};
use crate::base::error::{Error, Result};
use crate::engine::context::{Active, Context};
use crate::engine::order::Marker;
use crate::engine::stream::drain;

/// Enough chunks to keep the bus busy.
const MOST_ON_THE_BUS: usize = 4;
/// With this many workers the caller leaves long pieces to them, and attends to the bus.
const ENOUGH_HELPERS: usize = 4;
const SHORT_PIECE: usize = 128 << 10;
const PAGE: usize = 4096;

/// Fills or empties the part of a slot that holds the copy's bytes from this offset on.
pub(super) type HostStep<'a> = &'a (dyn Fn(usize, &mut [u8]) -> Result<()> + Sync);
/// Queues the copy of this range, which the slot holds from its start.
pub(super) type BusStep<'a> = &'a dyn Fn(Range<usize>, *mut u8) -> Result<()>;

/// A stream that is idle, and a first slot for a copy on it.
pub(super) struct Pipeline<'a> {
    context: &'a Context,
    active: &'a Active<'a>,
    stream: CUstream,
    stock: &'a LargeSlots,
    /// The pinned slots that it holds, used or not.
    held: Vec<Slot>,
    /// A slot that no chunk is using. The last one is kept, so that the copy can always go on.
    spare: Option<Slot>,
    /// Serves as the only slot if no pinned one can be had. The driver then stages it.
    unpinned: Vec<u8>,
}

/// What the threads need to know of a chunk.
#[derive(Default)]
struct Shared {
    slot: AtomicPtr<u8>,
    pieces_left: AtomicUsize,
}

impl<'a> Pipeline<'a> {
    /// # Safety
    /// `stream` is a stream of the active context that outlives the result, and is not captured.
    pub(super) unsafe fn new(
        context: &'a Context,
        active: &'a Active<'a>,
        stream: CUstream,
    ) -> Self {
        let stock = &Staging::of(context).large;
        let spare = stock.take(context, active, 0, Way::Down, 1);
        Self {
            context,
            active,
            stream,
            stock,
            held: Vec::from_iter(spare),
            spare,
            unpinned: Vec::new(),
        }
    }

    pub(super) fn is_pinned(&self) -> bool {
        !self.held.is_empty()
    }

    /// Returns once every chunk has had both steps, or with an error.
    pub(super) fn run(
        mut self,
        way: Way,
        chunks: &Chunks,
        host_step: HostStep<'_>,
        bus_step: BusStep<'_>,
    ) -> Result<()> {
        if !self.is_pinned() {
            self.spare = Some(self.make_unpinned_slot()?);
        }
        let shared: Vec<_> = (0..chunks.count()).map(|_| Shared::default()).collect();
        let work = |piece| {
            let chunk = chunks.chunk_of(piece);
            let range = chunks.piece(piece);
            let within = range.start - chunks.chunk(chunk).start;
            let slot = shared[chunk].slot.load(Ordering::Relaxed);
            // SAFETY: the piece lies in the slot, which stays off the bus while it has pieces left,
            // and each piece is done once.
            let bytes = unsafe { slice::from_raw_parts_mut(slot.add(within), range.len()) };
            host_step(range.start, bytes)?;
            shared[chunk].pieces_left.fetch_sub(1, Ordering::Release);
            Ok(())
        };
        workers::with_job(chunks.threads, &work, |job| {
            let mut flow = Flow {
                bursts: Bursts::new(&Staging::of(self.context).traffic, way),
                pipeline: &mut self,
                way,
                chunks,
                shared: &shared,
                job,
                bus_step,
                started: 0,
                with_threads: Vec::new(),
                on_bus: VecDeque::new(),
            };
            flow.lead()
        })
    }

    /// It shares no page with other memory, which might be registered.
    fn make_unpinned_slot(&mut self) -> Result<Slot> {
        let requested = LARGEST_CHUNK + PAGE;
        let reserved = self.unpinned.try_reserve_exact(requested);
        reserved.map_err(|_| Error::OutOfHostMemory { requested })?;
        self.unpinned.resize(requested, 0);
        let start = self.unpinned.as_mut_ptr();
        Ok(Slot::new(start.map_addr(|at| at.next_multiple_of(PAGE))))
    }

    fn take_slot(&mut self, way: Way, chunks: usize) -> Option<Slot> {
        if self.spare.is_some() || !self.is_pinned() {
            return self.spare.take();
        }
        let slot = self
            .stock
            .take(self.context, self.active, self.held.len(), way, chunks);
        self.held.extend(slot);
        slot
    }

    fn release(&mut self, slot: Slot) {
        if self.held.len() <= 1 {
            self.spare = Some(slot);
        } else {
            self.held.retain(|held| *held != slot);
            self.stock.put_back(slot);
        }
    }
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        if self.spare.is_none() && self.is_pinned() {
            // The copy has failed halfway, and its own error is the one to report.
            // SAFETY: the stream is alive and its context active.
            drop(unsafe { drain(self.active, self.stream) });
        }
        self.held.iter().for_each(|&slot| self.stock.put_back(slot));
    }
}

/// Where the chunks of a running copy are.
struct Flow<'f, 'a> {
    pipeline: &'f mut Pipeline<'a>,
    way: Way,
    chunks: &'f Chunks,
    shared: &'f [Shared],
    job: &'f Job,
    bus_step: BusStep<'f>,
    started: usize,
    with_threads: Vec<usize>,
    on_bus: VecDeque<(usize, Marker)>,
    bursts: Bursts<'a>,
}

impl Flow<'_, '_> {
    fn lead(&mut self) -> Result<()> {
        let job = self.job;
        // Waking the workers takes long enough for a download's first chunks to arrive.
        while self.way == Way::Down && self.start_one()? {}
        job.call_workers();
        let mut idle_since = None;
        while (self.started < self.chunks.count() || self.under_way() != 0) && !job.has_failed() {
            let finished = job.finished();
            let has_moved = self.take_from_bus()? | self.take_from_threads()? | self.start_one()?;
            if has_moved || (self.should_help() && job.do_a_piece()) {
                idle_since = None;
            } else if let Some((_, marker)) = self.on_bus.front()
                && self.with_threads.iter().all(|&chunk| self.is_done(chunk))
            {
                marker.synchronize()?;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                hint::spin_loop();
            } else if job.running() != 0 {
                job.sleep_until_finished(finished + 1);
            } else {
                job.do_a_piece();
            }
        }
        Ok(())
    }

    fn under_way(&self) -> usize {
        self.with_threads.len() + self.on_bus.len()
    }

    fn should_help(&self) -> bool {
        self.chunks.piece_bytes() <= SHORT_PIECE || self.chunks.threads <= ENOUGH_HELPERS
    }

    fn is_done(&self, chunk: usize) -> bool {
        self.shared[chunk].pieces_left.load(Ordering::Acquire) == 0
    }

    fn slot(&self, chunk: usize) -> Slot {
        Slot::new(self.shared[chunk].slot.load(Ordering::Relaxed))
    }

    fn bus_is_full(&self) -> bool {
        self.on_bus.len() >= MOST_ON_THE_BUS || (self.bursts.is_over() && !self.on_bus.is_empty())
    }

    fn start_one(&mut self) -> Result<bool> {
        let chunk = self.started;
        if chunk == self.chunks.count()
            || self.under_way() >= self.chunks.enough_for_the_threads() + MOST_ON_THE_BUS
            || (self.way == Way::Down && self.bus_is_full())
        {
            return Ok(false);
        }
        let Some(slot) = self.pipeline.take_slot(self.way, self.chunks.count()) else {
            return Ok(false);
        };
        self.started += 1;
        self.shared[chunk].slot.store(slot.get(), Ordering::Relaxed);
        match self.way {
            Way::Up => self.give_to_threads(chunk),
            Way::Down => self.give_to_bus(chunk)?,
        }
        Ok(true)
    }

    fn take_from_bus(&mut self) -> Result<bool> {
        let chunk = match self.on_bus.front() {
            Some((chunk, marker)) if marker.is_complete()? => *chunk,
            _ => return Ok(false),
        };
        self.on_bus.pop_front();
        match self.way {
            Way::Up => self.pipeline.release(self.slot(chunk)),
            Way::Down => self.give_to_threads(chunk),
        }
        Ok(true)
    }

    /// In any order, so that a thread that has lost its core holds up only its own chunk.
    fn take_from_threads(&mut self) -> Result<bool> {
        let done = self
            .with_threads
            .iter()
            .position(|&chunk| self.is_done(chunk));
        let Some(index) = done.filter(|_| self.way == Way::Down || !self.bus_is_full()) else {
            return Ok(false);
        };
        let chunk = self.with_threads.remove(index);
        match self.way {
            Way::Up => self.give_to_bus(chunk)?,
            Way::Down => self.pipeline.release(self.slot(chunk)),
        }
        Ok(true)
    }

    /// Chunks come here in order, which is how the job numbers their pieces.
    fn give_to_threads(&mut self, chunk: usize) {
        let pieces = self.chunks.pieces_in(chunk);
        self.shared[chunk]
            .pieces_left
            .store(pieces, Ordering::Relaxed);
        self.with_threads.push(chunk);
        self.job.offer(pieces);
    }

    fn give_to_bus(&mut self, chunk: usize) -> Result<()> {
        let range = self.chunks.chunk(chunk);
        self.bursts.add(range.len(), self.on_bus.is_empty());
        (self.bus_step)(range, self.slot(chunk).get())?;
        // SAFETY: the stream is alive and its context active.
        let marker = unsafe { Marker::record(self.pipeline.active, self.pipeline.stream) }?;
        self.on_bus.push_back((chunk, marker));
        Ok(())
    }
}
