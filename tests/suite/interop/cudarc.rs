//! cudarc, which loads the system's driver by itself and so needs a GPU.

use std::sync::Arc;
use std::time::Duration;

use cuda_driver::{Status, Stream};
use cuda_sys::Export;
use cuda_tensor::cudarc::{
    borrow_stream, capture, lend_stream, lend_tensors, with_view, with_view_mut,
};
use cuda_tensor::{Error, Tensor, TensorView, current_stream, reset_device, with_stream};
use cuda_tests::*;
use cudarc::driver::{CudaContext, DriverError, sys};

const LEN: usize = 1000;

fn cudarc_context() -> anyhow::Result<Arc<CudaContext>> {
    require_gpu("cudarc loads the system's driver")?;
    Ok(CudaContext::new(0)?)
}

fn stall(stream: &Stream) -> anyhow::Result<Stall> {
    Stall::at_most(stream, Duration::from_millis(30))
}

fn a_lent_stream_lives_as_long_as_cudarc_uses_it() -> Outcome {
    let (context, ours) = (cudarc_context()?, stream()?);
    let theirs = lend_stream(&ours, &context)?;
    assert_eq!(borrow_stream(&theirs)?, ours);
    assert!(context.is_managing_stream_synchronization());
    let before = calls(Export::cu_stream_destroy);
    drop(ours);
    assert_eq!(calls(Export::cu_stream_destroy), before);
    assert_eq!(theirs.clone_dtoh(&theirs.clone_htod(&[1u8, 2])?)?, [1, 2]);
    assert!(Arc::into_inner(theirs).is_none(), "it could outlive ours");
    Ok(())
}

fn a_capture_is_not_lent() -> Outcome {
    let context = cudarc_context()?;
    let (_graph, lent) = stream()?.capture(|private| Ok(lend_stream(private, &context)))?;
    assert_err!(lent, Error::Capturing { .. });
    Ok(())
}

fn a_borrowed_stream_lives_as_long_as_either_side_uses_it() -> Outcome {
    let theirs = cudarc_context()?.new_stream()?;
    let tensor = with_stream(&borrow_stream(&theirs)?, || Tensor::full([2], 1u8))?;
    theirs.synchronize()?;
    let ours = borrow_stream(&theirs)?;
    let weak = Arc::downgrade(&theirs);
    drop(theirs);
    assert_eq!(with_stream(&ours, || tensor.to_vec())?, [1, 1]);
    assert_eq!(weak.strong_count(), 1);
    drop(ours);
    assert_eq!(weak.strong_count(), 0);
    Ok(())
}

fn cudarc_reads_and_writes_our_tensors_in_order() -> Outcome {
    let (context, ours) = (cudarc_context()?, stream()?);
    let (theirs, other) = (context.new_stream()?, context.new_stream()?);
    // The second is not the stream that the tensors are lent on.
    for worker in [&theirs, &other] {
        let (mut src, mut dst) = (Tensor::<u32>::zeros([LEN])?, Tensor::<u32>::zeros([LEN])?);
        let _stall = stall(&ours)?;
        with_stream(&ours, || src.fill(5))?;
        src.with_cudarc(&theirs, |src| {
            dst.with_cudarc_mut(&theirs, |mut dst| worker.memcpy_dtod(&src, &mut dst))
        })???;
        assert_eq!(dst.to_vec()?, [5; LEN]);
    }
    Ok(())
}

fn a_strided_tensor_is_not_lent() -> Outcome {
    let (theirs, buffer) = (
        cudarc_context()?.default_stream(),
        stream()?.alloc::<u8>(4)?,
    );
    let view = TensorView::from_strided_buffer(&buffer, [2], [2], 0)?;
    assert_err!(
        view.with_cudarc(&theirs, |_| ()),
        Error::InvalidArgument { .. }
    );
    Ok(())
}

fn a_slice_becomes_a_tensor_or_is_handed_back() -> Outcome {
    let theirs = cudarc_context()?.new_stream()?;
    let mut slice = theirs.clone_htod(&[7u32; LEN])?;
    let _stall = stall(&borrow_stream(&theirs)?)?;
    theirs.memset_zeros(&mut slice)?;
    let (error, slice) = Tensor::from_cudarc(slice, [3])
        .expect_err("too short")
        .into_parts();
    assert!(matches!(error, Error::LengthMismatch { .. }), "{error}");
    assert_eq!(Tensor::from_cudarc(slice, [10, 100])?.into_vec()?, [0; LEN]);
    context()?.synchronize()?;
    assert_eq!(Arc::strong_count(&theirs), 1, "the slice is freed");
    Ok(())
}

fn our_work_on_a_borrowed_slice_comes_before_cudarcs() -> Outcome {
    let (theirs, ours) = (cudarc_context()?.new_stream()?, stream()?);
    let mut slice = theirs.clone_htod(&[1u32, 2, 3, 4])?;
    let _stall = stall(&ours)?;
    // SAFETY: no graph or export is made.
    unsafe {
        let mut tail = slice.slice_mut(2..);
        with_view_mut(&mut tail, [2], |mut view| {
            with_stream(&ours, || view.fill(9))
        })??;
        assert_eq!(theirs.clone_dtoh(&slice)?, [1, 2, 9, 9]);
        assert_eq!(
            with_view(&slice, [2, 2], |view| view.to_vec())??,
            [1, 2, 9, 9]
        );
    }
    Ok(())
}

