//! Graph replay: a decode loop of 200 small kernels over 300 buffers.

use anyhow::{Result, ensure};
use cuda_driver::graph::GraphExec;
use cuda_driver::{DeviceBuffer, Stream};
use cuda_tests::kernels::Kernels;

use crate::measure::{interleave, timed, timed_loop};
use crate::{Bench, Row, Unit, raw};

const KERNELS: usize = 200;
const WEIGHTS: usize = 100;
const LEN: usize = 1024;
const LAUNCHES: usize = 20;
const ROUNDS: usize = 15;

/// Each kernel adds a weight to the output of the one before. All outputs stay alive, so that they
/// and the weights are 300 distinct buffers.
struct Decode {
    replay: GraphExec,
    outputs: Vec<DeviceBuffer<f32>>,
    expected: Vec<f32>,
}

impl Decode {
    fn capture(stream: &Stream) -> Result<Self> {
        let kernels = Kernels::load(stream.context())?;
        let weights: Vec<Vec<f32>> = (0..WEIGHTS)
            .map(|_| (0..LEN).map(|_| fastrand::f32()).collect())
            .collect();
        let on_device = weights.iter().map(|weight| stream.alloc_from_host(weight));
        let on_device = on_device.collect::<Result<Vec<_>, _>>()?;
        let (graph, outputs) = stream.capture(|stream| {
            let mut outputs = Vec::<DeviceBuffer<f32>>::new();
            for weight in on_device.iter().cycle().take(KERNELS) {
                let mut output = stream.alloc(LEN)?;
                kernels.add(
                    stream,
                    &mut output,
                    outputs.last().unwrap_or(&on_device[0]),
                    weight,
                )?;
                outputs.push(output);
            }
            Ok(outputs)
        })?;
        let sum = |index: usize| {
            weights
                .iter()
                .cycle()
                .take(KERNELS)
                .fold(weights[0][index], |sum, weight| sum + weight[index])
        };
        Ok(Self {
            replay: graph.instantiate()?,
            outputs,
            expected: (0..LEN).map(sum).collect(),
        })
    }

    /// Clears the result, so that each contestant has to produce it.
    fn check(&mut self, stream: &Stream, launch: impl Fn(&GraphExec) -> Result<()>) -> Result<()> {
        let result = &mut self.outputs[KERNELS - 1];
        stream.fill(result, 0.0)?;
        launch(&self.replay)?;
        ensure!(
            stream.to_vec(result)? == self.expected,
            "the replay's result is wrong"
        );
        Ok(())
    }
}

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    if !bench.wants("replay") {
        return Ok(());
    }
    let stream = cuda_tests::stream()?;
    let mut decode = Decode::capture(&stream)?;
    let raw_stream = stream.as_raw();
    let ours = |replay: &GraphExec| Ok(stream.launch_graph(replay)?);
    // SAFETY: the graph and all that it uses are alive, and only this stream uses them.
    let bare = |replay: &GraphExec| unsafe { raw!(cu_graph_launch(replay.as_raw(), raw_stream)) };
    decode.check(&stream, ours)?;
    decode.check(&stream, bare)?;

    type Launch<'a> = &'a dyn Fn(&GraphExec) -> Result<()>;
    let replay = &decode.replay;
    // As in decoding, each step waits for the one before.
    let whole_steps = |launch: Launch<'_>| {
        timed_loop(LAUNCHES, || {
            Ok(launch(replay).map(|()| stream.synchronize())??)
        })
    };
    let calls_alone = |launch: Launch<'_>| {
        let call = |_| {
            let seconds = timed(|| launch(replay))?;
            stream.synchronize()?;
            Ok(seconds)
        };
        (0..LAUNCHES).map(call).sum::<Result<f64>>()
    };
    let [step, bare_step, call, bare_call] = interleave(
        ROUNDS,
        [
            &mut || whole_steps(&ours),
            &mut || whole_steps(&bare),
            &mut || calls_alone(&ours),
            &mut || calls_alone(&bare),
        ],
    )?;
    let unit = Unit::Microseconds(LAUNCHES);
    bench.report(
        Row::new("replay", unit, step)
            .ceiling(bare_step)
            .reaches(0.95),
    );
    bench.report(Row::new("replay/call alone", unit, call).ceiling(bare_call));
    Ok(())
}
