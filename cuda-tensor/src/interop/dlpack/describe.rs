//! Reads and checks another library's description of a tensor.

use std::slice;

use cuda_driver::Stream;

use super::ffi::{DLDataType, DLDevice, DLManagedTensorVersioned, DLTensor};
use crate::interop::foreign::Extent;
use crate::layout::Layout;
use crate::{DType, MAX_RANK, Result, invalid};

/// # Safety
/// `shape` and `strides` are null or point to `ndim` values each.
pub(super) unsafe fn describe(tensor: &DLTensor, flags: u64) -> Result<(DType, Extent)> {
    let dtype = dtype_of(tensor.dtype)?;
    if dtype.lanes() > 1 && flags & DLManagedTensorVersioned::IS_SUBBYTE_TYPE_PADDED != 0 {
        return Err(invalid(format!(
            "the DLPack tensor pads each value to a byte, and {dtype} is packed"
        )));
    }
    // SAFETY: the caller's promise.
    Ok((dtype, unsafe { extent_of(tensor, dtype) }?))
}

pub(super) fn ensure_on_device(device: DLDevice, stream: &Stream) -> Result<()> {
    let (id, ours) = (device.device_id, stream.device().ordinal());
    let place = match device.device_type {
        DLDevice::CUDA if usize::try_from(id) == Ok(ours) => return Ok(()),
        DLDevice::CUDA_MANAGED => return Ok(()),
        DLDevice::CUDA => format!("on device {id}"),
        DLDevice::CPU | DLDevice::CUDA_HOST => "in host memory".into(),
        other => format!("on a device of type {other}"),
    };
    Err(invalid(format!(
        "the DLPack tensor is {place}, and the stream is on CUDA device {ours}"
    )))
}

/// Packed floats come in groups, as from PyTorch, or as single values.
fn dtype_of(theirs: DLDataType) -> Result<DType> {
    let mut known = DType::ALL.iter().copied();
    let found = known.find(|&dtype| {
        let ours = DLDataType::from(dtype);
        theirs == ours || theirs == DLDataType { lanes: 1, ..ours }
    });
    found.ok_or_else(|| invalid(format!("the element type {theirs:?} is unsupported")))
}

/// # Safety
/// `shape` and `strides` are null or point to `ndim` values each.
unsafe fn extent_of(tensor: &DLTensor, dtype: DType) -> Result<Extent> {
    let ndim = tensor.ndim;
    let rank = usize::try_from(ndim).ok().filter(|&rank| rank <= MAX_RANK);
    let rank = rank.ok_or_else(|| {
        invalid(format!(
            "the DLPack tensor has {ndim} axes, not 0 to {MAX_RANK}"
        ))
    })?;
    let values = |pointer: *mut i64| match rank {
        0 => Some(&[][..]),
        // SAFETY: the caller's promise.
        _ => (!pointer.is_null()).then(|| unsafe { slice::from_raw_parts(pointer, rank) }),
    };
    let shape = values(tensor.shape).ok_or_else(|| invalid("the DLPack tensor has no shape"))?;
    let shape = &mut converted(shape, "shape", |len| len)?[..rank];
    let mut strides = [0; MAX_RANK];
    match values(tensor.strides) {
        // CuPy divides a negative byte stride as an unsigned number, which this undoes.
        Some(theirs) => {
            let size = dtype.alignment() as i64;
            strides = converted(theirs, "strides", |stride| {
                let bytes = stride.cast_unsigned().checked_mul(size as u64);
                bytes.map_or(stride, |bytes| bytes.cast_signed() / size)
            })?;
        }
        None => strides[..rank].copy_from_slice(Layout::row_major(shape, dtype.size())?.strides()),
    }
    let strides = &mut strides[..rank];
    if usize::from(tensor.dtype.lanes) != dtype.lanes() {
        count_in_groups(shape, strides, dtype)?;
    }
    // A null address stays null, and is refused unless there are no elements.
    let first = match tensor.data.addr() as u64 {
        0 => 0,
        data => data.saturating_add(tensor.byte_offset),
    };
    Extent::new(dtype, first, shape, strides)
}

/// Turns a layout that counts the values of a packed type into one that counts its elements.
fn count_in_groups(shape: &mut [usize], strides: &mut [isize], dtype: DType) -> Result<()> {
    let lanes = dtype.lanes();
    let refusal = invalid(format!(
        "shape {shape:?} with strides {strides:?} does not consist of whole {dtype} elements"
    ));
    let (Some((row_len, lens)), Some((1, steps))) =
        (shape.split_last_mut(), strides.split_last_mut())
    else {
        return Err(refusal);
    };
    let is_whole = |(&len, &step): (&usize, &isize)| len <= 1 || step % lanes as isize == 0;
    if !row_len.is_multiple_of(lanes) || !lens.iter().zip(&*steps).all(is_whole) {
        return Err(refusal);
    }
    *row_len /= lanes;
    steps.iter_mut().for_each(|step| *step /= lanes as isize);
    Ok(())
}

/// The result starts with `values`, of which there are at most [`MAX_RANK`].
fn converted<T: TryFrom<i64> + Copy + Default>(
    values: &[i64],
    what: &str,
    correct: impl Fn(i64) -> i64,
) -> Result<[T; MAX_RANK]> {
    let refusal = |_| invalid(format!("{values:?} cannot be a DLPack tensor's {what}"));
    let mut converted = [T::default(); MAX_RANK];
    for (to, &value) in converted.iter_mut().zip(values) {
        *to = correct(value).try_into().map_err(refusal)?;
    }
    Ok(converted)
}
