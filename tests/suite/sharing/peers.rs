//! Several devices, and several contexts of one.

use cuda_driver::peer::PciBusId;
use cuda_driver::pool::{MemoryPool, PoolOptions};
use cuda_driver::virtual_memory::{AddressRange, GrowableBuffer, Protection};
use cuda_driver::{AllocOptions, BufferRef, Device, Error, Stream, attribute};
use cuda_sys::{CUdevice_attribute, Export};
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, assert_err, assert_same, calls, emulator, random, stream, tests};

use super::{MIB, assert_invalid, one_page, two_devices};

/// Asserts that a kernel of `user` writes the buffer, as `owner` then sees.
fn assert_reachable(user: &Stream, owner: &Stream, buffer: &mut BufferRef<u32>) -> Outcome {
    owner.fill(buffer, 10)?;
    Kernels::load(user.context())?.increment(user, buffer)?;
    assert_same(&owner.to_vec(buffer)?, &vec![11; buffer.len()]);
    Ok(())
}

fn a_bus_id_leads_back_to_its_device() -> Outcome {
    let device = Device::new(0)?;
    let id = device.pci_bus_id()?;
    assert_eq!(Device::from_pci_bus_id(id)?, device);
    assert_eq!(
        u32::from(id.bus()),
        device.attribute(attribute::PCI_BUS_ID)?
    );
    assert_eq!(id.domain(), device.attribute(attribute::PCI_DOMAIN_ID)?);
    assert_invalid(
        Device::from_pci_bus_id("fffe:fe:1f.7".parse()?),
        "fffe:fe:1f.7",
    );
    Ok(())
}

fn bus_ids_parse_in_each_form() -> Outcome {
    for text in ["0000:3b:1f.0", "00000000:3B:1F.0", "3b:1f.0", "0:3b:1f"] {
        assert_eq!(text.parse::<PciBusId>()?.to_string(), "0000:3b:1f.0");
    }
    for text in [
        "",
        "3b:00",
        "0:100:0.0",
        "0:0:20.0",
        "0:0:0.8",
        "0:+1:0.0",
        "0:0:0:0.0",
        "0:0:0.",
        "0:0:0.0\0",
    ] {
        assert_invalid(text.parse::<PciBusId>(), "PCI address");
    }
    Ok(())
}

fn nothing_is_its_own_peer() -> Outcome {
    let stream = stream()?;
    assert!(!stream.device().can_access_peer(stream.device())?);
    assert_invalid(stream.device().peer_link(stream.device()), "itself");
    Ok(())
}

fn two_contexts_of_one_device_copy_but_are_no_peers() -> Outcome {
    cuda_tests::require_pools()?;
    let (owner, data) = (stream()?, random::<u32>(1000, 7));
    let user = Stream::new(&owner.device().create_context()?)?;
    let mut buffer = owner.alloc_with::<u32>(1000, &AllocOptions::exportable())?;
    assert_err!(user.fill(&mut buffer, 0), Error::Unreachable { .. });
    user.copy(&mut buffer, &user.alloc_from_host(&data)?)?;
    assert_same(&owner.to_vec(&buffer)?, &data);

    // Pools and mappings belong to the device, so they need no peer access.
    assert_reachable(&user, &owner, &mut owner.alloc(8)?)?;
    assert_reachable(
        &user,
        &owner,
        &mut GrowableBuffer::new(owner.context(), 8)?.grow(8)?,
    )?;

    assert_err!(
        user.context().enable_peer_access(owner.context()),
        Error::Unsupported { .. }
    );
    Ok(())
}

fn peer_access_works_one_way_until_it_is_disabled() -> Outcome {
    let [near, far] = two_devices()?;
    let link = near.device().peer_link(far.device())?;
    assert!(
        near.device().can_access_peer(far.device())?
            && link.access
            && link.native_atomics
            && !link.array_access
    );
    assert_eq!(
        Device::from_pci_bus_id(far.device().pci_bus_id()?)?,
        far.device()
    );
    let mut earlier = far.alloc::<u32>(8)?;
    assert_err!(
        near.fill(&mut earlier, 0),
        Error::Unreachable {
            stream: 0,
            memory: 1
        }
    );

    near.context().enable_peer_access(far.context())?;
    near.context().enable_peer_access(far.context())?;
    assert!(
        near.context().has_peer_access(far.context())
            && !far.context().has_peer_access(near.context())
    );
    assert_reachable(&near, &far, &mut earlier)?;
    assert_reachable(
        &near,
        &far,
        &mut far.alloc_with(8, &AllocOptions::exportable())?,
    )?;
    assert_err!(
        far.fill(&mut near.alloc::<u8>(1)?, 0),
        Error::Unreachable { .. }
    );

    near.fill(&mut earlier, 3)?;
    for _ in 0..2 {
        // SAFETY: only queued work relies on it, which the call waits for.
        unsafe { near.context().disable_peer_access(far.context()) }?;
    }
    assert_err!(near.fill(&mut earlier, 0), Error::Unreachable { .. });
    assert_eq!(
        super::protection_at(far.context(), earlier.as_raw())?,
        Protection::ReadWrite
    );
    assert_eq!(
        super::protection_at(near.context(), earlier.as_raw())?,
        Protection::None
    );
    assert_eq!(far.to_vec(&earlier)?, [3; 8]);
    Ok(())
}

