//! The memory that the cases share, our side of each, and the check of its result.

use anyhow::{Result, bail, ensure};
use cuda_driver::{DeviceBuffer, Stream};
use cuda_tensor::{DType, DynView, DynViewMut, Element, Tensor, bf16, concat, f16, stack};

use super::case::{self, Case};
use super::cases::MOST_BYTES;
use crate::measure::timed;
use crate::raw;

/// Queues a case's work once.
pub(super) type Work<'a> = &'a mut dyn FnMut() -> cuda_tensor::Result<()>;

pub(super) struct Arena {
    data: Vec<u8>,
    src: DeviceBuffer<u8>,
    dst: DeviceBuffer<u8>,
}

impl Arena {
    pub(super) fn new() -> Result<Self> {
        let stream = cuda_tensor::current_stream()?;
        let data = cuda_tests::random(MOST_BYTES, 1);
        Ok(Self {
            src: stream.alloc_from_host(&data)?,
            dst: stream.alloc(MOST_BYTES)?,
            data,
        })
    }

    /// Times the driver's copy for this many bytes read plus written. It overwrites the result.
    pub(super) fn plain_copy(&self) -> Result<impl Fn(usize, usize) -> Result<f64> + use<>> {
        let stream = cuda_tensor::current_stream()?;
        let (to, from) = (self.dst.as_raw(), self.src.as_raw());
        Ok(move |traffic: usize, repeats| {
            ensure!(traffic / 2 <= MOST_BYTES, "the case is too large");
            // SAFETY: the jobs keep the arena meanwhile, and all its work is on this stream.
            let copy =
                || unsafe { raw!(cu_memcpy_dtod_async(to, from, traffic / 2, stream.as_raw())) };
            stream
                .context()
                .with_current(|| repeated(&stream, repeats, copy))?
        })
    }

