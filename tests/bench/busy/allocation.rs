//! Steps that allocate their temporaries and drop them again.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{GIB, Library, MIB, Ours, Peer};
use crate::measure::{interleave, p99, timed};
use crate::{Bench, Row, Unit};

/// The bytes for each token in the temporaries of one transformer layer, which live together.
const TEMPORARIES: [usize; 6] = [8192, 24_576, 8192, 28_672, 28_672, 8192];
const LAYERS: u32 = 4;
/// The steps at the start that are not counted, while the allocator learns the sizes.
const WARM_UP: usize = 40;
/// The 99th percentile of a few hundred steps would be one of a handful, and differ from run to run.
const MOST_STEPS: usize = 4000;
/// Ends a run of slow steps early.
const LONGEST_RUN: Duration = Duration::from_millis(700);

/// Steps with a random number of tokens, on each of several threads.
#[derive(Clone, Copy)]
struct Load {
    threads: usize,
    most_tokens: usize,
    kernel: Duration,
}

#[derive(Default)]
struct Outcome {
    steps: Vec<f64>,
    refusals: usize,
    /// Of one thread.
    most_live: usize,
    most_reserved: usize,
}

impl Load {
    fn run(self, library: &impl Library, ours: &Ours) -> Result<Outcome> {
        let free = ours.free_memory()?;
        // Asking takes the driver's lock, which would disturb the other threads' steps.
        let reserved = || match self.threads {
            1 => Ok(free.saturating_sub(ours.free_memory()?)),
            _ => Ok(0),
        };
        let mut all = Outcome::default();
        thread::scope(|scope| {
            let spawn =
                |seed| scope.spawn(move || self.on_one_thread(library, seed as u64, reserved));
            for thread in (0..self.threads).map(spawn).collect::<Vec<_>>() {
                let outcome = thread.join().expect("no panic")?;
                all.steps.extend(outcome.steps);
                all.refusals += outcome.refusals;
                all.most_live = all.most_live.max(outcome.most_live);
                all.most_reserved = all.most_reserved.max(outcome.most_reserved);
            }
            library.give_back()
        })?;
        Ok(all)
    }

    fn on_one_thread<L: Library>(
        self,
        library: &L,
        seed: u64,
        reserved: impl Fn() -> Result<usize>,
    ) -> Result<Outcome> {
        let stream = library.stream()?;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut outcome = Outcome::default();
        let start = Instant::now();
        for step in 0..MOST_STEPS {
            if step > 2 * WARM_UP && start.elapsed() > LONGEST_RUN {
                break;
            }
            let tokens = random.usize(1..=self.most_tokens);
            let seconds = timed(|| {
                for _ in 0..LAYERS {
                    let live = TEMPORARIES.map(|bytes| L::alloc(&stream, tokens * bytes));
                    outcome.refusals += live.iter().filter(|buffer| buffer.is_err()).count();
                    if let Ok(input) = &live[0] {
                        library.spin(&stream, self.kernel / LAYERS, input, None)?;
                    }
                }
                L::synchronize(&stream)
            })?;
            outcome.steps.extend((step >= WARM_UP).then_some(seconds));
            outcome.most_live = outcome
                .most_live
                .max(tokens * TEMPORARIES.iter().sum::<usize>());
            outcome.most_reserved = outcome.most_reserved.max(reserved()?);
        }
        Ok(outcome)
    }
}

/// The row for the memory that the library holds at most, for this many live bytes.
pub(super) fn reserved_row(name: impl Into<String>, reserved: usize, live: usize) -> Row {
    Row::new(name, Unit::Less("MiB"), mebibytes(reserved)).at_most(1.25 * mebibytes(live) + 64.0)
}

fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / MIB as f64
}

pub(super) fn changing_sizes(bench: &mut Bench, ours: &Ours, peer: &Peer) -> Result<()> {
    // SAFETY: each buffer stays on its thread's stream.
    unsafe { peer.stop_tracking() };
    let mut times = Vec::new();
    let mut memory = Vec::new();
    for most_tokens in [512, 8192, 65_536] {
        let load = Load {
            threads: 1,
            most_tokens,
            kernel: Duration::ZERO,
        };
        let our = load.run(ours, ours)?;
        let rival = load.run(peer, ours)?;
        ensure!(our.refusals + rival.refusals == 0, "the card is too small");
        let row = Row::new(
            most_tokens.to_string(),
            Unit::Microseconds(1),
            p99(our.steps),
        );
        times.push(row.peer(p99(rival.steps)).beats_peer(1.0));
        let row = reserved_row(
            format!("changing_sizes/{most_tokens}_held"),
            our.most_reserved,
            our.most_live,
        );
        memory.push(row.peer(mebibytes(rival.most_reserved)));
    }
    bench.report_worst("changing_sizes", times);
    memory.into_iter().for_each(|row| bench.report(row));
    Ok(())
}

/// Weights fill all but 8 GiB, and the live temporaries of all threads never pass 4.9 GiB.
pub(super) fn full_card(bench: &mut Bench, ours: &Ours, peer: &Peer) -> Result<()> {
    let Some(weights) = ours.free_memory()?.checked_sub(8 * GIB) else {
        bench.skip("full_card", "needs 8 GiB of free device memory");
        return Ok(());
    };
    // SAFETY: each buffer stays on its thread's stream.
    unsafe { peer.stop_tracking() };
    let _weights = Ours::alloc(&ours.stream()?, weights)?;
    ours.give_back()?;
    let mut times = Vec::new();
    let mut our_refusals = 0;
    let mut peer_refusals = 0;
    for threads in [1, 8] {
        let load = Load {
            threads,
            most_tokens: 49_152 / threads,
            kernel: Duration::from_millis(1),
        };
        let our = load.run(ours, ours)?;
        let rival = load.run(peer, ours)?;
        let row = Row::new(
            format!("{threads}_threads"),
            Unit::Microseconds(1),
            p99(our.steps),
        );
        times.push(row.peer(p99(rival.steps)).beats_peer(0.95));
        our_refusals += our.refusals;
        peer_refusals += rival.refusals;
    }
    bench.report_worst("full_card", times);
    let row = Row::new(
        "full_card/refusals",
        Unit::Less("calls"),
        our_refusals as f64,
    );
    bench.report(row.peer(peer_refusals as f64).at_most(0.0));
    Ok(())
}

/// Each step allocates the same blocks, which fill half the card.
pub(super) fn workset(bench: &mut Bench, ours: &Ours, peer: &Peer) -> Result<()> {
    const BLOCK: usize = 256 * MIB;
    fn step_time<L: Library>(library: &L, blocks: usize) -> Result<f64> {
        let stream = library.stream()?;
        let step = || {
            drop(
                (0..blocks)
                    .map(|_| L::alloc(&stream, BLOCK))
                    .collect::<Result<Vec<_>>>()?,
            );
            L::synchronize(&stream)
        };
        let [seconds] = interleave(3, [&mut || timed(step)])?;
        library.give_back()?;
        Ok(seconds)
    }
    // SAFETY: each buffer stays on one stream.
    unsafe { peer.stop_tracking() };
    let blocks = ours.free_memory()? / 2 / BLOCK;
    let row = Row::new("workset", Unit::Microseconds(1), step_time(ours, blocks)?);
    bench.report(row.peer(step_time(peer, blocks)?).beats_peer(1.0));
    Ok(())
}
