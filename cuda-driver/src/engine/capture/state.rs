//! What a capture knows: its nodes, the memory that they use, and how its branches are ordered.

use std::collections::HashMap;
use std::sync::Arc;

use cuda_sys::{CUevent, CUstream};

use super::{Arena, DroppedBlocks, driver};
use crate::base::call::Handle;
use crate::base::error::Result;
use crate::engine::capture::footprint::{Footprint, Key, User, key};
use crate::engine::capture::node::{Node, NodeTable};
use crate::engine::capture::topology;
use crate::engine::context::Active;
use crate::engine::order::{Access, Accesses, Refusal, Usage};
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

/// A place in a branch.
#[derive(Clone)]
pub(crate) struct Point {
    branch: usize,
    step: usize,
    frontier: Vec<Node>,
}

/// One private stream.
struct Track {
    stream: Stream,
    /// A run of work that is in order. Replacing the stream's dependencies starts another.
    branch: usize,
    /// The latest step of each other branch that the stream is known to follow.
    follows: HashMap<usize, usize>,
    /// The resources that are lent to other libraries on this stream. The nodes that those
    /// libraries add count as using them.
    lent: Vec<(Key, Access)>,
}

impl Track {
    fn is_after(&self, point: &Point) -> bool {
        point.branch == self.branch || self.follows.get(&point.branch) >= Some(&point.step)
    }
}

/// In its methods, `track` is the index of a private stream.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) nodes: NodeTable,
    pub(crate) footprint: Footprint,
    /// Where each event was last recorded.
    pub(crate) events: HashMap<Handle<CUevent>, Point>,
    /// There may be nodes whose usages are not ordered, so the graph must not run.
    pub(crate) has_lost_track: bool,
    tracks: Vec<Track>,
    /// These replace the resources' histories, which captured work does not change. Only the latest
    /// read of each branch is kept.
    shadows: HashMap<Key, Accesses<Point>>,
    /// What was allocated inside.
    blocks: Vec<Key>,
    dropped: Arc<DroppedBlocks>,
    /// How much of its arena the capture has handed out.
    shared_bytes: usize,
    /// Numbers both branches and steps.
    counter: usize,
}

impl State {
    pub(crate) fn new(root: Stream) -> Self {
        let mut state = Self::default();
        state.add_stream(root);
        state
    }

    pub(crate) fn streams(&self) -> impl ExactSizeIterator<Item = CUstream> {
        self.tracks.iter().map(|track| track.stream.queue().raw())
    }

    pub(super) fn stream_with(&self, raw: CUstream) -> Option<Stream> {
        let mut streams = self.tracks.iter().map(|track| &track.stream);
        streams.find(|stream| stream.queue().raw() == raw).cloned()
    }

    pub(crate) fn add_stream(&mut self, stream: Stream) {
        let branch = self.next_number();
        let (follows, lent) = Default::default();
        self.tracks.push(Track {
            stream,
            branch,
            follows,
            lent,
        });
    }

    fn next_number(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }

    fn raw(&self, track: usize) -> CUstream {
        self.tracks[track].stream.queue().raw()
    }

    /// The stream's present end, and the nodes before it that we had not seen.
    fn discover(&mut self, active: &Active<'_>, track: usize) -> Result<(Point, Vec<Node>)> {
        self.walk_back(active, track)
            .inspect_err(|_| self.has_lost_track = true)
    }

    fn walk_back(&mut self, active: &Active<'_>, track: usize) -> Result<(Point, Vec<Node>)> {
        // SAFETY: the track keeps the stream alive.
        let frontier = unsafe { driver::frontier(active, self.raw(track)) }?;
        let (mut unvisited, mut new) = (frontier.clone(), Vec::new());
        while let Some(raw) = unvisited.pop() {
            if self.nodes.find(raw).is_none() {
                new.push(self.nodes.name(raw));
                // SAFETY: nodes cannot be removed during a capture, and the state is locked.
                unvisited.extend(unsafe { topology::dependencies(raw) }?);
            }
        }
        let point = Point {
            branch: self.tracks[track].branch,
            step: self.next_number(),
            frontier: self.nodes.names(frontier),
        };
        Ok((point, new))
    }

    /// The stream's present end. Nodes that appeared since our last call are another library's.
    pub(crate) fn catch_up(&mut self, active: &Active<'_>, track: usize) -> Result<Point> {
        let (point, foreign) = self.discover(active, track)?;
        let mut lent = std::mem::take(&mut self.tracks[track].lent);
        lent.retain(|&(key, access)| {
            let Some(resource) = self
                .footprint
                .get(key)
                .map(|entry| Arc::clone(&entry.resource))
            else {
                return false;
            };
            for &node in &foreign {
                self.footprint.add(User::Node(node), &resource, access);
            }
            resource.is_lent()
        });
        self.tracks[track].lent = lent;
        Ok(point)
    }

    pub(crate) fn frontier(&mut self, active: &Active<'_>, track: usize) -> Result<Vec<Node>> {
        Ok(self.catch_up(active, track)?.frontier)
    }