fn peer_access_covers_a_device_without_pools() -> Outcome {
    emulator().set_attribute(
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
        0,
    );
    let [near, far] = two_devices()?;
    near.context().enable_peer_access(far.context())?;
    assert_reachable(&near, &far, &mut far.alloc(8)?)
}

fn one_context_leaving_does_not_shut_out_another() -> Outcome {
    let [near, far] = two_devices()?;
    let other = near.device().create_context()?;
    near.context().enable_peer_access(far.context())?;
    other.enable_peer_access(far.context())?;
    // SAFETY: it has no work.
    unsafe { other.disable_peer_access(far.context()) }?;
    assert_reachable(&near, &far, &mut far.alloc(8)?)
}

fn a_reset_ends_peer_access() -> Outcome {
    let [near, far] = two_devices()?;
    near.context().enable_peer_access(far.context())?;
    near.device().reset()?;
    assert_err!(
        near.context().enable_peer_access(far.context()),
        Error::DeviceReset
    );
    let near = stream()?;
    assert_err!(
        near.fill(&mut far.alloc::<u8>(1)?, 0),
        Error::Unreachable { .. }
    );
    near.context().enable_peer_access(far.context())?;
    assert_reachable(&near, &far, &mut far.alloc(8)?)
}

fn pools_and_mappings_open_by_their_own_grant() -> Outcome {
    let [near, far] = two_devices()?;
    near.context().enable_peer_access(far.context())?;
    let pool = MemoryPool::new(far.context(), PoolOptions::new())?;
    let mut pooled = far.alloc_with::<u32>(8, &AllocOptions::in_pool(&pool))?;
    assert_err!(near.fill(&mut pooled, 0), Error::Unreachable { .. });
    pool.grant_access(near.device())?;
    assert_reachable(&near, &far, &mut pooled)?;
    // SAFETY: its work is done.
    unsafe { pool.set_access(near.device(), Protection::None) }?;
    assert_err!(near.fill(&mut pooled, 0), Error::Unreachable { .. });

    let mut growing = GrowableBuffer::<u32>::new(far.context(), MIB)?;
    assert_err!(
        near.fill(&mut growing.grow(8)?, 0),
        Error::Unreachable { .. }
    );
    growing.grant_access(near.device())?;
    growing.grow(MIB - 8)?;
    assert_reachable(&near, &far, &mut growing)
}

fn a_range_maps_memory_of_another_device() -> Outcome {
    let [near, far] = two_devices()?;
    let mut range = AddressRange::reserve(near.context(), 1)?;
    range.map(0, one_page(far.context())?)?;
    assert_reachable(&near, &near, &mut range.view_mut(..32)?)
}

fn copies_are_staged_between_devices_that_are_apart() -> Outcome {
    emulator().set_peer_access(false);
    let ([near, far], data) = (two_devices()?, random::<u32>(MIB, 8));
    assert!(
        !near.device().can_access_peer(far.device())?
            && !near.device().peer_link(far.device())?.access
    );
    assert_err!(
        near.context().enable_peer_access(far.context()),
        Error::Unsupported { .. }
    );
    let pool = MemoryPool::new(far.context(), PoolOptions::new())?;
    assert_err!(pool.grant_access(near.device()), Error::Unsupported { .. });
    let mut range = AddressRange::reserve(near.context(), 1)?;
    assert_err!(
        range.map(0, one_page(far.context())?).map_err(Error::from),
        Error::Unsupported { .. }
    );

    // There on the source's stream, and back on it too, so that each side is the remote one once.
    let (mut there, mut back) = (far.alloc(MIB)?, near.alloc(MIB)?);
    near.copy(&mut there, &near.alloc_from_host(&data)?)?;
    near.copy(&mut back, &there)?;
    assert_same(&far.to_vec(&there)?, &data);
    assert_same(&near.to_vec(&back)?, &data);
    assert_eq!(calls(Export::cu_memcpy_peer_async), 2);
    Ok(())
}

tests![
    a_bus_id_leads_back_to_its_device,
    bus_ids_parse_in_each_form,
    nothing_is_its_own_peer,
    two_contexts_of_one_device_copy_but_are_no_peers,
    emulated peer_access_works_one_way_until_it_is_disabled,
    emulated peer_access_covers_a_device_without_pools,
    emulated one_context_leaving_does_not_shut_out_another,
    emulated a_reset_ends_peer_access,
    emulated pools_and_mappings_open_by_their_own_grant,
    emulated a_range_maps_memory_of_another_device,
    emulated copies_are_staged_between_devices_that_are_apart,
];
