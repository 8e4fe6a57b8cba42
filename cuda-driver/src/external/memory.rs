//! Memory that another API allocated.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::{
    CUDA_EXTERNAL_MEMORY_BUFFER_DESC, CUDA_EXTERNAL_MEMORY_DEDICATED,
    CUDA_EXTERNAL_MEMORY_HANDLE_DESC, CUexternalMemory,
};

use super::MemoryHandle;
use crate::base::call::Handle;
use crate::base::error::{Error, Recoverable, Result};
use crate::engine::context::{Active, Cleanup, Context, Cost};
use crate::engine::resource::{Backing, Reach, Resource};
use crate::memory::{DeviceBuffer, Owner, byte_len};

bitflags::bitflags! {
    /// How the other API allocated [`ExternalMemory`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct ExternalMemoryFlags: u32 {
        /// It holds one buffer or image, as with `VkMemoryDedicatedAllocateInfo`.
        /// Implied for Direct3D resources.
        const DEDICATED = CUDA_EXTERNAL_MEMORY_DEDICATED;
    }
}

/// A Vulkan, Direct3D or NvSciBuf allocation, onto which buffers and arrays are mapped.
///
/// It may be dropped before its mappings. The import ends when the last of them is gone.
pub struct ExternalMemory {
    context: Arc<Context>,
    raw: Handle<CUexternalMemory>,
    bytes: usize,
    share: Share,
}

/// A part in keeping the import alive, or `None` if that is somebody else's job. It does not own
/// the context, because it waits in the context's queue of cleanups.
#[derive(Clone, Default)]
struct Share(Option<Arc<Handle<CUexternalMemory>>>);

impl Share {
    fn release(self, _: &Active<'_>) -> Result<()> {
        match self.0.and_then(Arc::into_inner) {
            // SAFETY: this was the last share, so every mapping has been freed.
            Some(raw) => unsafe { call!(cu_destroy_external_memory(raw.get())) },
            None => Ok(()),
        }
    }
}

impl ExternalMemory {
    /// Imports the allocation behind `handle`. The caller still owns the handle.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `bytes` is 0, and [`Error::Driver`] if the driver does not
    /// accept the handle.
    ///
    /// # Safety
    /// `handle` refers to an allocation of the kind that it names, on the context's device, with
    /// this size and these flags. If the handle holds no reference (KMT, NvSciBuf), the allocation
    /// outlives the result and all work on its mappings.
    #[doc(alias("cuImportExternalMemory", "cuDestroyExternalMemory"))]
    pub unsafe fn import(
        context: &Arc<Context>,
        handle: MemoryHandle<'_>,
        bytes: usize,
        mut flags: ExternalMemoryFlags,
    ) -> Result<Self> {
        if bytes == 0 {
            return Err(Error::invalid("external memory cannot have a size of 0"));
        }
        if handle.is_always_dedicated() {
            flags |= ExternalMemoryFlags::DEDICATED;
        }
        let desc = CUDA_EXTERNAL_MEMORY_HANDLE_DESC {
            size: bytes as u64,
            flags: flags.bits(),
            ..Default::default()
        };
        let active = context.enter_relaxed()?;
        context.collect(&active, Cost::Synchronizing);
        // SAFETY: the caller vouches for the handle, and the import is ours alone.
        unsafe {
            let raw = handle.import(desc, |desc| query!(cu_import_external_memory(_, desc)))?;
            Self::from_raw(raw, bytes, context.clone())
        }
    }

    /// Takes ownership of a raw import of `bytes` bytes, and destroys it after its last mapping.
    ///
    /// # Safety
    /// `raw` is a live import of `context` with this size, which nothing else will destroy.
    pub unsafe fn from_raw(
        raw: CUexternalMemory,
        bytes: usize,
        context: Arc<Context>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise, and the share keeps it alive.
        let mut memory = unsafe { Self::borrow_raw(raw, bytes, context) }?;
        memory.share = Share(Some(Arc::new(memory.raw)));
        Ok(memory)
    }

    /// Uses another library's import, and never destroys it.
    ///
    /// # Safety
    /// `raw` is an import of `context` with this size, which outlives the result and all work on
    /// its mappings.
    pub unsafe fn borrow_raw(
        raw: CUexternalMemory,
        bytes: usize,
        context: Arc<Context>,
    ) -> Result<Self> {
        Ok(Self {
            context,
            raw: Handle::non_null(raw, "external memory")?,
            bytes,
            share: Share::default(),
        })
    }

