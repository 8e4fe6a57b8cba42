//! Pools of the user's own.

use cuda_driver::pool::{MemoryPool, PoolOptions, Reuse};
use cuda_driver::virtual_memory::Protection;
use cuda_driver::{AllocOptions, DeviceBuffer, Error, Result, Stream, Version};
use cuda_sys::CUdevice_attribute;
use cuda_tests::{
    Outcome, Stall, assert_err, assert_same, context, emulator, random, require_version, stream,
    tests,
};

use super::{MIB, assert_invalid};

fn pool_for(stream: &Stream) -> Result<MemoryPool> {
    MemoryPool::new(stream.context(), PoolOptions::new())
}

fn bytes_in(pool: &MemoryPool, stream: &Stream, len: usize) -> Result<DeviceBuffer<u8>> {
    stream.alloc_with(len, &AllocOptions::in_pool(pool))
}

fn usage_follows_allocations_and_a_trim() -> Outcome {
    cuda_tests::require_pools()?;
    let stream = stream()?;
    let pool = pool_for(&stream)?;
    pool.set_release_threshold(usize::MAX)?;
    let buffer = bytes_in(&pool, &stream, 4 * MIB)?;
    assert_eq!(pool.usage()?.used, 4 * MIB);

    buffer.free()?;
    stream.synchronize()?;
    let idle = pool.usage()?;
    assert!(
        idle.used == 0 && idle.peak_used == 4 * MIB && idle.reserved >= 4 * MIB,
        "{idle:?}"
    );

    pool.trim_to(0)?;
    let trimmed = pool.usage()?;
    assert_eq!(
        (trimmed.reserved, trimmed.peak_reserved),
        (0, idle.reserved)
    );
    pool.reset_peaks()?;
    assert_eq!(
        (pool.usage()?.peak_reserved, pool.usage()?.peak_used),
        (0, 0)
    );
    Ok(())
}

fn settings_are_read_back() -> Outcome {
    cuda_tests::require_pools()?;
    let pool = pool_for(&stream()?)?;
    assert_eq!(
        (pool.release_threshold()?, pool.reuse()?),
        (0, Reuse::all())
    );
    pool.set_release_threshold(5 << 30)?;
    assert_eq!(pool.release_threshold()?, 5 << 30);
    for reuse in Reuse::all().iter().chain([Reuse::empty()]) {
        pool.set_reuse(reuse)?;
        assert_eq!(pool.reuse()?, reuse);
    }
    Ok(())
}

fn its_own_device_always_has_access() -> Outcome {
    cuda_tests::require_pools()?;
    let stream = stream()?;
    let pool = pool_for(&stream)?;
    pool.grant_access(stream.device())?;
    // SAFETY: the pool has no memory.
    assert_invalid(
        unsafe { pool.set_access(stream.device(), Protection::Read) },
        "own device",
    );
    assert_eq!(pool.access(stream.device())?, Protection::ReadWrite);
    Ok(())
}

fn memory_is_reused_only_after_every_reader() -> Outcome {
    cuda_tests::require_pools()?;
    let (owner, reader, data) = (stream()?, stream()?, random::<u8>(MIB, 3));
    let pool = pool_for(&owner)?;
    let (mut source, mut copy) = (bytes_in(&pool, &owner, MIB)?, reader.alloc(MIB)?);
    owner.copy_from_host(&mut source, &data)?;
    let stall = Stall::new(&reader)?;
    reader.copy(&mut copy, &source)?;
    drop(source);
    owner.fill(&mut bytes_in(&pool, &owner, MIB)?, 0)?;
    drop(stall);
    assert_same(&reader.to_vec(&copy)?, &data);
    Ok(())
}

fn a_buffer_keeps_its_pool() -> Outcome {
    cuda_tests::require_pools()?;
    let stream = stream()?;
    let mut buffer = bytes_in(&pool_for(&stream)?, &stream, 100)?;
    stream.fill(&mut buffer, 7)?;
    assert_eq!(stream.to_vec(&buffer)?, [7; 100]);
    assert_eq!(bytes_in(&pool_for(&stream)?, &stream, 0)?.len(), 0);
    Ok(())
}

fn a_limit_is_out_of_memory() -> Outcome {
    cuda_tests::require_pools()?;
    require_version(12, 2)?;
    let stream = stream()?;
    let pool = MemoryPool::new(stream.context(), PoolOptions::new().max_bytes(64 * MIB))?;
    assert_err!(bytes_in(&pool, &stream, 256 * MIB), Error::OutOfMemory { requested, .. } if *requested == 256 * MIB);
    assert_eq!(bytes_in(&pool, &stream, MIB)?.len(), MIB);
    assert_invalid(
        MemoryPool::new(stream.context(), PoolOptions::new().max_bytes(0)),
        "0 bytes",
    );
    Ok(())
}