    /// Gives `measure` the case's work and its bytes read plus written, and then checks the result.
    pub(super) fn run<R>(
        &mut self,
        case: &Case,
        measure: impl FnOnce(Work<'_>, usize) -> Result<R>,
    ) -> Result<R> {
        if case.step("cat").or(case.step("stack")).is_some() {
            return match case.from {
                DType::U8 => self.join::<u8, R>(case, measure),
                DType::BF16 => self.join::<bf16, R>(case, measure),
                _ => self.join::<f32, R>(case, measure),
            };
        }
        if let Some(numbers) = case.step("fill") {
            let mut bytes = self.dst.slice_mut(..case.source_bytes())?;
            let whole = DynViewMut::from_buffer(case.from, &mut bytes, &case.shape)?;
            let mut view = whole.into_slice_axis(numbers[0], case::slice(numbers))?;
            let traffic = view.bytes();
            let mut fill = || match case.from {
                DType::U8 => view.fill(1u8),
                _ => view.fill(1f32),
            };
            let measured = measure(&mut fill, traffic)?;
            check(&view.as_dyn(), |_| Ok(1.0))?;
            return Ok(measured);
        }

        let bytes = self.src.slice(..case.source_bytes())?;
        let src = case.view(DynView::from_buffer(case.from, &bytes, &case.shape)?)?;
        let pad = case.step("pad").map_or(0, |numbers| numbers[0]);
        let mut shape = src.shape().to_vec();
        let last = shape.len() - 1;
        shape[last] += 2 * pad;
        let mut bytes = self
            .dst
            .slice_mut(..shape.iter().product::<usize>() * case.to.size())?;
        let padded = DynViewMut::from_buffer(case.to, &mut bytes, &shape)?;
        let mut dst = padded.into_slice_axis(last, pad..shape[last] - pad)?;
        let traffic = src.bytes() + dst.bytes();
        let measured = measure(&mut || dst.cast_from(&src), traffic)?;
        check(&dst.as_dyn(), |index| {
            let steps = index.iter().zip(src.strides());
            let position = steps.fold(src.offset() as isize, |sum, (&at, stride)| {
                sum + at as isize * stride
            });
            value(
                case.from,
                &self.data[position as usize * case.from.size()..],
            )
        })?;
        Ok(measured)
    }

    fn join<T: Element, R>(
        &self,
        case: &Case,
        measure: impl FnOnce(Work<'_>, usize) -> Result<R>,
    ) -> Result<R> {
        let stacks = case.step("stack").is_some();
        let Some(&[axis, count]) = case.step("cat").or(case.step("stack")) else {
            bail!("a join has an axis and a count");
        };
        let unevenness = case.step("uneven").map_or(1, |numbers| numbers[0]);
        let data = |part: usize| &self.data[part * case.source_bytes()..];
        let part = |part: usize| {
            let mut shape = case.shape.clone();
            shape[axis % case.shape.len()] -= part % unevenness;
            let bytes = &data(part)[..shape.iter().product::<usize>() * size_of::<T>()];
            Tensor::<T>::from_host(bytemuck::cast_slice(bytes), shape)
        };
        let parts = (0..count).map(part).collect::<Result<Vec<_>, _>>()?;
        let join = || {
            if stacks {
                stack(axis, &parts)
            } else {
                concat(axis, &parts)
            }
        };
        let joined = join()?;
        check(&joined.as_dyn(), |index| {
            let mut index = index.to_vec();
            let mut part = if stacks { index.remove(axis) } else { 0 };
            while !stacks && index[axis] >= parts[part].shape()[axis] {
                index[axis] -= parts[part].shape()[axis];
                part += 1;
            }
            let steps = index.iter().zip(parts[part].strides());
            let position: usize = steps.map(|(&at, &stride)| at * stride as usize).sum();
            value(case.from, &data(part)[position * size_of::<T>()..])
        })?;
        measure(&mut || join().map(drop), 2 * joined.bytes())
    }
}

/// The seconds of `repeats` runs, until the stream has finished.
pub(super) fn repeated(
    stream: &Stream,
    repeats: usize,
    mut work: impl FnMut() -> Result<()>,
) -> Result<f64> {
    // The first run after PyTorch's turn pays for the switch between processes.
    work()?;
    stream.synchronize()?;
    timed(|| {
        (0..repeats).try_for_each(|_| work())?;
        Ok(stream.synchronize()?)
    })
}

/// The element that `bytes` start with.
fn value(dtype: DType, bytes: &[u8]) -> Result<f32> {
    let bytes = &bytes[..dtype.size()];
    Ok(match dtype {
        DType::U8 => bytes[0].into(),
        DType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).into(),
        DType::BF16 => bytemuck::pod_read_unaligned::<bf16>(bytes).into(),
        DType::F32 => bytemuck::pod_read_unaligned(bytes),
        _ => bail!("no case has {dtype}"),
    })
}

/// Compares stretches of `result`, both ends among them, with the source's value at each index.
fn check(result: &DynView<'_>, source: impl Fn(&[usize]) -> Result<f32>) -> Result<()> {
    let (dtype, len) = (result.dtype(), result.len());
    let flat = result.contiguous()?.into_reshaped([len])?;
    let stretch = len.min(2000);
    for start in (0..=16).map(|part| (len - stretch) * part / 16) {
        let bytes = flat.slice_axis(0, start..start + stretch)?.to_bytes()?;
        for (number, found) in (start..).zip(bytes.chunks(dtype.size())) {
            let (mut index, mut rest) = (result.shape().to_vec(), number);
            for len in index.iter_mut().rev() {
                (*len, rest) = (rest % *len, rest / *len);
            }
            let exact = source(&index)?;
            let expected = match dtype {
                DType::U8 => (exact as u8).into(),
                DType::F16 => f16::from_f32(exact).into(),
                DType::BF16 => bf16::from_f32(exact).into(),
                _ => exact,
            };
            let found = value(dtype, found)?;
            let is_right =
                found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan();
            ensure!(
                is_right,
                "element {index:?} of {result:?} is {found}, not {expected}"
            );
        }
    }
    Ok(())
}
