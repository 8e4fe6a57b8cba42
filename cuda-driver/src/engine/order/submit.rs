//! Queues work on a stream, after whatever else uses its resources.

use std::sync::Arc;
use std::{mem, ptr, slice};

use cuda_sys::CUstream;

use super::history_lock::{ContextHistories, Histories};
use super::turn::{Need, Turn, several_streams_are_open};
use super::{Claimant, Marker, Refusal, Usage, Use};
use crate::base::error::{Error, Result};
use crate::engine::capture::Capturer;
use crate::engine::context::{Active, Context, Pass};
use crate::engine::stream::{Queue, Stream, drain};

impl Stream {
    /// Orders the stream, and calls `enqueue` to queue one operation, which counts as queued even
    /// if that fails. The stream's turn is held meanwhile, so `enqueue` must not wait for the
    /// device or submit. On a capture's private stream the graph gets the usages.
    #[inline]
    pub(crate) fn submit<R>(
        &self,
        usages: &[Usage<'_>],
        enqueue: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let active = self.context().enter()?;
        self.submit_in(&active, usages, enqueue)
    }

    /// As [`submit`](Self::submit), for a caller that has entered the stream's context.
    #[inline]
    pub(crate) fn submit_in<R>(
        &self,
        active: &Active<'_>,
        usages: &[Usage<'_>],
        enqueue: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let is_captured = self.private().is_some() || self.queue().is_in_foreign_capture(active)?;
        if !is_captured && let Some((turn, need)) = self.begin_in_order(active, usages) {
            let result = enqueue(self.queue().raw());
            let finished = turn.finish(active, need);
            return result.and_then(|value| finished.map(|_| value));
        }
        let mut enqueue = Some(enqueue);
        let mut value = None;
        self.submit_in_general(active, usages, is_captured, &mut |stream| {
            value = enqueue.take().map(|enqueue| enqueue(stream)).transpose()?;
            Ok(())
        })?;
        Ok(value.expect("a submission that succeeds has queued its operation"))
    }

    /// It is not generic, because a copy of these long paths for each kind of operation would
    /// slow every build down.
    #[inline(never)]
    fn submit_in_general(
        &self,
        active: &Active<'_>,
        usages: &[Usage<'_>],
        is_captured: bool,
        enqueue: &mut dyn FnMut(CUstream) -> Result<()>,
    ) -> Result<()> {
        match self.private() {
            Some(private) => private.submit(usages, enqueue),
            None if is_captured => self.submit_captured(active, usages, enqueue),
            None => self.submit_uncaptured(active, usages.iter().copied(), enqueue),
        }
    }

    /// The fast path for most operations, whose conflicts are all on this stream and so need no
    /// wait. For any other operation it returns `None`, and has changed nothing.
    #[inline(never)]
    fn begin_in_order(
        &self,
        active: &Active<'_>,
        usages: &[Usage<'_>],
    ) -> Option<(Turn<'_>, Need)> {
        let (context, queue) = (&**self.context(), self.queue());
        if usages.is_empty() || !queue.is_one_stream() {
            return None;
        }
        let mut need = Need::of(queue);
        let mut turn = Turn::take(queue);
        let mut histories = ContextHistories::lock(context);
        for &usage in usages {
            let resource = usage.resource;
            if !histories.with_links(resource)?.is_in_order(queue, usage) {
                return None;
            }
            need = need.using(resource);
        }
        let number = turn.number();
        for &Usage {
            resource, access, ..
        } in usages
        {
            histories.with_links(resource)?.note(queue, number, access);
        }
        drop(histories);
        turn.mark_earlier_work(active, need);
        Some((turn, need))
    }

    /// As [`submit_in`](Self::submit_in), on a stream that is known not to be captured.
    #[inline(never)]
    pub(crate) fn submit_uncaptured<'u, R>(
        &self,
        active: &Active<'_>,
        usages: impl Iterator<Item = Usage<'u>> + Clone,
        enqueue: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let queue = self.queue_of_this_call();
        let operation = Operation::new(self.context(), &queue, usages)?;
        let (turn, is_crowded) = operation.begin(active)?;
        let result = enqueue(queue.raw());
        let finished = operation.finish(active, turn, is_crowded);
        result.and_then(|value| finished.map(|()| value))
    }

    /// For work that borrows host memory, or waits: orders the stream, calls `work` with no lock
    /// held, and returns once the stream is idle, even on an error. Conflicting operations of other
    /// threads wait meanwhile. `work` must not submit.
    pub(crate) fn submit_and_wait<R>(
        &self,
        what: &'static str,
        usages: &[Usage<'_>],
        work: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let active = self.context().enter_relaxed()?;
        self.refuse_capture(&active, what)?;
        let queue = self.queue_of_this_call();
        let operation = Operation::new(self.context(), &queue, usages.iter().copied())?;
        let (mut histories, conflicts) = operation.look_once_admitted()?;
        for usage in usages {
            histories.of(usage.resource).scratch_of = None;
        }
        // The histories need no entry: the work is over before anything can conflict with it.
        let _claimed = operation.claim(histories);
        operation.wait_for(&active, &conflicts)?;
        let result = work(queue.raw());
        let queued = queue.progress.queued();
        // SAFETY: the stream is alive during a call on it.
        let drained = unsafe { drain(&active, queue.raw()) };
        let drained = drained.map(|()| {
            queue.progress.retire(queued);
            conflicts.iter().for_each(Use::retire);
        });
        result.and_then(|value| drained.map(|()| value))
    }

    /// For an ordinary stream that is being captured.
    #[cold]
    #[inline(never)]
    fn submit_captured<R>(
        &self,
        active: &Active<'_>,
        usages: &[Usage<'_>],
        enqueue: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let capture = match self.capturer(active)? {
            Capturer::Foreign(capture) => capture,
            Capturer::Ours(stream) => {
                let private = stream
                    .private()
                    .expect("a capture has only private streams");
                return private.submit(usages, enqueue);
            }
        };
        let (_contexts, earlier) = self.work_before_a_capture(usages)?;
        capture.submit(active, self.queue(), usages, earlier, enqueue)
    }

    /// The ends of the unfinished work that conflicts, for another library's graph to wait for.
    fn work_before_a_capture<'a>(
        &'a self,
        usages: &[Usage<'a>],
    ) -> Result<(Vec<Pass<'a>>, Vec<Marker>)> {
        let mut usages = usages.to_vec();
        usages.retain(|usage| usage.resource.refusal() != Some(Refusal::Captured));
        if usages.iter().any(|usage| usage.resource.is_scoped()) {
            let what = "using memory that is registered, mapped or borrowed for a scope";
            return Err(Error::Capturing { what });
        }
        let operation = Operation::new(self.context(), self.queue(), usages.into_iter())?;
        let conflicts = operation.look_once_admitted()?.1;
        let mut markers = Vec::new();
        for conflict in conflicts {
            if !conflict.has_finished()? {
                markers.extend(conflict.marker_for_a_stream()?);
            }
        }
        Ok((operation.passes, markers))
    }
}

/// One operation on its way to the driver.
struct Operation<'a, U> {
    context: &'a Context,
    queue: &'a Arc<Queue>,
    usages: U,
    need: Need,
    /// All contexts in address order, if a resource is of another than the stream's.
    contexts: Vec<&'a Context>,
    /// They keep those other contexts from ending.
    passes: Vec<Pass<'a>>,
}

/// The locked histories and the unfinished operations to wait for, or else a usage that conflicts
/// with another call's claim.
type Found<'a, 'u> = Result<(Histories<'a>, Vec<Use>), Usage<'u>>;

impl<'a, 'u: 'a, U: Iterator<Item = Usage<'u>> + Clone> Operation<'a, U> {
    #[inline]
    fn new(context: &'a Context, queue: &'a Arc<Queue>, usages: U) -> Result<Self> {
        let mut operation = Self {
            context,
            queue,
            usages: usages.clone(),
            need: Need::of(queue),
            contexts: Vec::new(),
            passes: Vec::new(),
        };
        for usage in usages {
            if **usage.resource.context() != *context {
                operation.add_context(usage.resource.context())?;
            }
            operation.need = operation.need.using(usage.resource);
        }
        Ok(operation)
    }

    #[cold]
    fn add_context(&mut self, other: &'a Context) -> Result<()> {
        if self.contexts.is_empty() {
            self.contexts.push(self.context);
        }
        let address = |context: &&Context| ptr::from_ref(*context);
        if let Err(index) = self
            .contexts
            .binary_search_by_key(&address(&other), address)
        {
            self.passes.push(other.core.gate.pass()?);
            self.contexts.insert(index, other);
        }
        self.need = Need::Required;
        Ok(())
    }

    #[inline]
    fn lock(&self) -> Histories<'a> {
        Histories::lock(match self.contexts.is_empty() {
            true => slice::from_ref(&self.context),
            false => &self.contexts,
        })
    }

    #[inline]
    fn look(&self) -> Result<Found<'a, 'u>> {
        let mut histories = self.lock();
        let mut conflicts = Vec::new();
        for usage in self.usages.clone() {
            let history = histories.of(usage.resource);
            let Some(obstacles) = history.obstacles(self.queue, usage)? else {
                return Ok(Err(usage));
            };
            obstacles.for_each(|earlier| Self::add_conflict(&mut conflicts, earlier));
        }
        Ok(Ok((histories, conflicts)))
    }

    fn look_once_admitted(&self) -> Result<(Histories<'a>, Vec<Use>)> {
        loop {
            match self.look()? {
                Ok(found) => return Ok(found),
                Err(usage) => drop(usage.resource.admit(usage.access)?),
            }
        }
    }

    #[inline(never)]
    fn add_conflict(conflicts: &mut Vec<Use>, earlier: &Use) {
        match conflicts.binary_search_by_key(&earlier.queue.id, |known| known.queue.id) {
            Ok(index) if conflicts[index].operation >= earlier.operation => {}
            Ok(index) => conflicts[index].operation = earlier.operation,
            Err(index) => conflicts.insert(index, earlier.clone()),
        }
    }

    /// Takes the stream's turn, makes the stream wait, and enters the operation in the histories.
    /// Also tells whether one of those has many reads.
    #[inline(never)]
    fn begin(&self, active: &Active<'_>) -> Result<(Turn<'a>, bool)> {
        if self.usages.clone().next().is_none() {
            // Such an operation is an event, a wait or a callback, and may hold the stream up.
            let mut turn = Turn::take(self.queue);
            if several_streams_are_open() {
                turn.mark_earlier_work(active, Need::Wanted);
            }
            return Ok((turn, false));
        }
        let (mut turn, mut histories, conflicts) = loop {
            let turn = Turn::take(self.queue);
            match self.look()? {
                Ok((histories, conflicts)) => break (turn, histories, conflicts),
                Err(usage) => {
                    drop(turn);
                    drop(usage.resource.admit(usage.access)?);
                }
            }
        };
        if !conflicts.is_empty() {
            // The claims keep the conflicts as they are, and a failed wait leaves no trace.
            let claimed = self.claim(histories);
            turn.mark_earlier_work(active, self.need);
            self.wait_for(active, &conflicts)?;
            histories = claimed.end();
        }
        let number = turn.number();
        let mut is_crowded = false;
        for usage in self.usages.clone() {
            let history = histories.of(usage.resource);
            is_crowded |= history.note(self.queue, number, usage.access);
        }
        drop(histories);
        turn.mark_earlier_work(active, self.need);
        Ok((turn, is_crowded))
    }

    #[inline(never)]
    fn finish(&self, active: &Active<'_>, turn: Turn<'_>, is_crowded: bool) -> Result<()> {
        if let Some((number, marker)) = turn.finish(active, self.need)? {
            for other in self.contexts.iter().filter(|other| **other != self.context) {
                other.peer_work.note(self.queue.id, number, marker.clone());
            }
        }
        if is_crowded {
            self.usages
                .clone()
                .for_each(|usage| usage.resource.prune_reads());
        }
        Ok(())
    }

    fn wait_for(&self, active: &Active<'_>, conflicts: &[Use]) -> Result<()> {
        // SAFETY: the stream is alive during a call on it.
        let block = |earlier: &Use| unsafe { earlier.block(active, self.queue.raw()) };
        conflicts.iter().try_for_each(block)
    }

    fn claim(&self, mut histories: Histories<'_>) -> Claimed<'_, 'a, 'u, U> {
        for usage in self.usages.clone() {
            histories.add_claim(usage, Claimant::Call);
        }
        Claimed(self)
    }

    fn end_claims(&self) -> Histories<'a> {
        let mut histories = self.lock();
        for usage in self.usages.clone() {
            histories.end_claim(usage, Claimant::Call);
        }
        histories
    }
}

/// Makes conflicting operations wait until it ends.
struct Claimed<'o, 'a, 'u: 'a, U: Iterator<Item = Usage<'u>> + Clone>(&'o Operation<'a, U>);

impl<'a, 'u, U: Iterator<Item = Usage<'u>> + Clone> Claimed<'_, 'a, 'u, U> {
    /// Keeps the histories locked, so that nothing comes between the claims and an entry.
    fn end(self) -> Histories<'a> {
        mem::ManuallyDrop::new(self).0.end_claims()
    }
}

impl<'u, U: Iterator<Item = Usage<'u>> + Clone> Drop for Claimed<'_, '_, 'u, U> {
    fn drop(&mut self) {
        self.0.end_claims();
    }
}
