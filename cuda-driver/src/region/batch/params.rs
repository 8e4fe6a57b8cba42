//! A batch, sorted into the driver's calls.

use cuda_sys::{
    CU_STREAM_LEGACY, CUDA_MEMCPY3D_BATCH_OP, CUdeviceptr, CUextent3D, CUmemcpy3DOperand,
    CUmemcpy3DOperandType, CUmemcpyAttributes, CUmemcpyFlags, CUmemcpySrcAccessOrder, CUoffset3D,
    CUstream, Export,
};

use crate::base::call::available;
use crate::base::error::Result;
use crate::engine::stream::Stream;
use crate::region::dispatch::MAX_PITCH;
use crate::region::{Area, Place, RegionCopy};

const IN_STREAM_ORDER: CUmemcpySrcAccessOrder =
    CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;

pub(super) struct Calls<'a> {
    stream: &'a Stream,
    takes_linear: bool,
    takes_boxes: bool,
    flags: u32,
    dsts: Vec<CUdeviceptr>,
    srcs: Vec<CUdeviceptr>,
    sizes: Vec<usize>,
    boxes: Vec<CUDA_MEMCPY3D_BATCH_OP>,
    singles: Vec<RegionCopy<'a>>,
}

impl<'a> Calls<'a> {
    pub(super) fn new(stream: &'a Stream, is_captured: bool, overlaps_compute: bool) -> Self {
        let allowed = !is_captured && stream.queue().raw() != CU_STREAM_LEGACY;
        let takes = |forms: [Export; 2]| allowed && forms.into_iter().any(available);
        let flags = match overlaps_compute {
            true => CUmemcpyFlags::CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE,
            false => CUmemcpyFlags::CU_MEMCPY_FLAG_DEFAULT,
        };
        Self {
            stream,
            takes_linear: takes([
                Export::cu_memcpy_batch_async,
                Export::cu_memcpy_batch_async_v1,
            ]),
            takes_boxes: takes([
                Export::cu_memcpy_3d_batch_async,
                Export::cu_memcpy_3d_batch_async_v1,
            ]),
            flags: flags.0,
            dsts: Vec::new(),
            srcs: Vec::new(),
            sizes: Vec::new(),
            boxes: Vec::new(),
            singles: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, copy: RegionCopy<'a>) {
        if copy.is_empty() {
            return;
        }
        let is_local = copy.is_local(self.stream.context());
        if let (Some(dst), Some(src)) = (copy.dst.as_packed(), copy.src.as_packed())
            && self.takes_linear
            && is_local
        {
            self.dsts.push(dst.address);
            self.srcs.push(src.address);
            self.sizes.push(copy.dst.bytes());
        } else if self.takes_boxes
            && is_local
            && let Some(operation) = self.operation(&copy)
        {
            self.boxes.push(operation);
        } else {
            self.singles.push(copy);
        }
    }

    fn operation(&self, copy: &RegionCopy<'_>) -> Option<CUDA_MEMCPY3D_BATCH_OP> {
        let RegionCopy { dst, src } = copy;
        if copy.any_pitch(|pitch| pitch > MAX_PITCH) {
            return None;
        }
        // Widths and pitches count an array's elements, and bytes where there is no array.
        let unit = match (dst.place, src.place) {
            (Place::Linear { .. }, Place::Linear { .. }) => 1,
            _ => dst.element_size,
        };
        Some(CUDA_MEMCPY3D_BATCH_OP {
            src: operand(src, unit)?,
            dst: operand(dst, unit)?,
            extent: CUextent3D {
                width: dst.row_bytes() / unit,
                height: dst.extent.height,
                depth: dst.extent.depth,
            },
            srcAccessOrder: IN_STREAM_ORDER,
            flags: self.flags,
        })
    }

    /// # Safety
    /// As [`RegionCopy::enqueue`] for each copy, and none writes what another uses.
    pub(super) unsafe fn enqueue(mut self, raw: CUstream) -> Result<()> {
        let mut attributes = CUmemcpyAttributes {
            srcAccessOrder: IN_STREAM_ORDER,
            flags: self.flags,
            ..Default::default()
        };
        let (dsts, srcs) = (self.dsts.as_mut_ptr(), self.srcs.as_mut_ptr());
        let (sizes, boxes) = (self.sizes.as_mut_ptr(), self.boxes.as_mut_ptr());
        let (attributes, first, failed) = (&raw mut attributes, &mut 0, &mut 0);
        // SAFETY: the caller's promise. Each list has the count that goes with it.
        unsafe {
            match self.sizes.len() {
                0 => Ok(()),
                count if available(Export::cu_memcpy_batch_async) => {
                    call!(cu_memcpy_batch_async(
                        dsts, srcs, sizes, count, attributes, first, 1, raw
                    ))
                }
                count => call!(cu_memcpy_batch_async_v1(
                    dsts, srcs, sizes, count, attributes, first, 1, failed, raw
                )),
            }?;
            match self.boxes.len() {
                0 => Ok(()),
                count if available(Export::cu_memcpy_3d_batch_async) => {
                    call!(cu_memcpy_3d_batch_async(count, boxes, 0, raw))
                }
                count => call!(cu_memcpy_3d_batch_async_v1(count, boxes, failed, 0, raw)),
            }?;
            self.singles
                .iter()
                .try_for_each(|copy| copy.enqueue(self.stream, raw))
        }
    }
}

/// `None` if the area cannot be told in whole units.
fn operand(area: &Area<'_>, unit: usize) -> Option<CUmemcpy3DOperand> {
    let mut operand = CUmemcpy3DOperand::default();
    match area.place {
        Place::Linear { start, .. } => {
            let (pitch, slice_rows) = area.spacing()?;
            if !pitch.is_multiple_of(unit) {
                return None;
            }
            operand.type_ = CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_POINTER;
            operand.op.ptr.ptr = start;
            operand.op.ptr.rowLength = pitch / unit;
            operand.op.ptr.layerHeight = slice_rows;
        }
        Place::Array {
            is_compressed: true,
            ..
        } => return None,
        Place::Array { raw, origin, .. } => {
            let [x, y, z] = origin.to_array();
            operand.type_ = CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_ARRAY;
            operand.op.array.array = raw.get();
            operand.op.array.offset = CUoffset3D { x, y, z };
        }
    }
    Some(operand)
}
