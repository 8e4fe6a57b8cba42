//! DLPack exports, to a consumer that the tests play.

use std::ptr::NonNull;
use std::time::Duration;
use std::{slice, thread};

use cuda_driver::{DeviceBuffer, PinnedFlags, Stream};
use cuda_sys::Export as Call;
use cuda_tensor::dlpack::ffi::DLManagedTensorVersioned;
use cuda_tensor::dlpack::{ConsumerStream, Export, Import, stream_number};
use cuda_tensor::*;
use cuda_tests::*;

const LEN: usize = 1000;

/// Holds a tensor as a foreign library does: nothing tracks its use of the memory.
struct Consumer(NonNull<DLManagedTensorVersioned>);

// SAFETY: a deleter may be called on any thread.
unsafe impl Send for Consumer {}

impl Consumer {
    fn new(export: Export) -> Self {
        Self(export.into_versioned())
    }

    fn managed(&self) -> &DLManagedTensorVersioned {
        // SAFETY: it is valid until the deleter is called.
        unsafe { self.0.as_ref() }
    }

    /// Queues a copy of the `LEN` elements.
    fn read(&self, stream: &Stream, into: &mut DeviceBuffer<u32>) -> Result<()> {
        // SAFETY: the export keeps the elements alive, and orders `stream`.
        let memory =
            unsafe { DeviceBuffer::borrow_raw(self.managed().dl_tensor.data as u64, LEN, stream) }?;
        stream.copy(into, &memory)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        // SAFETY: this is the one call.
        unsafe { self.managed().deleter.expect("an export has a deleter")(self.0.as_ptr()) };
    }
}

fn an_export_describes_a_view() -> Outcome {
    let buffer = stream()?.alloc::<bf16>(12)?;
    let view = TensorView::from_strided_buffer(&buffer, [2, 3], [-6, 2], 7)?;
    let consumer = Consumer::new(view.to_dlpack(ConsumerStream::LEGACY)?);
    let (managed, tensor) = (consumer.managed(), consumer.managed().dl_tensor);
    assert_eq!((managed.version.major, managed.flags), (1, 1));
    assert_eq!(
        (tensor.data as u64, tensor.byte_offset),
        (buffer.as_raw() + 14, 0)
    );
    assert_eq!((tensor.device.device_type, tensor.device.device_id), (2, 0));
    assert_eq!(
        (tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes),
        (4, 16, 1)
    );
    // SAFETY: both have `ndim` values.
    let axes = [tensor.shape, tensor.strides]
        .map(|values| unsafe { slice::from_raw_parts(values, tensor.ndim as usize) });
    assert_eq!(axes, [[2, 3], [-6, 2]]);
    Ok(())
}

fn pinned_memory_is_exported_at_the_hosts_address() -> Outcome {
    let buffer = context()?.alloc_pinned_with_flags::<u32>(4, PinnedFlags::WRITE_COMBINED)?;
    let view = TensorView::from_strided_buffer(&buffer, [3], [1], 1)?;
    let consumer = Consumer::new(view.to_dlpack(ConsumerStream::LEGACY)?);
    let tensor = consumer.managed().dl_tensor;
    let second = buffer.as_host_ptr().map(|first| first.addr() + 4);
    assert_eq!(
        (tensor.device.device_type, Some(tensor.data.addr())),
        (3, second)
    );
    Ok(())
}

fn every_type_comes_back_in_both_forms_without_a_copy() -> Outcome {
    let stream = stream()?;
    for (&dtype, shape) in DType::ALL
        .iter()
        .zip([&[2, 3][..], &[], &[4, 0]].into_iter().cycle())
    {
        let bytes = random::<u8>(shape.iter().product::<usize>() * dtype.size(), 1);
        let tensor = DynTensor::from_bytes(dtype, &bytes, shape)?;
        let (info, address) = (tensor.info(), tensor.as_raw());
        // SAFETY: each pointer is consumed once, on the stream that it was exported for.
        let back = unsafe {
            let first =
                Import::from_versioned(tensor.into_dlpack(&stream)?.into_versioned(), &stream)?;
            Import::from_legacy(
                first.into_tensor()?.into_dlpack(&stream)?.into_legacy(),
                &stream,
            )?
        };
        let back = back.into_tensor()?;
        assert_eq!((back.info(), back.to_bytes()?), (info, bytes));
        assert!(back.is_empty() || back.as_raw() == address);
    }
    // One for each import's deleter.
    context()?.synchronize()?;
    Ok(context()?.synchronize()?)
}

