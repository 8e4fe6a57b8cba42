//! DLPack's C structures, under their C names.
//!
//! You need them only to exchange tensors with C code. [`Export`](super::Export) produces them, and
//! [`Import`](super::Import) and [`Borrowed`](super::Borrowed) consume them.

use std::ffi::c_void;

/// The version of the ABI. Only another `major` changes the layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
#[allow(missing_docs)]
pub struct DLPackVersion {
    pub major: u32,
    pub minor: u32,
}

/// Where a tensor's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct DLDevice {
    /// One of this type's constants, or a kind that this crate does not take.
    pub device_type: i32,
    /// The device's number; 0 for memory that belongs to no one device.
    pub device_id: i32,
}

impl DLDevice {
    /// Ordinary host memory.
    pub const CPU: i32 = 1;
    /// Device memory.
    pub const CUDA: i32 = 2;
    /// Pinned host memory.
    pub const CUDA_HOST: i32 = 3;
    /// Managed memory.
    pub const CUDA_MANAGED: i32 = 13;
}

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct DLDataType {
    /// One of this type's constants, or a kind that this crate does not take.
    pub code: u8,
    /// The bits of one value. An element has `lanes` such values.
    pub bits: u8,
    /// The number of values in one element: 1, unless the element is a vector or is packed.
    pub lanes: u16,
}

impl DLDataType {
    /// Signed integers.
    pub const INT: u8 = 0;
    /// Unsigned integers.
    pub const UINT: u8 = 1;
    /// IEEE floats.
    pub const FLOAT: u8 = 2;
    /// `bf16`.
    pub const BFLOAT: u8 = 4;
    /// Complex numbers. `bits` counts both parts.
    pub const COMPLEX: u8 = 5;
    /// Booleans.
    pub const BOOL: u8 = 6;
    /// [`DType::F8E4M3`](crate::DType::F8E4M3).
    pub const FLOAT8_E4M3FN: u8 = 10;
    /// [`DType::F8E5M2`](crate::DType::F8E5M2).
    pub const FLOAT8_E5M2: u8 = 12;
    /// [`DType::F8E4M3Fnuz`](crate::DType::F8E4M3Fnuz).
    pub const FLOAT8_E4M3FNUZ: u8 = 11;
    /// [`DType::F8E5M2Fnuz`](crate::DType::F8E5M2Fnuz).
    pub const FLOAT8_E5M2FNUZ: u8 = 13;
    /// [`DType::F8E8M0`](crate::DType::F8E8M0).
    pub const FLOAT8_E8M0FNU: u8 = 14;
    /// [`DType::F6E2M3X4`](crate::DType::F6E2M3X4), with 4 lanes.
    pub const FLOAT6_E2M3FN: u8 = 15;
    /// [`DType::F6E3M2X4`](crate::DType::F6E3M2X4), with 4 lanes.
    pub const FLOAT6_E3M2FN: u8 = 16;
    /// [`DType::F4E2M1X2`](crate::DType::F4E2M1X2), with 2 lanes.
    pub const FLOAT4_E2M1FN: u8 = 17;
}

/// A tensor's description. It owns nothing.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DLTensor {
    /// With `byte_offset` added, the address of the element with all indices zero.
    pub data: *mut c_void,
    /// Where the memory is.
    pub device: DLDevice,
    /// The number of axes.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: DLDataType,
    /// The length of each axis.
    pub shape: *mut i64,
    /// The step along each axis, in elements. Null means row-major.
    pub strides: *mut i64,
    /// The bytes to add to `data`.
    pub byte_offset: u64,
}

/// A tensor and its owner, in the form from before DLPack 1.0. Its Python capsule is named
/// `dltensor`.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensor {
    /// The tensor.
    pub dl_tensor: DLTensor,
    /// A pointer for the producer's own use.
    pub manager_ctx: *mut c_void,
    /// The consumer calls it once, when it is done. It also frees this structure.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// A tensor and its owner. Its Python capsule is named `dltensor_versioned`.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensorVersioned {
    /// With another major version, only `deleter` may be used.
    pub version: DLPackVersion,
    /// A pointer for the producer's own use.
    pub manager_ctx: *mut c_void,
    /// The consumer calls it once, when it is done. It also frees this structure.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    /// Any of this type's constants.
    pub flags: u64,
    /// The tensor.
    pub dl_tensor: DLTensor,
}

impl DLManagedTensorVersioned {
    /// The consumer must not write the elements.
    pub const READ_ONLY: u64 = 1;
    /// The elements are a copy that the consumer alone has.
    pub const IS_COPIED: u64 = 2;
    /// Values of fewer than 8 bits take a byte each, and are not packed.
    pub const IS_SUBBYTE_TYPE_PADDED: u64 = 4;
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    assert!(size_of::<DLTensor>() == 48);
    assert!(size_of::<DLManagedTensor>() == 64);
    assert!(size_of::<DLManagedTensorVersioned>() == 80);
};
