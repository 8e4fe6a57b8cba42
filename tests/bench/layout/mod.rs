//! Layout kernels, against PyTorch and a plain copy on the device. Rates count bytes read plus
//! bytes written.

mod arena;
mod case;
mod cases;
mod casts;
mod everyday;
mod first_use;
mod pages;
mod torch;

use anyhow::Result;

use crate::measure::interleave;
use crate::{Bench, Row, Unit};
use arena::{Arena, repeated};
use case::Case;
use torch::Torch;

const REPEATS: usize = 3;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    first_use::run(bench)?;
    pages::run(bench)?;
    casts::run(bench)?;
    against_eager_pytorch(bench)?;
    everyday::compiled(bench)
}

fn against_eager_pytorch(bench: &mut Bench) -> Result<()> {
    let mut fixed = Vec::new();
    for (line, share) in cases::FIXED {
        let case = Case::parse(line)?;
        let is_wanted = match case.name.split_once('/') {
            Some((job, _)) => {
                bench.jobs.is_empty() || bench.jobs.iter().any(|wanted| wanted == job)
            }
            None => bench.wants(&case.name),
        };
        fixed.extend(is_wanted.then_some((case, share)));
    }
    let [casts, random, joins] =
        ["cast_layout", "permute_random", "join"].map(|job| bench.wants(job));
    if fixed.is_empty() && !(casts || random || joins) {
        return Ok(());
    }
    let torch =
        Torch::start(1).inspect_err(|reason| bench.skip("layout/pytorch", format!("{reason:#}")));
    let mut contest = Contest {
        arena: Arena::new()?,
        torch: torch.ok().and_then(|mut all| all.pop()),
    };
    for (case, share) in fixed {
        bench.report(contest.measure(&case, 5)?.row(&case.name).reaches(share));
    }
    if casts {
        cast_layout(bench, &mut contest)?;
    }
    if random {
        permute_random(bench, &mut contest)?;
    }
    if joins {
        everyday::joins(bench, &mut contest.arena, contest.torch.as_mut())?;
    }
    Ok(())
}

fn cast_layout(bench: &mut Bench, contest: &mut Contest) -> Result<()> {
    let mut all = Vec::new();
    for case in Case::parse_all(cases::CAST_LAYOUT)? {
        let times = contest.measure(&case, 3)?;
        bench.report(times.row(&format!("cast_layout/{}", case.name)));
        all.push(times);
    }
    bench.report(Times::mean("cast_layout", &all).reaches(0.8));
    Ok(())
}

fn permute_random(bench: &mut Bench, contest: &mut Contest) -> Result<()> {
    let (mut all, mut of_bytes) = (Vec::new(), Vec::new());
    for case in cases::random()? {
        let times = contest.measure(&case, 3)?;
        bench.report(
            times
                .row(&format!("permute_random/{}", case.name))
                .beats_peer(0.9),
        );
        all.push(times);
        // Where the last axis stays, rows move whole and the size of an element does not matter.
        let keeps_rows =
            case.step("permute").and_then(<[_]>::last) == Some(&(case.shape.len() - 1));
        of_bytes.extend((case.from.size() == 1 && !keeps_rows).then_some(times));
    }
    bench.report(Times::mean("permute_random", &all).beats_peer(2.0));
    bench.report(Times::mean("permute_random/bytes", &of_bytes).reaches(0.65));
    let speed = |times: &Times| times.peer.map_or(0.0, |peer| peer / times.ours);
    let worst = all.iter().min_by(|a, b| speed(a).total_cmp(&speed(b)));
    if let Some(worst) = worst.filter(|worst| worst.peer.is_some()) {
        bench.report(worst.row("permute_random/worst").beats_peer(0.9));
    }
    Ok(())
}

/// `None` if any value is.
fn geometric_mean(values: impl ExactSizeIterator<Item = Option<f64>>) -> Option<f64> {
    let count = values.len() as f64;
    let logarithms = values.map(|value| value.map(f64::ln));
    Some((logarithms.sum::<Option<f64>>()? / count).exp())
}

/// The seconds that each contestant takes for `bytes`.
#[derive(Clone, Copy)]
struct Times {
    bytes: usize,
    ours: f64,
    peer: Option<f64>,
    ceiling: f64,
}

impl Times {
    fn row(&self, name: &str) -> Row {
        let row = Row::new(name, Unit::Rate(self.bytes), self.ours);
        row.peer(self.peer).ceiling(self.ceiling)
    }

    /// The geometric mean of each contestant's rates.
    fn mean(name: &str, all: &[Self]) -> Row {
        let rate = |seconds: fn(&Self) -> Option<f64>| {
            geometric_mean(
                all.iter()
                    .map(|times| Some(times.bytes as f64 / seconds(times)? / 1e9)),
            )
        };
        let ours = rate(|times| Some(times.ours)).unwrap_or(f64::NAN);
        let row = Row::new(name, Unit::More("GB/s"), ours);
        row.peer(rate(|times| times.peer))
            .ceiling(rate(|times| Some(times.ceiling)))
    }
}

struct Contest {
    arena: Arena,
    torch: Option<Torch>,
}

impl Contest {
    fn measure(&mut self, case: &Case, rounds: usize) -> Result<Times> {
        let stream = cuda_tensor::current_stream()?;
        let plain_copy = self.arena.plain_copy()?;
        let torch = &mut self.torch;
        self.arena.run(case, |work, traffic| {
            // Ours goes last, so that it must overwrite what the plain copy left.
            let [ceiling, peer, ours] = interleave(
                rounds,
                [
                    &mut || plain_copy(traffic, REPEATS),
                    &mut || {
                        torch
                            .as_mut()
                            .map_or(Ok(0.0), |torch| torch.time("copy", case, REPEATS))
                    },
                    &mut || repeated(&stream, REPEATS, || Ok(work()?)),
                ],
            )?;
            Ok(Times {
                bytes: traffic * REPEATS,
                ours,
                peer: torch.is_some().then_some(peer),
                ceiling,
            })
        })
    }
}
