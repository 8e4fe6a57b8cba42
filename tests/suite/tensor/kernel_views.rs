//! Strided views as arguments of the user's kernels.

use cuda_driver::{Error, Function, LaunchConfig, Module};
use cuda_tensor::{KernelView, Tensor, TensorRef, current_stream, s};
use cuda_tests::*;

fn kernel(name: &str) -> cuda_driver::Result<Function> {
    Module::from_ptx(&context()?, include_str!("kernel_views.ptx"))?.function(name)
}

fn copy_in_order(to: &mut TensorRef<i32>, from: KernelView<'_>) -> cuda_driver::Result<()> {
    let config = LaunchConfig::for_elements(to.len());
    let arguments = (to.kernel_view_mut().with_rank(4), from.with_rank(4));
    // SAFETY: each caller gives as many elements of this type on both sides.
    unsafe { stream()?.launch(&kernel("copy_in_order")?, config, arguments) }
}

fn a_kernel_walks_any_view_in_row_major_order() -> Outcome {
    let source = Tensor::from_host(&(0..120).collect::<Vec<i32>>(), [2, 3, 4, 5])?;
    let row = source.slice(s![1, 2, 3, ..])?;
    let views = [
        source.view(),
        source.permute([3, 1, 0, 2])?,
        source.slice(s![.., 1..2, 1.., ..;-2])?,
        source.slice(s![1, 1, 1, 1])?,
        source.slice(s![.., 0..0, .., ..])?,
        row.broadcast([3, 5])?,
    ];
    for view in views {
        let mut copy = Tensor::<i32>::empty([view.len()])?;
        copy_in_order(&mut copy, view.kernel_view())?;
        assert_eq!(copy.to_vec()?, view.to_vec()?, "{view:?}");
        copy.fill(-1)?;
        copy_in_order(&mut copy, view.as_dyn().kernel_view())?;
        assert_eq!(copy.to_vec()?, view.to_vec()?, "{view:?}");
    }
    Ok(())
}

fn a_kernel_writes_by_index_and_leaves_the_rest() -> Outcome {
    let mut image = Tensor::<i32>::zeros([3, 4])?;
    let mut part = image.slice_mut(s![1.., ..;-2])?;
    let config = LaunchConfig::new(2, 2);
    // SAFETY: the launch has the view's shape.
    unsafe {
        stream()?.launch(
            &kernel("number")?,
            config,
            (part.as_dyn_mut().kernel_view_mut(),),
        )
    }?;
    assert_eq!(
        image.to_vec()?,
        [0, 0, 0, 0, 0, 101, 0, 100, 0, 201, 0, 200]
    );
    Ok(())
}

fn a_wrong_rank_is_an_error_before_the_launch() -> Outcome {
    let mut cube = Tensor::<i32>::zeros([1, 1, 1])?;
    let number = kernel("number")?;
    for (rank, reason) in [
        (3, "takes 40 bytes"),
        (2, "from 3 to 8"),
        (9, "from 3 to 8"),
    ] {
        let view = cube.kernel_view_mut().with_rank(rank);
        // SAFETY: it is refused.
        let launched =
            unsafe { current_stream()?.launch(&number, LaunchConfig::new(1, 1), (view,)) };
        assert_err!(launched, Error::InvalidArgument { reason: given } if given.contains(reason));
    }
    Ok(())
}

tests![
    a_kernel_walks_any_view_in_row_major_order,
    a_kernel_writes_by_index_and_leaves_the_rest,
    a_wrong_rank_is_an_error_before_the_launch,
];
