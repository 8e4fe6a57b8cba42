//! The checks and lifetimes of imported memory and semaphores.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ash::vk::SemaphoreType;
use cuda_driver::array::{ArrayDescriptor, Format};
use cuda_driver::external::SemaphoreValue::{Binary, Counter};
use cuda_driver::external::*;
use cuda_driver::graph::{Graph, Operation};
use cuda_driver::{Context, Device, Error};
use cuda_sys::{CUresult, Export};
use cuda_tests::*;

use super::vk::Vulkan;

const BYTES: usize = 1 << 16;

fn memory(context: &Arc<Context>) -> Result<ExternalMemory> {
    let fd = match on_gpu() {
        true => Vulkan::get()?.export_buffer(BYTES)?.fd,
        false => tempfile::tempfile()?.into(),
    };
    let handle = MemoryHandle::OpaqueFd(fd.as_fd());
    // SAFETY: it is such an allocation, and nothing else uses it.
    let memory = unsafe { ExternalMemory::import(context, handle, BYTES, Default::default()) }?;
    // The descriptor is still ours.
    fd.try_clone()?;
    Ok(memory)
}

fn timeline(context: &Arc<Context>) -> Result<ExternalSemaphore> {
    let fd = match on_gpu() {
        true => Vulkan::get()?.export_semaphore(SemaphoreType::TIMELINE)?.fd,
        false => tempfile::tempfile()?.into(),
    };
    // SAFETY: it is such a semaphore, and the tests only count up.
    Ok(unsafe { ExternalSemaphore::import(context, SemaphoreHandle::TimelineFd(fd.as_fd())) }?)
}

fn a_mapping_starts_at_its_offset_and_keeps_the_import_alive() -> Outcome {
    let stream = stream()?;
    let (context, data) = (stream.context(), random::<u32>(BYTES / 4, 1));
    let memory = memory(context)?;
    // SAFETY: the two mappings are used one after the other.
    let tail = unsafe {
        stream.copy_from_host(&mut *memory.map_buffer(0, data.len())?, &data)?;
        context.synchronize()?;
        memory.map_buffer::<u32>(4096, 100)?
    };
    let destroyed = calls(Export::cu_destroy_external_memory);
    drop(memory);
    context.synchronize()?;
    assert_same(&stream.to_vec(&tail)?, &data[1024..][..100]);
    assert_eq!(calls(Export::cu_destroy_external_memory), destroyed);
    drop(tail);
    context.synchronize()?;
    assert_eq!(calls(Export::cu_destroy_external_memory), destroyed + 1);
    Ok(())
}

fn mappings_are_checked_against_the_allocation() -> Outcome {
    let memory = memory(&context()?)?;
    let image = |size: [usize; 2]| ArrayDescriptor::new(size, Format::U8X4);
    // SAFETY: nothing is mapped but an empty buffer.
    unsafe {
        assert!(memory.map_buffer::<u32>(BYTES, 0)?.is_empty());
        assert_err!(
            memory.map_buffer::<u32>(4, BYTES / 4),
            Error::OutOfBounds { len: BYTES, .. }
        );
        assert_err!(
            memory.map_buffer::<u8>(usize::MAX, 2),
            Error::OutOfBounds { .. }
        );
        assert_err!(
            memory.map_buffer::<u32>(0, usize::MAX),
            Error::SizeOverflow { .. }
        );
        assert_err!(
            memory.map_buffer::<u32>(2, 1),
            Error::InvalidArgument { .. }
        );
        assert_err!(
            memory.map_mipmapped_array(0, image([256, 256]), 1),
            Error::OutOfBounds { .. }
        );
        assert_err!(
            memory.map_mipmapped_array(0, image([4, 4]), 4),
            Error::InvalidArgument { .. }
        );
        assert_err!(
            memory.map_mipmapped_array(0, image([4, 0]), 1),
            Error::InvalidArgument { .. }
        );
    }
    Ok(())
}

fn a_semaphore_holds_one_stream_until_another_signals() -> Outcome {
    let (waiter, signaller) = (stream()?, stream()?);
    let (first, second) = (timeline(waiter.context())?, timeline(waiter.context())?);
    waiter.wait_semaphores(&[(&first, Counter(5)), (&second, Counter(1))])?;
    signaller.signal_semaphores(&[(&first, Counter(4)), (&second, Counter(1))])?;
    let early = waiter.synchronize_timeout(Duration::from_millis(20));
    signaller.signal_semaphores(&[(&first, Counter(6))])?;
    let destroyed = calls(Export::cu_destroy_external_semaphore);
    drop((first, second));
    waiter.synchronize_timeout(Duration::from_secs(5))?;
    assert_err!(early, Error::TimedOut);
    waiter.context().synchronize()?;
    assert!(calls(Export::cu_destroy_external_semaphore) >= destroyed + 2);
    Ok(())
}

