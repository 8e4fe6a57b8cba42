//! Device memory as a Linux dma-buf, for network cards and other drivers.

use std::os::fd::OwnedFd;

use cuda_sys::CUmemRangeHandleType;

use super::Exported;
use crate::base::error::{Error, Result};
use crate::device::attribute;
use crate::engine::order::{Access, Claimant};
use crate::memory::BufferRef;
use crate::shareable::handle::new_descriptor;
use crate::virtual_memory::Mappings;

/// # Sharing as a dma-buf
impl<T> BufferRef<T> {
    /// Waits for queued writes, and exports these elements and the rest of their last page as a
    /// Linux dma-buf. Accesses through the dma-buf are not ordered with any stream.
    ///
    /// # Errors
    /// [`Error::Unsupported`] on a device without dma-bufs. [`Error::InvalidArgument`] unless the
    /// elements start on a page of the host, in memory from
    /// [`AllocOptions::exportable`](crate::AllocOptions::exportable) or made with
    /// [`PhysicalOptions::rdma`](crate::virtual_memory::PhysicalOptions::rdma).
    #[doc(alias = "cuMemGetHandleForAddressRange")]
    pub fn export_dma_buf(&self) -> Result<Exported<OwnedFd>> {
        let block = self.span.resource();
        let _active = block.context().enter_relaxed()?;
        self.device()
            .require(attribute::DMA_BUF_SUPPORTED, "exporting a dma-buf")?;
        // SAFETY: takes no pointers.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.max(1) as usize;
        let (start, bytes) = (self.as_raw(), self.bytes().next_multiple_of(page));
        let range = self.span.offset()..self.span.offset() + bytes;
        let mappings = block.provider::<Mappings>();
        let was_cleared =
            block.is_exportable() || mappings.is_some_and(|mappings| mappings.is_for_rdma(range));
        if !was_cleared {
            return Err(Error::invalid(
                "a dma-buf needs memory from `AllocOptions::exportable()`, or physical memory of one device and kind, made for RDMA",
            ));
        }
        if bytes == 0 || !start.is_multiple_of(page as u64) {
            return Err(Error::invalid(format!(
                "a dma-buf cannot be empty, and starts at a multiple of {page} bytes"
            )));
        }
        block.claim(Claimant::Call, Access::Read)?;
        let kind = CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        // SAFETY: both kinds of block are whole pages, and the call writes a new descriptor.
        let descriptor = unsafe {
            new_descriptor(|output| {
                call!(cu_mem_get_handle_for_address_range(
                    output, start, bytes, kind, 0
                ))
            })
        }?;
        Exported::new(descriptor, block.context(), block.clone())
    }
}
