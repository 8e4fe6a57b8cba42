//! What the driver tells of the memory behind a texture or surface.

use std::sync::Arc;

use cuda_sys::{CUDA_RESOURCE_DESC, CUdeviceptr, CUresourcetype};

use crate::array::{Array, ArrayDescriptor, Format, MipmappedArray};
use crate::base::error::{Error, Result};
use crate::engine::resource::Resource as Tracked;
use crate::region::Layout;

/// The memory behind a texture or surface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub enum Resource {
    /// An array, a level or a plane.
    Array { descriptor: ArrayDescriptor },
    /// A mipmapped array, with the descriptor of level 0.
    MipmappedArray {
        descriptor: ArrayDescriptor,
        levels: u32,
    },
    /// A buffer.
    Buffer {
        address: CUdeviceptr,
        format: Format,
        bytes: usize,
    },
    /// Rows in a buffer.
    Pitched {
        address: CUdeviceptr,
        format: Format,
        layout: Layout,
    },
}

impl Resource {
    /// # Safety
    /// The driver has filled in `raw`, for an object over `memory`.
    pub(super) unsafe fn from_raw(raw: &CUDA_RESOURCE_DESC, memory: &Arc<Tracked>) -> Result<Self> {
        // SAFETY: the type says which field holds the value, and `memory` keeps arrays alive.
        Ok(unsafe {
            match raw.resType {
                CUresourcetype::CU_RESOURCE_TYPE_ARRAY => Self::Array {
                    descriptor: Array::over(raw.res.array.hArray, memory.clone())?.descriptor(),
                },
                CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY => {
                    let array =
                        MipmappedArray::over(raw.res.mipmap.hMipmappedArray, memory.clone())?;
                    let (descriptor, levels) = (array.descriptor(), array.levels());
                    Self::MipmappedArray { descriptor, levels }
                }
                CUresourcetype::CU_RESOURCE_TYPE_LINEAR => Self::Buffer {
                    address: raw.res.linear.devPtr,
                    format: Format::from_raw(raw.res.linear.format, raw.res.linear.numChannels),
                    bytes: raw.res.linear.sizeInBytes,
                },
                CUresourcetype::CU_RESOURCE_TYPE_PITCH2D => {
                    let rows = raw.res.pitch2D;
                    Self::Pitched {
                        address: rows.devPtr,
                        format: Format::from_raw(rows.format, rows.numChannels),
                        layout: Layout::new([rows.width, rows.height])
                            .with_pitch(rows.pitchInBytes),
                    }
                }
                unknown => return Err(Error::unsupported(format!("resource type {}", unknown.0))),
            }
        })
    }
}
