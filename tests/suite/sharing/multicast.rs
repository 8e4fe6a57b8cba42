//! Multicast objects: the refusal on any device without them, and the calls on the emulator.

use cuda_driver::multicast::{Multicast, MulticastOptions};
use cuda_driver::virtual_memory::{PhysicalMemory, PhysicalOptions};
use cuda_driver::{Error, Result, Stream, Version, attribute};
use cuda_sys::{CUdevice_attribute, Export};
use cuda_tests::{Outcome, assert_err, calls, context, emulator, require_version, skip, tests};

use super::{MIB, assert_invalid, mapped, two_devices};

const PAGE: usize = 2 * MIB;

fn switched_devices() -> Result<[Stream; 2]> {
    emulator().set_driver_version(Version::new(13, 0));
    emulator().set_attribute(
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
        1,
    );
    two_devices()
}

fn pages(stream: &Stream, count: usize) -> Result<PhysicalMemory> {
    PhysicalMemory::new(stream.context(), count * PAGE, PhysicalOptions::new())
}

/// An object of two pages, with both devices added.
fn team(members: &[Stream; 2]) -> Result<Multicast> {
    let mut multicast = Multicast::new(members[0].context(), 2 * PAGE, MulticastOptions::new(2))?;
    members
        .iter()
        .try_for_each(|member| multicast.add_device(member.device()))?;
    Ok(multicast)
}

fn a_device_without_it_refuses() -> Outcome {
    require_version(12, 1)?;
    let (context, options) = (context()?, MulticastOptions::new(1));
    if context.device().attribute(attribute::MULTICAST_SUPPORTED)? {
        skip!("the device has multicast");
    }
    assert_err!(options.granularity(&context), Error::Unsupported { .. });
    assert_err!(Multicast::new(&context, PAGE, options), Error::Unsupported { what } if what == "multicast");
    Ok(())
}

fn an_old_driver_names_the_version() -> Outcome {
    emulator().set_driver_version(Version::new(12, 0));
    let refusal = Multicast::new(&context()?, PAGE, MulticastOptions::new(1));
    assert_err!(refusal, Error::DriverTooOld { needed, .. } if *needed == Version::new(12, 1));
    Ok(())
}

fn a_team_binds_maps_and_unbinds() -> Outcome {
    let members = switched_devices()?;
    let ([first, second], mut multicast) = (&members, team(&members)?);
    let granularity = MulticastOptions::new(2).granularity(first.context())?;
    assert_eq!(
        (granularity.minimum, granularity.recommended),
        (PAGE, 2 * PAGE)
    );
    let mut range = mapped(pages(second, 2)?)?;
    multicast.bind(0, &pages(first, 3)?, PAGE..)?;
    multicast.bind_range(PAGE, &range, ..PAGE)?;
    assert_eq!(
        emulator().multicast_bindings(),
        [(0, 0, PAGE, 2 * PAGE), (1, PAGE, 0, PAGE)]
    );
    assert_err!(range.unmap(0), Error::Busy { .. });

    // SAFETY: nothing accesses it.
    let buffer = unsafe { multicast.map::<f32>(second.context()) }?;
    assert_eq!(
        (buffer.bytes(), buffer.device()),
        (2 * PAGE, second.device())
    );
    assert_err!(multicast.unbind(second.device(), PAGE), Error::Busy { .. });
    drop(buffer);
    second.context().synchronize()?;
    multicast.unbind(second.device(), PAGE)?;
    assert_eq!(emulator().multicast_bindings(), [(0, 0, PAGE, 2 * PAGE)]);
    range.unmap(0)?;
    Ok(())
}

