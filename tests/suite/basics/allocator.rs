//! The cache, its limits, and running out of memory.

use std::thread;

use cuda_driver::{Error, Stream};
use cuda_sys::Export;
use cuda_tests::*;

use super::MIB;

fn a_hit_makes_no_driver_call() -> Outcome {
    require_cache()?;
    let stream = stream()?;
    let address = stream.alloc::<u8>(MIB)?.as_raw();
    let before = total_calls();
    for len in [MIB, MIB - 1, MIB - 1000] {
        assert_eq!(stream.alloc::<u8>(len)?.as_raw(), address);
    }
    assert_eq!(total_calls(), before);
    Ok(())
}

fn the_status_shows_the_cache_and_trim_gives_it_back() -> Outcome {
    require_cache()?;
    let (context, stream) = (context()?, stream()?);
    stream.alloc::<u8>(1)?.free()?;
    context.trim()?;
    let idle = context.memory_status()?;
    assert_eq!(
        (idle.allocated, idle.cached, idle.used + idle.free),
        (0, 0, idle.total)
    );

    let model = (0..8)
        .map(|_| stream.alloc::<u8>(32 * MIB))
        .collect::<Result<Vec<_>, _>>()?;
    let loaded = context.memory_status()?;
    assert_eq!(loaded.allocated, 256 * MIB);
    assert!(loaded.free <= idle.free - 256 * MIB);
    drop(model);
    let dropped = context.memory_status()?;
    assert!(
        dropped.allocated == 0 && dropped.cached >= 256 * MIB,
        "{dropped:?}"
    );
    context.trim()?;
    assert_eq!(context.memory_status()?, idle);
    Ok(())
}

fn the_cache_is_bounded() -> Outcome {
    require_cache()?;
    let (context, stream) = (context()?, stream()?);
    context.set_cache_limit(128 * MIB)?;
    assert_eq!(context.cache_limit()?, 128 * MIB);
    drop(
        (1..=20)
            .map(|index| stream.alloc::<u8>(index * 4 * MIB))
            .collect::<Result<Vec<_>, _>>()?,
    );
    context.synchronize()?;
    let status = context.memory_status()?;
    // A pool gives memory back in pieces of 32 MiB.
    assert!(
        status.allocated == 0 && status.cached <= 192 * MIB,
        "{status:?}"
    );
    Ok(())
}

fn a_full_device_gets_the_cache_of_every_thread_back() -> Outcome {
    emulator().set_device_memory(64 * MIB);
    let stream = stream()?;
    drop(stream.alloc::<u8>(6 * MIB)?);
    let whole =
        thread::scope(|scope| scope.spawn(|| stream.alloc::<u8>(64 * MIB)).join().unwrap())?;
    assert_eq!(whole.len(), 64 * MIB);
    Ok(())
}

fn out_of_memory_names_the_figures_and_loses_nothing() -> Outcome {
    let stream = stream()?;
    let (kept, total) = (
        stream.alloc_from_host(&[1u8, 2, 3])?,
        stream.device().total_memory()?,
    );
    for asked in [total, total + 1, isize::MAX as usize] {
        assert_err!(stream.alloc::<u8>(asked), Error::OutOfMemory { requested, free, .. } if *requested == asked && *free < total);
    }
    assert_err!(
        stream.alloc::<u64>(usize::MAX / 4),
        Error::SizeOverflow {
            element_size: 8,
            ..
        }
    );
    assert_eq!(stream.to_vec(&kept)?, [1, 2, 3]);
    Ok(())
}

fn cached_blocks_do_not_keep_their_stream_alive() -> Outcome {
    let stream = stream()?;
    let live = stream.alloc::<u8>(100)?;
    drop(stream.alloc::<u8>(MIB)?);
    let before = calls(Export::cu_stream_destroy);
    drop(stream);
    context()?.synchronize()?;
    assert_eq!(calls(Export::cu_stream_destroy), before);
    drop(live);
    assert_eq!(calls(Export::cu_stream_destroy), before + 1);
    Ok(())
}

fn a_borrowed_stream_has_no_free_list() -> Outcome {
    cuda_tests::require_pools()?;
    let context = context()?;
    let stream = Stream::legacy(&context);
    for round in 0..10 {
        // Each request frees the block before it, on the same stream, so the pool can reuse it.
        let _block = Stream::legacy(&context).alloc::<u8>(MIB)?;
        assert_eq!(calls(Export::cu_mem_free_async), round);
    }
    stream.synchronize()?;
    assert_eq!(calls(Export::cu_mem_free_async), 10);
    Ok(())
}

fn without_pools_a_drop_still_does_not_wait() -> Outcome {
    emulator().hide(Export::cu_mem_pool_create);
    let (owner, reader) = (stream()?, stream()?);
    let (source, mut copy) = (owner.alloc_from_host(&[7u8; 9])?, reader.alloc(9)?);
    let stall = Stall::new(&reader)?;
    reader.copy(&mut copy, &source)?;
    drop(source);
    assert_eq!(calls(Export::cu_mem_free), 0);
    drop(stall);
    context()?.synchronize()?;
    assert_eq!(
        (calls(Export::cu_mem_alloc), calls(Export::cu_mem_free)),
        (2, 1)
    );
    assert_eq!(reader.to_vec(&copy)?, [7; 9]);
    Ok(())
}

fn allocates_exactly_and_caches_nothing() -> Outcome {
    let stream = stream()?;
    let buffer = stream.alloc::<u8>(1001)?;
    assert_eq!(context()?.memory_status()?.allocated, 1001);
    drop(buffer);
    assert_eq!(calls(Export::cu_mem_free_async), 1);
    Ok(())
}

fn the_environment_switches_the_cache_off() -> Outcome {
    cuda_tests::require_pools()?;
    assert!(
        child_process("allocates_exactly_and_caches_nothing")
            .env("CUDA_DRIVER_NO_CACHE", "1")
            .status()?
            .success()
    );
    Ok(())
}

tests![
    a_hit_makes_no_driver_call,
    isolated the_status_shows_the_cache_and_trim_gives_it_back,
    isolated the_cache_is_bounded,
    emulated a_full_device_gets_the_cache_of_every_thread_back,
    isolated out_of_memory_names_the_figures_and_loses_nothing,
    isolated cached_blocks_do_not_keep_their_stream_alive,
    isolated a_borrowed_stream_has_no_free_list,
    emulated without_pools_a_drop_still_does_not_wait,
    child allocates_exactly_and_caches_nothing,
    the_environment_switches_the_cache_off,
];
