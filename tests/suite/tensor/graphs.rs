//! Tensors in launches and captures.

use cuda_driver::{Arguments, LaunchConfig};
use cuda_tensor::{Error, Result, Tensor, capture, concat, current_stream, f16, memory_status, s};
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, assert_err, context, tests};

/// Runs `sum = a + b` on the current stream.
///
/// # Safety
/// The arguments are the sum, `a`, `b` and `2usize`, and two elements follow each address.
unsafe fn add_pairs(kernels: &Kernels, arguments: impl Arguments) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { current_stream()?.launch(&kernels.add, LaunchConfig::for_elements(2), arguments) }
}

fn tensors_and_views_are_launch_arguments() -> Outcome {
    let kernels = Kernels::load(&context()?)?;
    let (pair, matrix) = (
        Tensor::full([2], 10.0f32)?,
        Tensor::from_host(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?,
    );
    let mut sums = Tensor::<f32>::zeros([3, 2])?;
    let column = matrix.index_axis(1, 1)?;
    // SAFETY: two elements follow each address.
    unsafe {
        add_pairs(
            &kernels,
            (sums.slice_mut(s![1])?, &pair, matrix.slice(s![1])?, 2usize),
        )?;
        let refused = add_pairs(&kernels, (&mut sums, &pair, &column, 2usize));
        assert_err!(refused, Error::InvalidArgument { reason } if reason.contains("not contiguous"));
        let mut last = sums.slice_mut(s![-1])?;
        add_pairs(
            &kernels,
            (
                last.strided_argument_mut(),
                &pair,
                column.strided_argument(),
                2usize,
            ),
        )?;
    }
    assert_eq!(sums.to_vec()?, [0.0, 0.0, 13.0, 14.0, 12.0, 13.0]);
    Ok(())
}

fn ordinary_tensor_code_replays_with_steady_memory() -> Outcome {
    let kernels = Kernels::load(&context()?)?;
    let (mut input, bias) = (Tensor::<u8>::zeros([2, 2])?, Tensor::full([2], 0.5f32)?);
    let (graph, output) = capture(|| {
        let (floats, mut sum) = (
            input.transpose(0, 1)?.cast::<f32>()?,
            Tensor::<f32>::zeros([2])?,
        );
        // SAFETY: two elements follow each address.
        unsafe { add_pairs(&kernels, (&mut sum, floats.slice(s![1])?, &bias, 2usize)) }?;
        let mut joined = concat(0, &[sum.flip(0)?, floats.reshape([4])?])?;
        joined.slice_mut(s![2..;3])?.fill(-1.0)?;
        joined.cast::<f16>()
    })?;
    let (step, stream) = (graph.instantiate()?, current_stream()?);
    drop((bias, graph));

    let mut allocated = None;
    for round in 0..20 {
        // It would take the place of a dropped input or temporary, if the graph had let that go.
        let _bystander = Tensor::full([2], 99.0f32)?;
        input.copy_from_host(&[1, round, 2, 7])?;
        stream.launch_graph(&step)?;
        let expected = [7.5, f32::from(round) + 0.5, -1.0, 2.0, round.into(), -1.0];
        assert_eq!(output.to_vec()?, expected.map(f16::from_f32));
        let now = memory_status()?.allocated;
        assert!(now <= *allocated.get_or_insert(now));
    }
    Ok(())
}

fn a_capture_runs_nothing_and_refuses_the_host() -> Outcome {
    let mut tensor = Tensor::full([2, 2], 1u8)?;
    capture(|| tensor.index_axis_mut(1, 0)?.fill(2))?;
    assert_err!(
        capture(|| tensor.flip(0)?.to_vec()),
        Error::Capturing { .. }
    );
    assert_err!(
        capture(|| tensor.flip_mut(0)?.copy_from_host(&[3; 4])),
        Error::Capturing { .. }
    );
    assert_err!(
        capture(|| Tensor::from_host(&[1], [1])),
        Error::Capturing { .. }
    );
    assert_eq!(tensor.to_vec()?, [1; 4]);
    Ok(())
}

tests![
    tensors_and_views_are_launch_arguments,
    isolated ordinary_tensor_code_replays_with_steady_memory,
    a_capture_runs_nothing_and_refuses_the_host,
];
