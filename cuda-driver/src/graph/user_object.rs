//! Values whose life the driver ties to graphs.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, mem};

use cuda_sys::{CUuserObject, CUuserObject_flags};

use super::Graph;
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::base::user_code;
use crate::engine::context::Context;

/// A counted reference to a Rust value that graphs can keep alive.
///
/// Use it for resources that a graph needs without this crate's knowledge. The value is dropped
/// once no handle, graph, instantiation or running launch refers to it.
///
/// The value is dropped on a thread of the driver, under the rules of a host callback.
pub struct UserObject {
    context: Arc<Context>,
    raw: Handle<CUuserObject>,
}

impl UserObject {
    /// Hands `value` to the driver. On an error it is dropped at once.
    #[doc(alias("cuUserObjectCreate", "cuUserObjectRelease"))]
    pub fn new<T: Send + 'static>(context: &Arc<Context>, value: T) -> Result<Self> {
        /// # Safety
        /// `data` is a `Box<(T, u8)>` that nothing else will use.
        unsafe extern "C" fn destroy<T>(data: *mut c_void) {
            // SAFETY: the driver calls this once, with the box below.
            user_code::run_callback(|| drop(unsafe { Box::from_raw(data.cast::<(T, u8)>()) }));
        }
        let _active = context.enter()?;
        // With a byte more, so that even a value without size has an address of its own.
        let data = Box::into_raw(Box::new((value, 0u8)));
        let flags = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
        // SAFETY: the driver owns the box if the call succeeds, and otherwise we still do.
        unsafe {
            let raw = query!(cu_user_object_create(
                _,
                data.cast(),
                Some(destroy::<T>),
                1,
                flags
            ));
            Self::from_raw(
                raw.inspect_err(|_| drop(Box::from_raw(data)))?,
                context.clone(),
            )
        }
    }

    /// Another reference to the same value.
    #[doc(alias = "cuUserObjectRetain")]
    pub fn try_clone(&self) -> Result<Self> {
        let _active = self.context.enter()?;
        // SAFETY: our reference keeps the object alive, and the result owns the new one.
        unsafe {
            call!(cu_user_object_retain(self.as_raw(), 1))?;
            Self::from_raw(self.as_raw(), self.context.clone())
        }
    }

    /// Takes over one reference.
    ///
    /// # Safety
    /// The caller owns a reference to `raw`, and gives it up.
    pub unsafe fn from_raw(raw: CUuserObject, context: Arc<Context>) -> Result<Self> {
        let raw = Handle::non_null(raw, "user object")?;
        Ok(Self { context, raw })
    }

    /// The raw handle, valid while this reference lives.
    pub fn as_raw(&self) -> CUuserObject {
        self.raw.get()
    }

    /// Gives the reference up without releasing it.
    pub fn into_raw(mut self) -> CUuserObject {
        mem::replace(&mut self.raw, Handle::new(std::ptr::null_mut())).get()
    }
}

/// # Keeping your own values alive
impl Graph {
    /// Makes the graph keep the object's value alive. So do its later clones and instantiations,
    /// and graphs that it is later nested in.
    #[doc(alias = "cuGraphRetainUserObject")]
    pub fn retain(&mut self, object: &UserObject) -> Result<()> {
        let (_hold, opened) = (object.context.core.hold()?, self.source.open()?);
        // SAFETY: the graph is open, and the object alive.
        unsafe {
            call!(cu_graph_retain_user_object(
                opened.raw,
                object.as_raw(),
                1,
                0
            ))
        }?;
        self.user_objects.push(object.raw);
        Ok(())
    }

    /// Undoes one [`retain`](Self::retain), for this graph alone.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the graph does not have the object.
    #[doc(alias = "cuGraphReleaseUserObject")]
    pub fn release(&mut self, object: &UserObject) -> Result<()> {
        let (_hold, opened) = (object.context.core.hold()?, self.source.open()?);
        let retained = self.user_objects.iter().position(|&raw| raw == object.raw);
        let retained = retained
            .ok_or_else(|| Error::invalid("the graph has not retained this user object"))?;
        // SAFETY: the graph is open, and owns the reference.
        unsafe { call!(cu_graph_release_user_object(opened.raw, object.as_raw(), 1)) }?;
        self.user_objects.swap_remove(retained);
        Ok(())
    }
}

impl Drop for UserObject {
    fn drop(&mut self) {
        let raw = self.raw;
        if !raw.get().is_null() {
            // SAFETY: it is our reference.
            self.context.dispose("a user object", move |_| unsafe {
                call!(cu_user_object_release(raw.get(), 1))
            });
        }
    }
}

impl fmt::Debug for UserObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UserObject")
            .field("raw", &self.as_raw())
            .finish_non_exhaustive()
    }
}
