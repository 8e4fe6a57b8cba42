//! Pools and physical memory on the host.

use std::time::Duration;

use cuda_driver::ipc::HandleType;
use cuda_driver::pool::{MemoryPool, PoolOptions};
use cuda_driver::virtual_memory::{AddressRange, GrowableBuffer, PhysicalMemory, PhysicalOptions};
use cuda_driver::{AllocOptions, Error, MemoryKind, Version};
use cuda_sys::{CUresult, Export};
use cuda_tests::kernels::Kernels;
use cuda_tests::*;

use super::{MIB, assert_invalid, one_page, page, two_devices};

/// Skips the test where a GPU says that it has no such memory.
fn if_supported<T>(result: cuda_driver::Result<T>) -> anyhow::Result<T> {
    require_version(12, 2)?;
    match result {
        Err(error @ Error::Unsupported { .. }) if on_gpu() => skip!("{error}"),
        result => Ok(result?),
    }
}

fn check_pool(options: PoolOptions) -> Outcome {
    require_pools()?;
    let stream = stream()?;
    let context = stream.context();
    let kernels = Kernels::load(context)?;
    let pool = if_supported(MemoryPool::new(context, options))?;
    let allocated = context.memory_status()?.allocated;
    for _ in 0..2 {
        kernels.spin(&stream, Duration::from_millis(2))?;
        let mut values = stream.alloc_with::<u32>(1000, &AllocOptions::in_pool(&pool))?;
        assert_eq!(values.kind(), MemoryKind::Pinned);
        assert_same(&values.read()?, &[0; 1000]);
        values.write()?.fill(6);
        kernels.increment(&stream, &mut values)?;
        let mut on_device = stream.alloc(1000)?;
        stream.copy(&mut on_device, &values)?;
        assert_same(&stream.to_vec(&on_device)?, &[7; 1000]);
        drop(on_device);
        assert_same(&values.read()?, &[7; 1000]);
        assert!(pool.usage()?.used >= 4000);
        assert_eq!(context.memory_status()?.allocated, allocated);
    }
    context.synchronize()?;
    assert_eq!(pool.usage()?.used, 0);
    assert_invalid(pool.make_current(), "on the host");
    Ok(())
}

fn a_pool_on_the_host_serves_the_host_and_kernels() -> Outcome {
    check_pool(PoolOptions::new().on_host())
}

fn a_pool_lies_on_a_numa_node() -> Outcome {
    check_pool(PoolOptions::new().on_host_node(0))
}

fn check_range(options: PhysicalOptions) -> Outcome {
    require_virtual_memory()?;
    let stream = stream()?;
    let context = stream.context();
    let host_bytes = if_supported(options.granularity(context))?.minimum;
    let device_bytes = page(context)?;
    let allocated = context.memory_status()?.allocated;
    let on_host = PhysicalMemory::new(context, host_bytes, options)?;
    assert!(on_host.options().is_on_host());
    assert_eq!(context.memory_status()?.allocated, allocated);

    let mut range = AddressRange::reserve(context, device_bytes + host_bytes)?;
    range.map(0, one_page(context)?)?;
    range.map(device_bytes, on_host)?;
    let mut seam = range.view_mut::<u32>(device_bytes - 400..device_bytes + 400)?;
    stream.copy_from_host(&mut seam, &[4; 200])?;
    Kernels::load(context)?.increment(&stream, &mut seam)?;
    assert_same(&stream.to_vec(&seam)?, &[5; 200]);
    stream.fill(&mut seam, 8)?;
    assert_same(&stream.to_vec(&seam)?, &[8; 200]);

    let mut growing = GrowableBuffer::<u32>::with_options(context, 1 << 30, options)?;
    let data = random(MIB, 2);
    growing.extend_from_host(&stream, &data)?;
    assert_same(&stream.to_vec(&growing)?, &data);
    Ok(())
}

fn a_range_goes_on_from_the_device_into_the_host() -> Outcome {
    check_range(PhysicalOptions::new().on_host())
}

fn physical_memory_lies_on_a_numa_node() -> Outcome {
    check_range(PhysicalOptions::new().on_host_node(0))
}

fn a_node_that_does_not_exist_is_named() -> Outcome {
    require_pools()?;
    require_virtual_memory()?;
    let context = context()?;
    if_supported(MemoryPool::new(
        &context,
        PoolOptions::new().on_host_node(0),
    ))?;
    let options = PhysicalOptions::new();
    let bytes = if_supported(options.on_host_node(0).granularity(&context))?.minimum;
    let pool = MemoryPool::new(&context, PoolOptions::new().on_host_node(9999));
    assert_invalid(pool, "node 9999");
    assert_invalid(
        PhysicalMemory::new(&context, bytes, options.on_host_node(9999)),
        "node 9999",
    );
    Ok(())
}

fn options_that_the_host_lacks_are_refused() -> Outcome {
    emulator().set_driver_version(Version::new(12, 0));
    let context = context()?;
    let pool = PoolOptions::new().on_host();
    let physical = PhysicalOptions::new().on_host();
    let by = HandleType::FileDescriptor;
    assert_invalid(MemoryPool::new(&context, pool.shareable(by)), "shareable");
    assert_invalid(physical.shareable(by).granularity(&context), "on_host_node");
    assert_invalid(
        physical.compressible().granularity(&context),
        "compressible",
    );
    assert_err!(MemoryPool::new(&context, pool), Error::DriverTooOld { .. });
    assert_err!(physical.granularity(&context), Error::DriverTooOld { .. });
    Ok(())
}

fn before_cuda_13_the_host_is_the_nearest_node() -> Outcome {
    emulator().set_driver_version(Version::new(12, 2));
    check_pool(PoolOptions::new().on_host())?;
    check_range(PhysicalOptions::new().on_host())
}

fn devices_that_are_apart_share_it_and_a_full_host_says_so() -> Outcome {
    emulator().set_driver_version(Version::new(13, 0));
    emulator().set_peer_access(false);
    let [near, far] = two_devices()?;
    let pool = MemoryPool::new(near.context(), PoolOptions::new().on_host())?;
    let options = AllocOptions::in_pool(&pool);
    let mut values = near.alloc_with::<u8>(4, &options)?;
    assert_err!(far.fill(&mut values, 1), Error::Unreachable { .. });
    pool.grant_access(far.device())?;
    far.fill(&mut values, 1)?;
    assert_eq!(*values.read()?, [1; 4]);

    let export = Export::cu_mem_alloc_from_pool_async;
    emulator().fail_call(Some(export), 0, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    assert_err!(
        near.alloc_with::<u8>(4, &options),
        Error::OutOfHostMemory { requested: 4 }
    );
    Ok(())
}

tests![
    isolated a_pool_on_the_host_serves_the_host_and_kernels,
    isolated a_pool_lies_on_a_numa_node,
    isolated a_range_goes_on_from_the_device_into_the_host,
    isolated physical_memory_lies_on_a_numa_node,
    a_node_that_does_not_exist_is_named,
    emulated options_that_the_host_lacks_are_refused,
    emulated before_cuda_13_the_host_is_the_nearest_node,
    emulated devices_that_are_apart_share_it_and_a_full_host_says_so,
];
