//! Tensor maps. The 128 bytes hold the arguments of the call that encoded them.

use std::ffi::{c_int, c_void};
use std::{array, slice};

use cuda_sys::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle,
};

use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure};
use crate::{Fault, Launch};

/// The decoded contents of a tensor map that a kernel was given, from [`Launch::tensor_map`]. The
/// arrays list the innermost axis first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(C)]
pub struct TensorMap {
    /// The address of the first element.
    pub address: u64,
    /// The stride of each axis in bytes. The first is the size of an element.
    pub strides: [u64; 5],
    /// The elements on each axis.
    pub extents: [u32; 5],
    /// The extents of a tile; for im2col, the channels and the pixels of a load.
    pub tile: [u16; 5],
    /// How far a tile steps on each axis.
    pub steps: [u16; 5],
    /// For im2col, the offsets of the box's lower corner.
    pub lower: [i16; 3],
    /// For im2col, the offsets of the box's upper corner.
    pub upper: [i16; 3],
    /// The number of axes.
    pub rank: u16,
    /// The value of the `CUtensorMapDataType`.
    pub data_type: u16,
    /// The value of the `CUtensorMapInterleave`.
    pub interleave: u16,
    /// The value of the `CUtensorMapSwizzle`.
    pub swizzle: u16,
    /// The value of the `CUtensorMapL2promotion`.
    pub l2_promotion: u16,
    /// The value of the `CUtensorMapFloatOOBfill`.
    pub fill: u16,
}

// Padding would make the encoded bytes undefined.
const _: () = assert!(size_of::<TensorMap>() == 112);

/// # Tensor maps
impl Launch<'_, '_> {
    /// The argument at `index`, which is a `CUtensorMap`.
    pub fn tensor_map(&mut self, index: usize) -> Result<TensorMap, Fault> {
        let words: [u64; 16] = self.argument(index)?;
        // SAFETY: the struct is smaller, no more aligned, and made of integers.
        Ok(unsafe { words.as_ptr().cast::<TensorMap>().read() })
    }
}

/// The arguments that both kinds of map have.
struct Common {
    data_type: CUtensorMapDataType,
    rank: u32,
    address: *mut c_void,
    extents: *const u64,
    strides: *const u64,
    steps: *const u32,
    interleave: CUtensorMapInterleave,
    swizzle: CUtensorMapSwizzle,
    l2_promotion: CUtensorMapL2promotion,
    fill: CUtensorMapFloatOOBfill,
}

/// The first `len` values, followed by zeros. Each must pass `is_valid` and fit its new type.
///
/// # Safety
/// `values` is null, or points to `len` values.
unsafe fn list<T: Copy, U: TryFrom<T> + Default + Copy, const N: usize>(
    values: *const T,
    len: u32,
    is_valid: impl Fn(T) -> bool,
) -> Answer<[U; N]> {
    ensure(!values.is_null() && len as usize <= N, INVALID_VALUE)?;
    let mut list = [U::default(); N];
    // SAFETY: the caller's promise.
    let values = unsafe { slice::from_raw_parts(values, len as usize) };
    for (entry, &value) in list.iter_mut().zip(values) {
        ensure(is_valid(value), INVALID_VALUE)?;
        *entry = value.try_into().map_err(|_| INVALID_VALUE)?;
    }
    Ok(list)
}

