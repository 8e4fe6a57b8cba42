//! Device memory that has no address.

use std::fmt;
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, CUmemGenericAllocationHandle};

use super::reservation::Reservation;
use super::{PhysicalOptions, ensure_multiple};
use crate::base::error::{Error, Recoverable, Result};
use crate::base::sync::{Mutex, lock};
use crate::engine::allocator::Accounted;
use crate::engine::context::{Active, Cleanup, Context, Cost, Finalizer, Lifespan};
use crate::engine::resource::{Backing, Resource};
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, Owner, byte_len};
use crate::shareable::{Exported, ShareableHandle};

/// Device memory without an address, for an [`AddressRange`](super::AddressRange).
///
/// Mapping it takes it by value, so that safe code never has two addresses for the same bytes.
#[doc(alias("CUmemGenericAllocationHandle", "cuMemRelease"))]
pub struct PhysicalMemory {
    /// Has no bytes of its own: it is what exports and bindings keep.
    owner: Owner<u8>,
    raw: CUmemGenericAllocationHandle,
    bytes: usize,
    options: PhysicalOptions,
    finalizer: Arc<Mutex<Option<Finalizer>>>,
    /// Shared with the mapping, which keeps the memory after the handle's release.
    pub(super) accounted: Arc<Accounted>,
}

impl PhysicalMemory {
    /// Allocates `bytes` on the context's device, or on the host if the options say so.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless `bytes` is a multiple of the
    /// [granularity](PhysicalOptions::granularity); [`Error::OutOfMemory`]; [`Error::Unsupported`].
    #[doc(alias = "cuMemCreate")]
    pub fn new(context: &Arc<Context>, bytes: usize, options: PhysicalOptions) -> Result<Self> {
        let active = context.enter_relaxed()?;
        ensure_multiple(
            "a size",
            byte_len::<u8>(bytes)?,
            options.granularity(context)?.minimum,
        )?;
        options.placement.allocating(&active, context, bytes, || {
            Self::create(&active, context, bytes, options)
        })
    }

