//! A region copy in the driver's structures.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::{
    CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER, CUarray, CUcontext, CUdeviceptr, CUmemorytype,
};

use super::{Area, Offset, Place, RegionCopy};
use crate::memory::{Residence, is_always_accessible};

/// The fields that the structures have for each side.
struct Side {
    kind: CUmemorytype,
    /// With x in bytes.
    origin: Offset,
    host: *mut c_void,
    device: CUdeviceptr,
    array: CUarray,
    pitch: usize,
    slice_rows: usize,
    context: CUcontext,
}

impl Side {
    fn of(area: &Area<'_>) -> Self {
        let (pitch, slice_rows) = area.spacing().unwrap_or_default();
        let mut side = Self {
            kind: CUmemorytype::CU_MEMORYTYPE_ARRAY,
            origin: Offset::default(),
            host: ptr::null_mut(),
            device: 0,
            array: ptr::null_mut(),
            pitch,
            slice_rows,
            context: area
                .resource
                .map_or(ptr::null_mut(), |memory| memory.context().as_raw()),
        };
        if let Place::Array { raw, origin, .. } = area.place {
            side.array = raw.get();
            side.origin = [origin.x * area.element_size, origin.y, origin.z].into();
        }
        match (area.start(), area.residence()) {
            (None, _) => {}
            (Some(start), Residence::Slice | Residence::Pinned) => {
                (side.kind, side.host) = (CUmemorytype::CU_MEMORYTYPE_HOST, start.on_host());
            }
            // A graph's copy may call it unified only where all devices have concurrent access.
            (Some(start), Residence::Managed) if is_always_accessible().unwrap_or(false) => {
                (side.kind, side.device) = (CUmemorytype::CU_MEMORYTYPE_UNIFIED, start.address);
            }
            (Some(start), Residence::Device | Residence::Managed) => {
                (side.kind, side.device) = (CUmemorytype::CU_MEMORYTYPE_DEVICE, start.address);
            }
        }
        side
    }
}

/// Builds one of the three structures, from the fields that they share and the others given.
macro_rules! params {
    ($name:ident, $copy:ident, |$dst:ident, $src:ident| { $($rest:tt)* }) => {{
        let ($dst, $src) = (Side::of(&$copy.dst), Side::of(&$copy.src));
        $name {
            srcXInBytes: $src.origin.x,
            srcY: $src.origin.y,
            srcMemoryType: $src.kind,
            srcHost: $src.host,
            srcDevice: $src.device,
            srcArray: $src.array,
            srcPitch: $src.pitch,
            dstXInBytes: $dst.origin.x,
            dstY: $dst.origin.y,
            dstMemoryType: $dst.kind,
            dstHost: $dst.host,
            dstDevice: $dst.device,
            dstArray: $dst.array,
            dstPitch: $dst.pitch,
            WidthInBytes: $copy.dst.row_bytes(),
            Height: $copy.dst.extent.height,
            $($rest)*
        }
    }};
}

/// The copy is not empty.
impl RegionCopy<'_> {
    pub(super) fn to_2d(self) -> CUDA_MEMCPY2D {
        params!(CUDA_MEMCPY2D, self, |dst, src| {})
    }

    pub(crate) fn to_3d(self) -> CUDA_MEMCPY3D {
        params!(CUDA_MEMCPY3D, self, |dst, src| {
            srcZ: src.origin.z,
            srcHeight: src.slice_rows,
            dstZ: dst.origin.z,
            dstHeight: dst.slice_rows,
            Depth: self.dst.extent.depth,
            ..Default::default()
        })
    }

    pub(super) fn to_peer(self) -> CUDA_MEMCPY3D_PEER {
        params!(CUDA_MEMCPY3D_PEER, self, |dst, src| {
            srcZ: src.origin.z,
            srcHeight: src.slice_rows,
            srcContext: src.context,
            dstZ: dst.origin.z,
            dstHeight: dst.slice_rows,
            dstContext: dst.context,
            Depth: self.dst.extent.depth,
            ..Default::default()
        })
    }
}
