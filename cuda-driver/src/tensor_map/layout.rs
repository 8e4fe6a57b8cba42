//! The hardware's rules for where a mapped tensor lies.

use std::ffi::c_void;
use std::ops::RangeInclusive;
use std::ptr;

use cuda_sys::CUdeviceptr;

use super::Interleave;
use crate::base::error::{Error, Result};

pub(super) const MAX_RANK: usize = 5;
const MAX_EXTENT: usize = 1 << 31;
const STRIDE_LIMIT: u128 = 1 << 40;

/// Returns an error that names the rule, unless it holds.
macro_rules! rule {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(Error::invalid(format!("tensor map: {}", format_args!($($message)*))));
        }
    };
}

pub(super) use rule;

/// What a tensor asks of its buffer.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    bytes: u128,
    alignment: usize,
}

impl Footprint {
    /// The address for the driver, if the tensor can lie in this buffer.
    pub(super) fn place(self, address: CUdeviceptr, available: usize) -> Result<*mut c_void> {
        let Self { bytes, alignment } = self;
        rule!(
            bytes <= available as u128,
            "the tensor spans {bytes} bytes, and the buffer has {available}"
        );
        rule!(
            address.is_multiple_of(alignment as u64),
            "the address {address:#x} must be aligned to {alignment} bytes"
        );
        Ok(ptr::without_provenance_mut(address as usize))
    }
}

/// A shape and strides as the driver takes them: innermost axis first, and strides in bytes.
pub(super) struct Layout {
    pub(super) extents: [u64; MAX_RANK],
    /// From the second axis on.
    pub(super) strides: [u64; MAX_RANK - 1],
    pub(super) footprint: Footprint,
}

impl Layout {
    /// `shape` has from one to [`MAX_RANK`] axes. Without strides the tensor is contiguous.
    pub(super) fn new(
        shape: &[usize],
        strides: Option<&[isize]>,
        element: usize,
        interleave: Interleave,
    ) -> Result<Self> {
        let slice = interleave.slice_bytes();
        let alignment = slice.unwrap_or(16);
        let rank = shape.len();
        let extents = reversed("the shape", shape, rank, 1..=MAX_EXTENT)?.map(u64::from);
        let given = strides.map_or(rank, <[isize]>::len);
        rule!(given == rank, "{given} strides do not fit {rank} axes");
        let inner = strides.map_or(1, |strides| strides[rank - 1]);
        rule!(
            inner == 1 || extents[0] == 1,
            "the last axis must have the stride 1, not {inner}"
        );

        let mut raw_strides = [0; MAX_RANK - 1];
        let mut bytes = u128::from(extents[0]) * slice.unwrap_or(element) as u128;
        for (axis, raw) in (0..rank - 1).rev().zip(&mut raw_strides) {
            let stride = match strides {
                // Never used, so whatever the caller has there is replaced by one that is allowed.
                _ if shape[axis] == 1 => bytes.next_multiple_of(alignment as u128),
                None => bytes,
                Some(strides) => {
                    let stride = strides[axis];
                    rule!(stride >= 0, "axis {axis} has the negative stride {stride}");
                    stride as u128 * element as u128
                }
            };
            rule!(
                stride.is_multiple_of(alignment as u128),
                "the stride of axis {axis} is {stride} bytes, and must be a multiple of {alignment}"
            );
            rule!(
                stride < STRIDE_LIMIT,
                "the stride of axis {axis} is {stride} bytes, and must be below 2^40"
            );
            *raw = stride as u64;
            bytes += stride * (shape[axis] as u128 - 1);
        }
        Ok(Self {
            extents,
            strides: raw_strides,
            footprint: Footprint { bytes, alignment },
        })
    }
}

/// One value for each of `rank` axes, checked and put in the driver's order.
pub(super) fn reversed(
    what: &str,
    values: &[usize],
    rank: usize,
    allowed: RangeInclusive<usize>,
) -> Result<[u32; MAX_RANK]> {
    rule!(
        values.len() == rank,
        "{what} {values:?} must have {rank} axes"
    );
    let (least, most) = (allowed.start(), allowed.end());
    rule!(
        values.iter().all(|value| allowed.contains(value)),
        "each axis of {what} {values:?} must be from {least} to {most}"
    );
    let mut raw = [1; MAX_RANK];
    for (raw, &value) in raw.iter_mut().zip(values.iter().rev()) {
        *raw = value as u32;
    }
    Ok(raw)
}
