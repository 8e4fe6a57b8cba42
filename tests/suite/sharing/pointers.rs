//! What the driver says about addresses.

use anyhow::Context as _;
use cuda_driver::pointer::PointerInfo;
use cuda_driver::virtual_memory::{AddressRange, Protection};
use cuda_driver::{AllocOptions, BufferRef, Error, MemoryKind};
use cuda_tests::{Outcome, assert_err, context, stream, tests};

use super::{MIB, one_page, page};

fn info<T>(buffer: &BufferRef<T>) -> anyhow::Result<PointerInfo> {
    super::info_at(buffer.context(), buffer.as_raw())?.context("the driver knows nothing there")
}

fn an_inner_address_leads_to_its_allocation() -> Outcome {
    let stream = stream()?;
    let buffer = stream.alloc_with::<u8>(2 * MIB, &AllocOptions::exportable())?;
    let (inner, whole) = (
        buffer.slice(1000..)?,
        buffer.as_raw()..buffer.as_raw() + 2 * MIB as u64,
    );
    let info = info(&inner)?;
    assert_eq!(
        (info.kind, info.device),
        (MemoryKind::Device, Some(stream.device()))
    );
    assert_eq!(
        (info.device_address, info.host_address),
        (Some(inner.as_raw()), None)
    );
    assert!(
        info.range == whole && info.is_ipc_capable && !info.is_pooled,
        "{info:?}"
    );
    assert_eq!(stream.context().address_range(inner.as_raw())?, Some(whole));
    assert_eq!(
        super::protection_at(stream.context(), inner.as_raw())?,
        Protection::ReadWrite
    );
    Ok(())
}

fn pooled_memory_is_recognised() -> Outcome {
    cuda_tests::require_pools()?;
    let stream = stream()?;
    let (first, second) = (stream.alloc::<u8>(4096)?, stream.alloc::<u8>(4096)?);
    let found = info(&first)?;
    assert!(
        found.is_pooled && !found.is_ipc_capable && found.range.contains(&first.as_raw()),
        "{found:?}"
    );
    assert_ne!(found.buffer_id, info(&second)?.buffer_id);
    let range = stream.context().address_range(first.as_raw() + 1)?;
    assert_eq!(range, Some(first.as_raw()..first.as_raw() + 4096));
    Ok(())
}

fn pinned_and_managed_memory_have_host_addresses() -> Outcome {
    let context = context()?;
    let (pinned, managed) = (
        context.alloc_pinned::<u8>(64)?,
        context.alloc_managed::<u8>(64)?,
    );
    for buffer in [&*pinned, &*managed] {
        let (info, host) = (info(buffer)?, buffer.read()?.as_ptr().addr());
        assert_eq!((info.kind, info.host_address), (buffer.kind(), Some(host)));
    }
    Ok(())
}

fn an_unknown_address_is_no_error() -> Outcome {
    let (context, pageable) = (context()?, vec![0u8; 64]);
    for address in [0, 1, pageable.as_ptr() as u64, u64::MAX] {
        assert_eq!(super::info_at(&context, address)?, None, "at {address:#x}");
        assert_eq!(context.address_range(address)?, None, "at {address:#x}");
    }
    assert_eq!(super::protection_at(&context, 1)?, Protection::None);
    Ok(())
}

fn a_mapping_lies_within_its_reservation() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let context = context()?;
    let page = page(&context)?;
    let mut range = AddressRange::reserve(&context, 4 * page)?;
    range.map(page, one_page(&context)?)?;
    let at = |pages: usize| range.as_raw() + (pages * page) as u64;
    assert_eq!(context.address_range(at(1) + 5)?, Some(at(1)..at(2)));
    assert_eq!(
        super::info_at(&context, at(1))?.map(|info| info.range),
        Some(at(0)..at(4))
    );
    assert_eq!(super::info_at(&context, at(3))?, None);
    Ok(())
}

fn sync_memops_is_set_and_read_back() -> Outcome {
    let buffer = stream()?.alloc_with::<u8>(16, &AllocOptions::exportable())?;
    for enabled in [true, false] {
        buffer.set_sync_memops(enabled)?;
        assert_eq!(info(&buffer)?.sync_memops, enabled);
    }
    Ok(())
}

fn virtual_memory_has_no_sync_memops() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let range = super::mapped(one_page(&context()?)?)?;
    assert_err!(
        range.view::<u8>(..)?.set_sync_memops(true),
        Error::Unsupported { .. }
    );
    Ok(())
}

tests![
    an_inner_address_leads_to_its_allocation,
    pooled_memory_is_recognised,
    pinned_and_managed_memory_have_host_addresses,
    an_unknown_address_is_no_error,
    a_mapping_lies_within_its_reservation,
    sync_memops_is_set_and_read_back,
    virtual_memory_has_no_sync_memops,
];
