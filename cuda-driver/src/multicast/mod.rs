//! Multicast: one address through which a kernel's `multimem` stores and reductions reach the
//! memory of several devices.
//!
//! The devices form a *team*. Create a [`Multicast`], add each device, bind memory of each, and
//! then map the object to get its address.
//!
//! Multicast needs an NVSwitch. On real hardware, only the error on a device without multicast has
//! been tested. The calls that reach the driver are tested on the emulator.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::multicast::{Multicast, MulticastOptions};
//! use cuda_driver::virtual_memory::{PhysicalMemory, PhysicalOptions};
//! use cuda_driver::{Device, attribute};
//!
//! let team = Device::all()?;
//! if team[0].attribute(attribute::MULTICAST_SUPPORTED)? {
//!     let (context, options) = (team[0].primary_context()?, MulticastOptions::new(team.len()));
//!     let bytes = options.granularity(&context)?.recommended;
//!     let mut multicast = Multicast::new(&context, bytes, options)?;
//!     for &device in &team {
//!         multicast.add_device(device)?;
//!     }
//!     for &device in &team {
//!         let memory = PhysicalMemory::new(&device.primary_context()?, bytes, PhysicalOptions::new())?;
//!         multicast.bind(0, &memory, ..)?;
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod binding;
mod mapping;
mod options;

use std::fmt;
use std::sync::Arc;

use cuda_sys::CUmemGenericAllocationHandle;

use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::sync::Mutex;
use crate::device::Device;
use crate::engine::context::{Context, Finalizer, Lifespan};
use crate::shareable::{Exported, HandleType, ShareableHandle};
use crate::virtual_memory::ensure_multiple;
use binding::Binding;

pub use mapping::MulticastBuffer;
pub use options::MulticastOptions;

/// A team of devices, and the memory that each has bound to it.
///
/// Add every device, bind memory of each, and then [`map`](Self::map) it. Its mappings keep it
/// alive, and it keeps the bound memory alive.
pub struct Multicast {
    shared: Arc<Shared>,
    bytes: usize,
    options: MulticastOptions,
    granularity: usize,
    /// Those that this process has added.
    devices: Vec<Device>,
}

struct Shared {
    bindings: Mutex<Vec<Binding>>,
    context: Arc<Context>,
    raw: CUmemGenericAllocationHandle,
    /// Each binding shares the object, so that it is undone first, whichever context ends first.
    object: std::sync::Weak<Object>,
    finalizer: Option<Finalizer>,
}

/// Releases the handle on drop, which happens only while some context is current.
struct Object(CUmemGenericAllocationHandle);

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and every binding has been undone.
        log_drop_failure("a multicast object", unsafe {
            call!(cu_mem_release(self.0))
        });
    }
}

impl Multicast {
    /// Creates an object to which each device can bind `bytes` of memory.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the context's device lacks multicast; [`Error::InvalidArgument`]
    /// unless `bytes` is a positive multiple of the [granularity](MulticastOptions::granularity).
    #[doc(alias = "cuMulticastCreate")]
    pub fn new(context: &Arc<Context>, bytes: usize, options: MulticastOptions) -> Result<Self> {
        // SAFETY: the properties are initialised, and the new handle is ours alone.
        unsafe {
            Self::own(context, bytes, options, || {
                query!(cu_multicast_create(_, &options.to_raw(bytes)?))
            })
        }
    }

    /// Opens the object of another process, which made it with these `bytes` and `options`.
    ///
    /// # Safety
    /// The handle names a multicast object of that size.
    #[doc(alias = "cuMemImportFromShareableHandle")]
    pub unsafe fn import(
        context: &Arc<Context>,
        handle: &ShareableHandle,
        bytes: usize,
        options: MulticastOptions,
    ) -> Result<Self> {
        let options = options.shareable(handle.handle_type());
        let (handle, kind) = handle.as_arguments();
        // SAFETY: the handle is borrowed for the call, and the new one is ours alone.
        unsafe {
            Self::own(context, bytes, options, || {
                query!(cu_mem_import_from_shareable_handle(_, handle, kind))
            })
        }
    }

