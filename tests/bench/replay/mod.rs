//! Graph replay.

pub(crate) fn run(_bench: &mut crate::Bench) -> anyhow::Result<()> {
    Ok(())
}
