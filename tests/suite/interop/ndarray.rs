//! Arrays of every layout.

use cuda_tensor::{Error, Tensor};
use cuda_tests::*;
use ndarray::{Array, Array3, ArrayViewMutD, arr0, array, s};

type Layout = fn(&mut Array3<i32>) -> ArrayViewMutD<'_, i32>;

const LAYOUTS: [Layout; 7] = [
    |a| a.view_mut().into_dyn(),
    |a| a.view_mut().reversed_axes().into_dyn(),
    |a| {
        a.slice_mut(s![..;-1, .., ..;-1])
            .permuted_axes([1, 2, 0])
            .into_dyn()
    },
    |a| a.slice_mut(s![1..2, ..;-1, ..]).into_dyn(),
    |a| a.slice_mut(s![1.., ..;2, ..;-3]).into_dyn(),
    |a| a.slice_mut(s![1, 2, 3]).into_dyn(),
    |a| a.slice_mut(s![.., ..0, ..;-1]).into_dyn(),
];

fn counting() -> Array3<i32> {
    Array::from_shape_fn((3, 4, 5), |(i, j, k)| (100 * i + 10 * j + k) as i32)
}

fn arrays_of_any_layout_go_to_the_device() -> Outcome {
    for layout in LAYOUTS {
        let mut whole = counting();
        let array = layout(&mut whole);
        let tensor = Tensor::from_ndarray(&array)?;
        assert!(tensor.is_contiguous());
        assert_eq!(tensor.to_vec()?, Vec::from_iter(array.iter().copied()));
        assert_eq!(tensor.to_ndarray()?, array);
    }
    let row = array![1u8, 2];
    let broadcast = row.broadcast((2, 2)).expect("the shapes fit");
    assert_eq!(Tensor::from_ndarray(&broadcast)?.to_vec()?, [1, 2, 1, 2]);
    assert_eq!(Tensor::from_ndarray(&arr0(1.5))?.rank(), 0);
    Ok(())
}

fn arrays_of_any_layout_are_written_and_nothing_around_them() -> Outcome {
    for layout in LAYOUTS {
        let (mut found, mut expected) = (counting(), counting());
        layout(&mut expected).mapv_inplace(|value| -value - 1);
        Tensor::from_ndarray(&layout(&mut expected))?.copy_to_ndarray(&mut layout(&mut found))?;
        assert_eq!(found, expected);
    }
    Ok(())
}

fn another_shape_is_refused_with_nothing_written() -> Outcome {
    let (mut tensor, mut array) = (Tensor::full([3, 2], 7)?, array![[1, 2, 3], [4, 5, 6]]);
    assert_err!(
        tensor.copy_from_ndarray(&array),
        Error::ShapeMismatch { .. }
    );
    assert_err!(
        tensor.copy_to_ndarray(&mut array),
        Error::ShapeMismatch { .. }
    );
    assert_eq!((tensor.to_vec()?, array.sum()), (vec![7; 6], 21));
    Ok(())
}

tests![
    arrays_of_any_layout_go_to_the_device,
    arrays_of_any_layout_are_written_and_nothing_around_them,
    another_shape_is_refused_with_nothing_written,
];
