//! Managed and virtual memory, pools, and memory that other devices and processes use.

mod exports;
mod growable;
mod hints;
mod host_memory;
mod managed;
mod multicast;
mod peers;
mod pointers;
mod pools;
#[cfg(unix)]
mod processes;
mod resets;
mod virtual_memory;

use std::sync::Arc;

use cuda_driver::attribute::Attribute;
use cuda_driver::virtual_memory::{AddressRange, PhysicalMemory, PhysicalOptions};
use cuda_driver::{Context, Device, Error, Result, Stream};
use cuda_tests::{Outcome, emulator, skip};

const MIB: usize = 1 << 20;

/// Skips the test unless device 0 has the capability.
fn require(capability: Attribute<bool>, what: &str) -> Outcome {
    if !Device::new(0)?.attribute(capability)? {
        skip!("the device lacks {what}");
    }
    Ok(())
}

/// Asserts that a call was refused as invalid, with a reason that holds `words`.
#[track_caller]
fn assert_invalid<T, E: Into<Error>>(result: Result<T, E>, words: &str) {
    match result.map_err(Into::into) {
        Err(Error::InvalidArgument { reason }) if reason.contains(words) => {}
        Err(error) => panic!("expected an invalid argument about {words:?}, got {error:?}"),
        Ok(_) => panic!("expected an invalid argument about {words:?}, got success"),
    }
}

/// A stream on each of two emulated devices.
fn two_devices() -> Result<[Stream; 2]> {
    emulator().set_device_count(2);
    let stream = |ordinal| Stream::new(&Device::new(ordinal)?.primary_context()?);
    Ok([stream(0)?, stream(1)?])
}

/// The smallest size of physical memory.
fn page(context: &Context) -> Result<usize> {
    Ok(PhysicalOptions::new().granularity(context)?.minimum)
}

fn one_page(context: &Arc<Context>) -> Result<PhysicalMemory> {
    PhysicalMemory::new(context, page(context)?, PhysicalOptions::new())
}

/// A range that is exactly this memory.
fn mapped(memory: PhysicalMemory) -> Result<AddressRange> {
    let mut range = AddressRange::reserve(memory.context(), memory.bytes())?;
    range.map(0, memory)?;
    Ok(range)
}

fn info_at(
    context: &cuda_driver::Context,
    address: u64,
) -> cuda_driver::Result<Option<cuda_driver::pointer::PointerInfo>> {
    // SAFETY: no test asks about pool memory that it has dropped.
    unsafe { context.pointer_info(address) }
}

fn protection_at(
    context: &cuda_driver::Context,
    address: u64,
) -> cuda_driver::Result<cuda_driver::virtual_memory::Protection> {
    // SAFETY: as above.
    unsafe { context.pointer_protection(address) }
}
