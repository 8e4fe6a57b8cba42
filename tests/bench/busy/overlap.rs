//! Frames go through a ring of buffers: an upload, a kernel that takes as long, and perhaps a
//! download, each on its own stream. The ceiling is the same loop with events placed by hand.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cuda_driver::{DeviceBuffer, Event, LaunchConfig, Stream};
use cuda_tests::random;

use super::{Library, MIB, Ours, Peer};
use crate::measure::{interleave, timed, timed_loop};
use crate::{Bench, Row, Unit, raw};

const FRAME: usize = 16 * MIB;
const FRAMES: usize = 32;
const DEEPEST_RING: usize = 8;

#[derive(Clone, Copy)]
struct Case {
    downloads: bool,
    ring: usize,
    new_buffers: bool,
    pinned: bool,
    kernel: Duration,
}

impl Case {
    fn name(self) -> String {
        let stages = if self.downloads { 3 } else { 2 };
        let buffers = if self.new_buffers { "new" } else { "old" };
        let host = if self.pinned { "pinned" } else { "slice" };
        format!("{stages}_ring{}_{buffers}_{host}", self.ring)
    }

    /// The seconds for all frames.
    fn run(self, stages: &mut impl Stages) -> Result<f64> {
        // A download into a slice makes the host wait, so a program asks for it as late as it can.
        let lag = if self.pinned { 0 } else { self.ring - 1 };
        timed(|| {
            for frame in 0..FRAMES + lag {
                if frame < FRAMES {
                    stages.upload_and_launch(self, frame % self.ring)?;
                }
                if self.downloads && frame >= lag {
                    stages.download(self, (frame - lag) % self.ring)?;
                }
            }
            stages.finish()
        })
    }
}

trait Stages {
    fn upload_and_launch(&mut self, case: Case, slot: usize) -> Result<()>;
    fn download(&mut self, case: Case, slot: usize) -> Result<()>;
    fn finish(&self) -> Result<()>;
}

/// The loop as a user writes it, leaving the order to the library.
struct Pipeline<'a, L: Library> {
    library: &'a L,
    up: L::Stream,
    compute: L::Stream,
    down: L::Stream,
    inputs: Vec<L::Buffer>,
    outputs: Vec<L::Buffer>,
    source: &'a [u8],
    sink: Vec<u8>,
    pinned_source: L::Pinned,
    pinned_sink: L::Pinned,
}

impl<'a, L: Library> Pipeline<'a, L> {
    fn new(library: &'a L, source: &'a [u8]) -> Result<Self> {
        let up = library.stream()?;
        let compute = library.stream()?;
        let down = library.stream()?;
        let ring = |stream| {
            (0..DEEPEST_RING)
                .map(|_| L::alloc(stream, FRAME))
                .collect::<Result<_>>()
        };
        Ok(Self {
            inputs: ring(&up)?,
            outputs: ring(&down)?,
            sink: source.to_vec(),
            pinned_source: library.pinned(source)?,
            pinned_sink: library.pinned(source)?,
            library,
            up,
            compute,
            down,
            source,
        })
    }

    fn upload(&mut self, pinned: bool, slot: usize) -> Result<()> {
        match pinned {
            true => L::upload_pinned(&self.up, &mut self.inputs[slot], &self.pinned_source),
            false => L::upload(&self.up, &mut self.inputs[slot], self.source),
        }
    }

    /// Checks that a frame's first byte came through.
    fn check(&mut self) -> Result<()> {
        self.sink[0] = !self.source[0];
        L::download(&self.down, &mut self.sink, &self.outputs[0])?;
        ensure!(self.sink[0] == self.source[0], "a frame came back changed");
        Ok(())
    }
}

impl<L: Library> Stages for Pipeline<'_, L> {
    fn upload_and_launch(&mut self, case: Case, slot: usize) -> Result<()> {
        if case.new_buffers {
            self.inputs[slot] = L::alloc(&self.up, FRAME)?;
            self.outputs[slot] = L::alloc(&self.compute, FRAME)?;
        }
        self.upload(case.pinned, slot)?;
        let output = Some(&mut self.outputs[slot]);
        self.library
            .spin(&self.compute, case.kernel, &self.inputs[slot], output)
    }

    fn download(&mut self, case: Case, slot: usize) -> Result<()> {
        match case.pinned {
            true => L::download_pinned(&self.down, &mut self.pinned_sink, &self.outputs[slot]),
            false => L::download(&self.down, &mut self.sink, &self.outputs[slot]),
        }
    }

    fn finish(&self) -> Result<()> {
        [&self.up, &self.compute, &self.down]
            .into_iter()
            .try_for_each(L::synchronize)
    }
}