    /// Makes the stream's next node depend on these points.
    pub(crate) fn follow(
        &mut self,
        active: &Active<'_>,
        track: usize,
        points: &[Point],
    ) -> Result<()> {
        let mut frontier = self.frontier(active, track)?;
        let known = frontier.len();
        let unseen = points
            .iter()
            .filter(|point| !self.tracks[track].is_after(point));
        frontier.extend(unseen.flat_map(|point| &point.frontier));
        if frontier.len() > known {
            self.set_frontier(active, track, &frontier)?;
        }
        for point in points {
            let step = self.tracks[track].follows.entry(point.branch).or_default();
            *step = point.step.max(*step);
        }
        Ok(())
    }

    /// Makes one stream continue after all that another holds.
    pub(crate) fn join(&mut self, active: &Active<'_>, track: usize, other: usize) -> Result<()> {
        let end = self.catch_up(active, other)?;
        self.follow(active, track, &[end])?;
        for (branch, step) in self.tracks[other].follows.clone() {
            let known = self.tracks[track].follows.entry(branch).or_default();
            *known = step.max(*known);
        }
        Ok(())
    }

    pub(crate) fn set_frontier(
        &mut self,
        active: &Active<'_>,
        track: usize,
        nodes: &[Node],
    ) -> Result<()> {
        // SAFETY: the track keeps the stream alive, and the nodes are this capture's.
        unsafe { driver::set_frontier(active, self.raw(track), self.nodes.raw_set(nodes)?) }
    }

    /// Starts a new branch, so that the stream is no longer assumed to follow anything captured so
    /// far.
    pub(crate) fn start_branch(&mut self, track: usize) {
        self.tracks[track].branch = self.next_number();
        self.tracks[track].follows.clear();
    }

    /// Orders the stream after the captured work that conflicts with these usages.
    pub(crate) fn order(
        &mut self,
        active: &Active<'_>,
        track: usize,
        usages: &[Usage<'_>],
    ) -> Result<()> {
        let mut points = Vec::new();
        for usage in usages {
            let shadow = self.shadows.get(&key(usage.resource));
            let conflicts = shadow.map_or(&[][..], |shadow| shadow.conflicts(usage.access));
            let unseen = conflicts
                .iter()
                .filter(|point| !self.tracks[track].is_after(point));
            points.extend(unseen.cloned());
        }
        self.follow(active, track, &points)
    }

    /// Notes the usages of the operation that was just queued, and gives the place after it.
    pub(crate) fn note(
        &mut self,
        active: &Active<'_>,
        track: usize,
        usages: &[Usage<'_>],
    ) -> Result<Point> {
        let discovered = self.discover(active, track);
        let nodes = discovered.as_ref().map_or(&[][..], |(_, nodes)| nodes);
        for &node in nodes {
            self.footprint.add_all(User::Node(node), usages);
        }
        if nodes.is_empty() {
            self.footprint.add_all(User::Graph, usages);
            let lent = usages.iter().filter(|usage| usage.resource.is_lent());
            (self.tracks[track].lent).extend(lent.map(|usage| (key(usage.resource), usage.access)));
        }
        let (point, _) = discovered?;
        for usage in usages {
            let shadow = self.shadows.entry(key(usage.resource)).or_default();
            if usage.access == Access::Read {
                shadow.reads.retain(|read| read.branch != point.branch);
            }
            shadow.push(usage.access, point.clone());
        }
        Ok(point)
    }

    pub(crate) fn add_block(&mut self, block: &Arc<Resource>) {
        block.history().scratch_of = Some(Arc::downgrade(&self.dropped));
        self.footprint.add(User::Graph, block, Access::Read);
        self.blocks.push(key(block));
    }

    /// Takes the next block of the shared arena. Other graphs may be running in that memory, so
    /// ordinary streams are refused access to the block.
    pub(crate) fn shared_block(
        &mut self,
        arena: &dyn Arena,
        bytes: usize,
    ) -> Result<Option<Arc<Resource>>> {
        let Some(block) = arena.block(self.shared_bytes, bytes)?.map(Arc::new) else {
            return Ok(None);
        };
        self.shared_bytes += bytes;
        block.refuse(Some(Refusal::SharedTemporary));
        self.add_block(&block);
        Ok(Some(block))
    }

    /// What was allocated inside.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.blocks
            .iter()
            .filter_map(|&key| Some(&*self.footprint.get(key)?.resource))
    }

    /// A block that was allocated and dropped inside. One that a parallel branch has used is left
    /// alone, since taking it would make the two branches wait for each other.
    pub(crate) fn dropped_block(&self, track: usize, class: usize) -> Option<Arc<Resource>> {
        let is_behind = |key: Key| {
            let shadow = self.shadows.get(&key);
            let uses = shadow.map_or(&[][..], |shadow| shadow.conflicts(Access::Write));
            uses.iter().all(|point| self.tracks[track].is_after(point))
        };
        let block = self.dropped.take(class, |key| {
            let block = &self.footprint.get(key)?.resource;
            (!block.is_shared() && is_behind(key) && block.history().is_scratch())
                .then(|| Arc::clone(block))
        })?;
        if let Some(entry) = block.block() {
            block.context().allocator.take_from_graphs(entry);
        }
        Some(block)
    }
}
