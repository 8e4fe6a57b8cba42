//! Pointers on loan to a library that the tests play, also during our captures.

use std::thread;

use cuda_driver::region::CopyBatch;
use cuda_driver::stream_ops::MemOpBatch;
use cuda_driver::{AllocOptions, LaunchConfig, Module, Stream};
use cuda_sys::{CUresult, Driver};
use cuda_tensor::{
    DType, DynTensor, Error, Tensor, capture, current_stream, try_capture, with_ptrs, with_stream,
};
use cuda_tests::*;

/// Another library's call, which copies four bytes.
fn their_copy(stream: &Stream, dst: u64, src: u64) {
    let copy = Driver::global().unwrap().cu_memcpy_dtod_async().unwrap();
    // SAFETY: each test lends four bytes at both addresses, on this stream.
    let status = unsafe { copy(dst, src, 4, stream.as_raw()) };
    assert_eq!(status, CUresult::CUDA_SUCCESS);
}

fn copy_by_pointers(
    stream: &Stream,
    dst: &mut Tensor<u8>,
    src: &Tensor<u8>,
) -> cuda_tensor::Result<()> {
    with_ptrs(stream, (dst, src), |(dst, src)| {
        their_copy(stream, dst, src)
    })
}

fn several_tensors_are_lent_in_one_call() -> Outcome {
    let theirs = stream()?;
    let src = Tensor::from_host(&[1u8, 2, 3, 4, 5, 6, 7, 8], [8])?;
    let tail = src.slice_axis(0, 4..)?;
    let mut first = Tensor::<u8>::zeros([4])?;
    let mut second = Tensor::<u8>::zeros([4])?;
    let tensors = ((&mut first, &src), &mut second.view_mut(), &tail);
    with_ptrs(&theirs, tensors, |((first, src), second, tail)| {
        their_copy(&theirs, first, src);
        their_copy(&theirs, second, tail);
    })?;
    assert_eq!(
        [first.to_vec()?, second.to_vec()?],
        [[1, 2, 3, 4], [5, 6, 7, 8]]
    );
    Ok(())
}

fn untyped_tensors_are_lent_beside_typed_ones() -> Outcome {
    let theirs = stream()?;
    let weight = DynTensor::from_bytes(DType::U16, &[1, 2, 3, 4, 5, 6], [3])?;
    let tail = weight.slice_axis(0, 1..)?;
    let mut typed = Tensor::<u8>::zeros([4])?;
    let mut untyped = DynTensor::zeros(DType::F32, [1])?;
    let tensors = (&mut typed, &weight, &mut untyped, &tail);
    with_ptrs(&theirs, tensors, |(typed, weight, untyped, tail)| {
        their_copy(&theirs, typed, weight);
        their_copy(&theirs, untyped, tail);
    })?;
    assert_eq!(typed.to_vec()?, [1, 2, 3, 4]);
    assert_eq!(untyped.to_bytes()?, [3, 4, 5, 6]);
    Ok(())
}

fn lending_that_a_capture_would_miss_is_refused() -> Outcome {
    let origin = current_stream()?;
    let other = stream()?;
    let input = Tensor::full([4], 1u8)?;
    let mut outside = Tensor::<u8>::zeros([4])?;
    let (graph, output) = try_capture(|| -> anyhow::Result<_> {
        let written = input.try_clone()?;
        let refusals = [
            copy_by_pointers(&origin, &mut outside, &input),
            copy_by_pointers(&other, &mut outside, &written),
            written.to_dlpack(&other).map(drop),
        ];
        for refusal in refusals {
            let error = assert_err!(refusal, Error::Capturing { .. });
            assert!(
                error.to_string().contains("the capture's own stream"),
                "{error}"
            );
        }
        // Another thread goes on using the stream, and what the capture only reads.
        thread::scope(|scope| {
            scope
                .spawn(|| copy_by_pointers(&origin, &mut outside, &input))
                .join()
                .unwrap()
        })?;
        let mut output = Tensor::empty([4])?;
        copy_by_pointers(&current_stream()?, &mut output, &written)?;
        Ok(output)
    })?;
    origin.launch_graph(&graph.instantiate()?)?;
    assert_eq!([outside.to_vec()?, output.to_vec()?], [[1; 4]; 2]);
    Ok(copy_by_pointers(&origin, &mut outside, &output)?)
}

fn a_capture_returns_its_closures_own_error() -> Outcome {
    #[derive(Debug)]
    enum Mine {
        Cuda,
        Layer(usize),
    }
    impl From<Error> for Mine {
        fn from(_: Error) -> Self {
            Self::Cuda
        }
    }
    let failed = try_capture(|| {
        Tensor::<u8>::zeros([4])?;
        Err::<(), _>(Mine::Layer(3))
    });
    assert_err!(failed, Mine::Layer(3));
    assert_eq!(Tensor::full([1], 2u8)?.to_vec()?, [2]);
    Ok(())
}

