//! `concat` and `stack`, against ndarray.

use cuda_tensor::{
    DType, DynTensor, Element, Error, Tensor, capture, concat, current_stream, stack,
};
use cuda_tests::{Outcome, assert_err, assert_same, random, tests};
use fastrand::Rng;
use ndarray::Axis;

use super::model::{Window, for_seeds, launches, random_shape, row_major, twins};

/// The parts are alike in half of the cases, and else each has its own length and layout.
fn check_joins<T: Element>(shape: &[usize], rng: &mut Rng) -> Outcome {
    let axis = rng.usize(..shape.len());
    let common_seed = rng.bool().then(|| rng.u64(..));
    let is_even = common_seed.is_some() || rng.bool();
    let mut parts = Vec::new();
    for _ in 0..rng.usize(1..7) {
        let mut shape = shape.to_vec();
        if !is_even {
            shape[axis] = rng.usize(..=shape[axis]);
        }
        let mut part = Window::<T>::random(
            &shape,
            &mut Rng::with_seed(common_seed.unwrap_or(rng.u64(..))),
        )?;
        part.randomize(rng.u64(..))?;
        parts.push(part);
    }
    let views = parts
        .iter()
        .map(Window::view)
        .collect::<Result<Vec<_>, _>>()?;
    let arrays = Vec::from_iter(parts.iter().map(Window::array));

    let mut results = vec![(
        concat(axis, &views)?,
        ndarray::concatenate(Axis(axis), &arrays)?,
    )];
    if is_even {
        let axis = rng.usize(..=shape.len());
        results.push((stack(axis, &views)?, ndarray::stack(Axis(axis), &arrays)?));
    }
    for (found, expected) in results {
        assert_eq!(found.shape(), expected.shape());
        assert_same(&found.to_vec()?, &row_major(&expected));
    }
    Ok(())
}

fn check_any_width(len: usize, rng: &mut Rng) -> Outcome {
    let checks = [
        check_joins::<u8>,
        check_joins::<i16>,
        check_joins::<f32>,
        check_joins::<u64>,
    ];
    checks[rng.usize(..4)](&random_shape(len, rng), rng)
}

fn small_random_views_join_as_ndarray_does() -> Outcome {
    for_seeds(200, |rng| check_any_width(rng.usize(1..300), rng))
}

fn large_random_views_join_as_ndarray_does() -> Outcome {
    for_seeds(12, |rng| check_any_width(rng.usize(10_000..30_000), rng))
}

/// A tensor that is cut into parts and joined again keeps its bytes.
fn untyped_tensors_of_every_type_join() -> Outcome {
    for &dtype in DType::ALL {
        let whole = DynTensor::from_bytes(dtype, &random(24 * dtype.size(), 1), [4, 6])?;
        for view in [whole.as_dyn(), whole.transpose(0, 1)?] {
            let expected = view.to_bytes()?;
            for (axis, count) in [(0, 2), (1, 2), (0, 3), (1, 4)] {
                let joined = DynTensor::concat(axis, &view.chunk(axis, count)?)?;
                assert_eq!((joined.dtype(), joined.shape()), (dtype, view.shape()));
                assert_same(&joined.to_bytes()?, &expected);
            }
            let columns = (0..view.shape()[1]).map(|index| view.index_axis(1, index));
            let stacked = DynTensor::stack(1, &columns.collect::<Result<Vec<_>, _>>()?)?;
            assert_eq!(stacked.shape(), view.shape());
            assert_same(&stacked.to_bytes()?, &expected);
        }
    }
    let bytes = DynTensor::zeros(DType::U8, [2])?;
    let words = DynTensor::zeros(DType::U32, [2])?;
    let mixed = DynTensor::concat(0, [&words, &bytes]);
    assert_err!(mixed, Error::TypeMismatch { .. });
    let none = DynTensor::stack(0, [&bytes; 0]);
    assert_err!(none, Error::InvalidArgument { .. });
    Ok(())
}

fn wide_elements_join_with_all_eight_axes() -> Outcome {
    let shape = [100, 2, 2, 2, 2, 2, 2, 4];
    let bytes = random(3 * shape.iter().product::<usize>(), 1);
    let whole = DynTensor::from_bytes(DType::F6E2M3X4, &bytes, shape)?;
    let reversed = whole.permute([7, 6, 5, 4, 3, 2, 1, 0])?;
    let joined = DynTensor::concat(0, &reversed.chunk(0, 2)?)?;
    assert_same(&joined.to_bytes()?, &reversed.to_bytes()?);
    Ok(())
}

fn a_thousand_parts_join_in_one_launch() -> Outcome {
    for (axis, unevenness) in [(0, 1), (1, 1), (0, 3), (1, 3)] {
        let part = |index: usize| {
            let mut shape = [3, 4];
            shape[axis] += index % unevenness;
            twins::<u16>(&shape, index as u64)
        };
        let (tensors, arrays): (Vec<_>, Vec<_>) = (0..1000).map(part).collect::<Result<_, _>>()?;
        let before = launches();
        let joined = concat(axis, &tensors)?;
        assert_eq!(launches() - before, 1);
        let arrays = Vec::from_iter(arrays.iter().map(|array| array.view()));
        assert_same(
            &joined.to_vec()?,
            &row_major(&ndarray::concatenate(Axis(axis), &arrays)?),
        );
    }
    Ok(())
}

fn a_captured_join_of_many_parts_reads_them_at_each_replay() -> Outcome {
    for count in [1000, 300] {
        let mut whole = Tensor::<u32>::zeros([2000])?;
        let (graph, joined) = capture(|| concat(0, &whole.chunk(0, count)?))?;
        let data = random(2000, 1);
        whole.copy_from_host(&data)?;
        current_stream()?.launch_graph(&graph.instantiate()?)?;
        assert_same(&joined.to_vec()?, &data);
    }
    Ok(())
}

tests![
    small_random_views_join_as_ndarray_does,
    large_random_views_join_as_ndarray_does,
    untyped_tensors_of_every_type_join,
    wide_elements_join_with_all_eight_axes,
    isolated a_thousand_parts_join_in_one_launch,
    a_captured_join_of_many_parts_reads_them_at_each_replay,
];