/// Its kernels and pinned copies get bare addresses, so only its events order them. It never
/// allocates. Slices still go through our engine, which is faster than the driver's own copy.
struct ByHand<'a> {
    pipeline: Pipeline<'a, Ours>,
    /// For each slot: after its upload, its kernel and its download.
    events: Vec<[Event; 3]>,
}

/// Runs `work` on the stream after the events in `after`, and records `done` behind it.
fn between(
    stream: &Stream,
    after: &[&Event],
    done: &Event,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    for event in after {
        // SAFETY: the stream and the event are alive.
        unsafe { raw!(cu_stream_wait_event(stream.as_raw(), event.as_raw(), 0)) }?;
    }
    work()?;
    // SAFETY: the stream and the event are alive.
    unsafe { raw!(cu_event_record(done.as_raw(), stream.as_raw())) }
}

impl Stages for ByHand<'_> {
    fn upload_and_launch(&mut self, case: Case, slot: usize) -> Result<()> {
        let [uploaded, computed, downloaded] = &self.events[slot];
        let Pipeline {
            library,
            up,
            compute,
            inputs,
            outputs,
            source,
            pinned_source,
            ..
        } = &mut self.pipeline;
        let input: &mut DeviceBuffer<u8> = &mut inputs[slot];
        between(up, &[computed], uploaded, || match case.pinned {
            // SAFETY: both buffers hold a frame, and the events order the copy.
            true => unsafe {
                raw!(cu_memcpy_async(
                    input.as_raw(),
                    pinned_source.as_raw(),
                    FRAME,
                    up.as_raw()
                ))
            },
            false => Ours::upload(up, input, source),
        })?;
        let arguments = (
            case.kernel.as_nanos() as u64,
            input.as_raw(),
            outputs[slot].as_raw(),
        );
        between(compute, &[uploaded, downloaded], computed, || {
            // SAFETY: it touches one byte of each buffer, and the events order it.
            Ok(unsafe { compute.launch(&library.kernel, LaunchConfig::new(1, 1), arguments) }?)
        })
    }

    fn download(&mut self, case: Case, slot: usize) -> Result<()> {
        let [_, computed, downloaded] = &self.events[slot];
        let Pipeline {
            down,
            outputs,
            sink,
            pinned_sink,
            ..
        } = &mut self.pipeline;
        let output = &outputs[slot];
        between(down, &[computed], downloaded, || match case.pinned {
            // SAFETY: both buffers hold a frame, and the events order the copy.
            true => unsafe {
                raw!(cu_memcpy_async(
                    pinned_sink.as_raw(),
                    output.as_raw(),
                    FRAME,
                    down.as_raw()
                ))
            },
            false => Ours::download(down, sink, output),
        })
    }

    fn finish(&self) -> Result<()> {
        self.pipeline.finish()
    }
}

pub(super) fn overlap(bench: &mut Bench, ours: &Ours, peer: &Peer) -> Result<()> {
    let source = random::<u8>(FRAME, 20);
    let event = || Event::new(&ours.context);
    let events = (0..DEEPEST_RING).map(|_| Ok([event()?, event()?, event()?]));
    let mut by_hand = ByHand {
        pipeline: Pipeline::new(ours, &source)?,
        events: events.collect::<Result<_>>()?,
    };
    let mut automatic = Pipeline::new(ours, &source)?;
    let mut rival = Pipeline::new(peer, &source)?;
    ours.context.synchronize()?;

    let mut rows = Vec::new();
    for pinned in [true, false] {
        let mut upload = || automatic.upload(pinned, 0).and(automatic.finish());
        let [ten_uploads] = interleave(3, [&mut || timed_loop(10, &mut upload)])?;
        let kernel = Duration::from_secs_f64(ten_uploads / 10.0);
        for (downloads, new_buffers) in [(false, false), (false, true), (true, false), (true, true)]
        {
            for ring in [2, 3, DEEPEST_RING] {
                let case = Case {
                    downloads,
                    ring,
                    new_buffers,
                    pinned,
                    kernel,
                };
                let [our_time, ceiling] = interleave(
                    5,
                    [&mut || case.run(&mut automatic), &mut || {
                        case.run(&mut by_hand)
                    }],
                )?;
                let [peer_time] = interleave(1, [&mut || case.run(&mut rival)])?;
                automatic
                    .check()
                    .and(rival.check())
                    .with_context(|| case.name())?;
                let row = Row::new(case.name(), Unit::Microseconds(FRAMES), our_time);
                rows.push(row.peer(peer_time).ceiling(ceiling).reaches(0.95));
            }
        }
    }
    bench.report_worst("overlap", rows);
    by_hand.pipeline.check()
}
