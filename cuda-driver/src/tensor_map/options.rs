//! The choices in a tensor map.

use cuda_sys::{
    CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion,
    CUtensorMapSwizzle,
};

raw_enum! {
    /// The elements of a tensor map. For a type that is missing, take the unsigned one of its size.
    pub enum DataType: CUtensorMapDataType {
        /// `u8`.
        U8 = CU_TENSOR_MAP_DATA_TYPE_UINT8,
        /// `u16`.
        U16 = CU_TENSOR_MAP_DATA_TYPE_UINT16,
        /// `u32`.
        U32 = CU_TENSOR_MAP_DATA_TYPE_UINT32,
        /// `i32`.
        I32 = CU_TENSOR_MAP_DATA_TYPE_INT32,
        /// `u64`.
        U64 = CU_TENSOR_MAP_DATA_TYPE_UINT64,
        /// `i64`.
        I64 = CU_TENSOR_MAP_DATA_TYPE_INT64,
        /// IEEE half precision.
        F16 = CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        /// bfloat16.
        BF16 = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        /// `f32`.
        F32 = CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        /// `f32`, with subnormal values flushed to zero.
        F32Ftz = CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ,
        /// `f32`, loaded as TensorFloat-32.
        TF32 = CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        /// `f32`, loaded as TensorFloat-32, with subnormal values flushed to zero.
        TF32Ftz = CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ,
        /// `f64`.
        F64 = CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
    }
}

impl DataType {
    pub(super) fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 | Self::F32Ftz | Self::TF32 | Self::TF32Ftz => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub(super) fn is_float(self) -> bool {
        use DataType::{I32, I64, U8, U16, U32, U64};
        !matches!(self, U8 | U16 | U32 | I32 | U64 | I64)
    }
}

raw_enum! {
    /// Channels stored in slices, as in NC/8HWC8. The tensor needs at least three axes. The last
    /// one, of the shape and of a tile, counts slices; the other strides still count elements.
    #[derive(Default)]
    pub enum Interleave: CUtensorMapInterleave {
        /// A plain strided tensor.
        #[default]
        None = CU_TENSOR_MAP_INTERLEAVE_NONE,
        /// Slices of 16 bytes.
        Bytes16 = CU_TENSOR_MAP_INTERLEAVE_16B,
        /// Slices of 32 bytes. Needs [`Swizzle::Bytes32`], and an address and strides that are
        /// multiples of 32 bytes.
        Bytes32 = CU_TENSOR_MAP_INTERLEAVE_32B,
    }
}

impl Interleave {
    pub(super) fn slice_bytes(self) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Bytes16 => Some(16),
            Self::Bytes32 => Some(32),
        }
    }
}

raw_enum! {
    /// The span within which a tile's 16-byte chunks are shuffled in shared memory, to avoid bank
    /// conflicts. A tile's row must fit into it.
    #[derive(Default)]
    pub enum Swizzle: CUtensorMapSwizzle {
        /// Rows lie as they do in the tensor.
        #[default]
        None = CU_TENSOR_MAP_SWIZZLE_NONE,
        /// 32 bytes.
        Bytes32 = CU_TENSOR_MAP_SWIZZLE_32B,
        /// 64 bytes.
        Bytes64 = CU_TENSOR_MAP_SWIZZLE_64B,
        /// 128 bytes.
        Bytes128 = CU_TENSOR_MAP_SWIZZLE_128B,
    }
}

impl Swizzle {
    pub(super) fn span(self) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Bytes32 => Some(32),
            Self::Bytes64 => Some(64),
            Self::Bytes128 => Some(128),
        }
    }
}

raw_enum! {
    /// How much the L2 cache fetches at once for the map.
    #[derive(Default)]
    pub enum L2Promotion: CUtensorMapL2promotion {
        /// Only what is asked for.
        #[default]
        None = CU_TENSOR_MAP_L2_PROMOTION_NONE,
        /// 64 bytes.
        Bytes64 = CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
        /// 128 bytes.
        Bytes128 = CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        /// 256 bytes.
        Bytes256 = CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
    }
}

raw_enum! {
    /// What a tile holds where it reaches outside the tensor.
    #[derive(Default)]
    pub enum Fill: CUtensorMapFloatOOBfill {
        /// Zeros.
        #[default]
        Zero = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        /// A special NaN. Only for floating-point elements.
        Nan = CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA,
    }
}
