//! Sharing with a real second process.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use cuda_driver::ipc::{EventHandle, HandleType, MemoryHandle, ShareableHandle};
use cuda_driver::pool::{MemoryPool, PoolOptions};
use cuda_driver::virtual_memory::{PhysicalMemory, PhysicalOptions};
use cuda_driver::{AllocOptions, Error, Event, EventFlags};
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, assert_err, assert_same, child_process, random, stream, tests};

use super::{MIB, assert_invalid, mapped, page};

const DESCRIPTOR_VARIABLE: &str = "SHARED_DESCRIPTOR";

/// The second process, which reads messages from its standard input.
struct Partner(Child);

impl Partner {
    fn start(name: &str, inherited: Option<&ShareableHandle>) -> Result<Self> {
        let mut command = child_process(name);
        if let Some(ShareableHandle::FileDescriptor(descriptor)) = inherited {
            let raw = descriptor.as_raw_fd();
            command.env(DESCRIPTOR_VARIABLE, raw.to_string());
            // SAFETY: `fcntl` may be called after a fork, and changes only the child's descriptor.
            unsafe {
                command.pre_exec(move || match libc::fcntl(raw, libc::F_SETFD, 0) {
                    0 => Ok(()),
                    _ => Err(io::Error::last_os_error()),
                })
            };
        }
        Ok(Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?,
        ))
    }

    fn send(&mut self, message: &[u8]) -> Outcome {
        Ok(self.0.stdin.as_mut().context("piped")?.write_all(message)?)
    }

    fn wait_until_ready(&mut self) -> Outcome {
        self.0
            .stdout
            .as_mut()
            .context("piped")?
            .read_exact(&mut [0])
            .context("the second process ended early")
    }

    fn finish(mut self) -> Outcome {
        let status = self.0.wait()?;
        ensure!(status.success(), "the second process ended with {status}");
        Ok(())
    }
}

fn receive<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut message = [0; BYTES];
    io::stdin().read_exact(&mut message)?;
    Ok(message)
}

fn receive_memory() -> Result<MemoryHandle> {
    Ok(MemoryHandle::from_bytes(&receive::<
        { MemoryHandle::BYTES },
    >()?)?)
}

fn inherited_handle() -> Result<ShareableHandle> {
    let raw = std::env::var(DESCRIPTOR_VARIABLE)?.parse()?;
    // SAFETY: the parent left it open for this one use.
    Ok(ShareableHandle::FileDescriptor(unsafe {
        OwnedFd::from_raw_fd(raw)
    }))
}

fn both_use_a_block_that_shows_nothing_else() -> Outcome {
    let stream = stream()?;
    // Neither earlier contents nor a neighbour may show through.
    stream.fill(
        &mut stream.alloc_with::<u8>(2 * MIB, &AllocOptions::exportable())?,
        0xee,
    )?;
    stream.context().synchronize()?;
    let mut buffer = stream.alloc_with::<u32>(1000, &AllocOptions::exportable())?;
    let mut neighbour = stream.alloc_with::<u32>(1000, &AllocOptions::exportable())?;
    stream.fill(&mut neighbour, u32::MAX)?;
    let mut data = random(1000, 6);
    stream.copy_from_host(&mut buffer, &data)?;

    let exported = buffer.slice(100..300)?.export_ipc()?;
    let mut partner = Partner::start("opens_a_block", None)?;
    partner.send(&exported.handle().to_bytes())?;
    partner.finish()?;
    data[100..300].fill(42);
    assert_same(&stream.to_vec(&buffer)?, &data);
    Ok(())
}

fn opens_a_block() -> Outcome {
    let (stream, handle, data) = (stream()?, receive_memory()?, random::<u32>(1000, 6));
    let raw = handle.as_raw().context("a block")?;
    let open = |handle: MemoryHandle| {
        stream.context().synchronize()?;
        // SAFETY: the parent waits for this process, and each buffer is closed before the next opens.
        unsafe { handle.open::<u32>(&stream) }
    };

    let mut whole = data.clone();
    whole.resize(2 * MIB / 4, 0);
    assert_same(
        &stream.to_vec(&open(MemoryHandle::from_raw(raw, 0, whole.len(), 4)?)?)?,
        &whole,
    );
    assert_err!(
        open(MemoryHandle::from_raw(raw, 4, whole.len(), 4)?),
        Error::OutOfBounds { .. }
    );
    assert_invalid(open(MemoryHandle::from_raw(raw, 2, 1, 4)?), "aligned");

    let mut part = open(handle)?;
    assert_same(&stream.to_vec(&part)?, &data[100..300]);
    assert_invalid(part.export_ipc(), "exportable");
    stream.fill(&mut part, 42)?;
    let address = part.as_raw();
    part.free()?;
    stream.context().synchronize()?;
    assert_eq!(stream.context().address_range(address)?, None);
    Ok(())
}

fn an_event_orders_the_other_process() -> Outcome {
    let stream = stream()?;
    let kernels = Kernels::load(stream.context())?;
    let mut buffer = stream.alloc_with::<u32>(4, &AllocOptions::exportable())?;
    let event = Event::with_flags(stream.context(), EventFlags::INTERPROCESS)?;
    let (memory, signal) = (buffer.export_ipc()?, event.export()?);
    let mut partner = Partner::start("waits_for_an_event", None)?;
    partner.send(&memory.handle().to_bytes())?;
    partner.send(&signal.handle().to_bytes())?;
    partner.wait_until_ready()?;

    kernels.spin(&stream, Duration::from_millis(50))?;
    stream.fill(&mut buffer, 7)?;
    stream.record(&event)?;
    partner.send(b"!")?;
    partner.finish()
}

