//! Tests of the safety claims as a whole: random programs, injected failures and long runs.

mod failures;
mod fuzz;
mod misuse;
mod model;
mod stress;

/// A number that the environment may raise, for a longer run than CI's.
fn setting(variable: &str, default: u64) -> anyhow::Result<u64> {
    Ok(std::env::var(variable).map_or(Ok(default), |text| text.parse())?)
}
