//! ndarray as the judge of what a view holds.

use cuda_tensor::{Element, Slice, Tensor, TensorView, TensorViewMut};
use cuda_tests::{Outcome, assert_same, random};
use ndarray::{ArrayBase, ArrayD, Axis, IxDyn, RawData, SliceInfoElem};

/// A tensor of random bits, and the same on the host.
pub(super) fn twins<T: Element>(
    shape: &[usize],
    seed: u64,
) -> anyhow::Result<(Tensor<T>, ArrayD<T>)> {
    let data = random(shape.iter().product(), seed);
    Ok((
        Tensor::from_host(&data, shape)?,
        ArrayD::from_shape_vec(shape, data)?,
    ))
}

pub(super) fn row_major<'a, T: Element>(elements: impl IntoIterator<Item = &'a T>) -> Vec<T> {
    elements.into_iter().copied().collect()
}

/// One link in a chain of views.
#[derive(Clone, Debug)]
pub(super) enum Step {
    Slice(Vec<Slice>),
    Permute(Vec<usize>),
    Transpose(usize, usize),
    Flip(usize),
    Index(usize, usize),
    Unsqueeze(usize),
    Squeeze,
    /// The axis, where to split it, and whether to keep the second part.
    Split(usize, usize, bool),
}

macro_rules! apply {
    ($step:expr, $view:expr, $split:ident) => {
        Ok(match *$step {
            Step::Slice(ref slices) => $view.into_slice(slices)?,
            Step::Permute(ref axes) => $view.into_permuted(axes)?,
            Step::Transpose(first, second) => $view.into_transposed(first, second)?,
            Step::Flip(axis) => $view.into_flipped(axis)?,
            Step::Index(axis, index) => $view.into_index_axis(axis, index)?,
            Step::Unsqueeze(axis) => $view.into_unsqueezed(axis)?,
            Step::Squeeze => $view.into_squeezed(),
            Step::Split(axis, index, false) => $view.$split(axis, index)?.0,
            Step::Split(axis, index, true) => $view.$split(axis, index)?.1,
        })
    };
}

impl Step {
    pub(super) fn view<'a, T: Element>(
        &self,
        view: TensorView<'a, T>,
    ) -> cuda_tensor::Result<TensorView<'a, T>> {
        apply!(self, view, split_at)
    }

    pub(super) fn view_mut<'a, T: Element>(
        &self,
        view: TensorViewMut<'a, T>,
    ) -> cuda_tensor::Result<TensorViewMut<'a, T>> {
        apply!(self, view, into_split_at)
    }

    pub(super) fn array<S: RawData>(&self, mut array: ArrayBase<S, IxDyn>) -> ArrayBase<S, IxDyn> {
        match *self {
            Self::Slice(ref slices) => {
                let elements = slices.iter().map(|slice| match *slice {
                    Slice::Range { start, end, step } => SliceInfoElem::Slice { start, end, step },
                    Slice::Index(index) => SliceInfoElem::Index(index),
                    _ => SliceInfoElem::NewAxis,
                });
                return array.slice_move(&elements.collect::<Vec<_>>()[..]);
            }
            Self::Permute(ref axes) => return array.permuted_axes(&axes[..]),
            Self::Transpose(first, second) => array.swap_axes(first, second),
            Self::Flip(axis) => array.invert_axis(Axis(axis)),
            Self::Index(axis, index) => array.index_axis_inplace(Axis(axis), index),
            Self::Unsqueeze(axis) => array.insert_axis_inplace(Axis(axis)),
            Self::Squeeze => {
                while let Some(axis) = array.shape().iter().position(|&len| len == 1) {
                    array.index_axis_inplace(Axis(axis), 0);
                }
            }
            Self::Split(axis, index, false) => {
                array.slice_axis_inplace(Axis(axis), (..index).into())
            }
            Self::Split(axis, index, true) => {
                array.slice_axis_inplace(Axis(axis), (index..).into())
            }
        }
        array
    }
}

/// Reads through a chain of views, then fills and uploads through it, and compares all with ndarray.
pub(super) fn check_chain<T: Element>(shape: &[usize], steps: &[Step]) -> Outcome {
    let (mut tensor, mut array) = twins::<T>(shape, 1)?;
    let view = steps
        .iter()
        .try_fold(tensor.view(), |view, step| step.view(view))?;
    let expected = steps
        .iter()
        .fold(array.view(), |array, step| step.array(array));
    assert_eq!(view.shape(), expected.shape());
    assert_eq!(view.is_contiguous(), expected.is_standard_layout());
    assert_same(&view.to_vec()?, &row_major(&expected));

    let (data, value) = (random::<T>(view.len(), 2), random::<T>(1, 3)[0]);
    for fills in [true, false] {
        let mut view = steps
            .iter()
            .try_fold(tensor.view_mut(), |view, step| step.view_mut(view))?;
        let mut expected = steps
            .iter()
            .fold(array.view_mut(), |array, step| step.array(array));
        if fills {
            view.fill(value)?;
            expected.fill(value);
        } else {
            view.copy_from_host(&data)?;
            expected
                .iter_mut()
                .zip(&data)
                .for_each(|(place, new)| *place = *new);
        }
        assert_same(&tensor.to_vec()?, &row_major(&array));
    }
    Ok(())
}

/// As [`check_chain`], for each width of element.
pub(super) fn check_widths(shape: &[usize], steps: &[Step]) -> Outcome {
    // Shown only if the test fails.
    println!("{shape:?} {steps:?}");
    check_chain::<u8>(shape, steps)?;
    check_chain::<u16>(shape, steps)?;
    check_chain::<u32>(shape, steps)?;
    check_chain::<u64>(shape, steps)
}