fn waits_for_an_event() -> Outcome {
    let (stream, memory) = (stream()?, receive_memory()?);
    let event = EventHandle::from_bytes(&receive::<{ EventHandle::BYTES }>()?)?;
    // SAFETY: the parent waits for this process, and the event orders its write.
    let (buffer, event) = unsafe { (memory.open::<u32>(&stream)?, event.open(stream.context())?) };
    assert_eq!(stream.to_vec(&buffer)?, [0; 4]);
    println!();
    receive::<1>()?;
    stream.wait(&event)?;
    assert_eq!(stream.to_vec(&buffer)?, [7; 4]);
    drop(buffer);
    Ok(stream.context().synchronize()?)
}

fn both_use_a_buffer_of_a_pool() -> Outcome {
    cuda_tests::require_pools()?;
    let stream = stream()?;
    let pool = MemoryPool::new(
        stream.context(),
        PoolOptions::new().shareable(HandleType::FileDescriptor),
    )?;
    assert_invalid(pool.make_current(), "share");
    let options = AllocOptions::in_pool(&pool);
    let _before = stream.alloc_with::<u32>(1000, &options)?;
    stream.fill(&mut stream.alloc_with::<u32>(6, &options)?, u32::MAX)?;
    let mut buffer = stream.alloc_with::<u32>(6, &options)?;
    stream.fill(&mut buffer.slice_mut(3..)?, 5)?;

    let (exported_pool, exported) = (pool.export()?, buffer.slice(2..5)?.export_ipc()?);
    let mut partner = Partner::start("imports_a_pool", Some(exported_pool.handle()))?;
    partner.send(&exported.handle().to_bytes())?;
    partner.finish()?;
    assert_eq!(stream.to_vec(&buffer)?, [0, 0, 1, 1, 1, 5]);
    Ok(())
}

fn imports_a_pool() -> Outcome {
    let (stream, handle) = (stream()?, receive_memory()?);
    let pool = MemoryPool::import(stream.context(), &inherited_handle()?)?;
    assert_invalid(
        stream.alloc_with::<u8>(1, &AllocOptions::in_pool(&pool)),
        "made a pool",
    );
    // SAFETY: the parent waits for this process.
    let mut buffer = unsafe {
        assert_invalid(handle.open::<u32>(&stream), "open_in");
        handle.open_in::<u32>(&pool, &stream)
    }?;
    assert_eq!(stream.to_vec(&buffer)?, [0, 5, 5]);
    stream.fill(&mut buffer, 1)?;
    buffer.free()?;
    Ok(stream.context().synchronize()?)
}

fn both_map_physical_memory() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let (stream, options) = (
        stream()?,
        PhysicalOptions::new().shareable(HandleType::FileDescriptor),
    );
    let memory = PhysicalMemory::new(stream.context(), page(stream.context())?, options)?;
    assert_eq!(
        memory.options().handle_type(),
        Some(HandleType::FileDescriptor)
    );
    let exported = memory.export()?;
    let mut range = mapped(memory)?;
    stream.fill(&mut range.view_mut::<u8>(..2)?, 3)?;
    stream.synchronize()?;
    Partner::start("maps_physical_memory", Some(exported.handle()))?.finish()?;
    assert_eq!(stream.to_vec(&range.view::<u8>(..3)?)?, [3, 4, 4]);
    Ok(())
}

fn maps_physical_memory() -> Outcome {
    let stream = stream()?;
    let mut expected = vec![0u8; page(stream.context())?];
    expected[..2].fill(3);
    // SAFETY: the parent made one page, and waits for this process.
    let mut range = mapped(unsafe {
        PhysicalMemory::import(stream.context(), &inherited_handle()?, expected.len())
    }?)?;
    assert_same(&stream.to_vec(&range.view(..)?)?, &expected);
    stream.fill(&mut range.view_mut::<u8>(1..)?, 4)?;
    Ok(stream.synchronize()?)
}

fn a_descriptor_of_something_else_is_an_error() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    cuda_tests::require_pools()?;
    let (stream, file) = (
        stream()?,
        ShareableHandle::FileDescriptor(tempfile::tempfile()?.into()),
    );
    assert_err!(
        MemoryPool::import(stream.context(), &file),
        Error::Driver { .. }
    );
    // SAFETY: it names no memory.
    let memory = unsafe { PhysicalMemory::import(stream.context(), &file, 2 * MIB) };
    assert_err!(memory, Error::Driver { .. });
    assert_eq!(stream.to_vec(&stream.alloc_zeroed::<u8>(1)?)?, [0]);
    Ok(())
}

tests![
    both_use_a_block_that_shows_nothing_else,
    child opens_a_block,
    an_event_orders_the_other_process,
    child waits_for_an_event,
    both_use_a_buffer_of_a_pool,
    child imports_a_pool,
    both_map_physical_memory,
    child maps_physical_memory,
    isolated a_descriptor_of_something_else_is_an_error,
];
