//! The variables of a module.

use std::ffi::c_char;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use cuda_sys::{CUdeviceptr, CUpointer_attribute};

use super::code::Code;
use super::{Argument, AsArgument, Library, c_string, explained};
use crate::base::error::{Error, Result};
use crate::engine::resource::MemoryKind;
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, Owner};

/// A `__device__`, `__constant__` or `__managed__` variable. It keeps its module loaded.
///
/// It dereferences to a [`BufferRef`] of its bytes, which
/// [`reinterpret`](BufferRef::reinterpret) turns into elements for copies, fills and launches.
/// The host can also [`read`](BufferRef::read) and [`write`](BufferRef::write) a managed one in
/// place.
///
/// After you look up a global, launches from its module run one at a time, even on different
/// streams, because any of them might write it.
pub struct Global(Owner<u8>);

/// A [`Global`] of a [`Library`], to which it dereferences.
#[derive(Debug)]
pub struct LibraryGlobal<'a>(pub(super) Global, pub(super) PhantomData<&'a Library>);

impl Global {
    /// # Safety
    /// `find` writes the address and size of a global of `code`, a managed one if `known_managed`.
    pub(super) unsafe fn look_up(
        code: &Code,
        name: &str,
        known_managed: bool,
        find: impl FnOnce(&mut CUdeviceptr, &mut usize, *const c_char) -> Result<()>,
    ) -> Result<Self> {
        let symbol = c_string("the global's name", name)?;
        let _active = code.context().enter_relaxed()?;
        let (mut address, mut bytes) = (0, 0);
        find(&mut address, &mut bytes, symbol.as_ptr())
            .map_err(|error| explained(error, || format!("global `{name}`")))?;
        if address == 0 {
            return Err(Error::invalid(format!(
                "the driver gave a null address for `{name}`"
            )));
        }
        let kind = if known_managed || is_managed(address) {
            MemoryKind::Managed
        } else {
            MemoryKind::Device
        };
        // SAFETY: the caller's promise, and all handles of the global share its allocation.
        Ok(Self(unsafe {
            Owner::new(code.expose(address, bytes, kind)?, 0, bytes)
        }))
    }

    /// Its device address.
    pub fn address(&self) -> CUdeviceptr {
        self.as_raw()
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.bytes()
    }

    /// Waits for earlier launches and writes, and returns the variable's value.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless `T` has the variable's size.
    pub fn load<T: Pod>(&self, stream: &Stream) -> Result<T> {
        self.ensure_size_of::<T>()?;
        let mut value = T::zeroed();
        stream.copy_to_host(bytemuck::bytes_of_mut(&mut value), self)?;
        Ok(value)
    }

    /// Sets the variable's value, after earlier launches and before later ones.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless `T` has the variable's size.
    pub fn store<T: Pod>(&mut self, stream: &Stream, value: &T) -> Result<()> {
        self.ensure_size_of::<T>()?;
        stream.copy_from_host(self, bytemuck::bytes_of(value))
    }

    fn ensure_size_of<T>(&self) -> Result<()> {
        let (name, size) = (std::any::type_name::<T>(), size_of::<T>());
        if size != self.size() {
            let own = self.size();
            return Err(Error::invalid(format!(
                "the global has {own} bytes, and `{name}` has {size}"
            )));
        }
        Ok(())
    }
}

/// In doubt it is not, which only keeps the host from accessing it in place.
fn is_managed(address: CUdeviceptr) -> bool {
    let (attribute, mut answer) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED, 0u64);
    // SAFETY: the attribute is a boolean, for which the output has room.
    let asked = unsafe {
        call!(cu_pointer_get_attribute(
            (&raw mut answer).cast(),
            attribute,
            address
        ))
    };
    asked.is_ok() && answer != 0
}

impl LibraryGlobal<'_> {
    /// A handle that does not borrow the library, and keeps it loaded instead.
    pub fn into_owned(self) -> Global {
        self.0
    }
}

impl Deref for Global {
    type Target = BufferRef<u8>;

    fn deref(&self) -> &BufferRef<u8> {
        BufferRef::from_span(self.0.span())
    }
}

impl DerefMut for Global {
    fn deref_mut(&mut self) -> &mut BufferRef<u8> {
        BufferRef::from_span_mut(self.0.span_mut())
    }
}

impl fmt::Debug for Global {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.debug_as("Global", f)
    }
}

impl Deref for LibraryGlobal<'_> {
    type Target = Global;

    fn deref(&self) -> &Global {
        &self.0
    }
}

impl DerefMut for LibraryGlobal<'_> {
    fn deref_mut(&mut self) -> &mut Global {
        &mut self.0
    }
}

macro_rules! global_argument {
    ($($type:ty),*) => {$(
        impl AsArgument for &$type {
            fn as_argument(&mut self) -> Result<Argument<'_>> {
                Ok(Argument::buffer::<u8>(self))
            }
        }

        impl AsArgument for &mut $type {
            fn as_argument(&mut self) -> Result<Argument<'_>> {
                Ok(Argument::buffer_mut::<u8>(self))
            }
        }
    )*};
}

global_argument!(Global, LibraryGlobal<'_>);
