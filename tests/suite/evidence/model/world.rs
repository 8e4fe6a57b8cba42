//! Some buffers and graphs, and the random operations on them.

use std::sync::Arc;

use anyhow::Context as _;
use cuda_driver::graph::{GraphExec, SharedTemporaries};
use cuda_driver::{Context, Error, Event, Result, Stream};
use cuda_tests::*;
use fastrand::Rng;

use super::buffer::{Buffer, Effect, Real};
use super::streams::{Lane, Streams};

const MOST_BUFFERS: usize = 12;
const MOST_GRAPHS: usize = 4;

#[derive(Default)]
pub(super) struct World {
    buffers: Vec<Buffer>,
    graphs: Vec<(GraphExec, Vec<Effect>)>,
    /// The context of each device buffer that was forgotten.
    forgotten: Vec<Arc<Context>>,
    /// For each device.
    shared: [Option<(Arc<Context>, SharedTemporaries)>; 2],
}

fn unless_busy(result: Result<()>) -> Result<()> {
    match result {
        Err(Error::Busy { .. }) => Ok(()),
        result => result,
    }
}

/// Each of these may retire the work before it, and must not retire the fill that follows.
fn wait_in_some_way(stream: &Stream, buffer: &mut Buffer, rng: &mut Rng) -> Result<()> {
    let event = Event::new(stream.context())?;
    stream.record(&event)?;
    let completion = stream.completion();
    buffer.fill(stream, rng)?.apply();
    match rng.usize(..5) {
        0 => event.synchronize(),
        1 => event.is_complete().map(drop),
        2 => pollster::block_on(completion),
        3 => stream.is_complete().map(drop),
        _ => unless_busy(stream.context().synchronize()),
    }
}

impl World {
    pub(super) fn step(&mut self, streams: &Streams, rng: &mut Rng) -> Outcome {
        // A reset costs a GPU half a second.
        let choice = if rng.usize(..if on_gpu() { 25_000 } else { 2000 }) == 0 {
            1000
        } else {
            rng.usize(..1000)
        };
        match self.operate(choice, streams, rng) {
            // Another thread has reset a device. What lives on the other one must be unchanged.
            Err(Error::DeviceReset) => {
                self.discard_what_was_reset();
                Ok(())
            }
            result => result.with_context(|| format!("operation {choice}")),
        }
    }

    fn discard_what_was_reset(&mut self) {
        self.buffers
            .retain(|buffer| !buffer.real.context().is_reset());
        self.graphs.retain(|(graph, _)| !graph.context().is_reset());
    }

    fn operate(&mut self, choice: usize, streams: &Streams, rng: &mut Rng) -> Result<()> {
        if self.buffers.len() < 2 || (choice < 130 && self.buffers.len() < MOST_BUFFERS) {
            return self.allocate(streams, rng);
        }
        rng.shuffle(&mut self.buffers);
        let [first, second, ..] = &mut self.buffers[..] else {
            unreachable!("there are two")
        };
        let device = first.real.device();
        let lane = streams.pick(device, rng)?;
        let Lane { stream, kernels } = &lane;
        match choice {
            ..195 => drop(self.buffers.swap_remove(0)),
            195..215 => unless_busy(first.split_off(rng).map(|tail| self.buffers.push(tail)))?,
            215..220 => first.change_handle()?,
            220..340 => first.fill(stream, rng)?.apply(),
            340..460 => first.increment(stream, kernels, rng)?.apply(),
            460..660 => {
                let either = if rng.bool() {
                    lane
                } else {
                    streams.pick(second.real.device(), rng)?
                };
                first.copy_from(second, &either.stream, rng)?.apply();
            }
            660..740 => first.upload(stream, rng)?,
            740..845 => first.check(stream, rng)?,
            845..860 => wait_in_some_way(stream, first, rng)?,
            860..885 => self.capture(&lane, rng)?,
            885..975 => self.replay(streams, rng)?,
            975..985 => stream.synchronize()?,
            985..990 => unless_busy(stream.context().trim())?,
            990..998 if first.is_pinned() => {
                let _guard = first.real.read()?;
                assert_err!(device.reset(), Error::Busy { .. });
            }
            990..998 => assert!(
                first.real.with_ptr(stream, |_| device.reset().is_err())?,
                "reset in a pointer scope"
            ),
            998..1000 => self.forget(),
            _ => unless_busy(device.reset())?,
        }
        Ok(())
    }

