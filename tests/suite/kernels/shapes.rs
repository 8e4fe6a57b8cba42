//! Grids, blocks, shared memory, and cooperative and cluster launches.

use cuda_driver::{
    Dim3, Error, Function, KernelSetting, LaunchConfig, Result, Status, Stream, Version, attribute,
};
use cuda_sys::Export;
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, assert_err, calls, emulator, skip, stream, tests};

use super::{assert_refused, assert_status, features};

/// Launches a kernel that writes up to seven numbers about its launch.
fn report(stream: &Stream, function: &Function, config: LaunchConfig) -> Result<Vec<u32>> {
    let mut numbers = stream.alloc_zeroed::<u32>(7)?;
    // SAFETY: no kernel here writes more.
    unsafe { stream.launch(function, config, (&mut numbers,)) }?;
    stream.to_vec(&numbers)
}

fn shape_kernel(stream: &Stream) -> Result<Function> {
    features::module(stream.context())?.function("features_shape")
}

fn the_kernel_sees_its_shape() -> Outcome {
    let stream = stream()?;
    let config = LaunchConfig::new((2, 3, 4), [5, 6, 7]).with_shared_memory(48 << 10);
    assert_eq!(
        report(&stream, &shape_kernel(&stream)?, config)?,
        [2, 3, 4, 5, 6, 7, 48 << 10]
    );
    Ok(())
}

fn shapes_beyond_the_device_are_refused() -> Outcome {
    let stream = stream()?;
    let shape = shape_kernel(&stream)?;
    let before = calls(Export::cu_launch_kernel);
    for (config, words) in [
        (
            LaunchConfig::new((1, 65_536), 1),
            "a grid of 1x65536x1 exceeds",
        ),
        (LaunchConfig::new(1 << 31, 1), "a grid of"),
        (
            LaunchConfig::new(1, (1, 1, 65)),
            "a block of 1x1x65 exceeds",
        ),
        (LaunchConfig::new(1, [u32::MAX; 3]), "a block of"),
        (
            LaunchConfig::new(1, (64, 32)),
            "blocks of 1 to 1024 threads, not of 64x32x1",
        ),
        (LaunchConfig::new(1, 0), "not of 0x1x1"),
        (LaunchConfig::for_elements_in_blocks(5, 0), "not of 0x1x1"),
        (
            LaunchConfig::new(1, 1).with_shared_memory(1 << 32),
            "not 4294967296",
        ),
    ] {
        assert_refused(report(&stream, &shape, config), words);
    }
    assert_eq!(calls(Export::cu_launch_kernel), before);
    Ok(())
}

fn the_helper_for_elements_cannot_overflow() -> Outcome {
    let blocks = |count| LaunchConfig::for_elements(count).grid().x;
    assert_eq!([0, 1, 256, 257].map(blocks), [0, 1, 1, 2]);
    assert_eq!(blocks(u32::MAX as usize), 1 << 24);
    assert_eq!(blocks((1 << 32) + 1), (1 << 24) + 1);
    let stream = stream()?;
    let shape = shape_kernel(&stream)?;
    for count in [1 << 39, 1 << 40, (1 << 40) + 1, usize::MAX] {
        assert_refused(
            report(&stream, &shape, LaunchConfig::for_elements(count)),
            "a grid of",
        );
    }
    Ok(())
}

fn an_empty_grid_launches_nothing() -> Outcome {
    let stream = stream()?;
    let shape = shape_kernel(&stream)?;
    for config in [
        LaunchConfig::for_elements(0),
        LaunchConfig::new((3, 0), 32).cooperative(),
    ] {
        assert_eq!(report(&stream, &shape, config)?, [0; 7]);
    }
    Kernels::load(stream.context())?.increment(&stream, &mut stream.alloc(0)?.view_mut())?;
    Ok(stream.synchronize()?)
}

fn more_shared_memory_needs_the_setting() -> Outcome {
    let stream = stream()?;
    let most = stream
        .device()
        .attribute(attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    if most <= 48 << 10 {
        skip!("the device has only the default shared memory");
    }
    let shape = shape_kernel(&stream)?;
    let config = LaunchConfig::new(1, 1).with_shared_memory(most);
    assert_refused(report(&stream, &shape, config), "MaxDynamicSharedMemory");
    let other_handle = shape.module().function(shape.name())?;
    other_handle.set_attribute(KernelSetting::MaxDynamicSharedMemory(most))?;
    assert_eq!(report(&stream, &shape, config)?[6] as usize, most);
    shape.set_attribute(KernelSetting::MaxDynamicSharedMemory(1024))?;
    assert_refused(report(&stream, &shape, config), "may have 1024 bytes");
    Ok(())
}

fn a_cooperative_launch_runs_all_blocks_at_once() -> Outcome {
    let stream = stream()?;
    let meet = features::module(stream.context())?.function("features_meet")?;
    let processors = stream.device().attribute(attribute::MULTIPROCESSOR_COUNT)?;
    let blocks = meet.max_active_blocks(256, 0)? * processors;
    let config = |blocks| LaunchConfig::new(blocks, 256).cooperative();
    assert_eq!(report(&stream, &meet, config(blocks))?[0], blocks);
    let too_many = report(&stream, &meet, config(blocks + 1));
    let error = assert_status(too_many, Status::CooperativeLaunchTooLarge);
    assert!(error.to_string().contains("features_meet"), "{error}");
    Ok(())
}

fn blocks_run_in_clusters() -> Outcome {
    let stream = stream()?;
    let cluster = features::cluster(stream.context())?;
    let config = LaunchConfig::new(16, 32);
    assert_eq!(report(&stream, &cluster, config.with_cluster(4))?[0], 4);
    assert_eq!(
        report(&stream, &cluster, config.with_cluster(2).cooperative())?[0],
        2
    );
    for bad in [Dim3::from(3), Dim3::from(0), Dim3::from((2, 2))] {
        assert_refused(
            report(&stream, &cluster, config.with_cluster(bad)),
            "no whole number of clusters",
        );
    }
    cluster.set_attribute(KernelSetting::RequiredCluster(8.into()))?;
    assert_eq!(report(&stream, &cluster, config)?[0], 8);
    Ok(())
}

fn the_oldest_driver_has_cooperative_launches_and_no_clusters() -> Outcome {
    emulator().set_driver_version(Version::new(11, 4));
    let stream = stream()?;
    let meet = features::module(stream.context())?.function("features_meet")?;
    let config = LaunchConfig::new(4, 32).cooperative();
    assert_eq!(report(&stream, &meet, config)?[0], 4);
    assert_err!(
        report(&stream, &meet, config.with_cluster(2)),
        Error::Unsupported { .. }
    );
    assert_eq!(meet.attributes()?.required_cluster, None);
    let setting = KernelSetting::NonPortableClusterSize(true);
    assert_err!(meet.set_attribute(setting), Error::DriverTooOld { .. });
    Ok(())
}

tests![
    the_kernel_sees_its_shape,
    shapes_beyond_the_device_are_refused,
    the_helper_for_elements_cannot_overflow,
    an_empty_grid_launches_nothing,
    more_shared_memory_needs_the_setting,
    a_cooperative_launch_runs_all_blocks_at_once,
    blocks_run_in_clusters,
    emulated the_oldest_driver_has_cooperative_launches_and_no_clusters,
];