fn each_stream_number_makes_its_stream_wait() -> Outcome {
    let (context, ours, theirs) = (context()?, stream()?, stream()?);
    for (number, consumer) in [
        (None, Stream::legacy(&context)),
        (Some(1), Stream::legacy(&context)),
        (Some(2), Stream::per_thread(&context)),
        (Some(stream_number(&theirs)), theirs.clone()),
    ] {
        assert_eq!(stream_number(&consumer), number.unwrap_or(1));
        let (mut tensor, mut seen) = (Tensor::<u32>::zeros([LEN])?, consumer.alloc(LEN)?);
        context.synchronize()?;
        let _stall = Stall::at_most(&ours, Duration::from_millis(20))?;
        with_stream(&ours, || tensor.fill(5))?;
        // SAFETY: the handle is that of a live stream.
        let export = tensor.into_dlpack(unsafe { ConsumerStream::from_number(number) }?)?;
        Consumer::new(export).read(&consumer, &mut seen)?;
        assert_eq!(consumer.to_vec(&seen)?, [5; LEN], "stream {number:?}");
    }
    Ok(())
}

fn minus_one_orders_nothing_and_zero_is_refused() -> Outcome {
    let tensor = Tensor::<u32>::zeros([LEN])?;
    let before = calls(Call::cu_stream_wait_event);
    // SAFETY: none of the numbers is a handle.
    let [unordered, zero, negative] =
        [-1, 0, -2].map(|n| unsafe { ConsumerStream::from_number(Some(n)) });
    let _export = tensor.to_dlpack(unordered?)?;
    assert_eq!(calls(Call::cu_stream_wait_event), before);
    assert_err!(zero, Error::InvalidArgument { .. });
    assert_err!(negative, Error::InvalidArgument { .. });
    Ok(())
}

fn memory_is_reused_only_after_the_consumers_work() -> Outcome {
    let context = context()?;
    for consumer_stream in [Stream::legacy(&context), stream()?] {
        let mut seen = consumer_stream.alloc(LEN)?;
        let consumer = Consumer::new(Tensor::full([LEN], 1u32)?.into_dlpack(&consumer_stream)?);
        let _stall = Stall::at_most(&consumer_stream, Duration::from_millis(50))?;
        consumer.read(&consumer_stream, &mut seen)?;
        let before = calls(Call::cu_ctx_synchronize);
        drop(consumer);
        assert_eq!(calls(Call::cu_ctx_synchronize), before);
        let _successors = [Tensor::full([LEN], 2u32)?, Tensor::full([LEN], 2u32)?];
        synchronize()?;
        assert_eq!(consumer_stream.to_vec(&seen)?, [1; LEN]);
    }
    Ok(context.synchronize()?)
}

/// Not from `memory_status`, which releases deleted exports by itself.
fn free_bytes() -> anyhow::Result<usize> {
    let ask = cuda_sys::Driver::global()?.cu_mem_get_info()?;
    let (mut free, mut total) = (0, 0);
    // SAFETY: both pointers are valid for the writes.
    let status = context()?.with_current(|| unsafe { ask(&mut free, &mut total) })?;
    assert_eq!(status, cuda_sys::CUresult::CUDA_SUCCESS);
    Ok(free)
}

fn deleted_exports_do_not_pile_up_and_their_readers_see_them_whole() -> Outcome {
    const BLOCK: usize = 4 << 20;
    let theirs = stream()?;
    let mut results = Vec::new();
    let free_before = free_bytes()?;
    for round in 0..100 {
        let taken = free_before.saturating_sub(free_bytes()?);
        assert!(
            taken < 400 << 20,
            "{taken} bytes are taken in round {round}"
        );
        let mut tensor = Tensor::<u32>::empty([BLOCK])?;
        tensor.slice_axis_mut(0, ..LEN)?.fill(round)?;
        let consumer = Consumer::new(tensor.into_dlpack(&theirs)?);
        let _stall = Stall::at_most(&theirs, Duration::from_secs(1))?;
        results.push(theirs.alloc(LEN)?);
        consumer.read(&theirs, &mut results[round as usize])?;
    }
    for (round, seen) in results.iter().enumerate() {
        assert_eq!(theirs.to_vec(seen)?, [round as u32; LEN]);
    }
    Ok(())
}

