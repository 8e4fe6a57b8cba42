//! Splitting tensors, and joining them.

use cuda_tensor::{Error, Slice, Tensor, concat, s, stack};
use cuda_tests::{Outcome, assert_err, assert_same, tests};
use ndarray::Axis;

use super::model::{row_major, twins};

fn the_slice_macro_takes_every_kind_of_range() -> Outcome {
    let tensor = Tensor::from_host(&[0, 1, 2, 3, 4, 5], [6])?;
    let (from, step) = (2usize, 2usize);
    assert_eq!(tensor.slice(s![from..;step])?.to_vec()?, [2, 4]);
    assert_eq!(tensor.slice(s![1..=3])?.to_vec()?, [1, 2, 3]);
    assert_eq!(tensor.slice(s![-2..=-1])?.to_vec()?, [4, 5]);
    assert_eq!(tensor.slice(s![..=-5])?.to_vec()?, [0, 1]);
    assert_eq!(tensor.slice(s![..4;-3])?.to_vec()?, [3, 0]);
    assert_eq!(tensor.slice(s![4..2])?.shape(), [0]);
    assert_eq!(tensor.slice(s![Slice::NewAxis, -1])?.shape(), [1]);
    assert_eq!(tensor.slice(s![])?.shape(), [6]);
    Ok(())
}

fn chunks_differ_by_at_most_one() -> Outcome {
    let tensor = Tensor::from_host(&[0, 1, 2, 3, 4, 5, 6], [7])?;
    let values = |count| -> cuda_tensor::Result<Vec<_>> {
        tensor
            .chunk(0, count)?
            .iter()
            .map(|chunk| chunk.to_vec())
            .collect()
    };
    assert_eq!(values(3)?, [&[0, 1, 2][..], &[3, 4], &[5, 6]]);
    assert_eq!(values(usize::MAX)?.len(), 7);
    Ok(())
}

fn interleaved_mutable_parts_are_independent() -> Outcome {
    let mut tensor = Tensor::from_host(&[1, 2, 3, 4, 5, 6, 7, 8], [2, 4])?;
    let (mut left, right) = tensor.split_at_mut(1, 2)?;
    left.copy_from(&*right.flip(0)?)?;
    assert_eq!(tensor.to_vec()?, [7, 8, 3, 4, 3, 4, 7, 8]);

    let chunks = tensor.chunk_mut(1, 4)?;
    std::thread::scope(|scope| {
        for (value, mut chunk) in (0..).zip(chunks) {
            scope.spawn(move || chunk.fill(value).expect("a fill"));
        }
    });
    assert_eq!(tensor.to_vec()?, [0, 1, 2, 3, 0, 1, 2, 3]);
    Ok(())
}

fn concat_and_stack_match_ndarray() -> Outcome {
    let (tensor, array) = twins::<i16>(&[3, 3, 3], 1)?;
    let views = [tensor.view(), tensor.flip(1)?, tensor.transpose(0, 2)?];
    let arrays = [
        array.view(),
        array.slice(ndarray::s![.., ..;-1, ..]).into_dyn(),
        array.t(),
    ];
    for axis in 0..=3 {
        let (found, expected) = (stack(axis, &views)?, ndarray::stack(Axis(axis), &arrays)?);
        assert_eq!(found.shape(), expected.shape());
        assert_same(&found.to_vec()?, &row_major(&expected));
    }
    for axis in 0..3 {
        let (found, expected) = (
            concat(axis, &views)?,
            ndarray::concatenate(Axis(axis), &arrays)?,
        );
        assert_eq!(found.shape(), expected.shape());
        assert_same(&found.to_vec()?, &row_major(&expected));
        let rejoined = concat(axis, &tensor.split(axis, [1, 0, 2])?)?;
        assert_same(&rejoined.to_vec()?, &row_major(&array));
    }
    Ok(())
}

fn parts_that_do_not_fit_are_refused() -> Outcome {
    let (wide, tall, line) = (
        Tensor::<u8>::empty([2, 3])?,
        Tensor::empty([3, 2])?,
        Tensor::empty([2])?,
    );
    for result in [concat(0, &[&wide, &tall]), stack(0, &[&wide, &tall])] {
        let error = assert_err!(result, Error::ShapeMismatch { .. });
        assert_eq!(error.to_string(), "shape [3, 2] does not fit shape [2, 3]");
    }
    assert_err!(concat(1, &[&wide, &line]), Error::ShapeMismatch { .. });
    assert_err!(concat(2, &[&wide]), Error::InvalidArgument { .. });
    assert_err!(
        stack(0, &Vec::<Tensor<u8>>::new()),
        Error::InvalidArgument { .. }
    );
    Ok(())
}

fn into_contiguous_copies_only_where_it_must() -> Outcome {
    let tensor = Tensor::from_host(&[1, 2, 3, 4], [2, 2])?;
    let address = tensor.as_raw();
    let tensor = tensor.into_contiguous()?;
    assert_eq!(tensor.as_raw(), address);
    let turned = tensor.into_transposed(0, 1)?.into_contiguous()?;
    assert_eq!(turned.into_reshaped([4])?.into_vec()?, [1, 3, 2, 4]);
    Ok(())
}

tests![
    the_slice_macro_takes_every_kind_of_range,
    chunks_differ_by_at_most_one,
    interleaved_mutable_parts_are_independent,
    concat_and_stack_match_ndarray,
    parts_that_do_not_fit_are_refused,
    into_contiguous_copies_only_where_it_must,
];