fn a_library_that_is_bound_to_a_stream_is_captured_in_place() -> Outcome {
    let bound = stream()?;
    let mut input = Tensor::full([4], 1u8)?;
    let mut unrelated = with_stream(&bound, || Tensor::full([4], 9u8))?;
    let record = |private: &Stream| -> anyhow::Result<_> {
        let copy = with_stream(private, || input.try_clone())?;
        let mut output = with_stream(&bound, || Tensor::empty([4]))?;
        copy_by_pointers(&bound, &mut output, &copy)?;
        thread::scope(|scope| {
            scope.spawn(|| {
                assert_err!(
                    with_stream(&bound, || unrelated.fill(0)),
                    Error::Capturing { .. }
                );
                assert_eq!(unrelated.to_vec().unwrap(), [9; 4]);
            });
        });
        Ok(output)
    };
    // SAFETY: the library uses only what is lent to it.
    let (graph, output) = unsafe { bound.capture_in_place(record) }?;
    let graph = graph.instantiate()?;
    for value in [2, 3] {
        input.fill(value)?;
        bound.launch_graph(&graph)?;
        assert_eq!(output.to_vec()?, [value; 4]);
    }
    // SAFETY: nothing is captured.
    let legacy =
        unsafe { Stream::legacy(bound.context()).capture_in_place(|_| Ok::<_, Error>(())) };
    assert_err!(legacy, Error::InvalidArgument { .. });
    Ok(())
}

fn graphs_and_batches_cannot_race_with_a_loan() -> Outcome {
    let ours = stream()?;
    let theirs = stream()?;
    // A batch of memory operations takes no pooled memory.
    let memory = ours.alloc_with::<u32>(4, &AllocOptions::exportable())?;
    let mut tensor = Tensor::from_buffer(memory, [4])?;
    tensor.fill(1)?;
    let twos = ours.alloc_from_host(&[2u32; 4])?;
    let mut seen = ours.alloc::<u32>(4)?;

    let mut writing = CopyBatch::new();
    writing.push(tensor.storage_mut(), &twos)?;
    let mut reading = CopyBatch::new();
    reading.push(&mut seen, tensor.storage())?;
    let mut poking = MemOpBatch::new();
    poking.write_value(tensor.storage_mut(), 0, 3u32)?;
    let filling = capture(|| tensor.fill(1))?.0.instantiate()?;
    // Repeated launches take a shorter way.
    (0..3).try_for_each(|_| ours.launch_graph(&filling))?;

    tensor.with_ptr(&theirs, |_| {
        assert_err!(ours.copy_batch(&writing), Error::Busy { .. });
        assert_err!(ours.run_batch(&poking), Error::Busy { .. });
        assert_err!(ours.launch_graph(&filling), Error::Busy { .. });
        ours.copy_batch(&reading)
    })??;
    let read = tensor.with_ptr_mut(&theirs, |_| ours.copy_batch(&reading))?;
    assert_err!(read, Error::Busy { .. });
    assert_eq!([tensor.to_vec()?, ours.to_vec(&seen)?], [[1; 4]; 2]);
    ours.copy_batch(&writing)?;
    assert_eq!(tensor.to_vec()?, [2; 4]);
    Ok(())
}

fn the_other_half_of_a_lent_tensor_stays_usable() -> Outcome {
    let mut tensor = Tensor::<u8>::zeros([4])?;
    let (front, mut back) = tensor.split_at_mut(0, 2)?;
    front.with_ptr(&stream()?, |_| back.fill(1))??;
    assert_eq!(tensor.to_vec()?, [0, 0, 1, 1]);
    Ok(())
}

fn a_static_function_is_looked_up_without_the_driver() -> Outcome {
    static PTX: &str =
        ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry idle()\n{\n ret;\n}\n";
    let look_up = |context: &_, name| Module::from_static_ptx(context, PTX)?.function(name);
    let old = context()?;
    let first = look_up(&old, "idle")?;
    let before = total_calls();
    assert_eq!(look_up(&old, "idle")?.as_raw(), first.as_raw());
    assert_eq!(total_calls(), before);
    assert!(look_up(&old, "absent").is_err());
    cuda_tensor::reset_device()?;
    assert_err!(first.module().function("idle"), Error::DeviceReset);
    // SAFETY: the kernel does nothing.
    unsafe { stream()?.launch(&look_up(&context()?, "idle")?, LaunchConfig::new(1, 1), ()) }?;
    Ok(())
}

tests![
    several_tensors_are_lent_in_one_call,
    untyped_tensors_are_lent_beside_typed_ones,
    lending_that_a_capture_would_miss_is_refused,
    a_capture_returns_its_closures_own_error,
    a_library_that_is_bound_to_a_stream_is_captured_in_place,
    graphs_and_batches_cannot_race_with_a_loan,
    the_other_half_of_a_lent_tensor_stays_usable,
    isolated a_static_function_is_looked_up_without_the_driver,
];
