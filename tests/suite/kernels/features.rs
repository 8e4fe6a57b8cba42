//! The kernels of `features.cu` and `cluster.cu`.

use std::sync::Arc;

use cuda_driver::{Context, Function, LaunchConfig, Module, Result, Stream, attribute};
use cuda_tests::skip;

pub(super) const KERNEL_COUNT: usize = 7;

pub(super) fn ptx() -> &'static str {
    include_str!("features.ptx")
}

pub(super) fn module(context: &Arc<Context>) -> Result<Module> {
    Module::from_ptx(context, ptx())
}

/// The kernel that writes the size of its cluster. Skips the test if there are no clusters.
pub(super) fn cluster(context: &Arc<Context>) -> anyhow::Result<Function> {
    if !context.device().attribute(attribute::CLUSTER_LAUNCH)? {
        skip!("the device has no clusters");
    }
    Ok(Module::from_ptx(context, include_str!("cluster.ptx"))?.function("features_cluster")?)
}

/// Launches `features_count` or `features_tally`.
pub(super) fn step(stream: &Stream, function: &Function) -> Result<()> {
    // SAFETY: they touch only a global, from one thread.
    unsafe { stream.launch(function, LaunchConfig::new(1, 1), ()) }
}
