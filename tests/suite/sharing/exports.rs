//! Exports and their handles, within one process.

use cuda_driver::ipc::{EventHandle, HandleType, MemoryHandle};
use cuda_driver::pool::{MemoryPool, PoolOptions};
use cuda_driver::{AllocOptions, Error, Event, EventFlags, attribute};
use cuda_tests::{Outcome, assert_err, context, stream, tests};

use super::{assert_invalid, one_page};

fn a_handle_survives_as_bytes() -> Outcome {
    let buffer = stream()?.alloc_with::<u16>(100, &AllocOptions::exportable())?;
    let exported = buffer.slice(10..30)?.export_ipc()?;
    let handle = MemoryHandle::from_bytes(&exported.handle().to_bytes())?;
    assert_eq!(&handle, exported.handle());
    assert_eq!(
        (handle.offset(), handle.len(), handle.element_size()),
        (20, 20, 2)
    );
    assert_eq!(
        MemoryHandle::from_raw(handle.as_raw().expect("a block"), 20, 20, 2)?,
        handle
    );
    Ok(())
}

fn other_bytes_are_no_handle() -> Outcome {
    let buffer = stream()?.alloc_with::<u16>(1, &AllocOptions::exportable())?;
    let mut bytes = buffer.export_ipc()?.handle().to_bytes();
    assert_invalid(MemoryHandle::from_bytes(&bytes[1..]), "96 bytes, not 95");
    assert_invalid(
        MemoryHandle::from_bytes(&[0; MemoryHandle::BYTES]),
        "not a memory handle",
    );
    bytes[16..24].fill(0xff);
    assert_invalid(MemoryHandle::from_bytes(&bytes), "overflows");
    assert_invalid(EventHandle::from_bytes(&bytes), "64 bytes, not 96");
    Ok(())
}

fn memory_with_neighbours_is_not_exported() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    cuda_tests::require_pools()?;
    let stream = stream()?;
    let pool = MemoryPool::new(stream.context(), PoolOptions::new())?;
    for options in [
        AllocOptions::pooled(),
        AllocOptions::managed(),
        AllocOptions::in_pool(&pool),
    ] {
        assert_invalid(
            stream.alloc_with::<u8>(8, &options)?.export_ipc(),
            "exportable",
        );
    }
    assert_invalid(pool.export(), "shareable");
    assert_invalid(one_page(stream.context())?.export(), "shareable");
    Ok(())
}

fn a_handle_does_not_open_in_its_own_process() -> Outcome {
    let stream = stream()?;
    let exported = stream
        .alloc_with::<u32>(4, &AllocOptions::exportable())?
        .export_ipc()?;
    let event = Event::with_flags(stream.context(), EventFlags::INTERPROCESS)?.export()?;
    // SAFETY: the exports live, and nothing else uses them.
    unsafe {
        assert_invalid(exported.handle().open::<u16>(&stream), "4 bytes");
        assert_invalid(exported.handle().open::<u32>(&stream), "another process");
        assert_invalid(event.handle().open(stream.context()), "another process");
    }
    Ok(())
}

fn an_ordinary_event_is_not_exported() -> Outcome {
    assert_invalid(Event::new(&context()?)?.export(), "INTERPROCESS");
    Ok(())
}

fn an_empty_export_opens_as_an_empty_buffer() -> Outcome {
    let stream = stream()?;
    let exported = stream
        .alloc_with::<u32>(0, &AllocOptions::exportable())?
        .export_ipc()?;
    // SAFETY: there is no memory.
    assert_eq!(unsafe { exported.handle().open::<u32>(&stream) }?.len(), 0);
    Ok(())
}

fn an_export_keeps_its_memory() -> Outcome {
    let stream = stream()?;
    let buffer = stream.alloc_with::<u8>(8, &AllocOptions::exportable())?;
    let (address, exported) = (buffer.as_raw(), buffer.export_ipc()?);
    let (error, buffer) = buffer.into_raw().expect_err("it is exported").into_parts();
    assert!(matches!(error, Error::Busy { .. }));
    drop(buffer);
    stream.context().synchronize()?;
    assert!(stream.context().address_range(address)?.is_some());
    drop(exported);
    stream.context().synchronize()?;
    assert_eq!(stream.context().address_range(address)?, None);
    Ok(())
}