    /// The size and the options have been checked.
    pub(super) fn create(
        _: &Active<'_>,
        context: &Arc<Context>,
        bytes: usize,
        options: PhysicalOptions,
    ) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self::assemble(0, 0, context, options, None, 0));
        }
        let properties = options.to_raw(context.device())?;
        let counted = if options.is_on_host() { 0 } else { bytes };
        // SAFETY: the properties are initialised, and the new handle is ours alone.
        let memory = unsafe {
            Self::own(
                query!(cu_mem_create(_, bytes, &properties, 0))?,
                bytes,
                context,
                counted,
            )
        }?;
        if options.is_exposed() {
            memory.clear()?;
        }
        Ok(memory)
    }

    pub(crate) fn leave_to_graphs(&self) {
        self.accounted.leave_to_graphs();
    }

    /// Zeroes new memory through addresses of its own, so that no export shows what it held.
    fn clear(&self) -> Result<()> {
        let mut scratch = Reservation::<u8>::new(self.context(), self.bytes, 0, 0)?;
        // SAFETY: nothing else has the new memory, and the span is what was just mapped.
        unsafe {
            scratch.map_raw(0, self.raw, self.bytes, None, None)?;
            scratch.owner.set_len(self.bytes);
        }
        let stream = Stream::new(self.context())?;
        stream.fill(BufferRef::from_span_mut(scratch.owner.span_mut()), 0)?;
        scratch.release_now()
    }

    /// Makes a handle by which other processes, or Vulkan, can import the memory. It stays
    /// allocated until they release it too. This call does not wait for queued writes.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it is empty or not [shareable](PhysicalOptions::shareable).
    #[doc(alias = "cuMemExportToShareableHandle")]
    pub fn export(&self) -> Result<Exported<ShareableHandle>> {
        let _active = self.context().enter_relaxed()?;
        self.ensure_not_empty("exported")?;
        // SAFETY: the handle is alive, and the call writes a new one of this type.
        let handle = unsafe {
            ShareableHandle::export(self.options.shareable, |output, kind| {
                call!(cu_mem_export_to_shareable_handle(output, self.raw, kind, 0))
            })
        }?;
        Exported::new(handle, self.context(), self.resource().clone())
    }

    /// Opens memory that another process exported. The handle does not carry the size.
    ///
    /// # Safety
    /// The memory's size is `bytes`. The caller orders any other access to it with the work queued
    /// through this crate, unless both only read.
    #[doc(alias = "cuMemImportFromShareableHandle")]
    pub unsafe fn import(
        context: &Arc<Context>,
        handle: &ShareableHandle,
        bytes: usize,
    ) -> Result<Self> {
        let _active = context.enter_relaxed()?;
        let (handle, kind) = handle.as_arguments();
        // SAFETY: the handle is borrowed for the call, and the new one is ours alone.
        unsafe {
            Self::own(
                query!(cu_mem_import_from_shareable_handle(_, handle, kind))?,
                bytes,
                context,
                0,
            )
        }
    }

    /// Returns another handle to the memory that this crate or another library has mapped at
    /// `address`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if no virtual memory is mapped there.
    ///
    /// # Safety
    /// Accesses through two mappings are ordered by the caller, unless both only read.
    #[doc(alias = "cuMemRetainAllocationHandle")]
    pub unsafe fn retain(context: &Arc<Context>, address: CUdeviceptr) -> Result<Self> {
        let _active = context.enter_relaxed()?;
        let unmapped = || Error::invalid(format!("no virtual memory is mapped at {address:#x}"));
        let range = context.address_range(address)?.ok_or_else(unmapped)?;
        // SAFETY: the address is not followed, and the new reference is ours alone.
        unsafe {
            match query!(cu_mem_retain_allocation_handle(_, address as *mut _)) {
                Err(error) if error.status() == Some(crate::base::status::Status::InvalidValue) => {
                    Err(unmapped())
                }
                raw => Self::own(raw?, (range.end - range.start) as usize, context, 0),
            }
        }
    }

    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The options that it has, according to the driver.
    #[doc(alias = "cuMemGetAllocationPropertiesFromHandle")]
    pub fn options(&self) -> PhysicalOptions {
        self.options
    }

    /// The context that it belongs to. A reset of that context's device releases it.
    pub fn context(&self) -> &Arc<Context> {
        self.resource().context()
    }

    /// The raw handle, valid while this value lives and its device is not reset. Empty memory has 0.
    pub fn as_raw(&self) -> CUmemGenericAllocationHandle {
        self.raw
    }

    /// Takes ownership of one reference to a raw handle, and releases it on drop. If the driver
    /// returns an error here, the reference is released at once.
    ///
    /// # Safety
    /// `raw` is a live handle that the caller has the right to release, and the requirements of
    /// [`import`](Self::import) apply.
    pub unsafe fn from_raw(
        raw: CUmemGenericAllocationHandle,
        bytes: usize,
        context: Arc<Context>,
    ) -> Result<Self> {
        let _active = context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { Self::own(raw, bytes, &context, 0) }
    }

    /// Gives up ownership and returns the raw handle, without releasing it.
    ///
    /// # Errors
    /// [`Error::Busy`] while an export or a multicast object uses it.
    pub fn into_raw(mut self) -> Result<CUmemGenericAllocationHandle, Recoverable<Self>> {
        let disowned = self.context().core.hold().and_then(|_hold| {
            self.owner.sole_resource()?;
            if let Some(finalizer) = lock(&self.finalizer).take() {
                finalizer.withdraw();
            }
            Ok(self.raw)
        });
        disowned.map_err(|error| Recoverable::new(error, self))
    }

    /// What keeps the handle alive.
    pub(crate) fn resource(&self) -> &Arc<Resource> {
        self.owner.span().resource()
    }

    pub(crate) fn ensure_not_empty(&self, what: &str) -> Result<()> {
        match self.bytes {
            0 => Err(Error::invalid(format!(
                "physical memory of 0 bytes cannot be {what}"
            ))),
            _ => Ok(()),
        }
    }

    /// `counted` is what it adds to the memory status.
    ///
    /// # Safety
    /// The context is active, and `raw` is a reference that nothing else will release.
    unsafe fn own(
        raw: CUmemGenericAllocationHandle,
        bytes: usize,
        context: &Arc<Context>,
        counted: usize,
    ) -> Result<Self> {
        // SAFETY: runs once, and a mapping keeps the memory by itself.
        let finalizer = context.at_end(Lifespan::Process, move || unsafe {
            call!(cu_mem_release(raw))
        });
        let mut memory = Self::assemble(
            raw,
            bytes,
            context,
            PhysicalOptions::new(),
            Some(finalizer),
            counted,
        );
        // SAFETY: the handle is alive, and the only pointer is the output.
        let properties = unsafe { query!(cu_mem_get_allocation_properties_from_handle(_, raw)) }?;
        memory.options = PhysicalOptions::from_raw(&properties);
        Ok(memory)
    }

    fn assemble(
        raw: CUmemGenericAllocationHandle,
        bytes: usize,
        context: &Arc<Context>,
        options: PhysicalOptions,
        finalizer: Option<Finalizer>,
        counted: usize,
    ) -> Self {
        let (finalizer, accounted) = (
            Arc::new(Mutex::new(finalizer)),
            Arc::new(context.allocator.account(0, counted)),
        );
        let (to_release, still_counted) = (finalizer.clone(), accounted.clone());
        let release = Cleanup::new(Cost::Quick, move |active| {
            drop(still_counted);
            lock(&to_release)
                .take()
                .map_or(Ok(()), |release| release.release(active))
        });
        let resource = Resource::keep_alive(context, Backing::from(release));
        // SAFETY: the span is empty.
        let owner = unsafe { Owner::new(Arc::new(resource), 0, 0) };
        Self {
            owner,
            raw,
            bytes,
            options,
            finalizer,
            accounted,
        }
    }
}

impl fmt::Debug for PhysicalMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PhysicalMemory")
            .field("bytes", &self.bytes)
            .field("device", &self.context().device())
            .field("options", &self.options)
            .finish()
    }
}
