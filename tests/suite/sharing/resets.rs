//! What a reset does to pools, mappings and exports.

use std::any::Any;

use cuda_driver::managed::Advice;
use cuda_driver::pool::{MemoryPool, PoolOptions};
use cuda_driver::virtual_memory::{GrowableBuffer, PhysicalMemory, PhysicalOptions};
use cuda_driver::{AllocOptions, Error, Event, EventFlags};
use cuda_tests::{Outcome, assert_err, context, emulator, on_gpu, stream, tests};

use super::{MIB, mapped, one_page};

fn a_reset_frees_what_outlives_a_context() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    cuda_tests::require_pools()?;
    let (stream, bytes) = (stream()?, 64 * MIB);
    let old = stream.context().clone();
    let before = old.memory_status()?.free;
    let pool = MemoryPool::new(&old, PoolOptions::new())?;
    let mut pooled = stream.alloc_with::<u8>(bytes, &AllocOptions::in_pool(&pool))?;
    let unmapped = PhysicalMemory::new(&old, bytes, PhysicalOptions::new())?;
    let mut range = mapped(PhysicalMemory::new(&old, bytes, PhysicalOptions::new())?)?;
    let mut growing = GrowableBuffer::<u8>::new(&old, 1 << 30)?;
    growing.resize(&stream, bytes, 1)?;
    let managed = old.alloc_managed::<u8>(16)?;
    assert!(old.memory_status()?.free <= before - 4 * bytes);
    // Its release is still queued when the reset comes.
    drop(mapped(PhysicalMemory::new(
        &old,
        bytes,
        PhysicalOptions::new(),
    )?)?);

    old.device().reset()?;
    if !on_gpu() {
        assert_eq!(emulator().leaks(), []);
    }
    let after = context()?.memory_status()?.free;
    assert!(
        after + bytes / 2 > before,
        "{before} bytes were free, and now {after} are"
    );
    assert_err!(pool.usage(), Error::DeviceReset);
    assert_err!(growing.resize(&stream, bytes + 1, 1), Error::DeviceReset);
    assert_eq!(growing.len(), bytes);
    growing.resize(&stream, 1, 1)?;
    assert_eq!(growing.len(), 1);
    assert_err!(
        cuda_tests::stream()?.fill(&mut pooled, 0),
        Error::DeviceReset
    );
    assert_err!(
        cuda_tests::stream()?.fill(&mut growing, 0),
        Error::DeviceReset
    );
    assert_err!(growing.grow(0), Error::DeviceReset);
    assert_err!(range.view::<u8>(..), Error::DeviceReset);
    assert_err!(range.unmap(0), Error::DeviceReset);
    assert_err!(unmapped.export(), Error::DeviceReset);
    assert_err!(managed.read(), Error::DeviceReset);
    assert_err!(managed.advise(Advice::ReadMostly), Error::DeviceReset);
    Ok(())
}

fn each_export_makes_a_reset_busy() -> Outcome {
    let stream = stream()?;
    let context = stream.context();
    let refuses = |export: Box<dyn Any>| {
        assert_err!(context.device().reset(), Error::Busy { .. });
        drop(export);
    };
    refuses(Box::new(
        stream
            .alloc_with::<u8>(1, &AllocOptions::exportable())?
            .export_ipc()?,
    ));
    refuses(Box::new(
        Event::with_flags(context, EventFlags::INTERPROCESS)?.export()?,
    ));
    #[cfg(unix)]
    {
        let by = cuda_driver::ipc::HandleType::FileDescriptor;
        refuses(Box::new(
            MemoryPool::new(context, PoolOptions::new().shareable(by))?.export()?,
        ));
        refuses(Box::new(
            PhysicalMemory::new(context, 2 * MIB, PhysicalOptions::new().shareable(by))?
                .export()?,
        ));
    }
    Ok(context.device().reset()?)
}

fn the_end_of_a_context_frees_its_pools_and_mappings() -> Outcome {
    let context = cuda_driver::Device::new(0)?.create_context()?;
    let stream = context.shared_stream()?;
    let pool = MemoryPool::new(&context, PoolOptions::new())?;
    let pooled = stream.alloc_with::<u8>(8, &AllocOptions::in_pool(&pool))?;
    let mut range = mapped(one_page(&context)?)?;
    stream.copy(&mut range.view_mut(..8)?, &pooled)?;
    drop((context, stream, pool, pooled, range));
    assert_eq!(emulator().leaks(), []);
    Ok(())
}

tests![
    isolated a_reset_frees_what_outlives_a_context,
    emulated each_export_makes_a_reset_busy,
    emulated the_end_of_a_context_frees_its_pools_and_mappings,
];
