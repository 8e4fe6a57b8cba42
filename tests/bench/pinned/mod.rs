//! Pinned copies and the frame pipeline.

mod copies;
mod pipeline;

pub(crate) fn run(bench: &mut crate::Bench) -> anyhow::Result<()> {
    if bench.wants("pinned") {
        copies::run(bench)?;
    }
    if bench.wants("pipeline") {
        pipeline::run(bench)?;
    }
    Ok(())
}
