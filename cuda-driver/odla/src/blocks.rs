//! The allocations that the library has handed out.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cuda_driver::{BufferRef, Device, Stream};

use crate::Status;
use crate::status::{INVALID, Outcome};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Host,
    Device,
}

/// A copy shares it, so that a free on another thread cannot take the memory from under the copy.
pub(crate) struct Block {
    side: Side,
    end: usize,
    _buffer: Box<dyn Send + Sync>,
}

static BLOCKS: Mutex<BTreeMap<usize, Arc<Block>>> = Mutex::new(BTreeMap::new());
static STARTED: AtomicBool = AtomicBool::new(false);

/// Starts the driver. It comes before every lock, since it is what fails in a forked child.
pub(crate) fn stream() -> Outcome<Stream> {
    let context = Device::new(0)?.primary_context()?;
    STARTED.store(true, Ordering::Release);
    Ok(Stream::legacy(&context))
}

/// As [`stream`], for calls that need no driver while there can be no blocks.
pub(crate) fn stream_if_started() -> Outcome<Option<Stream>> {
    STARTED.load(Ordering::Acquire).then(stream).transpose()
}

fn blocks() -> MutexGuard<'static, BTreeMap<usize, Arc<Block>>> {
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn allocate(side: Side, size: usize) -> Outcome<*mut u8> {
    fn start_of(buffer: &BufferRef<u8>) -> *mut u8 {
        let on_device = || ptr::without_provenance_mut(buffer.as_raw() as usize);
        buffer.as_host_ptr().unwrap_or_else(on_device)
    }

    if size == 0 {
        return Ok(ptr::null_mut());
    }
    let stream = stream()?;
    let (start, _buffer): (_, Box<dyn Send + Sync>) = match side {
        Side::Host => {
            // The spare byte keeps a pointer to the end from passing for ordinary memory.
            let buffer = stream.context().alloc_pinned(size.saturating_add(1))?;
            (start_of(&buffer), Box::new(buffer))
        }
        Side::Device => {
            let buffer = stream.alloc(size)?;
            // Allocation is in stream order, and the caller may use the memory on any stream.
            stream.synchronize()?;
            (start_of(&buffer), Box::new(buffer))
        }
    };
    let end = start.addr() + size;
    blocks().insert(start.addr(), Arc::new(Block { side, end, _buffer }));
    Ok(start)
}

pub(crate) fn free(side: Side, start: usize) -> Outcome {
    if start == 0 {
        return Ok(());
    }
    let stream = stream_if_started()?.ok_or(Status::InvalidParam)?;
    let block = {
        let mut blocks = blocks();
        if blocks.get(&start).is_none_or(|block| block.side != side) {
            return INVALID;
        }
        blocks.remove(&start)
    };
    // The caller's own kernels may still be using the memory, on streams that we know nothing of.
    if let Err(error) = stream.context().synchronize() {
        blocks().extend(block.map(|block| (start, block)));
        return Err(error.into());
    }
    drop(block);
    // Pinned memory goes back only in a call that may wait for the device.
    Ok(stream.context().synchronize()?)
}

/// The block that holds all of `range`, or `None` if it touches none.
pub(crate) fn find(side: Side, range: &Range<usize>) -> Outcome<Option<Arc<Block>>> {
    let blocks = blocks();
    match blocks.range(..range.end).next_back() {
        Some((&start, block)) if range.start < block.end => {
            let fits = block.side == side && start <= range.start && range.end <= block.end;
            fits.then(|| Some(block.clone()))
                .ok_or(Status::InvalidParam)
        }
        _ => Ok(None),
    }
}

pub(crate) fn starts_at(address: usize) -> bool {
    blocks().contains_key(&address)
}