    /// The raw handle, valid while this or a mapping lives.
    pub fn as_raw(&self) -> CUexternalMemory {
        self.raw.get()
    }

    /// Gives up ownership and returns the raw handle, without destroying the import.
    ///
    /// # Errors
    /// [`Error::Busy`] while it has a mapping. A dropped mapping lasts until the next
    /// [`Context::synchronize`].
    pub fn into_raw(mut self) -> Result<CUexternalMemory, Recoverable<Self>> {
        if self
            .share
            .0
            .as_ref()
            .is_some_and(|share| Arc::strong_count(share) > 1)
        {
            let reason = "a buffer or array is still mapped onto the memory";
            return Err(Recoverable::new(Error::Busy { reason }, self));
        }
        self.share = Share::default();
        Ok(self.as_raw())
    }

    /// The context that it was imported into.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The size of the allocation in bytes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Maps `len` elements that start `offset` bytes into the allocation.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`], with the range in bytes, if the elements do not fit into the
    /// allocation. [`Error::InvalidArgument`] if `offset` is not aligned for `T`.
    ///
    /// # Safety
    /// The caller orders every other access to these bytes, by the other API or through another
    /// mapping, with the work on this buffer, for example with an
    /// [`ExternalSemaphore`](super::ExternalSemaphore). Mappings that overlap are accessed only
    /// with volatile operations, so prefer to map a range once and slice it.
    #[doc(alias("cuExternalMemoryGetMappedBuffer", "cuMemFree"))]
    pub unsafe fn map_buffer<T: Pod>(&self, offset: usize, len: usize) -> Result<DeviceBuffer<T>> {
        let bytes = byte_len::<T>(len)?;
        self.ensure_holds(offset, bytes)?;
        let misaligned = || {
            let (name, align) = (std::any::type_name::<T>(), align_of::<T>());
            Error::invalid(format!("`{name}` needs an offset aligned to {align} bytes"))
        };
        if !offset.is_multiple_of(align_of::<T>()) {
            return Err(misaligned());
        }
        let _active = self.context.enter_relaxed()?;
        let (address, backing) = if bytes == 0 {
            (0, Backing::Unowned)
        } else {
            let desc = CUDA_EXTERNAL_MEMORY_BUFFER_DESC {
                offset: offset as u64,
                size: bytes as u64,
                ..Default::default()
            };
            // SAFETY: the import is alive, and the mapping is freed once, after all work on it.
            unsafe {
                let address = query!(cu_external_memory_get_mapped_buffer(
                    _,
                    self.as_raw(),
                    &desc
                ))?;
                (address, self.backing(move || call!(cu_mem_free(address))))
            }
        };
        let resource =
            Resource::device_memory(&self.context, address, bytes, Reach::OwnContext, backing);
        if !address.is_multiple_of(align_of::<T>() as u64) {
            return Err(misaligned());
        }
        // SAFETY: the mapping is this long and aligned, and the caller answers for its aliases.
        Ok(DeviceBuffer(unsafe {
            Owner::new(Arc::new(resource), 0, len)
        }))
    }

    pub(super) fn ensure_holds(&self, offset: usize, bytes: usize) -> Result<()> {
        match offset.checked_add(bytes) {
            Some(end) if end <= self.bytes => Ok(()),
            _ => Err(Error::OutOfBounds {
                range: offset..offset.saturating_add(bytes),
                len: self.bytes,
            }),
        }
    }

    /// The end of a mapping that `free` frees. It keeps the import alive until then.
    pub(super) fn backing(&self, free: impl FnOnce() -> Result<()> + Send + 'static) -> Backing {
        let share = self.share.clone();
        Cleanup::new(Cost::Synchronizing, move |active| {
            free().and_then(|()| share.release(active))
        })
        .into()
    }
}

impl Drop for ExternalMemory {
    fn drop(&mut self) {
        let share = std::mem::take(&mut self.share);
        self.context
            .dispose("external memory", move |active| share.release(active));
    }
}

impl fmt::Debug for ExternalMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExternalMemory")
            .field("device", &self.context.device())
            .field("bytes", &self.bytes)
            .finish_non_exhaustive()
    }
}
