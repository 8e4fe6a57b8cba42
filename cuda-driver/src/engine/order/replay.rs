//! Work that is queued again and again with the same usages, as a graph is.
//!
//! Entering a launch in hundreds of histories takes several times as long as the launch. So from
//! the second launch on a stream, each history keeps a link to the [`Series`] of launches instead,
//! and a further launch only changes the number there. Whoever next looks at such a history first
//! turns the link into an ordinary entry, and tells the series. A launch then costs only as much as
//! other work has touched since the last one.

use std::sync::Arc;

use cuda_sys::CUstream;

use super::history_lock::Histories;
use super::turn::{Need, Turn};
use super::{Access, Usage};
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock, rank};
use crate::engine::context::{Active, Context};
use crate::engine::resource::Resource;
use crate::engine::stream::{Queue, Stream};

pub(crate) struct Replay {
    usages: Vec<(Arc<Resource>, Access)>,
    /// `None` if a resource is of another context, whose histories have another lock.
    need: Option<Need>,
    series: Option<Arc<Series>>,
    /// The usages that are being linked. It is kept for its capacity.
    linking: Vec<usize>,
}

/// The launches of one replay on one stream.
pub(super) struct Series {
    pub(super) queue: Arc<Queue>,
    /// A launch changes it only while the histories are locked.
    state: Mutex<SeriesState, { rank::LEAF }>,
}

struct SeriesState {
    latest: u64,
    /// The usages whose histories have no link.
    unlinked: Vec<usize>,
}

/// Stands in a history for the latest launch of a series.
pub(super) struct Link {
    pub(super) series: Arc<Series>,
    pub(super) access: Access,
    usage: usize,
}

impl Link {
    /// Ends the link, and gives the operation that it stood for.
    pub(super) fn cut(&self) -> u64 {
        let mut state = lock(&self.series.state);
        state.unlinked.push(self.usage);
        state.latest
    }
}

impl Replay {
    pub(crate) fn new(context: &Context, usages: Vec<(Arc<Resource>, Access)>) -> Self {
        let resources = usages.iter().map(|(resource, _)| resource);
        let is_local = resources
            .clone()
            .all(|resource| **resource.context() == *context);
        let need = resources.fold(Need::None, |need, resource| need.using(resource));
        Self {
            need: is_local.then_some(need),
            series: None,
            linking: Vec::new(),
            usages,
        }
    }

    /// Queues a launch like [`Stream::submit_uncaptured`]. The stream must be of the context that
    /// this replay was made for.
    pub(crate) fn submit(
        &mut self,
        stream: &Stream,
        active: &Active<'_>,
        enqueue: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<()> {
        let queue = stream.queue();
        let series = self
            .series
            .take()
            .filter(|series| Arc::ptr_eq(&series.queue, queue));
        if let (Some(series), Some(need)) = (series, self.need) {
            let need = need.max(Need::of(queue));
            self.series = Some(series.clone());
            let mut turn = self.enter(stream.context(), &series);
            if turn.is_none() {
                // An operation that does nothing makes the stream wait for the conflicts.
                let unlinked = self.linking.iter().map(|&index| self.usage(index));
                stream.submit_uncaptured(active, unlinked, |_| Ok(()))?;
                turn = self.enter(stream.context(), &series);
            }
            if let Some(mut turn) = turn {
                turn.mark_earlier_work(active, need);
                let launched = enqueue(queue.raw());
                return launched.and(turn.finish(active, need).map(drop));
            }
        } else if queue.is_one_stream() {
            let unlinked = (0..self.usages.len()).collect();
            let state = Mutex::new(SeriesState {
                latest: 0,
                unlinked,
            });
            let queue = queue.clone();
            self.series = Some(Arc::new(Series { queue, state }));
        }
        let all = (0..self.usages.len()).map(|index| self.usage(index));
        stream.submit_uncaptured(active, all, enqueue)
    }

    fn usage(&self, index: usize) -> Usage<'_> {
        let (resource, access) = &self.usages[index];
        Usage::new(resource, *access).held()
    }

    /// Makes the stream's next operation the latest of the series, unless it would have to wait.
    fn enter<'s>(&mut self, context: &Context, series: &'s Arc<Series>) -> Option<Turn<'s>> {
        let queue = &series.queue;
        let mut turn = Turn::take(queue);
        let mut histories = Histories::lock(&[context]);
        self.linking.clone_from(&lock(&series.state).unlinked);
        for &index in &self.linking {
            let usage = self.usage(index);
            let history = histories.for_linking(usage.resource, queue);
            if !history.is_clear(queue, usage) {
                return None;
            }
        }
        for &usage in &self.linking {
            let Usage {
                resource, access, ..
            } = self.usage(usage);
            let series = series.clone();
            histories.for_linking(resource, queue).link(Link {
                series,
                access,
                usage,
            });
        }
        let mut state = lock(&series.state);
        state.latest = turn.number();
        state.unlinked.clear();
        Some(turn)
    }
}