    /// Makes a handle by which the processes that own the team's other devices can open the object.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless it is [shareable](MulticastOptions::shareable).
    #[doc(alias = "cuMemExportToShareableHandle")]
    pub fn export(&self) -> Result<Exported<ShareableHandle>> {
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the object is alive, and the call writes a new handle of this type.
        let handle = unsafe {
            ShareableHandle::export(self.handle_type(), |output, kind| {
                call!(cu_mem_export_to_shareable_handle(
                    output,
                    self.as_raw(),
                    kind,
                    0
                ))
            })
        }?;
        Exported::new(handle, self.context(), self.shared.clone())
    }

    /// Adds `device` to the team. It cannot be removed again.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if it lacks multicast; [`Error::InvalidArgument`] if it is a member
    /// already, or the team is full.
    #[doc(alias = "cuMulticastAddDevice")]
    pub fn add_device(&mut self, device: Device) -> Result<()> {
        let _active = self.shared.context.enter_relaxed()?;
        options::ensure_supported(device)?;
        if self.devices.contains(&device) {
            return Err(Error::invalid(format!("{device} is in the team already")));
        }
        if self.devices.len() == self.options.devices {
            return Err(Error::invalid(format!(
                "the team of {} is full",
                self.options.devices
            )));
        }
        // SAFETY: the object is alive.
        unsafe { call!(cu_multicast_add_device(self.as_raw(), device.as_raw())) }?;
        self.devices.push(device);
        Ok(())
    }

    /// The bytes that each device can bind.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The context that it belongs to. A reset of that context's device releases it.
    pub fn context(&self) -> &Arc<Context> {
        &self.shared.context
    }

    /// The raw handle, valid while this value lives and its device is not reset.
    pub fn as_raw(&self) -> CUmemGenericAllocationHandle {
        self.shared.raw
    }

    fn handle_type(&self) -> Option<HandleType> {
        self.options.shareable
    }

    /// The driver waits for the whole team, which for an object of this process alone is for ever.
    fn ensure_usable_by(&self, device: Device) -> Result<()> {
        let (added, wanted) = (self.devices.len(), self.options.devices);
        if self.handle_type().is_none() && added < wanted {
            return Err(Error::invalid(format!(
                "only {added} of the team's {wanted} devices were added"
            )));
        }
        if !self.devices.contains(&device) {
            return Err(Error::invalid(format!(
                "{device} was not added to the team"
            )));
        }
        Ok(())
    }

    /// # Safety
    /// `open` gives a handle that nothing else will release.
    unsafe fn own(
        context: &Arc<Context>,
        bytes: usize,
        options: MulticastOptions,
        open: impl FnOnce() -> Result<CUmemGenericAllocationHandle>,
    ) -> Result<Self> {
        let _active = context.enter_relaxed()?;
        let granularity = options.granularity(context)?.minimum;
        ensure_primary(context)?;
        if bytes == 0 {
            return Err(Error::invalid("a multicast object cannot be empty"));
        }
        ensure_multiple("a size", bytes, granularity)?;
        let kept = Arc::new(Object(open()?));
        let (raw, object) = (kept.0, Arc::downgrade(&kept));
        let finalizer = Some(context.at_end(Lifespan::Process, move || {
            drop(kept);
            Ok(())
        }));
        let shared = Arc::new(Shared {
            bindings: Mutex::default(),
            context: context.clone(),
            raw,
            object,
            finalizer,
        });
        Ok(Self {
            shared,
            bytes,
            options,
            granularity,
            devices: Vec::new(),
        })
    }
}

/// A mapping that waits for its release owns the contexts of the team, so they must not be ones
/// that end with their last handle.
fn ensure_primary(context: &Context) -> Result<()> {
    if context.is_primary() {
        return Ok(());
    }
    Err(Error::invalid(
        "multicast works in the devices' primary contexts",
    ))
}

impl Drop for Shared {
    fn drop(&mut self) {
        crate::base::sync::unlocked(&mut self.bindings).clear();
        if let Some(finalizer) = self.finalizer.take() {
            self.context.dispose("a multicast object", move |active| {
                finalizer.release(active)
            });
        }
    }
}

impl fmt::Debug for Multicast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Multicast")
            .field("bytes", &self.bytes)
            .field("options", &self.options)
            .field("devices", &self.devices)
            .finish_non_exhaustive()
    }
}