fn the_current_pool_serves_until_it_ends() -> Outcome {
    cuda_tests::require_pools()?;
    let stream = stream()?;
    let (default, pool) = (
        MemoryPool::device_default(stream.context())?,
        pool_for(&stream)?,
    );
    assert!(default.is_current()? && !pool.is_current()?);
    pool.make_current()?;
    // SAFETY: `pool` outlives the comparison.
    assert_eq!(unsafe { MemoryPool::current(stream.context()) }?, pool);

    let mut buffer = stream.alloc_with::<u8>(MIB, &AllocOptions::in_current_pool())?;
    assert_eq!(pool.usage()?.used, MIB);
    stream.fill(&mut buffer, 3)?;
    assert_eq!(stream.to_vec(&buffer.slice(MIB - 2..)?)?, [3; 2]);
    drop(buffer);
    stream.synchronize()?;
    drop(pool);
    assert!(default.is_current()?);
    Ok(())
}

fn an_allocation_in_a_capture_stays_with_the_graph() -> Outcome {
    cuda_tests::require_pools()?;
    let stream = stream()?;
    let (pool, mut output) = (pool_for(&stream)?, stream.alloc::<u8>(8)?);
    let (graph, ()) = stream.capture(|stream| {
        let mut temporary = bytes_in(&pool, stream, 8)?;
        stream.fill(&mut temporary, 5)?;
        stream.copy(&mut output, &temporary)
    })?;
    let replay = graph.instantiate()?;
    drop((graph, pool));
    for _ in 0..2 {
        stream.fill(&mut output, 0)?;
        stream.launch_graph(&replay)?;
        assert_eq!(stream.to_vec(&output)?, [5; 8]);
    }
    Ok(())
}

fn raw_handles_go_out_and_come_back() -> Outcome {
    cuda_tests::require_pools()?;
    let stream = stream()?;
    let pool = pool_for(&stream)?;
    let mut buffer = bytes_in(&pool, &stream, 4)?;
    stream.fill(&mut buffer, 1)?;
    let (error, pool) = pool
        .into_raw()
        .expect_err("the buffer shares it")
        .into_parts();
    assert!(matches!(error, Error::Busy { .. }));
    let (address, raw) = (buffer.into_raw()?, pool.into_raw()?);
    // SAFETY: both were given up above, and the borrowed handle ends first.
    let (_pool, buffer) = unsafe {
        assert!(MemoryPool::borrow_raw(raw, context()?)?.usage()?.used >= 4);
        (
            MemoryPool::from_raw(raw, context()?)?,
            DeviceBuffer::<u8>::from_raw(address, 4, &stream)?,
        )
    };
    assert_eq!(stream.to_vec(&buffer)?, [1; 4]);
    drop(buffer);
    Ok(stream.context().synchronize()?)
}

fn a_stream_of_another_context_is_refused() -> Outcome {
    let pool = pool_for(&stream()?)?;
    let other = Stream::new(&pool.context().device().create_context()?)?;
    assert_invalid(bytes_in(&pool, &other, 1), "different contexts");
    Ok(())
}

fn an_old_driver_does_not_ignore_a_limit() -> Outcome {
    emulator().set_driver_version(Version::new(12, 0));
    assert_err!(
        MemoryPool::new(&context()?, PoolOptions::new().max_bytes(MIB)),
        Error::DriverTooOld { .. }
    );
    Ok(())
}

fn a_device_without_pools_says_so() -> Outcome {
    emulator().set_attribute(
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
        0,
    );
    let stream = stream()?;
    assert_err!(pool_for(&stream), Error::Unsupported { .. });
    assert_err!(
        stream.alloc_with::<u8>(1, &AllocOptions::in_current_pool()),
        Error::Unsupported { .. }
    );
    Ok(())
}

tests![
    usage_follows_allocations_and_a_trim,
    settings_are_read_back,
    its_own_device_always_has_access,
    memory_is_reused_only_after_every_reader,
    a_buffer_keeps_its_pool,
    a_limit_is_out_of_memory,
    the_current_pool_serves_until_it_ends,
    an_allocation_in_a_capture_stays_with_the_graph,
    raw_handles_go_out_and_come_back,
    emulated a_stream_of_another_context_is_refused,
    emulated an_old_driver_does_not_ignore_a_limit,
    emulated a_device_without_pools_says_so,
];
