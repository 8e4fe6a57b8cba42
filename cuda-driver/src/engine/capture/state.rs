//! What a capture knows: its nodes, the memory that they use, and how its branches are ordered.

use std::collections::HashMap;
use std::sync::Arc;

use cuda_sys::{CUevent, CUstream};

use super::driver;
use crate::base::call::Handle;
use crate::base::error::Result;
use crate::base::sync::lock;
use crate::engine::capture::footprint::{Footprint, Key, User, key};
use crate::engine::capture::node::{Node, NodeTable};
use crate::engine::capture::topology;
use crate::engine::order::{Access, Usage};
use crate::engine::resource::Allocation;
use crate::engine::stream::Stream;

/// A place in a branch.
#[derive(Clone)]
pub(crate) struct Point {
    branch: usize,
    step: usize,
    frontier: Vec<Node>,
}

/// Stands in for an allocation's record, which captured work leaves alone.
#[derive(Default)]
struct Shadow {
    write: Option<Point>,
    /// The latest read of each branch since that write.
    reads: Vec<Point>,
}

impl Shadow {
    fn conflicts(&self, access: Access) -> &[Point] {
        if access == Access::Write && !self.reads.is_empty() {
            &self.reads
        } else {
            self.write.as_slice()
        }
    }
}

/// One private stream.
struct Track {
    stream: Stream,
    /// A run of work that is in order. Replacing the stream's dependencies starts another.
    branch: usize,
    /// The latest step of each other branch that the stream is known to follow.
    follows: HashMap<usize, usize>,
    /// What other libraries have pointers to. The nodes that they add count as using it.
    lent: Vec<(Key, Access)>,
}

impl Track {
    fn is_after(&self, point: &Point) -> bool {
        point.branch == self.branch || self.follows.get(&point.branch) >= Some(&point.step)
    }
}

