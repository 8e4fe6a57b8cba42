//! The kernels of `features.cu` and `cluster.cu`, with their host functions.

use std::sync::Arc;

use cuda_driver::{Context, Function, LaunchConfig, Module, Result, Stream, attribute};
use cuda_emulator::{Fault, Launch};
use cuda_tests::{emulator, on_gpu, skip};

pub(super) const KERNEL_COUNT: usize = 7;

/// The PTX, ready to be launched from on either driver.
pub(super) fn ptx() -> &'static str {
    if !on_gpu() {
        register();
    }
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
    if !on_gpu() {
        register();
    }
    Ok(Module::from_ptx(context, include_str!("cluster.ptx"))?.function("features_cluster")?)
}

/// Launches `features_count` or `features_tally`.
pub(super) fn step(stream: &Stream, function: &Function) -> Result<()> {
    // SAFETY: they touch only a global, from one thread.
    unsafe { stream.launch(function, LaunchConfig::new(1, 1), ()) }
}

fn write<T: cuda_driver::Pod>(
    launch: &mut Launch,
    index: usize,
    values: &[T],
) -> Result<(), Fault> {
    let address = launch.argument(index)?;
    launch
        .slice_mut(address, values.len())?
        .copy_from_slice(values);
    Ok(())
}

fn register() {
    let emulator = emulator();
    for (kernel, global, step) in [
        ("features_count", "counter", 1),
        ("features_tally", "tally", 2),
    ] {
        emulator.register_kernel(kernel, move |launch| {
            let address = launch.global(global)?;
            launch.slice_mut::<u32>(address, 1)?[0] += step;
            Ok(())
        });
    }
    emulator.register_kernel("features_table", |launch| {
        let table = launch.global("table")?;
        let table = launch.read::<f32>(table, launch.block()[0] as usize)?;
        write(launch, 0, &table)
    });
    emulator.register_kernel("features_job", |launch| {
        let [to, from, len] = launch.argument::<[u64; 3]>(0)?;
        let values = launch.read::<f32>(from, len as usize)?;
        launch.slice_mut(to, values.len())?.copy_from_slice(&values);
        Ok(())
    });
    emulator.register_kernel("features_widths", |launch| {
        let sum = f64::from(launch.argument::<u8>(0)?)
            + f64::from(launch.argument::<i16>(2)?)
            + f64::from(launch.argument::<f32>(3)?)
            + launch.argument::<u64>(4)? as f64
            + f64::from(launch.argument::<i8>(5)?)
            + launch.argument::<f64>(6)?
            + f64::from(launch.argument::<i32>(7)?);
        write(launch, 1, &[sum])
    });
    emulator.register_kernel("features_shape", |launch| {
        let shared = [launch.shared_memory() as u32];
        write(
            launch,
            0,
            &[&launch.grid()[..], &launch.block(), &shared].concat(),
        )
    });
    emulator.register_kernel("features_meet", |launch| match launch.is_cooperative() {
        true => write(launch, 0, &[launch.grid()[0]]),
        false => Err(Fault::TRAP),
    });
    emulator.register_kernel("features_cluster", |launch| {
        write(launch, 0, &[launch.cluster().iter().product::<u32>()])
    });
}