impl Call {
    /// Completes `fields`, which has what is particular to the kind of map, and writes it.
    unsafe fn encode(
        &mut self,
        map: *mut CUtensorMap,
        common: Common,
        fields: TensorMap,
    ) -> Answer {
        const ELEMENT_BYTES: [u64; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4];
        self.current()?;
        let element = *ELEMENT_BYTES
            .get(common.data_type.0 as usize)
            .ok_or(NOT_SUPPORTED)?;
        let (rank, address) = (common.rank, common.address.addr() as u64);
        ensure(
            !map.is_null() && map.addr().is_multiple_of(64),
            INVALID_VALUE,
        )?;
        ensure(rank != 0 && address.is_multiple_of(16), INVALID_VALUE)?;
        let (row, swizzle) = (u64::from(fields.tile[0]) * element, common.swizzle.0);
        ensure(swizzle < 4, NOT_SUPPORTED)?;
        let fits = row.is_multiple_of(16) && (swizzle == 0 || row <= 16 << swizzle);
        ensure(fits || common.interleave.0 != 0, INVALID_VALUE)?;
        let is_stride = |stride: u64| stride.is_multiple_of(16) && stride < 1 << 40;
        // SAFETY: the API's contract, and the struct is smaller than a map.
        unsafe {
            let strides: [u64; 4] = list(common.strides, rank - 1, is_stride)?;
            map.write(CUtensorMap::default());
            map.cast::<TensorMap>().write(TensorMap {
                address,
                strides: array::from_fn(|axis| {
                    axis.checked_sub(1).map_or(element, |axis| strides[axis])
                }),
                extents: list(common.extents, rank, |extent| {
                    (1..=1 << 31).contains(&extent)
                })?,
                steps: list(common.steps, rank, |step| (1..=8).contains(&step))?,
                rank: rank as u16,
                data_type: common.data_type.0 as u16,
                interleave: common.interleave.0 as u16,
                swizzle: swizzle as u16,
                l2_promotion: common.l2_promotion.0 as u16,
                fill: common.fill.0 as u16,
                ..fields
            });
        }
        Ok(())
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn cu_tensor_map_encode_tiled(
        &mut self,
        map: *mut CUtensorMap,
        data_type: CUtensorMapDataType,
        rank: u32,
        address: *mut c_void,
        extents: *const u64,
        strides: *const u64,
        tile: *const u32,
        steps: *const u32,
        interleave: CUtensorMapInterleave,
        swizzle: CUtensorMapSwizzle,
        l2_promotion: CUtensorMapL2promotion,
        fill: CUtensorMapFloatOOBfill,
    ) -> Answer {
        let common = Common {
            data_type,
            rank,
            address,
            extents,
            strides,
            steps,
            interleave,
            swizzle,
            l2_promotion,
            fill,
        };
        let mut fields = TensorMap::default();
        // SAFETY: the API's contract.
        unsafe {
            fields.tile = list(tile, rank, |extent| (1..=256).contains(&extent))?;
            self.encode(map, common, fields)
        }
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn cu_tensor_map_encode_im2col(
        &mut self,
        map: *mut CUtensorMap,
        data_type: CUtensorMapDataType,
        rank: u32,
        address: *mut c_void,
        extents: *const u64,
        strides: *const u64,
        lower: *const c_int,
        upper: *const c_int,
        channels: u32,
        pixels: u32,
        steps: *const u32,
        interleave: CUtensorMapInterleave,
        swizzle: CUtensorMapSwizzle,
        l2_promotion: CUtensorMapL2promotion,
        fill: CUtensorMapFloatOOBfill,
    ) -> Answer {
        let common = Common {
            data_type,
            rank,
            address,
            extents,
            strides,
            steps,
            interleave,
            swizzle,
            l2_promotion,
            fill,
        };
        ensure(
            (3..=5).contains(&rank) && channels <= 256 && pixels <= 1024,
            INVALID_VALUE,
        )?;
        let reach = [32768, 128, 16][rank as usize - 3];
        let is_offset = |offset| (-reach..reach).contains(&offset);
        let mut fields = TensorMap::default();
        fields.tile[..2].copy_from_slice(&[channels as u16, pixels as u16]);
        // SAFETY: the API's contract.
        unsafe {
            fields.lower = list(lower, rank - 2, is_offset)?;
            fields.upper = list(upper, rank - 2, is_offset)?;
            self.encode(map, common, fields)
        }
    }

    pub(crate) unsafe fn cu_tensor_map_replace_address(
        &mut self,
        map: *mut CUtensorMap,
        address: *mut c_void,
    ) -> Answer {
        self.current()?;
        ensure(address.addr().is_multiple_of(16), INVALID_VALUE)?;
        // SAFETY: the API's contract, and the struct is smaller than a map.
        let map = unsafe { map.cast::<TensorMap>().as_mut() }.ok_or(INVALID_VALUE)?;
        map.address = address.addr() as u64;
        Ok(())
    }
}
