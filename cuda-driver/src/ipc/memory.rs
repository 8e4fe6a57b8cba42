//! Exporting a buffer, and opening it on the other side.

use bytemuck::Pod;
use cuda_sys::{CUipcMem_flags, CUmemPoolPtrExportData};

use super::handle::Source;
use super::{Exported, MemoryHandle, RAW_BYTES, explain_open};
use crate::base::error::{Error, Result};
use crate::engine::context::{Active, Cleanup, Cost};
use crate::engine::order::{Access, Claimant};
use crate::engine::resource::{Reach, Resource};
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
    let active = context.enter_relaxed()?;
    stream.refuse_capture(&active, "allocating exportable memory")?;
    context.collect(&active, Cost::Synchronizing);
    let block = match bytes {
        0 => Resource::no_memory(context),
        _ => context.allocate_unpooled(&active, bytes)?,
    };
    // SAFETY: the block is new, large enough and aligned.
    let mut buffer = unsafe { DeviceBuffer::from_resource(block.exportable(), len) };
    buffer.clear_block(stream)?;
    Ok(buffer)
}

/// # Sharing with another process
impl<T> BufferRef<T> {
    /// Waits for queued writes, and makes a handle by which other processes can open these
    /// elements.
    ///
    /// Whoever has the handle can reach the whole allocation, not only these elements, but no other
    /// allocation. For memory of a shareable pool, they need [that pool's
    /// export](MemoryPool::export) too.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless the memory came from
    /// [`AllocOptions::exportable`](crate::AllocOptions::exportable) or a shareable pool.
    #[doc(alias("cuIpcGetMemHandle", "cuMemPoolExportPointer"))]
    pub fn export_ipc(&self) -> Result<Exported<MemoryHandle>> {
        let block = self.span.resource();
        let _active = block.context().enter_relaxed()?;
        let source = match block.provider::<MemoryPool>() {
            _ if block.is_exportable() => Source::Block,
            Some(pool) if pool.is_shareable() => Source::Pool,
            _ => {
                return Err(Error::invalid(
                    "this memory lies among other allocations; allocate it with `AllocOptions::exportable()` or in a shareable pool",
                ));
            }
        };
        block.claim(Claimant::Call, Access::Read)?;
        // SAFETY: the address starts a live block, and the only pointer is the output.
        let raw = unsafe {
            match source {
                _ if self.bytes() == 0 => [0; RAW_BYTES],
                Source::Block => {
                    bytemuck::cast(query!(cu_ipc_get_mem_handle(_, block.address()))?.reserved)
                }
                Source::Pool => query!(cu_mem_pool_export_pointer(_, block.address()))?.reserved,
            }
        };
        let handle =
            MemoryHandle::new(source, raw, self.span.offset(), self.len(), size_of::<T>())?;
        Exported::new(handle, block.context(), block.clone())
    }
}

impl MemoryHandle {
    /// Opens the elements in the stream's context. After the buffer is dropped, the next
    /// [`Context::synchronize`](crate::Context::synchronize) closes them.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `T` has another size, in the exporting process itself, and for
    /// pool memory, which needs [`open_in`](Self::open_in). [`Error::OutOfBounds`], with the range
    /// in bytes, if the handle describes more elements than its block holds.
    ///
    /// # Safety
    /// The exporter keeps the memory alive until it is closed here. The caller orders any other
    /// access to it, in either process or through a second opening, with the work on this buffer,
    /// unless both only read.
    #[doc(alias("cuIpcOpenMemHandle", "cuIpcCloseMemHandle"))]
    pub unsafe fn open<T: Pod>(&self, stream: &Stream) -> Result<DeviceBuffer<T>> {
        let Some(raw) = self.as_raw() else {
            return Err(Error::invalid(
                "the handle names pool memory; import the pool and use `open_in`",
            ));
        };
        self.open_by(stream, |_| {
            let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0;
            // SAFETY: the only pointer is the output.
            let address = explain_open(unsafe { query!(cu_ipc_open_mem_handle(_, raw, flags)) })?;
            // SAFETY: the cleanup runs once, after all work on the memory.
            let close = Cleanup::new(Cost::Synchronizing, move |_| unsafe {
                call!(cu_ipc_close_mem_handle(address))
            });
            Ok(Resource::device_memory(
                stream.context(),
                address,
                0,
                Reach::OwnContext,
                close.into(),
            ))
        })
    }

    /// Opens elements that belong to another process's pool, which was
    /// [imported](MemoryPool::import) as `pool`.
    ///
    /// # Safety
    /// The requirements of [`open`](Self::open) apply.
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
        self.open_by(stream, |active| {
            let (context, mut data) = (
                stream.context(),
                CUmemPoolPtrExportData { reserved: self.raw },
            );
            // SAFETY: the pool is alive, and both pointers are valid.
            let import =
                || unsafe { query!(cu_mem_pool_import_pointer(_, pool.as_raw(), &mut data)) };
            let address = explain_open(context.allocating(active, 0, import))?;
            // SAFETY: the block was just imported from this pool, and nothing else frees it.
            Ok(unsafe { Resource::pooled(stream, Some(pool), address, 0) })
        })
    }

    /// `open` gives the block, whose size is not known yet.
    fn open_by<T: Pod>(
        &self,
        stream: &Stream,
        open: impl FnOnce(&Active<'_>) -> Result<Resource>,
    ) -> Result<DeviceBuffer<T>> {
        let (size, name) = (self.element_size(), std::any::type_name::<T>());
        if size != size_of::<T>() {
            return Err(Error::invalid(format!(
                "the handle's elements have {size} bytes, and `{name}` has {}",
                size_of::<T>()
            )));
        }
        let active = stream.context().enter_relaxed()?;
        if self.bytes() == 0 {
            return stream.alloc(self.len());
        }
        stream.context().collect(&active, Cost::Synchronizing);
        let block = open(&active)?;
        let end = stream
            .context()
            .address_range(block.address())?
            .map_or(0, |range| range.end);
        let bytes = end.saturating_sub(block.address()) as usize;
        let block = block.with_bytes(bytes);
        let range = self.offset()..self.offset() + self.bytes();
        if range.end > block.bytes() {
            return Err(Error::OutOfBounds {
                range,
                len: block.bytes(),
            });
        }
        if !(block.address() + range.start as u64).is_multiple_of(align_of::<T>() as u64) {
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
