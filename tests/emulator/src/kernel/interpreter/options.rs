//! What a test can choose and ask about interpreted kernels.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::Emulator;
use crate::settings::from_env;
use crate::state::lock;

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) checks_races: bool,
    pub(super) step_limit: u64,
}

impl Default for Options {
    fn default() -> Self {
        let switch = |text: &str| ["0", "1"].contains(&text).then_some(text == "1");
        let count = |text: &str| text.parse().ok();
        Self {
            checks_races: from_env("CUDA_EMULATOR_RACE_CHECKS", switch, true),
            step_limit: from_env("CUDA_EMULATOR_STEP_LIMIT", count, 100_000_000),
        }
    }
}

/// Totals of the process.
#[derive(Default)]
pub(super) struct Usage {
    pub(super) instructions: u64,
    pub(super) kernels: BTreeSet<String>,
    time: Duration,
}

impl Usage {
    /// Says once how to make kernels faster, when an unoptimised build has spent long on them.
    pub(super) fn add_time(&mut self, time: Duration) {
        const LONG: Duration = Duration::from_secs(2);
        if env!("OPT_LEVEL") == "0" && self.time < LONG && self.time + time >= LONG {
            eprintln!(
                "cuda-emulator: kernels run about ten times faster with this in your workspace's \
                 Cargo.toml:\n[profile.dev.package.cuda-emulator]\nopt-level = 2"
            );
        }
        self.time += time;
    }
}

/// # Running kernels
impl Emulator {
    /// Turns the checks for races between a kernel's threads on or off. They are on by default, and
    /// slow down kernels that mostly move memory. All other checks stay on.
    pub fn set_race_checks(self, enabled: bool) {
        lock().area::<Options>().checks_races = enabled;
    }

    /// Sets how many instructions the warps of a kernel may execute without any block finishing,
    /// before the kernel is ended as one that spins for ever. The default is 100 million.
    pub fn set_step_limit(self, steps: u64) {
        lock().area::<Options>().step_limit = steps;
    }

    /// The names of the kernels whose PTX has run to its end so far, in alphabetical order.
    pub fn executed_kernels(self) -> Vec<String> {
        lock().area::<Usage>().kernels.iter().cloned().collect()
    }

    /// How many PTX instructions the threads of all kernels have executed so far.
    pub fn executed_instructions(self) -> u64 {
        lock().area::<Usage>().instructions
    }
}
