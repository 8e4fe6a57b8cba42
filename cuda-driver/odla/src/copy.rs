//! Copies between raw addresses.

use std::sync::Arc;
use std::{ptr, slice};

use cuda_driver::{DeviceBuffer, MemoryKind, PinnedBuffer, Stream};

use crate::Status;
use crate::blocks::{self, Block, Side};
use crate::status::{INVALID, Outcome};

/// # Safety
/// As [`odla_CopyMemory`](crate::odla_CopyMemory).
pub(crate) unsafe fn copy(
    dst: *mut u8,
    src: *const u8,
    size: usize,
    (dst_side, src_side): (Side, Side),
) -> Outcome {
    if size == 0 {
        return Ok(());
    }
    if dst.is_null() || src.is_null() || isize::try_from(size).is_err() {
        return INVALID;
    }
    let stream = match (dst_side, src_side) {
        (Side::Host, Side::Host) => blocks::stream_if_started()?,
        _ => Some(blocks::stream()?),
    };
    let dst_block = check(stream.as_ref(), dst_side, dst.addr(), size)?;
    let src_block = check(stream.as_ref(), src_side, src.addr(), size)?;
    // SAFETY: each range is part of a block that is held, or the caller's promise. The stream is
    // idle on return, so no work outlives the borrows.
    unsafe {
        let Some(stream) = stream.filter(|_| (dst_side, src_side) != (Side::Host, Side::Host))
        else {
            ptr::copy(src, dst, size);
            return Ok(());
        };
        let device = |start: *const u8| DeviceBuffer::<u8>::borrow_raw(start as u64, size, &stream);
        let pinned = |start| PinnedBuffer::<u8>::borrow_raw(start, size, stream.context().clone());
        let queued = match (dst_side, src_side) {
            (Side::Device, Side::Device) => stream.copy(&mut *device(dst)?, &*device(src)?),
            (Side::Device, _) if src_block.is_some() => {
                stream.copy(&mut *device(dst)?, &*pinned(src.cast_mut())?)
            }
            (Side::Device, _) => {
                stream.copy_from_host(&mut *device(dst)?, slice::from_raw_parts(src, size))
            }
            _ if dst_block.is_some() => stream.copy(&mut *pinned(dst)?, &*device(src)?),
            _ => stream.copy_to_host(slice::from_raw_parts_mut(dst, size), &*device(src)?),
        };
        Ok(queued.and(stream.synchronize())?)
    }
}

/// The block that holds the range, or `None` for memory from elsewhere that is fit for the copy.
fn check(
    stream: Option<&Stream>,
    side: Side,
    start: usize,
    size: usize,
) -> Outcome<Option<Arc<Block>>> {
    let range = start..start.checked_add(size).ok_or(Status::InvalidParam)?;
    let block = blocks::find(side, &range)?;
    let (None, Some(context)) = (&block, stream.map(Stream::context)) else {
        return Ok(block);
    };
    // SAFETY: the C caller passes memory that is alive.
    let kind = unsafe { context.pointer_info(start as u64) }?.map(|info| info.kind);
    match (side, kind) {
        (Side::Host, None) => return Ok(None),
        (Side::Host, Some(MemoryKind::Device)) | (Side::Device, None) => {
            return Err(Status::InvalidParam);
        }
        _ => {}
    }
    // The driver's allocation behind a block of ours may be longer than the block.
    match context.address_range(start as u64)? {
        Some(whole) if whole.end < range.end as u64 || blocks::starts_at(whole.start as usize) => {
            Err(Status::InvalidParam)
        }
        _ => Ok(None),
    }
}