/// Its methods need the context active. `lane` is the index of a private stream.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) nodes: NodeTable,
    pub(crate) footprint: Footprint,
    /// Where each event was last recorded.
    pub(crate) events: HashMap<Handle<CUevent>, Point>,
    /// There may be nodes whose usages are not ordered, so the graph must not run.
    pub(crate) has_lost_track: bool,
    tracks: Vec<Track>,
    shadows: HashMap<Key, Shadow>,
    /// What was allocated inside, by size class.
    blocks: HashMap<usize, Vec<Key>>,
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
        self.tracks
            .iter()
            .map(|track| track.stream.timeline().raw())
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

    fn raw(&self, lane: usize) -> CUstream {
        self.tracks[lane].stream.timeline().raw()
    }

    /// The stream's present end, and the nodes before it that we had not seen.
    fn discover(&mut self, lane: usize) -> Result<(Point, Vec<Node>)> {
        self.walk_back(lane)
            .inspect_err(|_| self.has_lost_track = true)
    }

    fn walk_back(&mut self, lane: usize) -> Result<(Point, Vec<Node>)> {
        // SAFETY: the track keeps the stream alive.
        let frontier = unsafe { driver::frontier(self.raw(lane)) }?;
        let (mut unvisited, mut new) = (frontier.clone(), Vec::new());
        while let Some(raw) = unvisited.pop() {
            if self.nodes.find(raw).is_none() {
                new.push(self.nodes.name(raw));
                // SAFETY: nodes cannot be removed during a capture, and the state is locked.
                unvisited.extend(unsafe { topology::dependencies(raw) }?);
            }
        }
        let point = Point {
            branch: self.tracks[lane].branch,
            step: self.next_number(),
            frontier: self.nodes.names(frontier),
        };
        Ok((point, new))
    }

    /// The stream's present end. Nodes that appeared since our last call are another library's.
    pub(crate) fn catch_up(&mut self, lane: usize) -> Result<Point> {
        let (point, foreign) = self.discover(lane)?;
        let mut lent = std::mem::take(&mut self.tracks[lane].lent);
        lent.retain(|&(key, access)| {
            let Some(allocation) = self
                .footprint
                .get(key)
                .map(|entry| entry.allocation.clone())
            else {
                return false;
            };
            for &node in &foreign {
                self.footprint.add(User::Node(node), &allocation, access);
            }
            allocation.is_lent()
        });
        self.tracks[lane].lent = lent;
        Ok(point)
    }

    pub(crate) fn frontier(&mut self, lane: usize) -> Result<Vec<Node>> {
        Ok(self.catch_up(lane)?.frontier)
    }

    /// Makes the stream's next node depend on these points.
    pub(crate) fn follow(&mut self, lane: usize, points: &[Point]) -> Result<()> {
        let mut frontier = self.frontier(lane)?;
        let known = frontier.len();
        let unseen = points
            .iter()
            .filter(|point| !self.tracks[lane].is_after(point));
        frontier.extend(unseen.flat_map(|point| &point.frontier));
        if frontier.len() > known {
            self.set_frontier(lane, &frontier)?;
        }
        for point in points {
            let step = self.tracks[lane].follows.entry(point.branch).or_default();
            *step = point.step.max(*step);
        }
        Ok(())
    }

    /// Makes one stream continue after all that another holds.
    pub(crate) fn join(&mut self, lane: usize, other: usize) -> Result<()> {
        let end = self.catch_up(other)?;
        self.follow(lane, &[end])?;
        for (branch, step) in self.tracks[other].follows.clone() {
            let known = self.tracks[lane].follows.entry(branch).or_default();
            *known = step.max(*known);
        }
        Ok(())
    }

    pub(crate) fn set_frontier(&mut self, lane: usize, nodes: &[Node]) -> Result<()> {
        // SAFETY: the track keeps the stream alive, and the nodes are this capture's.
        unsafe { driver::set_frontier(self.raw(lane), self.nodes.raw_set(nodes)?) }
    }

    /// Assumes no order any more between the stream and what was captured so far.
    pub(crate) fn start_branch(&mut self, lane: usize) {
        self.tracks[lane].branch = self.next_number();
        self.tracks[lane].follows.clear();
    }

    /// Orders the stream after the captured work that conflicts with these usages.
    pub(crate) fn order(&mut self, lane: usize, usages: &[Usage<'_>]) -> Result<()> {
        let mut points = Vec::new();
        for usage in usages {
            let shadow = self.shadows.get(&key(usage.allocation));
            let conflicts = shadow.map_or(&[][..], |shadow| shadow.conflicts(usage.access));
            let unseen = conflicts
                .iter()
                .filter(|point| !self.tracks[lane].is_after(point));
            points.extend(unseen.cloned());
        }
        self.follow(lane, &points)
    }

    /// Notes the usages of the operation that was just queued, and gives the place after it.
    pub(crate) fn note(&mut self, lane: usize, usages: &[Usage<'_>]) -> Result<Point> {
        let discovered = self.discover(lane);
        let nodes = discovered.as_ref().map_or(&[][..], |(_, nodes)| nodes);
        for &node in nodes {
            self.footprint.add_all(User::Node(node), usages);
        }
        if nodes.is_empty() {
            self.footprint.add_all(User::Graph, usages);
            let lent = usages.iter().filter(|usage| usage.allocation.is_lent());
            (self.tracks[lane].lent)
                .extend(lent.map(|usage| (key(usage.allocation), usage.access)));
        }
        let (point, _) = discovered?;
        for usage in usages {
            let shadow = self.shadows.entry(key(usage.allocation)).or_default();
            if usage.access == Access::Write {
                shadow.write = Some(point.clone());
                shadow.reads.clear();
            } else {
                shadow.reads.retain(|read| read.branch != point.branch);
                shadow.reads.push(point.clone());
            }
        }
        Ok(point)
    }

    pub(crate) fn add_block(&mut self, block: &Arc<Allocation>) {
        lock(&block.record).is_scratch = true;
        self.footprint.add(User::Graph, block, Access::Read);
        self.blocks.entry(block.bytes).or_default().push(key(block));
    }

    /// A block that was allocated and dropped inside. One that a parallel branch has used is left
    /// alone, since taking it would make the two branches wait for each other.
    pub(crate) fn dropped_block(&self, lane: usize, class: usize) -> Option<Arc<Allocation>> {
        let is_behind = |key: Key| {
            let shadow = self.shadows.get(&key);
            let uses = shadow.map_or(&[][..], |shadow| shadow.conflicts(Access::Write));
            uses.iter().all(|point| self.tracks[lane].is_after(point))
        };
        let is_scratch = |block: &Allocation| {
            let record = lock(&block.record);
            record.is_scratch && !record.leaked
        };
        let keys = self.blocks.get(&class)?.iter().rev();
        keys.filter_map(|&key| Some(&self.footprint.get(key)?.allocation))
            .filter(|block| Arc::strong_count(block) == 1)
            .find(|block| is_behind(key(block)) && is_scratch(block))
            .cloned()
    }
}
