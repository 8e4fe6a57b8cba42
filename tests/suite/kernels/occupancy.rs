//! Occupancy.

use cuda_driver::{KernelSetting, LaunchConfig, OccupancyFlags, attribute};
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, context, tests};

use super::{assert_refused, features};

fn threads_and_shared_memory_limit_the_active_blocks() -> Outcome {
    let context = context()?;
    let (add, device) = (Kernels::load(&context)?.add, context.device());
    let threads = device.attribute(attribute::MAX_THREADS_PER_MULTIPROCESSOR)?;
    let memory = device.attribute(attribute::MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?;
    let reserved = device.attribute(attribute::RESERVED_SHARED_MEMORY_PER_BLOCK)?;
    assert_eq!(add.max_active_blocks(256, 0)?, threads / 256);
    assert_eq!(
        add.max_active_blocks(32, 40 << 10)? as usize,
        memory / ((40 << 10) + reserved)
    );
    let flags = OccupancyFlags::DISABLE_CACHING_OVERRIDE;
    assert_eq!(
        add.max_active_blocks_with_flags(256, 0, flags)?,
        threads / 256
    );
    assert_eq!(add.max_active_blocks(32, usize::MAX)?, 0);
    for threads in [0, u32::MAX] {
        assert_refused(add.max_active_blocks(threads, 0), "number of threads");
    }
    Ok(())
}

fn the_best_block_size_fills_the_device() -> Outcome {
    let context = context()?;
    let (add, device) = (Kernels::load(&context)?.add, context.device());
    let processors = device.attribute(attribute::MULTIPROCESSOR_COUNT)?;
    let threads = device.attribute(attribute::MAX_THREADS_PER_MULTIPROCESSOR)?;
    let best = add.best_block_size(0)?;
    assert_eq!(best.threads * best.blocks, threads * processors, "{best:?}");
    assert_eq!(add.best_block_size(usize::MAX)?.threads, 0);
    Ok(())
}

fn shared_memory_may_depend_on_the_block_size() -> Outcome {
    let add = Kernels::load(&context()?)?.add;
    let flags = OccupancyFlags::empty();
    assert_eq!(add.best_block_size_with(128, |_| 0, flags)?.threads, 128);
    let only_96 = |threads| if threads == 96 { 0 } else { usize::MAX };
    assert_eq!(
        add.best_block_size_with(u32::MAX, only_96, flags)?.threads,
        96
    );
    Ok(())
}

fn the_available_shared_memory_keeps_the_blocks_active() -> Outcome {
    let add = Kernels::load(&context()?)?.add;
    let (few, many) = (
        add.available_shared_memory(6, 64)?,
        add.available_shared_memory(12, 64)?,
    );
    assert!(0 < many && many < few, "{many} and {few}");
    // The driver's answer leaves out what it reserves for each block.
    let reserved = add
        .context()
        .device()
        .attribute(attribute::RESERVED_SHARED_MEMORY_PER_BLOCK)?;
    assert!(add.max_active_blocks(64, few - reserved)? >= 6);
    assert_refused(add.available_shared_memory(0, 64), "number of blocks");
    Ok(())
}

fn clusters_have_an_occupancy() -> Outcome {
    let cluster = features::cluster(&context()?)?;
    let config = LaunchConfig::new(1024, 256);
    assert_eq!(cluster.max_cluster_size(config)?, 8);
    let pairs = cluster.max_active_clusters(config.with_cluster(2))?;
    let eights = cluster.max_active_clusters(config.with_cluster(8))?;
    assert!(0 < eights && eights < pairs, "{eights} and {pairs}");
    cluster.set_attribute(KernelSetting::NonPortableClusterSize(true))?;
    assert!(cluster.max_cluster_size(config)? >= 8);
    Ok(())
}

tests![
    threads_and_shared_memory_limit_the_active_blocks,
    the_best_block_size_fills_the_device,
    shared_memory_may_depend_on_the_block_size,
    the_available_shared_memory_keeps_the_blocks_active,
    clusters_have_an_occupancy,
];
