//! Queues of work. Nothing runs until the host waits for it, or for something that follows it.

use std::any::Any;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use cuda_sys::{CUresult, Export};

use crate::clock::{Clock, Point, QueueId, Tick};
use crate::context::ContextId;
use crate::graph::Parameters;
use crate::state::{Answer, Call, State};

pub(crate) enum Progress {
    Done,
    /// It waits for another thread or queue, and will be run again.
    Blocked,
}

/// Something that a stream does. An error is a fault of the device.
pub(crate) trait Work: Any {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress>;

    /// What its node tells about itself, if it is captured.
    fn parameters(&self) -> Option<Parameters> {
        None
    }
}

/// Work that only orders.
pub(crate) struct Nothing;

impl Work for Nothing {
    fn run(&self, _: &mut Run<'_>) -> Answer<Progress> {
        Ok(Progress::Done)
    }
}

/// What work sees while it runs.
pub(crate) struct Run<'a> {
    pub(crate) state: &'a mut State,
    pub(crate) context: ContextId,
    pub(crate) point: &'a Point,
    /// The call that queued it, for reports.
    pub(crate) export: Export,
    /// Kept between the runs of blocked work.
    pub(crate) scratch: &'a mut Option<Box<dyn Any>>,
}

struct Operation {
    work: Arc<dyn Work>,
    after: Vec<Tick>,
    point: Point,
    export: Export,
    scratch: Option<Box<dyn Any>>,
}

struct Queue {
    context: ContextId,
    pending: VecDeque<Operation>,
    end: Point,
    done: u64,
    /// The host's clock when it was last joined into `end`.
    host_version: u64,
}

#[derive(Default)]
pub(crate) struct Schedule {
    queues: Vec<Queue>,
    /// The queues with work that the host has not seen complete.
    unseen: BTreeSet<QueueId>,
    /// What the host has waited for. All its threads share one clock.
    host: Arc<Clock>,
    host_version: u64,
    /// Those that wait for room in a stream.
    blocked_calls: usize,
}

pub(crate) fn start_of(queue: QueueId) -> Point {
    Point {
        tick: Tick { queue, count: 0 },
        past: Arc::default(),
    }
}

impl Schedule {
    pub(crate) fn new_queue(&mut self, context: ContextId) -> QueueId {
        let queue = QueueId(self.queues.len());
        let end = start_of(queue);
        self.queues.push(Queue {
            context,
            pending: VecDeque::new(),
            end,
            done: 0,
            host_version: 0,
        });
        queue
    }

    pub(crate) fn context_of(&self, queue: QueueId) -> ContextId {
        self.queues[queue.0].context
    }

    pub(crate) fn end_of(&self, queue: QueueId) -> Point {
        self.queues[queue.0].end.clone()
    }

    pub(crate) fn is_done(&self, tick: Tick) -> bool {
        self.queues[tick.queue.0].done >= tick.count
    }

    /// Queues work after `after`, and after all that the host has waited for.
    pub(crate) fn push(
        &mut self,
        id: QueueId,
        export: Export,
        after: &[Point],
        work: Arc<dyn Work>,
    ) -> Point {
        let queue = &mut self.queues[id.0];
        if queue.host_version != self.host_version {
            queue.host_version = self.host_version;
            Arc::make_mut(&mut queue.end.past).join(&self.host);
        }
        after
            .iter()
            .for_each(|point| point.add_to(&mut queue.end.past));
        queue.end.tick.count += 1;
        queue.pending.push_back(Operation {
            work,
            after: after.iter().map(|point| point.tick).collect(),
            point: queue.end.clone(),
            export,
            scratch: None,
        });
        self.unseen.insert(id);
        queue.end.clone()
    }

    /// The host has learnt that `point` is complete, so all that it queues later follows it.
    pub(crate) fn observe(&mut self, point: &Point) {
        if !self.host.covers(point.tick) {
            point.add_to(&mut self.host);
            self.host_version += 1;
            self.unseen
                .retain(|queue| !self.host.covers(self.queues[queue.0].end.tick));
        }
    }

    /// The ends of the queues that the host has not seen finish.
    pub(crate) fn unseen_ends(&self, context: Option<ContextId>) -> Vec<Point> {
        let queues = self.unseen.iter().map(|queue| &self.queues[queue.0]);
        let chosen = queues.filter(|queue| context.is_none_or(|context| context == queue.context));
        chosen.map(|queue| queue.end.clone()).collect()
    }

