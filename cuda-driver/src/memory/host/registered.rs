//! Registered memory that is kept together with its owner.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, mem};

use bytemuck::Pod;

use super::registration::Registration;
use crate::base::error::{Error, Recoverable, Result};
use crate::base::user_code::UserValue;
use crate::engine::context::{Active, Cleanup, Context, Cost};
use crate::memory::{BufferRef, Owner};

/// The elements of a `Vec` or another owner, pinned where they are. It dereferences to
/// [`BufferRef`], and is used like a [`PinnedBuffer`](crate::PinnedBuffer).
///
/// The driver waits for the device when it unregisters memory. So dropping this buffer does not
/// unregister it at once: the next [`Context::synchronize`], [`Context::trim`], registration or
/// pinned allocation does that, and then drops the owner.
///
/// ```
/// # cuda_emulator::install()?;
/// let context = cuda_driver::Device::new(0)?.primary_context()?;
/// let stream = context.shared_stream()?;
///
/// let mut host = context.register(vec![0u16; 3])?;
/// stream.copy(&mut host, &*stream.alloc_from_host(&[4, 5, 6])?)?;
/// assert_eq!(host.into_inner()?, [4, 5, 6]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct RegisteredBuffer<T, O = Vec<T>> {
    buffer: Owner<T>,
    registration: Registration,
    /// Shared with the allocation's cleanup, which may outlive this handle or be leaked.
    owner: Arc<Parked<O>>,
}

/// An owner whose elements are borrowed. It lies at a fixed address, since they may be inside it,
/// and behind a raw pointer, since moving a `Box` would end the borrow.
struct Parked<O>(NonNull<O>);

// SAFETY: it owns the `O`.
unsafe impl<O: Send> Send for Parked<O> {}
// SAFETY: a shared reference gives no access to the `O`.
unsafe impl<O: Send> Sync for Parked<O> {}

impl<O> Parked<O> {
    fn into_inner(self) -> O {
        // SAFETY: the pointer came from a `Box`, and `self` is not dropped.
        *unsafe { Box::from_raw(mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl<O> Drop for Parked<O> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a `Box`, and the registration has ended.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// # Pinning memory that you own
impl Context {
    /// Pins the elements of `owner` where they are, so that copies to and from them are
    /// asynchronous and run at the bus's full rate. Registering takes longer than a single copy
    /// saves, so keep the buffer and reuse it.
    ///
    /// `as_mut` is called once, and the owner is then left alone until it is given back or dropped.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the elements are already pinned, and
    /// [`Error::OutOfHostMemory`] if they cannot be pinned. The error hands the owner back.
    #[doc(alias("cuMemHostRegister", "cuMemHostGetDevicePointer"))]
    pub fn register<T, O>(
        self: &Arc<Self>,
        owner: O,
    ) -> Result<RegisteredBuffer<T, O>, Recoverable<O>>
    where
        T: Pod,
        O: AsMut<[T]> + Send + 'static,
    {
        let mut owner = Parked(NonNull::from(Box::leak(Box::new(owner))));
        // SAFETY: nothing else touches the owner until the registration, and this borrow, end.
        let elements = NonNull::from(unsafe { owner.0.as_mut() }.as_mut());
        // SAFETY: as above.
        let (registration, mut resource) = match unsafe { Registration::new(self, elements, 0) } {
            Ok(registered) => registered,
            Err(error) => return Err(Recoverable::new(error, owner.into_inner())),
        };
        let owner = Arc::new(owner);
        let kept = UserValue::new(owner.clone());
        let end = move |active: &Active<'_>| {
            // SAFETY: the cleanup runs once, after all work and guards.
            unsafe { registration.end(active) }.inspect_err(|_| mem::forget(kept))
        };
        resource.set_backing(Cleanup::new(Cost::Synchronizing, end).into());
        Ok(RegisteredBuffer {
            // SAFETY: the allocation is those elements, which are borrowed exclusively.
            buffer: unsafe { Owner::new(Arc::new(resource), 0, elements.len()) },
            registration,
            owner,
        })
    }
}

impl<T, O> RegisteredBuffer<T, O> {
    /// Waits for the work on the elements, ends the registration and gives the owner back.
    /// This also works after a [reset](crate::Device::reset).
    ///
    /// # Errors
    /// [`Error::Busy`] while a graph or texture uses the memory, and during a capture.
    #[doc(alias = "cuMemHostUnregister")]
    pub fn into_inner(mut self) -> Result<O, Recoverable<Self>> {
        if let Err(error) = self.unregister() {
            return Err(Recoverable::new(error, self));
        }
        let owner = Arc::into_inner(self.owner).expect("the cleanup had the only other reference");
        Ok(owner.into_inner())
    }

    fn unregister(&mut self) -> Result<()> {
        let context = self.context().clone();
        let resource = match context.enter() {
            // The reset has waited for the work, and ended the registration.
            Err(Error::DeviceReset) => self.buffer.sole_resource()?,
            active => {
                let active = active?;
                let _no_capture = context.ensure_no_capture()?;
                let resource = self.buffer.idle_resource()?;
                // SAFETY: the memory is idle and ours alone, and the cleanup is dropped below.
                unsafe { self.registration.end(&active) }?;
                resource
            }
        };
        resource.take_backing();
        Ok(())
    }
}

impl<T, O> Deref for RegisteredBuffer<T, O> {
    type Target = BufferRef<T>;

    fn deref(&self) -> &BufferRef<T> {
        BufferRef::from_span(self.buffer.span())
    }
}

impl<T, O> DerefMut for RegisteredBuffer<T, O> {
    fn deref_mut(&mut self) -> &mut BufferRef<T> {
        BufferRef::from_span_mut(self.buffer.span_mut())
    }
}

impl<T, O> fmt::Debug for RegisteredBuffer<T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.debug_as("RegisteredBuffer", f)
    }
}
