//! Asking the driver about a raw address, such as one that another library handed over.
//!
//! [`Context::pointer_info`] tells what kind of memory lies at an address, which device it belongs
//! to, and how far its allocation extends.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::{Device, MemoryKind};
//!
//! let context = Device::new(0)?.primary_context()?;
//! let buffer = context.shared_stream()?.alloc::<u8>(100)?;
//!
//! // SAFETY: neither address is that of freed memory.
//! let info = unsafe { context.pointer_info(buffer.as_raw() + 10) }?.expect("device memory");
//! assert_eq!((info.kind, info.device), (MemoryKind::Device, Some(context.device())));
//! assert_eq!(unsafe { context.pointer_info(vec![0u8; 8].as_ptr() as u64) }?, None);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::ops::Range;

use cuda_sys::{CUdeviceptr, CUmemorytype, CUpointer_attribute as Attribute};

use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::device::Device;
use crate::engine::context::Context;
use crate::engine::resource::MemoryKind;
use crate::memory::BufferRef;
use crate::virtual_memory::Protection;

/// What the driver knows of the allocation around an address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PointerInfo {
    /// Where the memory lives.
    pub kind: MemoryKind,
    /// The device that it was allocated on or registered with.
    pub device: Option<Device>,
    /// The address as kernels of the asking context use it, if they can.
    pub device_address: Option<CUdeviceptr>,
    /// The address as the host uses it, if it can.
    pub host_address: Option<usize>,
    /// The addresses of the whole allocation, or of the whole reservation of virtual memory.
    pub range: Range<CUdeviceptr>,
    /// A number that identifies the allocation, and is never reused within the process.
    pub buffer_id: u64,
    /// Whether it came from a stream-ordered pool.
    pub is_pooled: bool,
    /// Whether the driver can make an IPC handle for it.
    pub is_ipc_capable: bool,
    /// Whether other devices on the bus can access it by GPUDirect RDMA.
    pub is_rdma_capable: bool,
    /// See [`BufferRef::set_sync_memops`].
    pub sync_memops: bool,
}

const QUERIED: [Attribute; 12] = [
    Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
    Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
    Attribute::CU_POINTER_ATTRIBUTE_HOST_POINTER,
    Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    Attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID,
    Attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
    Attribute::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
    Attribute::CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
    Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
];

/// # Asking about raw addresses
impl Context {
    /// Describes the allocation that contains `address`, or returns `None` if the driver knows of
    /// none.
    ///
    /// # Safety
    /// `address` does not lie in pool memory that has been freed. The address of a dropped buffer
    /// may do so.
    #[doc(alias = "cuPointerGetAttributes")]
    pub unsafe fn pointer_info(&self, address: CUdeviceptr) -> Result<Option<PointerInfo>> {
        let _active = self.enter_relaxed()?;
        // The values have from one to eight bytes, and every platform with CUDA is little-endian.
        let (mut attributes, mut values) = (QUERIED, [0u64; QUERIED.len()]);
        let mut outputs = values
            .each_mut()
            .map(|value| std::ptr::from_mut(value).cast());
        let count = QUERIED.len() as u32;
        // SAFETY: both arrays are this long, each value fits its output, and the address is not followed.
        unsafe {
            call!(cu_pointer_get_attributes(
                count,
                attributes.as_mut_ptr(),
                outputs.as_mut_ptr(),
                address
            ))
        }?;
        let [
            kind,
            managed,
            ordinal,
            on_device,
            on_host,
            start,
            bytes,
            buffer_id,
            pool,
            ipc,
            rdma,
            sync,
        ] = values;
        let kind = match CUmemorytype(kind as u32) {
            _ if managed != 0 => MemoryKind::Managed,
            CUmemorytype::CU_MEMORYTYPE_HOST => MemoryKind::Pinned,
            CUmemorytype::CU_MEMORYTYPE_DEVICE => MemoryKind::Device,
            _ => return Ok(None),
        };
        Ok(Some(PointerInfo {
            kind,
            device: Device::from_raw(ordinal as i32).ok(),
            device_address: (on_device != 0).then_some(on_device),
            host_address: (on_host != 0).then_some(on_host as usize),
            range: start..start.saturating_add(bytes),
            buffer_id,
            is_pooled: pool != 0,
            is_ipc_capable: ipc != 0,
            is_rdma_capable: rdma != 0,
            sync_memops: sync != 0,
        }))
    }

    /// What this context's device may do at `address`.
    ///
    /// # Safety
    /// `address` does not lie in pool memory that has been freed. The address of a dropped buffer
    /// may do so.
    #[doc(alias = "cuPointerGetAttribute")]
    pub unsafe fn pointer_protection(&self, address: CUdeviceptr) -> Result<Protection> {
        let _active = self.enter_relaxed()?;
        let (attribute, mut flags) = (Attribute::CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, 0u64);
        // SAFETY: the value fits the output, and the address is not followed.
        let asked = unsafe {
            call!(cu_pointer_get_attribute(
                (&raw mut flags).cast(),
                attribute,
                address
            ))
        };
        Ok(if is_known(asked)? {
            Protection::from_raw(flags)
        } else {
            Protection::None
        })
    }

    /// The addresses of the allocation or mapping that holds `address`, or `None` if there is none.
    #[doc(alias = "cuMemGetAddressRange")]
    pub fn address_range(&self, address: CUdeviceptr) -> Result<Option<Range<CUdeviceptr>>> {
        let _active = self.enter_relaxed()?;
        let (mut start, mut bytes) = (0, 0);
        // SAFETY: both pointers are valid for the writes, and the address is not followed.
        let asked = unsafe { call!(cu_mem_get_address_range(&mut start, &mut bytes, address)) };
        Ok(is_known(asked)?.then(|| start..start.saturating_add(bytes as u64)))
    }
}

/// The answer of a query that says "nothing there" by failing.
fn is_known(query: Result<()>) -> Result<bool> {
    match query {
        Ok(()) => Ok(true),
        Err(error)
            if matches!(
                error.status(),
                Some(Status::InvalidValue | Status::NotFound)
            ) =>
        {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// # GPUDirect RDMA
impl<T> BufferRef<T> {
    /// Makes the driver finish each blocking copy and fill of this allocation before it returns, as
    /// GPUDirect RDMA requires. Copies and fills on the [legacy stream](crate::Stream::legacy) then
    /// wait for the device, and so do other threads that use the same buffers.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for memory that has no such setting. Memory from
    /// [`AllocOptions::exportable`](crate::AllocOptions::exportable) has it.
    #[doc(alias = "cuPointerSetAttribute")]
    pub fn set_sync_memops(&self, enabled: bool) -> Result<()> {
        let _active = self.context().enter_relaxed()?;
        self.span.resource().ensure_open_to_streams()?;
        if self.bytes() == 0 {
            return Ok(());
        }
        let (attribute, value) = (
            Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
            u32::from(enabled),
        );
        // SAFETY: the attribute is a 32-bit integer, and the memory is alive.
        match unsafe {
            call!(cu_pointer_set_attribute(
                (&raw const value).cast(),
                attribute,
                self.as_raw()
            ))
        } {
            Err(error) if error.status() == Some(Status::NotSupported) => Err(Error::unsupported(
                "synchronous operations on this kind of memory",
            )),
            result => result,
        }
    }
}
