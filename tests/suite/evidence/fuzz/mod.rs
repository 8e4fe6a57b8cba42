//! Seeded fuzzing of what is parsed.

mod descriptors;
mod file_headers;
mod handles;

use fastrand::Rng;

/// Runs `case` with one generator for each seed, and names the seed of a failure.
fn fuzz(
    default_cases: u64,
    mut case: impl FnMut(&mut Rng) -> cuda_tests::Outcome,
) -> cuda_tests::Outcome {
    (0..super::setting("CUDA_TEST_FUZZ_CASES", default_cases)?).try_for_each(|seed| {
        let run = std::panic::AssertUnwindSafe(|| case(&mut Rng::with_seed(seed)));
        let outcome = std::panic::catch_unwind(run).unwrap_or_else(|_| anyhow::bail!("a panic"));
        outcome.map_err(|error| error.context(format!("seed {seed}")))
    })
}

/// A number within two of zero or of a power of two, of either sign.
fn extreme(rng: &mut Rng) -> i64 {
    let power = 1i64.checked_shl(rng.u32(..72)).unwrap_or(0);
    let signed = if rng.bool() {
        power
    } else {
        power.wrapping_neg()
    };
    signed.wrapping_add(rng.i64(-2..=2))
}
