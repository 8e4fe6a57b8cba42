//! Pinned copies and the frame pipeline.

pub(crate) fn run(_bench: &mut crate::Bench) -> anyhow::Result<()> {
    Ok(())
}
