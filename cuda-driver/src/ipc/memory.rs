//! Exporting a buffer, and opening it on the other side.

use bytemuck::Pod;
use cuda_sys::{CUipcMem_flags, CUmemPoolPtrExportData};

use super::handle::Source;
use super::{Exported, MemoryHandle, RAW_BYTES, explain_open};
use crate::base::error::{Error, Result};
use crate::engine::context::{Cleanup, Cost, Relaxed};
use crate::engine::order::{Access, Claimant};
use crate::engine::resource::{Allocation, Backing, Origin};
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, DeviceBuffer, Owner, block_len};
use crate::pool::MemoryPool;

/// The driver packs smaller allocations into blocks of this size, and a handle opens a whole block.
const BLOCK: usize = 2 << 20;

/// A buffer at the start of a zeroed block of its own.
pub(crate) fn allocate<T: Pod>(stream: &Stream, len: usize) -> Result<DeviceBuffer<T>> {
    let (context, bytes) = (
        stream.context(),
        block_len::<T>(len)?.next_multiple_of(BLOCK),
    );
    let (_active, _relaxed) = (context.enter()?, Relaxed::new());
    stream
        .timeline()
        .refuse_capture("allocating exportable memory")?;
    context.collect(Cost::Synchronizing);
    let (address, backing) = match bytes {
        0 => (0, Backing::Unowned),
        _ => context.retry_after_trim(bytes, || context.allocate_unpooled(bytes))?,
    };
    let block =
        Allocation::new(context.clone(), address, bytes, backing).with_origin(Origin::Exportable);
    // SAFETY: the block is new, large enough and aligned.
    let mut buffer = unsafe { DeviceBuffer::from_allocation(block, len) };
    buffer.clear_block(stream)?;
    Ok(buffer)
}

impl<T> BufferRef<T> {
    /// Waits for queued writes, and names these elements to other processes.
    ///
    /// Whoever has the handle can reach the whole allocation, and no other one. For memory of a
    /// shareable pool, they need [that pool's export](MemoryPool::export) too.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless the memory came from
    /// [`AllocOptions::exportable`](crate::AllocOptions::exportable) or a shareable pool.
    #[doc(alias("cuIpcGetMemHandle", "cuMemPoolExportPointer"))]
    pub fn export_ipc(&self) -> Result<Exported<MemoryHandle>> {
        let block = self.span.allocation();
        let (_active, _relaxed) = (block.context.enter()?, Relaxed::new());
        let source = match &block.origin {
            Origin::Exportable => Source::Block,
            Origin::Pool(Some(pool)) if pool.is_shareable() => Source::Pool,
            _ => {
                return Err(Error::invalid(
                    "this memory lies among other allocations; allocate it with `AllocOptions::exportable()` or in a shareable pool",
                ));
            }
        };
        block.claim(Claimant::Transfer, Access::Read)?;
        // SAFETY: the address starts a live block, and the only pointer is the output.
        let raw = unsafe {
            match source {
                _ if self.bytes() == 0 => [0; RAW_BYTES],
                Source::Block => {
                    bytemuck::cast(query!(cu_ipc_get_mem_handle(_, block.address))?.reserved)
                }
                Source::Pool => query!(cu_mem_pool_export_pointer(_, block.address))?.reserved,
            }
        };
        let handle =
            MemoryHandle::new(source, raw, self.span.offset(), self.len(), size_of::<T>())?;
        Exported::new(handle, &block.context, block.clone())
    }
}

