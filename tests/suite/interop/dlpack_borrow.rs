//! Borrowed DLPack tensors, and leased streams.

use std::time::Duration;

use cuda_driver::{BufferRef, Stream};
use cuda_sys::Export;
use cuda_tensor::dlpack::Borrowed;
use cuda_tensor::dlpack::ffi::{DLDevice, DLManagedTensorVersioned, DLTensor};
use cuda_tensor::{DType, Error, Result, Tensor, TensorRef, with_stream};
use cuda_tests::*;

/// Borrows all of `memory` as a vector, whose uses by the producer the tests put on `stream`.
fn borrow(memory: &BufferRef<u32>, stride: i64, flags: u64, stream: &Stream) -> Result<Borrowed> {
    let tensor = DLTensor {
        data: memory.as_raw() as *mut _,
        device: DLDevice {
            device_type: DLDevice::CUDA,
            device_id: 0,
        },
        ndim: 1,
        dtype: DType::U32.into(),
        shape: &mut (memory.len() as i64),
        strides: &mut { stride },
        byte_offset: 0,
    };
    // SAFETY: the buffer holds the elements, and is used and dropped in the order of the stream.
    unsafe { Borrowed::new(&tensor, flags, stream) }
}

fn lease(theirs: &Stream) -> Stream {
    // SAFETY: the clone keeps the stream alive.
    unsafe { Stream::lease(theirs.as_raw(), theirs.context().clone(), theirs.clone()) }
}

fn our_work_lies_between_the_producers_earlier_and_later_work() -> Outcome {
    let theirs = stream()?;
    let ours = stream()?;
    let mut memory = theirs.alloc_zeroed::<u32>(4)?;
    let _first = Stall::at_most(&theirs, Duration::from_millis(20))?;
    theirs.fill(&mut memory, 1)?;
    let borrowed = borrow(&memory, 1, 0, &lease(&theirs))?;
    let mut copy = Tensor::<u32>::zeros([4])?;
    let _second = Stall::at_most(&ours, Duration::from_millis(40))?;
    with_stream(&ours, || copy.copy_from(&borrowed.view::<u32>()?))?;
    drop(borrowed);
    theirs.fill(&mut memory, 2)?;
    theirs.synchronize()?;
    assert_eq!(copy.to_vec()?, [1; 4]);
    Ok(())
}

fn read_only_and_broadcast_tensors_are_read_and_not_written() -> Outcome {
    let theirs = stream()?;
    let memory = theirs.alloc_from_host(&[1u32, 2, 3, 4])?;
    let read_only = DLManagedTensorVersioned::READ_ONLY;
    for (stride, flags, expected) in [(0, 0, [1; 4]), (1, read_only, [1, 2, 3, 4])] {
        let mut borrowed = borrow(&memory, stride, flags, &theirs)?;
        assert_eq!(borrowed.is_read_only(), flags == read_only);
        assert_eq!(borrowed.view::<u32>()?.to_vec()?, expected);
        assert_err!(borrowed.view::<f32>(), Error::TypeMismatch { .. });
        assert_err!(borrowed.view_mut::<u32>(), Error::InvalidArgument { .. });
    }
    borrow(&memory, 1, 0, &theirs)?.view_mut::<u32>()?.fill(5)?;
    assert_eq!(theirs.to_vec(&memory)?, [5; 4]);
    Ok(())
}

/// Python can pass one tensor as both the input and the output of a function.
fn a_tensor_that_is_borrowed_twice_is_read_before_it_is_written() -> Outcome {
    type Reverse = fn(&mut TensorRef<u32>, &TensorRef<u32>, &[u32]) -> Result<()>;
    let ways: [Reverse; 4] = [
        |dst, src, _| dst.copy_from(&src.flip(0)?),
        |dst, src, _| dst.cast_from(&src.reinterpret::<i32>()?.flip(0)?),
        |dst, src, backwards| dst.gather_from(0, src, backwards),
        |dst, src, backwards| dst.scatter_from(0, backwards, src),
    ];
    let theirs = stream()?;
    let forwards = Vec::from_iter(0..10_000u32);
    let backwards = Vec::from_iter(forwards.iter().rev().copied());
    for reverse in ways {
        let memory = theirs.alloc_from_host(&forwards)?;
        let input = borrow(&memory, 1, 0, &theirs)?;
        let mut output = borrow(&memory, 1, 0, &theirs)?;
        let src = input.view::<u32>()?;
        let mut dst = output.view_mut::<u32>()?;
        with_stream(&theirs, || reverse(&mut dst, &src, &backwards))?;
        drop((src, dst));
        drop((input, output));
        assert_same(&theirs.to_vec(&memory)?, &backwards);
    }
    Ok(())
}