fn semaphore_nodes_are_edited_and_keep_their_semaphores() -> Outcome {
    let (runner, other) = (stream()?, stream()?);
    let (start, done) = (timeline(runner.context())?, timeline(runner.context())?);
    let mut graph = Graph::new(runner.context())?;
    let wait = graph.add(&[], Operation::wait_semaphores(&[(&start, Counter(9))]))?;
    let signal = graph.add(
        &[wait],
        Operation::signal_semaphores(&[(&done, Counter(1))]),
    )?;
    graph.set(wait, Operation::wait_semaphores(&[(&start, Counter(2))]))?;
    graph.set(signal, Operation::signal_semaphores(&[(&done, Counter(3))]))?;
    let graph = graph.instantiate()?;

    other.signal_semaphores(&[(&start, Counter(2))])?;
    drop(start);
    runner.context().synchronize()?;
    runner.launch_graph(&graph)?;
    other.wait_semaphores(&[(&done, Counter(3))])?;
    Ok(other.synchronize_timeout(Duration::from_secs(5))?)
}

fn a_value_of_the_wrong_kind_queues_nothing() -> Outcome {
    let stream = stream()?;
    let semaphore = timeline(stream.context())?;
    let before = calls(Export::cu_wait_external_semaphores_async);
    let waits = [(&semaphore, Counter(1)), (&semaphore, Binary)];
    let error = assert_err!(
        stream.wait_semaphores(&waits),
        Error::InvalidArgument { .. }
    );
    assert_eq!(
        error.to_string(),
        "semaphore 1 takes `SemaphoreValue::Counter`, not Binary"
    );
    assert_err!(
        stream.signal_semaphores(&waits),
        Error::InvalidArgument { .. }
    );
    stream.wait_semaphores(&[])?;
    assert_eq!(calls(Export::cu_wait_external_semaphores_async), before);
    Ok(())
}

fn raw_handles_go_out_and_come_back() -> Outcome {
    let stream = stream()?;
    let context = stream.context();
    let (memory, semaphore) = (memory(context)?, timeline(context)?);
    // SAFETY: each handle has one owner at a time, and nothing else uses the memory.
    unsafe {
        let buffer = memory.map_buffer::<u8>(0, 8)?;
        let (error, memory) = memory.into_raw().unwrap_err().into_parts();
        assert!(matches!(error, Error::Busy { .. }), "{error}");
        drop(buffer);
        context.synchronize()?;
        let raw = memory.into_raw()?;
        drop(ExternalMemory::borrow_raw(raw, BYTES, context.clone())?);
        let mut buffer = ExternalMemory::from_raw(raw, BYTES, context.clone())?.map_buffer(0, 8)?;
        stream.fill(&mut buffer, 3u8)?;
        assert_eq!(stream.to_vec(&buffer)?, [3; 8]);

        stream.signal_semaphores(&[(&semaphore, Counter(1))])?;
        let raw = semaphore.into_raw()?;
        drop(ExternalSemaphore::borrow_raw(raw, context.clone())?);
        stream.wait_semaphores(&[(
            &ExternalSemaphore::from_raw(raw, context.clone())?,
            Counter(1),
        )])?;
    }
    Ok(stream.synchronize_timeout(Duration::from_secs(5))?)
}

fn a_failed_import_leaks_no_descriptor() -> Outcome {
    let (context, file) = (context()?, File::open(std::env::current_exe()?)?);
    let open = || std::fs::read_dir("/proc/self/fd").map(Iterator::count);
    let before = open()?;
    emulator().fail_call(
        Some(Export::cu_import_external_memory),
        0,
        CUresult::CUDA_ERROR_UNKNOWN,
    );
    // SAFETY: the emulator takes any descriptor.
    let import = |bytes| unsafe {
        ExternalMemory::import(
            &context,
            MemoryHandle::OpaqueFd(file.as_fd()),
            bytes,
            Default::default(),
        )
    };
    assert_err!(import(0), Error::InvalidArgument { .. });
    assert_err!(import(64), Error::Driver { .. });
    import(64)?;
    assert_eq!(open()?, before);
    Ok(())
}

fn imports_end_with_their_context() -> Outcome {
    let device = Device::new(0)?;
    let own = device.create_context()?;
    // SAFETY: nothing else uses the memory.
    drop(unsafe { memory(&own)?.map_buffer::<u8>(0, 8) }?);
    let weak = Arc::downgrade(&{ own });
    assert!(
        weak.upgrade().is_none(),
        "a queued release keeps its context alive"
    );

    let stream = stream()?;
    let (memory, semaphore) = (memory(stream.context())?, timeline(stream.context())?);
    // SAFETY: as above.
    let map = || unsafe { memory.map_buffer::<u8>(0, 8) };
    let _buffer = map()?;
    device.reset()?;
    assert_err!(map(), Error::DeviceReset);
    assert_err!(
        cuda_tests::stream()?.signal_semaphores(&[(&semaphore, Counter(1))]),
        Error::DeviceReset
    );
    Ok(())
}

tests![
    a_mapping_starts_at_its_offset_and_keeps_the_import_alive,
    mappings_are_checked_against_the_allocation,
    a_semaphore_holds_one_stream_until_another_signals,
    semaphore_nodes_are_edited_and_keep_their_semaphores,
    a_value_of_the_wrong_kind_queues_nothing,
    raw_handles_go_out_and_come_back,
    emulated a_failed_import_leaks_no_descriptor,
    emulated imports_end_with_their_context,
];