fn pinned_memory_comes_back_as_an_import() -> Outcome {
    let stream = stream()?;
    let mut buffer = context()?.alloc_pinned::<u32>(4)?;
    buffer.write()?.copy_from_slice(&[1, 2, 3, 4]);
    let mut view = TensorViewMut::from_strided_buffer(&mut buffer, [2], [2], 1)?;
    let managed = view.to_dlpack_mut(&stream)?.into_versioned();
    // SAFETY: it is consumed once, on the stream that it was exported for.
    let import = unsafe { Import::from_versioned(managed, &stream) }?;
    assert_eq!(import.view::<u32>()?.to_vec()?, [2, 4]);
    let mut tensor = import.into_tensor()?.into_typed::<u32>()?;
    tensor.fill(9)?;
    assert_eq!(tensor.to_dlpack(&stream)?.device().device_type, 3);
    synchronize()?;
    assert_eq!(*buffer.read()?, [1, 9, 3, 9]);
    Ok(())
}

fn the_consumers_stream_may_end_before_the_deleter() -> Outcome {
    let theirs = stream()?;
    // SAFETY: the stream is alive during the export.
    let number = unsafe { ConsumerStream::from_number(Some(stream_number(&theirs))) }?;
    let mut tensor = Tensor::full([LEN], 1u32)?;
    let consumer = Consumer::new(tensor.to_dlpack_mut(number)?);
    assert_eq!(consumer.managed().flags, 0);
    drop(theirs);
    thread::spawn(move || drop(consumer))
        .join()
        .expect("the deleter does not panic");
    assert_eq!(tensor.into_vec()?, [1; LEN]);
    Ok(context()?.synchronize()?)
}

fn an_export_keeps_its_memory_and_makes_reset_busy() -> Outcome {
    let (stream, tensor) = (stream()?, Tensor::full([LEN], 1u32)?);
    let consumer = Consumer::new(tensor.to_dlpack(&stream)?);
    drop(tensor);
    trim()?;
    assert_err!(reset_device(), Error::Busy { .. });
    let mut seen = stream.alloc(LEN)?;
    consumer.read(&stream, &mut seen)?;
    assert_eq!(stream.to_vec(&seen)?, [1; LEN]);
    drop(consumer);
    Ok(reset_device()?)
}

fn a_stream_of_another_device_hands_the_tensor_back() -> Outcome {
    emulator().set_device_count(2);
    let elsewhere = Stream::new(&driver::Device::new(1)?.primary_context()?)?;
    let refusal = Tensor::full([2], 1u8)?
        .into_dlpack(&elsewhere)
        .expect_err("it cannot reach it");
    let (error, tensor) = refusal.into_parts();
    assert!(
        matches!(
            error,
            Error::Unreachable {
                stream: 1,
                memory: 0
            }
        ),
        "{error}"
    );
    assert_eq!(tensor.to_vec()?, [1, 1]);
    Ok(())
}

/// With stream -1, or with the stream that made the tensor, no other stream is in its history.
fn an_export_that_ordered_no_other_stream_is_not_reused_at_once() -> Outcome {
    let (ours, theirs) = (stream()?, stream()?);
    for consumer in [None, Some(&ours)] {
        let (buffer, mut seen) = (
            ours.alloc_from_host(&[1u32; LEN])?,
            theirs.alloc::<u32>(LEN)?,
        );
        ours.synchronize()?;
        let address = buffer.as_raw();
        let export = buffer.export_ptr(consumer)?;
        drop(buffer);
        let stall = Stall::at_most(&theirs, Duration::from_secs(1))?;
        // SAFETY: the export keeps the memory for the work that is queued before its drop.
        let view = unsafe { cuda_driver::DeviceBuffer::borrow_raw(address, LEN, &theirs) }?;
        theirs.copy(&mut seen, &view)?;
        drop(export);
        let _successor = ours.alloc_zeroed::<u32>(LEN)?;
        ours.synchronize()?;
        drop(stall);
        assert_eq!(theirs.to_vec(&seen)?, [1; LEN]);
    }
    Ok(ours.context().synchronize()?)
}

tests![
    an_export_describes_a_view,
    pinned_memory_is_exported_at_the_hosts_address,
    every_type_comes_back_in_both_forms_without_a_copy,
    each_stream_number_makes_its_stream_wait,
    minus_one_orders_nothing_and_zero_is_refused,
    memory_is_reused_only_after_the_consumers_work,
    isolated deleted_exports_do_not_pile_up_and_their_readers_see_them_whole,
    pinned_memory_comes_back_as_an_import,
    the_consumers_stream_may_end_before_the_deleter,
    isolated an_export_keeps_its_memory_and_makes_reset_busy,
    emulated a_stream_of_another_device_hands_the_tensor_back,
    an_export_that_ordered_no_other_stream_is_not_reused_at_once,
];