fn a_reset_and_a_context_that_is_not_primary_are_refused() -> Outcome {
    let theirs = lend_stream(&stream()?, &cudarc_context()?)?;
    assert_err!(reset_device(), Error::Busy { .. });
    let own = CudaContext::new_non_primary(0, 0)?;
    assert_err!(
        borrow_stream(&own.default_stream()),
        Error::InvalidArgument { .. }
    );
    drop((own, theirs));
    Ok(reset_device()?)
}

fn a_plain_capture_refuses_to_miss_cudarcs_work() -> Outcome {
    let theirs = lend_stream(&current_stream()?, &cudarc_context()?)?;
    let mut tensor = Tensor::full([4], 1u8)?;
    let captured = cuda_tensor::capture(|| {
        tensor.with_cudarc_mut(&theirs, |mut view| theirs.memset_zeros(&mut view))
    });
    let error = assert_err!(captured, Error::Capturing { .. });
    assert!(error.to_string().contains("cudarc::capture"), "{error}");
    assert_eq!(tensor.to_vec()?, [1; 4]);
    Ok(())
}

fn cudarcs_work_is_captured_with_ours() -> Outcome {
    let context = cudarc_context()?;
    for theirs in [
        context.new_stream()?,
        lend_stream(&current_stream()?, &context)?,
        context.per_thread_stream(),
    ] {
        let mut input = Tensor::<u32>::zeros([LEN])?;
        let record = || -> anyhow::Result<_> {
            let before = input.try_clone()?;
            let mut after = Tensor::<u32>::empty([LEN])?;
            lend_tensors(&theirs, (&before, &mut after), |(src, mut dst)| {
                theirs.memcpy_dtod(&src, &mut dst)
            })??;
            Ok(after.try_clone()?)
        };
        // SAFETY: cudarc's work uses only our tensors.
        let (graph, output) = unsafe { capture(&theirs, record) }?;
        let graph = graph.instantiate()?;
        for value in [1, 2] {
            input.fill(value)?;
            current_stream()?.launch_graph(&graph)?;
            assert_eq!(output.to_vec()?, [value; LEN]);
        }
    }
    Ok(context.check_err()?)
}

fn a_capture_that_begins_inside_a_loan_gives_no_graph() -> Outcome {
    let theirs = cudarc_context()?.per_thread_stream();
    let mut tensor = Tensor::full([LEN], 1u8)?;
    let graph = tensor.with_cudarc_mut(&theirs, |mut view| {
        theirs.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let cleared = theirs.memset_zeros(&mut view);
        // cudarc has stored the error of its wait, and would report that instead of ending.
        let stored = theirs.context().check_err();
        let graph = theirs.end_capture(sys::CUgraphInstantiate_flags(0));
        assert!(cleared.and(stored).is_err());
        graph
    })?;
    assert!(
        graph.is_err(),
        "it would replay over memory that was reused"
    );
    assert_eq!(tensor.to_vec()?, [1; LEN]);
    Ok(())
}

fn an_error_of_cudarcs_keeps_its_status() -> Outcome {
    let theirs = cudarc_context()?.default_stream();
    let full = DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    theirs.context().record_err::<()>(Err(full));
    let error = Tensor::<u8>::zeros([1])?
        .with_cudarc(&theirs, |_| ())
        .unwrap_err();
    assert_eq!(error.status(), Some(Status::OutOfMemory), "{error}");
    Ok(())
}

fn a_tensor_becomes_a_slice_or_is_handed_back() -> Outcome {
    let theirs = cudarc_context()?.new_stream()?;
    let ours = stream()?;
    let allocated = cuda_tensor::memory_status()?.allocated;
    let _stall = stall(&ours)?;
    let tensor = with_stream(&ours, || Tensor::full([10, 100], 7u32))?;
    let address = tensor.as_raw();
    let slice = tensor.into_cudarc(&theirs)?;
    assert_eq!(theirs.clone_dtoh(&slice)?, [7; LEN]);
    assert_eq!(cuda_tensor::memory_status()?.allocated, allocated);

    let foreign = Tensor::from_cudarc(slice, [LEN])?;
    assert_eq!(foreign.as_raw(), address);
    let (error, foreign) = foreign.into_cudarc(&theirs).unwrap_err().into_parts();
    assert!(matches!(error, Error::InvalidArgument { .. }), "{error}");
    assert_eq!(foreign.into_vec()?, [7; LEN]);
    context()?.synchronize()?;
    Ok(theirs.context().check_err()?)
}

tests![
    a_plain_capture_refuses_to_miss_cudarcs_work,
    isolated cudarcs_work_is_captured_with_ours,
    isolated a_capture_that_begins_inside_a_loan_gives_no_graph,
    an_error_of_cudarcs_keeps_its_status,
    isolated a_tensor_becomes_a_slice_or_is_handed_back,
    a_capture_is_not_lent,
    a_lent_stream_lives_as_long_as_cudarc_uses_it,
    a_borrowed_stream_lives_as_long_as_either_side_uses_it,
    cudarc_reads_and_writes_our_tensors_in_order,
    a_strided_tensor_is_not_lent,
    a_slice_becomes_a_tensor_or_is_handed_back,
    our_work_on_a_borrowed_slice_comes_before_cudarcs,
    isolated a_reset_and_a_context_that_is_not_primary_are_refused,
];
