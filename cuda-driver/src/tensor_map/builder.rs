//! Checking and encoding a tensor map.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, CUtensorMap, Export};

use super::layout::{Layout, MAX_RANK, reversed, rule};
use super::{DataType, Fill, Interleave, L2Promotion, Swizzle, TensorMap};
use crate::base::error::{Error, Result};
use crate::device::attribute;
use crate::engine::resource::Resource;
use crate::memory::BufferRef;

const MAX_TILE_EXTENT: usize = 256;
const MAX_PIXELS: usize = 1024;
const MAX_STEP: usize = 8;

/// The options of a [`TensorMap`]. [`tiled`](Self::tiled) or [`im2col`](Self::im2col) finishes it.
///
/// Both return [`Error::Unsupported`] before compute capability 9.0. They return an
/// [`Error::InvalidArgument`] that names the rule if one of these is broken:
///
/// - The tensor lies within its buffer, and each axis has from 1 to 2³¹ elements.
/// - The last axis has the stride 1, and every stride is at least 0 and below 2⁴⁰ bytes.
/// - The address, the other strides and a tile's row are multiples of 16 bytes.
/// - The rules of the [`Swizzle`], [`Interleave`] and [`Fill`] hold.
#[derive(Clone)]
#[must_use]
pub struct TensorMapBuilder<'a> {
    resource: &'a Arc<Resource>,
    address: CUdeviceptr,
    bytes: usize,
    data_type: DataType,
    shape: Vec<usize>,
    strides: Option<Vec<isize>>,
    steps: Option<Vec<usize>>,
    interleave: Interleave,
    swizzle: Swizzle,
    l2_promotion: L2Promotion,
    fill: Fill,
}

impl<'a> TensorMapBuilder<'a> {
    pub(super) fn new<T>(buffer: &'a BufferRef<T>, data_type: DataType, shape: &[usize]) -> Self {
        Self {
            resource: buffer.span.resource(),
            address: buffer.as_raw(),
            bytes: buffer.bytes(),
            data_type,
            shape: shape.to_vec(),
            strides: None,
            steps: None,
            interleave: Interleave::None,
            swizzle: Swizzle::None,
            l2_promotion: L2Promotion::None,
            fill: Fill::Zero,
        }
    }

    /// Makes the tensor begin this many bytes further into the buffer.
    pub fn byte_offset(self, bytes: usize) -> Self {
        Self {
            address: self.address.wrapping_add(bytes as u64),
            bytes: self.bytes.saturating_sub(bytes),
            ..self
        }
    }

    /// Replaces the type of the elements, which the shape and the strides count.
    pub fn data_type(self, data_type: DataType) -> Self {
        Self { data_type, ..self }
    }

    /// Sets the distance between neighbours on each axis, in elements.
    pub fn strides(self, strides: impl AsRef<[isize]>) -> Self {
        let strides = Some(strides.as_ref().to_vec());
        Self { strides, ..self }
    }

    /// Makes a tile take only every nth element along each axis, with n from 1 to 8. Without
    /// [interleaving](Self::interleave), the step of the last axis must be 1.
    pub fn steps(self, steps: impl AsRef<[usize]>) -> Self {
        let steps = Some(steps.as_ref().to_vec());
        Self { steps, ..self }
    }

    /// Sets how channels are interleaved.
    pub fn interleave(self, interleave: Interleave) -> Self {
        Self { interleave, ..self }
    }

    /// Sets how a tile is shuffled in shared memory.
    pub fn swizzle(self, swizzle: Swizzle) -> Self {
        Self { swizzle, ..self }
    }

    /// Sets how much the L2 cache fetches at once.
    pub fn l2_promotion(self, l2_promotion: L2Promotion) -> Self {
        Self {
            l2_promotion,
            ..self
        }
    }

    /// Sets what a tile holds outside the tensor.
    pub fn fill(self, fill: Fill) -> Self {
        Self { fill, ..self }
    }

    /// Builds a map of a tensor with 1 to 5 axes. `tile` is the size of a tile, from 1 to 256 on
    /// each axis.
    #[doc(alias = "cuTensorMapEncodeTiled")]
    pub fn tiled(&self, tile: impl AsRef<[usize]>) -> Result<TensorMap> {
        let least_rank = if self.is_interleaved() { 3 } else { 1 };
        let rank = self.rank(least_rank)?;
        let tile = reversed("the tile", tile.as_ref(), rank, 1..=MAX_TILE_EXTENT)?;
        // SAFETY: each array has an entry for each axis, and the driver does not access the address.
        self.encode(tile[0] as usize, |map, address, layout, steps| unsafe {
            call!(cu_tensor_map_encode_tiled(
                map,
                self.data_type.to_raw(),
                rank as u32,
                address,
                layout.extents.as_ptr(),
                layout.strides.as_ptr(),
                tile.as_ptr(),
                steps.as_ptr(),
                self.interleave.to_raw(),
                self.swizzle.to_raw(),
                self.l2_promotion.to_raw(),
                self.fill.to_raw(),
            ))
        })
    }

