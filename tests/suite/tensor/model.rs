//! ndarray as the judge of what a view holds.

use cuda_sys::{CUdevice_attribute, Export};
use cuda_tensor::{Element, Slice, Tensor, TensorView, TensorViewMut};
use cuda_tests::{Outcome, assert_same, calls, random};
use fastrand::Rng;
use ndarray::{ArrayBase, ArrayD, ArrayViewD, ArrayViewMutD, Axis, IxDyn, RawData, SliceInfoElem};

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

/// The kernels that this process has launched.
pub(super) fn launches() -> usize {
    calls(Export::cu_launch_kernel) + calls(Export::cu_launch_kernel_ex)
}

/// Gives the emulated device one multiprocessor, so that small tensors take the kernels of large ones.
pub(super) fn shrink_device() {
    let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
    cuda_tests::emulator().set_attribute(attribute, 1);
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

/// A view of a larger tensor, with the same on the host.
pub(super) struct Window<T: Element> {
    tensor: Tensor<T>,
    array: ArrayD<T>,
    steps: [Step; 2],
}

impl<T: Element> Window<T> {
    /// Of this shape, with its axes in any order and direction, and with margins and gaps.
    pub(super) fn random(shape: &[usize], rng: &mut Rng) -> anyhow::Result<Self> {
        // The fast paths need views that are plain in most ways.
        let rarity = [2, 4, 16][rng.usize(..3)];
        let mut axes = Vec::from_iter(0..shape.len());
        if rng.u8(..rarity) < 2 {
            rng.shuffle(&mut axes);
        }
        let mut whole = vec![0; shape.len()];
        let mut slices = vec![Slice::NewAxis; shape.len()];
        for (&len, &axis) in shape.iter().zip(&axes) {
            let mut rarely = |most| {
                if rng.u8(..rarity) == 0 {
                    rng.usize(..=most)
                } else {
                    0
                }
            };
            let start = rarely(3);
            let step = 1 + rarely(1);
            let end = start + len * step;
            whole[axis] = end + rarely(3);
            slices[axis] = (start..end, [1, -1][rarely(1)] * step as isize).into();
        }
        Self::new(&whole, &slices, &axes, rng.u64(..))
    }

    /// The slices of a tensor of shape `whole`, permuted.
    pub(super) fn new(
        whole: &[usize],
        slices: &[Slice],
        axes: &[usize],
        seed: u64,
    ) -> anyhow::Result<Self> {
        let (tensor, array) = twins(whole, seed)?;
        let steps = [Step::Slice(slices.to_vec()), Step::Permute(axes.to_vec())];
        // Shown only if the test fails.
        println!("{} {whole:?} {steps:?}", T::DTYPE);
        Ok(Self {
            tensor,
            array,
            steps,
        })
    }

    pub(super) fn randomize(&mut self, seed: u64) -> Outcome {
        (self.tensor, self.array) = twins(self.array.shape(), seed)?;
        Ok(())
    }

    pub(super) fn view(&self) -> cuda_tensor::Result<TensorView<'_, T>> {
        self.steps
            .iter()
            .try_fold(self.tensor.view(), |view, step| step.view(view))
    }

    pub(super) fn view_mut(&mut self) -> cuda_tensor::Result<TensorViewMut<'_, T>> {
        self.steps
            .iter()
            .try_fold(self.tensor.view_mut(), |view, step| step.view_mut(view))
    }

    pub(super) fn array(&self) -> ArrayViewD<'_, T> {
        self.steps
            .iter()
            .fold(self.array.view(), |array, step| step.array(array))
    }

    pub(super) fn array_mut(&mut self) -> ArrayViewMutD<'_, T> {
        self.steps
            .iter()
            .fold(self.array.view_mut(), |array, step| step.array(array))
    }

    /// Compares all of the tensor with the host's, so also what lies outside the view.
    #[track_caller]
    pub(super) fn check(&self) -> Outcome {
        assert_same(&self.tensor.to_vec()?, &row_major(&self.array));
        Ok(())
    }
}

/// A shape of 1 to 5 axes and about `len` elements. Short axes are as likely as long ones.
pub(super) fn random_shape(len: usize, rng: &mut Rng) -> Vec<usize> {
    let weights = Vec::from_iter((0..rng.usize(1..=5)).map(|_| 0.05 + rng.f64().powi(2)));
    let total: f64 = weights.iter().sum();
    let round = [1, 1, 4, 16][rng.usize(..4)];
    let side = |weight: &f64| match (len as f64).powf(weight / total).round() as usize {
        side if side > round => side.next_multiple_of(round),
        side => side,
    };
    weights.iter().map(side).collect()
}

/// Runs `check` with `count` seeds, and on a GPU with many more.
pub(super) fn for_seeds(count: u64, check: impl Fn(&mut Rng) -> Outcome) -> Outcome {
    let is_quick = cuda_tests::on_gpu() && cuda_tests::require_no_sanitizer("").is_ok();
    (0..count * if is_quick { 10 } else { 1 }).try_for_each(|seed| {
        println!("seed {seed}");
        check(&mut Rng::with_seed(seed))
    })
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
