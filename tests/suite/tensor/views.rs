//! Random chains of views, against ndarray.

use cuda_tensor::Slice;
use cuda_tests::{Outcome, assert_same, tests};
use fastrand::Rng;
use ndarray::ArrayD;
use proptest::collection::vec;
use proptest::prelude::any;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestRng, TestRunner};

use super::model::{Step, check_chain, row_major, twins};

fn random_slice(len: usize, rng: &mut Rng) -> Slice {
    let len = len as isize;
    // Either way of counting: from the start, or from the end.
    let spelt = |position: isize, rng: &mut Rng| {
        position - if position < len && rng.bool() { len } else { 0 }
    };
    if len > 0 && rng.u8(..6) == 0 {
        return Slice::Index(spelt(rng.isize(0..len), rng));
    }
    let (start, end) = (rng.isize(0..=len / 3), rng.isize(len / 2..=len));
    Slice::Range {
        start: spelt(start, rng),
        end: rng.bool().then(|| spelt(end, rng)),
        step: [1, 1, 1, -1, 2, -2, 3][rng.usize(..7)],
    }
}

fn random_step(shape: &[usize], rng: &mut Rng) -> Step {
    let rank = shape.len();
    let axis = rng.usize(..rank.max(1));
    match rng.u8(..10) {
        _ if rank == 0 => Step::Unsqueeze(0),
        0 if rank < 8 => Step::Unsqueeze(rng.usize(..=rank)),
        1 if shape[axis] > 0 => Step::Index(axis, rng.usize(..shape[axis])),
        2 => Step::Squeeze,
        3 => Step::Flip(axis),
        4 => Step::Transpose(axis, rng.usize(..rank)),
        5 => Step::Split(axis, rng.usize(..=shape[axis]), rng.bool()),
        6 | 7 => {
            let mut axes: Vec<_> = (0..rank).collect();
            rng.shuffle(&mut axes);
            Step::Permute(axes)
        }
        _ => {
            let mut slices: Vec<_> = shape.iter().map(|&len| random_slice(len, rng)).collect();
            if rank < 8 && rng.u8(..4) == 0 {
                slices.insert(axis, Slice::NewAxis);
            }
            Step::Slice(slices)
        }
    }
}

/// Runs `check` on shapes of this rank and lengths, each with a chain of up to five steps.
fn for_chains(
    cases: u32,
    rank: std::ops::Range<usize>,
    lens: std::ops::Range<usize>,
    check: impl Fn(&[usize], &[Step], &mut Rng) -> Outcome,
) -> Outcome {
    let config = Config {
        cases,
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let inputs = (vec(lens, rank), vec(any::<u64>(), 0..6), any::<u64>());
    Ok(runner.run(&inputs, |(shape, seeds, seed)| {
        let (mut array, mut steps) = (ArrayD::from_elem(&shape[..], ()), Vec::new());
        for seed in seeds {
            let step = random_step(array.shape(), &mut Rng::with_seed(seed));
            array = step.array(array);
            steps.push(step);
        }
        check(&shape, &steps, &mut Rng::with_seed(seed))
            .map_err(|error| TestCaseError::fail(format!("{steps:?}: {error}")))
    })?)
}

fn check_any_width(shape: &[usize], steps: &[Step], rng: &mut Rng) -> Outcome {
    let checks = [
        check_chain::<u8>,
        check_chain::<i16>,
        check_chain::<f32>,
        check_chain::<u64>,
    ];
    checks[rng.usize(..4)](shape, steps)
}

fn chains_of_any_rank_read_and_write_as_ndarray_does() -> Outcome {
    for_chains(400, 0..5, 0..9, check_any_width)?;
    for_chains(60, 5..9, 1..5, check_any_width)
}

fn chains_on_larger_tensors_read_and_write_as_ndarray_does() -> Outcome {
    for_chains(15, 2..3, 150..330, check_any_width)?;
    for_chains(15, 3..4, 20..60, check_any_width)
}

fn broadcasts_match_ndarray() -> Outcome {
    for_chains(200, 0..4, 1..5, |shape, steps, rng| {
        let (tensor, array) = twins::<u16>(shape, 1)?;
        let view = steps
            .iter()
            .try_fold(tensor.view(), |view, step| step.view(view))?;
        let array = steps.iter().fold(array, |array, step| step.array(array));
        let mut wide = vec![2; rng.usize(..2).min(8 - view.rank())];
        for &len in view.shape() {
            wide.push(if len == 1 || rng.u8(..8) == 0 {
                rng.usize(..4)
            } else {
                len
            });
        }
        match (view.broadcast(&wide), array.broadcast(&wide[..])) {
            (Ok(view), Some(array)) => assert_same(&view.to_vec()?, &row_major(array)),
            (view, array) => assert_eq!(view.is_ok(), array.is_some()),
        }
        Ok(())
    })
}

fn a_reshape_is_a_view_whenever_strides_can_express_it() -> Outcome {
    for_chains(400, 1..5, 1..7, |shape, steps, rng| {
        // Each element is its own position, so the values show whether strides exist.
        let positions: Vec<i32> = (0..shape.iter().product::<usize>() as i32).collect();
        let tensor = cuda_tensor::Tensor::from_host(&positions, shape)?;
        let view = steps
            .iter()
            .try_fold(tensor.view(), |view, step| step.view(view))?;
        let (values, mut new_shape) = (view.to_vec()?, vec![view.len()]);
        for factor in (0..3).map(|_| rng.usize(1..7)) {
            if new_shape[0].is_multiple_of(factor) {
                new_shape[0] /= factor;
                new_shape.insert(1, factor);
            }
        }
        let expected = ArrayD::from_shape_vec(&new_shape[..], values.clone())?;
        let is_even = |axis| {
            let windows = expected.axis_windows(ndarray::Axis(axis), 2).into_iter();
            let steps = windows.flat_map(|pair| {
                &pair.index_axis(ndarray::Axis(axis), 1) - &pair.index_axis(ndarray::Axis(axis), 0)
            });
            steps.collect::<std::collections::HashSet<_>>().len() <= 1
        };
        let exists = values.is_empty()
            || (0..new_shape.len())
                .filter(|&axis| new_shape[axis] > 1)
                .all(is_even);
        let reshaped = view.reshape(&new_shape);
        assert_eq!(reshaped.is_ok(), exists, "{view:?} as {new_shape:?}");
        if let Ok(reshaped) = reshaped {
            assert_eq!(
                (reshaped.shape(), reshaped.to_vec()?),
                (&new_shape[..], values)
            );
        }
        Ok(())
    })
}

tests![
    chains_of_any_rank_read_and_write_as_ndarray_does,
    chains_on_larger_tensors_read_and_write_as_ndarray_does,
    broadcasts_match_ndarray,
    a_reshape_is_a_view_whenever_strides_can_express_it,
];