    /// Whether all work, queued or still to come, follows `tick`.
    pub(crate) fn is_behind_everything(&self, tick: Tick) -> bool {
        let mut heads = self
            .unseen
            .iter()
            .filter_map(|queue| self.queues[queue.0].pending.front());
        self.host.covers(tick) && heads.all(|operation| operation.point.follows(tick))
    }
}

impl State {
    /// Runs what `tick` needs and no more. False if some of it is blocked.
    pub(crate) fn advance(&mut self, tick: Tick) -> bool {
        while !self.schedule.is_done(tick) {
            let queue = &mut self.schedule.queues[tick.queue.0];
            let Some(next) = queue.pending.front() else {
                return false;
            };
            if !next
                .after
                .clone()
                .into_iter()
                .all(|earlier| self.advance(earlier))
            {
                return false;
            }
            if !self.run_next(tick.queue) {
                return false;
            }
        }
        true
    }

    fn run_next(&mut self, id: QueueId) -> bool {
        let queue = &mut self.schedule.queues[id.0];
        let context = queue.context;
        let Some(mut operation) = queue.pending.pop_front() else {
            return false;
        };
        // After a fault nothing runs, not even host callbacks.
        if self.fault.is_none() {
            let progress = operation.work.run(&mut Run {
                state: self,
                context,
                point: &operation.point,
                export: operation.export,
                scratch: &mut operation.scratch,
            });
            match progress {
                Ok(Progress::Done) => {}
                Ok(Progress::Blocked) => {
                    self.schedule.queues[id.0].pending.push_front(operation);
                    return false;
                }
                Err(status) => self.fault = Some(status),
            }
        }
        self.schedule.queues[id.0].done += 1;
        true
    }

    /// Runs all that can run. The host learns nothing from it.
    pub(crate) fn advance_all(&mut self) {
        // The newest stream first, which is the order that a caller least expects.
        for end in self.schedule.unseen_ends(None).into_iter().rev() {
            self.advance(end.tick);
        }
    }

    pub(crate) fn ensure_no_fault(&self) -> Answer {
        self.fault.map_or(Ok(()), Err)
    }
}

impl Call {
    /// Runs the work before `point`, pausing while it is blocked. The host learns nothing from it.
    pub(crate) fn drive(&mut self, point: &Point) {
        while !self.advance(point.tick) {
            self.pause();
            // What it waits for may be the work of another stream.
            self.advance_all();
        }
    }

    /// A call that queues work blocks while its stream is full, as the driver's does.
    pub(crate) fn wait_for_room(&mut self, queue: QueueId) {
        const CAPACITY: usize = 1024;
        let pending = &self.schedule.queues[queue.0].pending;
        if pending.len() >= CAPACITY {
            let oldest = pending[0].point.clone();
            self.schedule.blocked_calls += 1;
            self.drive(&oldest);
            self.schedule.blocked_calls -= 1;
        }
    }

    /// The driver creates no event while a call is blocked on a full stream.
    pub(crate) fn wait_for_blocked_calls(&mut self) {
        while self.schedule.blocked_calls != 0 {
            self.pause();
        }
    }

    /// The host waits for `point`.
    pub(crate) fn wait_for(&mut self, point: &Point) -> Answer {
        self.drive(point);
        self.schedule.observe(point);
        self.ensure_no_fault()
    }

    /// The host waits for all work of a context, or of all contexts.
    pub(crate) fn wait_for_all(&mut self, context: Option<ContextId>) -> Answer {
        for end in self.schedule.unseen_ends(context).into_iter().rev() {
            self.drive(&end);
            self.schedule.observe(&end);
        }
        self.ensure_no_fault()
    }

    /// The host asks about `point`. Unfinished work is "not ready" once and then runs, so that
    /// polling ends and yet one query proves nothing.
    pub(crate) fn poll(&mut self, point: &Point) -> Answer {
        #[derive(Default)]
        struct Asked(Clock);

        let asked_before = self.area::<Asked>().0.covers(point.tick);
        self.area::<Asked>().0.include(point.tick);
        if asked_before && !self.advance(point.tick) {
            self.advance_all();
        }
        if !self.schedule.is_done(point.tick) {
            return Err(CUresult::CUDA_ERROR_NOT_READY);
        }
        self.wait_for(point)
    }
}