impl MemoryHandle {
    /// Opens the elements in the stream's context. They are closed by the first
    /// [`Context::synchronize`](crate::Context::synchronize) after the buffer drops.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `T` has another size, in the exporting process itself, and for
    /// pool memory, which needs [`open_in`](Self::open_in). [`Error::OutOfBounds`], in bytes, if
    /// the handle claims more than its block holds.
    ///
    /// # Safety
    /// The exporter keeps the memory until it is closed here. Any other access to it, in either
    /// process or through a second opening, is ordered with the buffer's unless both only read.
    #[doc(alias("cuIpcOpenMemHandle", "cuIpcCloseMemHandle"))]
    pub unsafe fn open<T: Pod>(&self, stream: &Stream) -> Result<DeviceBuffer<T>> {
        let Some(raw) = self.as_raw() else {
            return Err(Error::invalid(
                "the handle names pool memory; import the pool and use `open_in`",
            ));
        };
        self.open_by(stream, || {
            let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0;
            // SAFETY: the only pointer is the output.
            let address = explain_open(unsafe { query!(cu_ipc_open_mem_handle(_, raw, flags)) })?;
            // SAFETY: the cleanup runs once, after all work on the memory.
            let close = move || unsafe { call!(cu_ipc_close_mem_handle(address)) };
            let backing = Cleanup::new(Cost::Synchronizing, close).into();
            Ok(
                Allocation::new(stream.context().clone(), address, 0, backing)
                    .with_origin(Origin::Foreign),
            )
        })
    }

    /// As [`open`](Self::open), for memory of the pool that was [imported](MemoryPool::import) as `pool`.
    ///
    /// # Safety
    /// As [`open`](Self::open).
    #[doc(alias = "cuMemPoolImportPointer")]
    pub unsafe fn open_in<T: Pod>(
        &self,
        pool: &MemoryPool,
        stream: &Stream,
    ) -> Result<DeviceBuffer<T>> {
        if self.source != Source::Pool {
            return Err(Error::invalid(
                "the handle names no pool memory; use `open`",
            ));
        }
        if !pool.is_imported() {
            return Err(Error::invalid("a handle opens only in an imported pool"));
        }
        pool.ensure_serves(stream)?;
        self.open_by(stream, || {
            let (context, mut data) = (
                stream.context(),
                CUmemPoolPtrExportData { reserved: self.raw },
            );
            // SAFETY: the pool is alive, and both pointers are valid.
            let import =
                || unsafe { query!(cu_mem_pool_import_pointer(_, pool.as_raw(), &mut data)) };
            let address = explain_open(context.retry_after_trim(0, import))?;
            // SAFETY: the block was just imported from this pool, and nothing else frees it.
            Ok(unsafe { Allocation::pooled(context, Some(pool), address, 0) })
        })
    }

    /// `open` gives the block, whose size is not known yet.
    fn open_by<T: Pod>(
        &self,
        stream: &Stream,
        open: impl FnOnce() -> Result<Allocation>,
    ) -> Result<DeviceBuffer<T>> {
        let (size, name) = (self.element_size(), std::any::type_name::<T>());
        if size != size_of::<T>() {
            return Err(Error::invalid(format!(
                "the handle's elements have {size} bytes, and `{name}` has {}",
                size_of::<T>()
            )));
        }
        let (_active, _relaxed) = (stream.context().enter()?, Relaxed::new());
        if self.bytes() == 0 {
            return stream.alloc(self.len());
        }
        stream.context().collect(Cost::Synchronizing);
        let mut block = open()?;
        let end = stream
            .context()
            .address_range(block.address)?
            .map_or(0, |range| range.end);
        block.bytes = end.saturating_sub(block.address) as usize;
        let range = self.offset()..self.offset() + self.bytes();
        if range.end > block.bytes {
            return Err(Error::OutOfBounds {
                range,
                len: block.bytes,
            });
        }
        if !(block.address + range.start as u64).is_multiple_of(align_of::<T>() as u64) {
            return Err(Error::invalid(format!(
                "the handle's offset is not aligned for `{name}`"
            )));
        }
        // SAFETY: the extent and the alignment were checked, and aliases are the caller's promise.
        Ok(DeviceBuffer(unsafe {
            Owner::new(block.into(), range.start, self.len())
        }))
    }
}