fn nothing_of_ours_reaches_a_tensor_after_its_borrow() -> Outcome {
    let theirs = stream()?;
    let memory = theirs.alloc_from_host(&[1u32; 4])?;
    let borrowed = borrow(&memory, 1, 0, &theirs)?;
    let view = borrowed.view::<u32>()?;
    assert_err!(view.to_dlpack(&theirs), Error::InvalidArgument { .. });
    let (graph, copy) = cuda_tensor::capture(|| view.try_clone())?;
    let graph = graph.instantiate()?;
    let ours = stream()?;
    ours.launch_graph(&graph)?;
    drop(view);
    drop(borrowed);
    assert_err!(ours.launch_graph(&graph), Error::InvalidArgument { .. });
    assert_eq!(copy.to_vec()?, [1; 4]);
    Ok(())
}

fn a_call_on_the_producers_stream_records_no_event() -> Outcome {
    let theirs = stream()?;
    let memory = theirs.alloc_zeroed::<u32>(4)?;
    let before = calls(Export::cu_event_record);
    let leased = lease(&theirs);
    let mut borrowed = borrow(&memory, 1, 0, &leased)?;
    with_stream(&leased, || borrowed.view_mut::<u32>()?.fill(3))?;
    drop((borrowed, leased));
    assert_eq!(calls(Export::cu_event_record), before);
    assert_eq!(theirs.to_vec(&memory)?, [3; 4]);
    Ok(())
}

fn work_on_a_leased_stream_is_waited_for_after_the_stream_is_gone() -> Outcome {
    let mut tensor = Tensor::<u32>::zeros([4])?;
    let theirs = stream()?;
    let _stall = Stall::at_most(&theirs, Duration::from_millis(20))?;
    with_stream(&lease(&theirs), || tensor.fill(7))?;
    drop(theirs);
    assert_eq!(tensor.to_vec()?, [7; 4]);
    Ok(())
}

fn a_tensor_that_is_borrowed_in_a_capture_stays_in_that_capture() -> Outcome {
    let theirs = stream()?;
    let mut memory = theirs.alloc_zeroed::<u32>(4)?;
    let (graph, copy) = capture_as_another_library(&theirs, || {
        let leased = lease(&theirs);
        let borrowed = borrow(&memory, 1, 0, &leased)?;
        let view = borrowed.view::<u32>()?;
        let error = assert_err!(view.try_clone(), Error::InvalidArgument { .. });
        assert!(
            error
                .to_string()
                .contains("use the stream that it was borrowed on")
        );
        Ok(with_stream(&leased, || view.try_clone())?)
    })?;
    theirs.fill(&mut memory, 6)?;
    theirs.launch_graph(&graph.instantiate()?)?;
    theirs.synchronize()?;
    assert_eq!(copy.to_vec()?, [6; 4]);
    drop((graph, copy));
    wait_until_graphs_hold_nothing()
}

tests![
    our_work_lies_between_the_producers_earlier_and_later_work,
    read_only_and_broadcast_tensors_are_read_and_not_written,
    a_tensor_that_is_borrowed_twice_is_read_before_it_is_written,
    nothing_of_ours_reaches_a_tensor_after_its_borrow,
    isolated a_call_on_the_producers_stream_records_no_event,
    work_on_a_leased_stream_is_waited_for_after_the_stream_is_gone,
    isolated a_tensor_that_is_borrowed_in_a_capture_stays_in_that_capture,
];