fn a_mapping_keeps_the_object_and_its_memory() -> Outcome {
    let members = switched_devices()?;
    let mut multicast = team(&members)?;
    multicast.bind(0, &pages(&members[1], 2)?, ..)?;
    // SAFETY: nothing accesses it.
    let buffer = unsafe { multicast.map::<u32>(members[0].context()) }?;
    drop(multicast);
    assert_eq!(
        (
            calls(Export::cu_multicast_unbind),
            calls(Export::cu_mem_release)
        ),
        (0, 0)
    );
    drop(buffer);
    members[0].context().synchronize()?;
    assert_eq!(
        (
            calls(Export::cu_multicast_unbind),
            calls(Export::cu_mem_release)
        ),
        (1, 2)
    );
    Ok(())
}

fn mistakes_never_reach_the_driver() -> Outcome {
    let [first, second] = switched_devices()?;
    assert_invalid(
        Multicast::new(first.context(), PAGE, MulticastOptions::new(0)),
        "0 devices",
    );
    assert_invalid(
        Multicast::new(first.context(), 1, MulticastOptions::new(2)),
        "granularity",
    );
    let mut multicast = Multicast::new(first.context(), 2 * PAGE, MulticastOptions::new(2))?;
    let memory = pages(&first, 2)?;
    multicast.add_device(first.device())?;
    assert_invalid(multicast.add_device(first.device()), "already");
    assert_invalid(multicast.bind(0, &memory, ..), "only 1 of");
    // SAFETY: nothing accesses it.
    assert_invalid(unsafe { multicast.map::<u8>(first.context()) }, "only 1 of");

    multicast.add_device(second.device())?;
    assert_err!(multicast.bind(PAGE, &memory, ..), Error::OutOfBounds { .. });
    assert_err!(
        multicast.bind(0, &memory, PAGE..3 * PAGE),
        Error::OutOfBounds { .. }
    );
    assert_invalid(multicast.bind(0, &memory, ..100), "granularity");
    multicast.bind(PAGE, &memory, ..PAGE)?;
    assert_invalid(multicast.bind(0, &memory, ..), "already");
    assert_invalid(multicast.unbind(first.device(), 0), "no binding");
    assert_eq!(calls(Export::cu_multicast_bind_mem), 1);
    Ok(())
}

fn resets_undo_the_bindings_first() -> Outcome {
    let members = switched_devices()?;
    let mut multicast = team(&members)?;
    for member in &members {
        multicast.bind(0, &pages(member, 2)?, ..)?;
    }
    members[0].device().reset()?;
    assert_eq!(emulator().multicast_bindings(), [(1, 0, 0, 2 * PAGE)]);
    assert_err!(multicast.unbind(members[1].device(), 0), Error::DeviceReset);
    members[1].device().reset()?;
    assert_eq!(emulator().leaks(), []);
    Ok(())
}

#[cfg(unix)]
fn an_imported_object_adds_its_own_device() -> Outcome {
    let ([first, second], by) = (
        switched_devices()?,
        cuda_driver::ipc::HandleType::FileDescriptor,
    );
    let options = MulticastOptions::new(2).shareable(by);
    let mut original = Multicast::new(first.context(), PAGE, options)?;
    let exported = original.export()?;
    // SAFETY: it is the object above.
    let mut imported =
        unsafe { Multicast::import(second.context(), exported.handle(), PAGE, options) }?;
    original.add_device(first.device())?;
    imported.add_device(second.device())?;
    assert_invalid(imported.bind(0, &pages(&second, 1)?, ..), "shareable");
    imported.bind(
        0,
        &PhysicalMemory::new(second.context(), PAGE, PhysicalOptions::new().shareable(by))?,
        ..,
    )?;
    assert_eq!(emulator().multicast_bindings(), [(1, 0, 0, PAGE)]);
    Ok(())
}

#[cfg(unix)]
tests![emulated an_imported_object_adds_its_own_device];

tests![
    a_device_without_it_refuses,
    emulated an_old_driver_names_the_version,
    emulated a_team_binds_maps_and_unbinds,
    emulated a_mapping_keeps_the_object_and_its_memory,
    emulated mistakes_never_reach_the_driver,
    emulated resets_undo_the_bindings_first,
];