fn an_export_may_be_the_last_handle_of_its_context() -> Outcome {
    let context = context()?.device().create_context()?;
    let (stream, watcher) = (
        context.shared_stream()?,
        std::sync::Arc::downgrade(&context),
    );
    let exported = stream
        .alloc_with::<u8>(8, &AllocOptions::exportable())?
        .export_ipc()?;
    drop((stream, context, exported));
    assert_eq!(watcher.strong_count(), 0);
    Ok(())
}

fn a_fabric_is_refused_where_there_is_none() -> Outcome {
    let context = context()?;
    assert!(
        !context
            .device()
            .attribute(attribute::HANDLE_TYPE_FABRIC_SUPPORTED)?
    );
    assert_err!(
        MemoryPool::new(&context, PoolOptions::new().shareable(HandleType::Fabric)),
        Error::Unsupported { .. }
    );
    Ok(())
}

tests![
    a_handle_survives_as_bytes,
    other_bytes_are_no_handle,
    memory_with_neighbours_is_not_exported,
    a_handle_does_not_open_in_its_own_process,
    an_ordinary_event_is_not_exported,
    an_empty_export_opens_as_an_empty_buffer,
    an_export_keeps_its_memory,
    emulated an_export_may_be_the_last_handle_of_its_context,
    emulated a_fabric_is_refused_where_there_is_none,
];

#[cfg(target_os = "linux")]
mod dma_buf {
    use std::fs::File;
    use std::io::{Seek, SeekFrom};

    use cuda_driver::ipc::HandleType;
    use cuda_driver::virtual_memory::{AddressRange, PhysicalMemory, PhysicalOptions};
    use cuda_driver::{AllocOptions, BufferRef, attribute};
    use cuda_tests::{Outcome, context, stream, tests};

    use crate::sharing::{MIB, assert_invalid, mapped, one_page, require};

    fn exported_size(buffer: &BufferRef<u8>) -> anyhow::Result<usize> {
        let exported = buffer.export_dma_buf()?;
        Ok(File::from(exported.handle().try_clone()?).seek(SeekFrom::End(0))? as usize)
    }

    fn it_covers_whole_pages_of_exportable_memory() -> Outcome {
        require(attribute::DMA_BUF_SUPPORTED, "dma-bufs")?;
        let stream = stream()?;
        let buffer = stream.alloc_with::<u8>(2 * MIB - 1, &AllocOptions::exportable())?;
        assert_invalid(buffer.slice(1..)?.export_dma_buf(), "multiple");
        assert_invalid(stream.alloc::<u8>(MIB)?.export_dma_buf(), "exportable");
        assert_eq!(exported_size(&buffer.slice(MIB..)?)?, MIB);
        Ok(())
    }

    fn it_covers_virtual_memory_made_for_rdma() -> Outcome {
        cuda_tests::require_virtual_memory()?;
        require(attribute::DMA_BUF_SUPPORTED, "dma-bufs")?;
        require(
            attribute::GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
            "RDMA to virtual memory",
        )?;
        let stream = stream()?;
        let range = mapped(PhysicalMemory::new(
            stream.context(),
            2 * MIB,
            PhysicalOptions::new().rdma(),
        )?)?;
        assert_eq!(stream.to_vec(&range.view::<u8>(2 * MIB - 2..)?)?, [0; 2]);
        assert_invalid(
            mapped(one_page(stream.context())?)?
                .view::<u8>(..)?
                .export_dma_buf(),
            "RDMA",
        );
        assert_eq!(exported_size(&range.view(..)?)?, 2 * MIB);
        Ok(())
    }

    fn it_does_not_span_two_kinds_of_memory() -> Outcome {
        require(attribute::DMA_BUF_SUPPORTED, "dma-bufs")?;
        let (context, rdma) = (context()?, PhysicalOptions::new().rdma());
        let kinds = [rdma, rdma, rdma.shareable(HandleType::FileDescriptor)];
        let mut range = AddressRange::reserve(&context, 6 * MIB)?;
        for (offset, kind) in (0..).step_by(2 * MIB).zip(kinds) {
            range.map(offset, PhysicalMemory::new(&context, 2 * MIB, kind)?)?;
        }
        assert_eq!(exported_size(&range.view(..4 * MIB)?)?, 4 * MIB);
        let mixed = range.view::<u8>(2 * MIB..)?;
        assert_invalid(mixed.export_dma_buf(), "one device and kind");
        Ok(())
    }

    tests![
        emulated it_does_not_span_two_kinds_of_memory,
        it_covers_whole_pages_of_exportable_memory,
        it_covers_virtual_memory_made_for_rdma
    ];
}
