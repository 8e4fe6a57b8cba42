//! Batches of copies. They run last to first, since a caller may rely on no order.

use std::ffi::c_ulonglong;
use std::slice;

use cuda_sys::{
    CU_STREAM_LEGACY, CUDA_MEMCPY3D_BATCH_OP, CUdeviceptr, CUmemcpy3DOperand,
    CUmemcpy3DOperandType, CUmemcpyAttributes, CUmemcpySrcAccessOrder, CUmemorytype, CUresult,
    CUstream, CUstreamCaptureStatus,
};

use super::format;
use super::region::Operand;
use crate::state::{Answer, Call, INVALID_VALUE, ensure};

fn is_array(operand: &CUmemcpy3DOperand) -> bool {
    operand.type_ == CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_ARRAY
}

fn is_valid(order: CUmemcpySrcAccessOrder) -> bool {
    (1..=3).contains(&order.0)
}

impl Call {
    /// Refuses the legacy stream, and one that is being captured.
    fn ensure_plain_stream(&mut self, stream: CUstream) -> Answer {
        ensure(stream > CU_STREAM_LEGACY, INVALID_VALUE)?;
        let none = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = none;
        // SAFETY: the pointer is valid for the write.
        unsafe { self.cu_stream_is_capturing(stream, &mut status) }?;
        ensure(
            status == none,
            CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        )
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn cu_memcpy_batch_async(
        &mut self,
        dsts: *mut CUdeviceptr,
        srcs: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        attributes: *mut CUmemcpyAttributes,
        firsts: *mut usize,
        attribute_count: usize,
        stream: CUstream,
    ) -> Answer {
        self.ensure_plain_stream(stream)?;
        ensure((1..=count).contains(&attribute_count), INVALID_VALUE)?;
        // SAFETY: the API's contract.
        unsafe {
            let attributes = slice::from_raw_parts(attributes, attribute_count);
            let ordered = attributes.iter().all(|each| is_valid(each.srcAccessOrder));
            ensure(ordered && *firsts == 0, INVALID_VALUE)?;
            (0..count).rev().try_for_each(|index| {
                self.cu_memcpy_async(
                    *dsts.add(index),
                    *srcs.add(index),
                    *sizes.add(index),
                    stream,
                )
            })
        }
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn cu_memcpy_batch_async_v1(
        &mut self,
        dsts: *mut CUdeviceptr,
        srcs: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        attributes: *mut CUmemcpyAttributes,
        firsts: *mut usize,
        attribute_count: usize,
        _failed: *mut usize,
        stream: CUstream,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe {
            self.cu_memcpy_batch_async(
                dsts,
                srcs,
                sizes,
                count,
                attributes,
                firsts,
                attribute_count,
                stream,
            )
        }
    }

    pub(crate) unsafe fn cu_memcpy_3d_batch_async(
        &mut self,
        count: usize,
        operations: *mut CUDA_MEMCPY3D_BATCH_OP,
        flags: c_ulonglong,
        stream: CUstream,
    ) -> Answer {
        self.ensure_plain_stream(stream)?;
        ensure(count != 0 && flags == 0, INVALID_VALUE)?;
        // SAFETY: the API's contract.
        unsafe {
            let mut operations = slice::from_raw_parts(operations, count).iter().rev();
            operations.try_for_each(|operation| self.batched_box(operation, stream))
        }
    }

    pub(crate) unsafe fn cu_memcpy_3d_batch_async_v1(
        &mut self,
        count: usize,
        operations: *mut CUDA_MEMCPY3D_BATCH_OP,
        _failed: *mut usize,
        flags: c_ulonglong,
        stream: CUstream,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.cu_memcpy_3d_batch_async(count, operations, flags, stream) }
    }

    unsafe fn batched_box(
        &mut self,
        operation: &CUDA_MEMCPY3D_BATCH_OP,
        stream: CUstream,
    ) -> Answer {
        let (sides, size) = ([operation.dst, operation.src], operation.extent);
        // SAFETY: the API's contract, by which the type says which field holds the value.
        unsafe {
            let unit = match sides.iter().find(|side| is_array(side)) {
                Some(side) => format::geometry(&self.array(side.op.array.array)?.descriptor)?.0,
                None => 1,
            };
            let extent = [size.width * unit, size.height, size.depth];
            ensure(
                !extent.contains(&0) && is_valid(operation.srcAccessOrder),
                INVALID_VALUE,
            )?;
            let sides = sides.map(|side| {
                if is_array(&side) {
                    let at = side.op.array.offset;
                    return Operand::array(side.op.array.array, [at.x * unit, at.y, at.z]);
                }
                let or_packed = |given, packed| if given == 0 { packed } else { given };
                let pitch = or_packed(side.op.ptr.rowLength, size.width) * unit;
                let rows = or_packed(side.op.ptr.layerHeight, size.height);
                Operand::linear(
                    CUmemorytype::CU_MEMORYTYPE_UNIFIED,
                    side.op.ptr.ptr,
                    pitch,
                    rows,
                )
            });
            self.copy_region(sides, extent, Some(stream))
        }
    }
}
