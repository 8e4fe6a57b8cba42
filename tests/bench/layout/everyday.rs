//! Work of the sizes that programs really have, where launches and the host's time count.

use std::thread;

use anyhow::{Result, anyhow};

use super::arena::{Arena, repeated};
use super::case::Case;
use super::torch::Torch;
use super::{cases, geometric_mean};
use crate::measure::interleave;
use crate::{Bench, Row, Unit};

/// Compiling takes seconds for each case, so up to this many processes share the cases.
const MOST_COMPILERS: usize = 11;

/// Against eager PyTorch, with the host's time.
pub(super) fn joins(
    bench: &mut Bench,
    arena: &mut Arena,
    mut torch: Option<&mut Torch>,
) -> Result<()> {
    const REPEATS: usize = 20;
    let stream = cuda_tensor::current_stream()?;
    let mut rows = Vec::new();
    for case in cases::joins()? {
        let [peer, ours] = arena.run(&case, |work, _| {
            let mut peer = || {
                torch
                    .as_mut()
                    .map_or(Ok(0.0), |torch| torch.time("join", &case, REPEATS))
            };
            interleave(
                5,
                [&mut peer, &mut || {
                    repeated(&stream, REPEATS, || Ok(work()?))
                }],
            )
        })?;
        let row = Row::new(case.name, Unit::Microseconds(REPEATS), ours);
        rows.push(row.peer(torch.is_some().then_some(peer)).beats_peer(1.0));
    }
    bench.report_worst("join", rows);
    Ok(())
}

/// Against the better of eager PyTorch and `torch.compile`. Both sides replay a graph of many runs,
/// which leaves the device's time.
pub(super) fn compiled(bench: &mut Bench) -> Result<()> {
    const JOB: &str = "layouts_compiled";
    if !bench.wants(JOB) {
        return Ok(());
    }
    let cases = Case::parse_all(cases::EVERYDAY)?;
    let count = thread::available_parallelism()?.get().min(MOST_COMPILERS);
    let mut peers = Torch::start(count)
        .and_then(|peers| compile(peers, &cases))
        .inspect_err(|reason| bench.skip("layouts_compiled/pytorch", format!("{reason:#}")))
        .unwrap_or_default();

    let stream = cuda_tensor::current_stream()?;
    let mut arena = Arena::new()?;
    let (mut all, mut rows) = (Vec::new(), Vec::new());
    for (index, case) in cases.iter().enumerate() {
        let mut torch = peers.get_mut(index % count);
        let repeats = repeats(case);
        let [peer, ours] = arena.run(case, |work, _| {
            let (graph, ()) = cuda_tensor::capture(|| (0..repeats).try_for_each(|_| work()))?;
            let graph = graph.instantiate()?;
            let mut peer = || {
                torch
                    .as_mut()
                    .map_or(Ok(0.0), |torch| torch.time("replay", case, repeats))
            };
            interleave(
                3,
                [&mut peer, &mut || {
                    repeated(&stream, 1, || Ok(stream.launch_graph(&graph)?))
                }],
            )
        })?;
        let peer = torch.is_some().then_some(peer);
        rows.push(
            Row::new(&case.name, Unit::Microseconds(repeats), ours)
                .peer(peer)
                .beats_peer(0.75),
        );
        all.push([Some(ours), peer].map(|seconds| Some(seconds? / repeats as f64)));
    }
    let [ours, peer] = [0, 1].map(|side| geometric_mean(all.iter().map(|times| times[side])));
    let mean = Row::new(JOB, Unit::Microseconds(1), ours.unwrap_or(f64::NAN));
    bench.report(mean.peer(peer).beats_peer(1.0));
    bench.report_worst("layouts_compiled/worst", rows);
    Ok(())
}

/// Enough that a graph runs far longer than its launch takes.
fn repeats(case: &Case) -> usize {
    let parts = case
        .step("cat")
        .or(case.step("stack"))
        .map_or(1, |numbers| numbers[1]);
    ((1 << 30) / (case.source_bytes() * parts)).clamp(10, if parts > 2 { 20 } else { 100 })
}

/// Has each peer compile and capture its share of the cases.
fn compile(mut peers: Vec<Torch>, cases: &[Case]) -> Result<Vec<Torch>> {
    let count = peers.len();
    thread::scope(|scope| {
        let threads = Vec::from_iter(peers.iter_mut().enumerate().map(|(first, torch)| {
            let mut share = cases.iter().skip(first).step_by(count);
            scope.spawn(move || {
                share.try_for_each(|case| torch.time("replay", case, repeats(case)).map(drop))
            })
        }));
        let mut results = threads.into_iter().map(|thread| thread.join());
        results.try_for_each(|result| result.map_err(|_| anyhow!("a thread panicked"))?)
    })?;
    Ok(peers)
}
