//! DLPack, by which PyTorch, CuPy, JAX and others share tensors without copying.
//!
//! The library that owns a tensor is the *producer*, and the one that receives it is the
//! *consumer*. The consumer names its stream, and the producer makes that stream wait for the data.
//!
//! To produce, call [`to_dlpack`](crate::TensorRef::to_dlpack) or
//! [`into_dlpack`](crate::Tensor::into_dlpack), which return an [`Export`]. To consume, use
//! [`Import`], which keeps the memory alive, or [`Borrowed`] for the length of one call. In a
//! Python extension, the module `python` (feature `pyo3`) does all this for you.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_tensor::dlpack::Import;
//! use cuda_tensor::{Tensor, current_stream};
//!
//! let stream = current_stream()?;
//! let managed = Tensor::from_host(&[1u8, 2, 3], [3])?.into_dlpack(&stream)?.into_versioned();
//!
//! // SAFETY: the pointer is ours to consume, and was exported for this stream.
//! let import = unsafe { Import::from_versioned(managed, &stream) }?;
//! assert_eq!(import.view::<u8>()?.to_vec()?, [1, 2, 3]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod ffi;

mod borrow;
mod describe;
mod export;
mod import;
mod stream;

pub use borrow::Borrowed;
pub use export::Export;
#[cfg(feature = "pyo3")]
pub(crate) use export::device_of;
pub use import::Import;
pub use stream::{ConsumerStream, stream_number};

use crate::DType;
use ffi::DLDataType;

/// The version that exports declare. Imports may have any minor version.
pub const VERSION: ffi::DLPackVersion = ffi::DLPackVersion { major: 1, minor: 1 };

impl From<DType> for DLDataType {
    fn from(dtype: DType) -> Self {
        let code = match dtype {
            DType::Bool => Self::BOOL,
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => Self::UINT,
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => Self::INT,
            DType::F16 | DType::F32 | DType::F64 => Self::FLOAT,
            DType::BF16 => Self::BFLOAT,
            DType::F8E4M3 => Self::FLOAT8_E4M3FN,
            DType::F8E5M2 => Self::FLOAT8_E5M2,
            DType::C64 | DType::C128 => Self::COMPLEX,
            DType::F8E8M0 => Self::FLOAT8_E8M0FNU,
            DType::F8E4M3Fnuz => Self::FLOAT8_E4M3FNUZ,
            DType::F8E5M2Fnuz => Self::FLOAT8_E5M2FNUZ,
            DType::F4E2M1X2 => Self::FLOAT4_E2M1FN,
            DType::F6E2M3X4 => Self::FLOAT6_E2M3FN,
            DType::F6E3M2X4 => Self::FLOAT6_E3M2FN,
        };
        Self {
            code,
            bits: (dtype.size() * 8 / dtype.lanes()) as u8,
            lanes: dtype.lanes() as u16,
        }
    }
}
