//! Launching a graph. Parallel branches get queues of their own, so races between them are found.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use cuda_sys::{CUgraphExec, CUgraphNodeType as Kind, CUstream};

use super::definition::{Action, Graph, Node};
use crate::clock::{Point, QueueId};
use crate::context::ContextId;
use crate::event::Stamp;
use crate::schedule::{Nothing, Progress, Run, Work};
use crate::state::{Answer, Call, NOT_SUPPORTED};

/// Keeps the graph's user objects and memory until the launch is over.
struct Finish(Cell<Option<Graph>>);

impl Work for Finish {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        for object in self.0.take().iter().flat_map(Graph::all_user_objects) {
            object.note_finished_launch(run.point);
        }
        run.state.release_graph_memory();
        Ok(Progress::Done)
    }
}

struct Replay<'a> {
    call: &'a mut Call,
    context: ContextId,
    queues: Vec<QueueId>,
    /// How many of the queues this launch has used.
    used: usize,
    frees_on_launch: bool,
}

impl Replay<'_> {
    /// Queues the graph's nodes after `start`, and gives the point that follows them all.
    fn graph(&mut self, graph: &Graph, start: Point) -> Answer<Point> {
        let mut ends = BTreeMap::<_, Point>::new();
        for handle in graph.in_order()? {
            let node = &graph.nodes[&handle];
            let mut after: Vec<_> = node
                .dependencies
                .iter()
                .map(|from| ends[from].clone())
                .collect();
            after.push(start.clone());
            ends.insert(handle, self.node(node, after)?);
        }
        let mut leaves = ends;
        graph.edges().for_each(|(from, _)| _ = leaves.remove(&from));
        let after: Vec<_> = leaves.into_values().chain([start]).collect();
        Ok(self.push(&after, Arc::new(Nothing)))
    }

    fn node(&mut self, node: &Node, mut after: Vec<Point>) -> Answer<Point> {
        let work: Vec<Arc<dyn Work>> = match &node.content.action {
            _ if !node.is_enabled => Vec::new(),
            Action::Work(work) => work.clone(),
            Action::Allocate(memory) => {
                vec![
                    self.call
                        .graph_memory_work(memory.address, true, self.frees_on_launch)?,
                ]
            }
            Action::Free(address) => {
                vec![
                    self.call
                        .graph_memory_work(*address, false, self.frees_on_launch)?,
                ]
            }
            Action::Wait(event) => {
                after.extend(self.call.event(*event)?.recorded.clone());
                Vec::new()
            }
            Action::Record(event) => {
                let stamp = Stamp::default();
                let point = self.push(&after, Arc::new(stamp.clone()));
                self.call.event(*event)?.move_to(point.clone(), stamp);
                return Ok(point);
            }
            Action::Child(child) => {
                let start = self.push(&after, Arc::new(Nothing));
                return self.graph(child, start);
            }
            // Instantiating has turned it into work.
            Action::Conditional(_) => return Err(NOT_SUPPORTED),
        };
        let start = self.push(&after, Arc::new(Nothing));
        Ok(work
            .into_iter()
            .fold(start, |point, work| self.push(&[point], work)))
    }

    /// Continues a queue that ends at one of the points, since that adds no order, or starts another.
    fn push(&mut self, after: &[Point], work: Arc<dyn Work>) -> Point {
        let (export, schedule) = (self.call.export, &mut self.call.schedule);
        let ends_a_branch = |point: &&Point| {
            self.queues[..self.used].contains(&point.tick.queue)
                && schedule.end_of(point.tick.queue).tick == point.tick
        };
        let queue = after
            .iter()
            .find(ends_a_branch)
            .map(|point| point.tick.queue);
        let queue = queue.unwrap_or_else(|| {
            if self.used == self.queues.len() {
                self.queues.push(schedule.new_queue(self.context));
            }
            self.used += 1;
            self.queues[self.used - 1]
        });
        schedule.push(queue, export, after, work)
    }
}

impl Call {
    pub(crate) fn cu_graph_launch(&mut self, handle: CUgraphExec, stream: CUstream) -> Answer {
        let context = self.stream(stream)?.context;
        let exec = self.exec(handle)?;
        let frees_on_launch = exec.frees_on_launch;
        let (graph, queues, previous) = (
            exec.graph.clone(),
            exec.queues.clone(),
            exec.last_launch.clone(),
        );
        let start = self.enqueue_after(
            stream,
            previous.as_slice(),
            Arc::new(graph.condition_defaults()),
        )?;
        let mut replay = Replay {
            call: self,
            context,
            queues,
            used: 0,
            frees_on_launch,
        };
        let end = replay.graph(&graph, start)?;
        let queues = replay.queues;

        let tells_the_host =
            graph.contains(Kind::CU_GRAPH_NODE_TYPE_HOST) || !graph.all_user_objects().is_empty();
        let acts_outside = [
            Kind::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
            Kind::CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL,
        ];
        let is_noticeable =
            tells_the_host || acts_outside.into_iter().any(|kind| graph.contains(kind));
        let end = self.enqueue_after(stream, &[end], Arc::new(Finish(Cell::new(Some(graph)))))?;
        if is_noticeable {
            self.drive_in_background(end.clone());
        }
        let exec = self.exec(handle)?;
        (exec.queues, exec.last_launch) = (queues, Some(end));
        Ok(())
    }
}