    fn allocate(&mut self, streams: &Streams, rng: &mut Rng) -> Result<()> {
        let stream = streams.pick(streams.any_device(rng), rng)?.stream;
        // Few size classes, so that blocks are reused, and now and then each larger transfer path.
        let len = match rng.usize(..1000) {
            0 => 2_200_000,
            1..10 => 20_000 << rng.usize(..3),
            _ => rng.usize(..300),
        };
        let data = random(len, rng.u64(..));
        self.buffers.push(match rng.usize(..8) {
            0 => Buffer::new(
                Real::Pinned(stream.context().alloc_pinned(len)?),
                vec![0; len],
            ),
            1..4 => Buffer::new(Real::Device(stream.alloc_zeroed(len)?), vec![0; len]),
            _ => Buffer::new(Real::Device(stream.alloc_from_host(&data)?), data),
        });
        Ok(())
    }

    fn forget(&mut self) {
        let buffer = self.buffers.swap_remove(0);
        // The count of leaks is by allocation.
        if buffer.is_part {
            return;
        }
        if !buffer.is_pinned() && !buffer.real.is_empty() {
            self.forgotten.push(buffer.real.context().clone());
        }
        std::mem::forget(buffer.real);
    }

    fn capture(&mut self, lane: &Lane, rng: &mut Rng) -> Result<()> {
        let context = lane.stream.context();
        let shared = &mut self.shared[context.device().ordinal()];
        if shared.as_ref().is_none_or(|(known, _)| known != context) {
            *shared = Some((context.clone(), SharedTemporaries::new(context)?));
        }
        let shared = shared.as_ref().filter(|_| rng.bool());
        let is_here = |buffer: &&mut Buffer| buffer.real.context() == context;
        let record = |stream: &Stream| {
            let len = rng.usize(1..300);
            let mut temporary = Buffer::new(Real::Device(stream.alloc_zeroed(len)?), vec![0; len]);
            let mut effects = vec![Effect::Fill(temporary.model.clone(), 0..len, 0)];
            for buffer in self.buffers.iter_mut().filter(is_here).take(4) {
                effects.push(match rng.usize(..4) {
                    0 => buffer.fill(stream, rng)?,
                    1 => buffer.increment(stream, &lane.kernels, rng)?,
                    2 => buffer.copy_from(&temporary, stream, rng)?,
                    _ => temporary.copy_from(buffer, stream, rng)?,
                });
            }
            Ok(effects)
        };
        let (graph, effects) = match shared {
            Some((_, shared)) => lane.stream.capture_sharing(shared, record)?,
            None => lane.stream.capture(record)?,
        };
        if self.graphs.len() == MOST_GRAPHS {
            self.graphs.swap_remove(rng.usize(..MOST_GRAPHS));
        }
        self.graphs.push((graph.instantiate()?, effects));
        Ok(())
    }

    fn replay(&mut self, streams: &Streams, rng: &mut Rng) -> Result<()> {
        let Some((graph, effects)) = rng.choice(&self.graphs) else {
            return Ok(());
        };
        let stream = streams.pick(graph.context().device(), rng)?.stream;
        // From the second launch in a row on, the histories learn of them in another way.
        for _ in 0..rng.usize(1..4) {
            stream.launch_graph(graph)?;
            effects.iter().for_each(Effect::apply);
        }
        Ok(())
    }

    /// Checks every buffer, and gives the number of device blocks that were leaked on purpose.
    pub(super) fn finish(mut self, streams: &Streams) -> Result<usize> {
        self.discard_what_was_reset();
        let rng = &mut Rng::with_seed(0);
        for buffer in &self.buffers {
            buffer.check(&streams.pick(buffer.real.device(), rng)?.stream, rng)?;
        }
        Ok(self
            .forgotten
            .iter()
            .filter(|context| !context.is_reset())
            .count())
    }
}