    /// Builds a map for convolutions on an NWC, NHWC or NDHWC tensor. Each load takes `channels`
    /// channels (up to 256) from each of `pixels` consecutive pixels (up to 1024) in a box.
    ///
    /// `lower` and `upper` have an entry for each spatial axis, and move the box's corners away from
    /// the image's. For a filter of size `k` with padding `p` they are `-p` and `p - (k - 1)`. They
    /// must fit 16, 8 or 5 bits for one, two or three such axes.
    #[doc(alias = "cuTensorMapEncodeIm2col")]
    pub fn im2col(
        &self,
        lower: impl AsRef<[i32]>,
        upper: impl AsRef<[i32]>,
        pixels: usize,
        channels: usize,
    ) -> Result<TensorMap> {
        let rank = self.rank(3)?;
        let (lower, upper) = self.corners(lower.as_ref(), upper.as_ref())?;
        rule!(
            (1..=MAX_PIXELS).contains(&pixels),
            "a load takes from 1 to {MAX_PIXELS} pixels, not {pixels}"
        );
        rule!(
            (1..=MAX_TILE_EXTENT).contains(&channels),
            "a load takes from 1 to {MAX_TILE_EXTENT} channels, not {channels}"
        );
        // SAFETY: each array has an entry for each axis, and the driver does not access the address.
        self.encode(channels, |map, address, layout, steps| unsafe {
            call!(cu_tensor_map_encode_im2col(
                map,
                self.data_type.to_raw(),
                rank as u32,
                address,
                layout.extents.as_ptr(),
                layout.strides.as_ptr(),
                lower.as_ptr(),
                upper.as_ptr(),
                channels as u32,
                pixels as u32,
                steps.as_ptr(),
                self.interleave.to_raw(),
                self.swizzle.to_raw(),
                self.l2_promotion.to_raw(),
                self.fill.to_raw(),
            ))
        })
    }

    fn is_interleaved(&self) -> bool {
        self.interleave != Interleave::None
    }

    fn rank(&self, least: usize) -> Result<usize> {
        let rank = self.shape.len();
        rule!(
            (least..=MAX_RANK).contains(&rank),
            "this kind of map needs from {least} to {MAX_RANK} axes, not {rank}"
        );
        Ok(rank)
    }

    /// The corners of an im2col box, checked and put in the driver's order.
    fn corners(&self, lower: &[i32], upper: &[i32]) -> Result<(Vec<i32>, Vec<i32>)> {
        let image = &self.shape[1..self.shape.len() - 1];
        let (axes, reach) = (image.len(), 1 << (16 / image.len() - 1));
        for corner in [lower, upper] {
            rule!(
                corner.len() == axes,
                "the corner {corner:?} must have {axes} axes"
            );
            rule!(
                corner.iter().all(|offset| (-reach..reach).contains(offset)),
                "each axis of the corner {corner:?} must be from {} to {}",
                -reach,
                reach - 1
            );
        }
        rule!(
            self.is_interleaved()
                || (0..axes)
                    .all(|axis| image[axis] as i128 > i128::from(lower[axis] - upper[axis])),
            "the corners {lower:?} and {upper:?} leave no pixel of the image {image:?}"
        );
        let reversed = |corner: &[i32]| corner.iter().rev().copied().collect();
        Ok((reversed(lower), reversed(upper)))
    }

    /// The rules for a tile whose rows have `row` elements.
    fn check_tile(&self, row: usize, last_step: u32) -> Result<()> {
        let (bytes, swizzle) = (row * self.data_type.bytes(), self.swizzle);
        if !self.is_interleaved() {
            rule!(
                bytes.is_multiple_of(16),
                "a tile's row has {bytes} bytes, and must have a multiple of 16"
            );
            rule!(
                swizzle.span().is_none_or(|span| bytes <= span),
                "a tile's row has {bytes} bytes, which is more than the swizzle {swizzle:?} spans"
            );
            rule!(
                last_step == 1,
                "the last axis must have the step 1, not {last_step}"
            );
        }
        rule!(
            self.interleave != Interleave::Bytes32 || swizzle == Swizzle::Bytes32,
            "the interleave Bytes32 needs the swizzle Bytes32, not {swizzle:?}"
        );
        rule!(
            self.fill == Fill::Zero || self.data_type.is_float(),
            "only floating-point elements can be filled with NaN, not {:?}",
            self.data_type
        );
        Ok(())
    }

    fn encode(
        &self,
        row: usize,
        encode: impl FnOnce(*mut CUtensorMap, *mut c_void, &Layout, [u32; MAX_RANK]) -> Result<()>,
    ) -> Result<TensorMap> {
        let steps = match &self.steps {
            Some(steps) => reversed("the steps", steps, self.shape.len(), 1..=MAX_STEP)?,
            None => [1; MAX_RANK],
        };
        self.check_tile(row, steps[0])?;
        let (strides, element) = (self.strides.as_deref(), self.data_type.bytes());
        let layout = Layout::new(&self.shape, strides, element, self.interleave)?;
        let address = layout.footprint.place(self.address, self.bytes)?;

        let context = self.resource.context();
        let _active = context.enter()?;
        let since = Export::cu_tensor_map_encode_tiled.since();
        Error::require_driver("a tensor map", since)?;
        let device = context.device();
        if !device.attribute(attribute::TENSOR_MAP_ACCESS_SUPPORTED)? {
            return Err(Error::unsupported("a tensor map"));
        }
        let mut raw = CUtensorMap::default();
        encode(&mut raw, address, &layout, steps)?;
        Ok(TensorMap {
            raw,
            resource: self.resource.clone(),
            footprint: layout.footprint,
        })
    }
}

impl fmt::Debug for TensorMapBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorMapBuilder")
            .field("data_type", &self.data_type)
            .field("shape", &self.shape)
            .field("strides", &self.strides)
            .finish_non_exhaustive()
    }
}
