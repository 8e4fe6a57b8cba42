//! Layout kernels against PyTorch.

pub(crate) fn run(_bench: &mut crate::Bench) -> anyhow::Result<()> {
    Ok(())
}
