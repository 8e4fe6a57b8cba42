//! One argument of a launch.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr};

use bytemuck::Pod;

use crate::base::error::Result;
use crate::engine::order::Access;
use crate::engine::resource::Resource;
use crate::memory::{
    BufferRef, BufferView, BufferViewMut, DeviceBuffer, PinnedBuffer, RegisteredBuffer,
};

/// One argument of a kernel launch, together with the memory that the kernel reaches through it.
///
/// You seldom need this type, because a launch takes buffers and [`Pod`] values directly. Use it to
/// implement [`AsArgument`], to build a list of arguments at run time, or to declare memory whose
/// address lies inside another argument.
#[derive(Clone, Copy)]
pub struct Argument<'a> {
    value: Value<'a>,
    uses: [Option<(&'a Arc<Resource>, Access)>; 2],
}

#[derive(Clone, Copy, Debug)]
enum Value<'a> {
    /// It only declares a use.
    Absent,
    Word(u64),
    Bytes(&'a [u8]),
}

impl<'a> Argument<'a> {
    /// A null pointer, for an optional buffer.
    pub const NULL: Self = Self::of(Value::Word(0));

    /// Passes nothing, for an object whose handle lies inside another argument.
    pub(crate) const ABSENT: Self = Self::of(Value::Absent);

    #[inline]
    const fn of(value: Value<'a>) -> Self {
        let uses = [None; 2];
        Self { value, uses }
    }

    /// A number or a struct, passed by value.
    #[inline]
    pub fn value<T: Pod>(value: &'a T) -> Self {
        Self::bytes(bytemuck::bytes_of(value))
    }

    /// A value whose type is known only at run time.
    #[inline]
    pub const fn bytes(bytes: &'a [u8]) -> Self {
        Self::of(Value::Bytes(bytes))
    }

    /// The address of a buffer that the kernel only reads.
    #[inline]
    pub fn buffer<T>(buffer: &'a BufferRef<T>) -> Self {
        Self::word(buffer.as_raw()).using(buffer.span.resource(), Access::Read)
    }

    /// The address of a buffer that the kernel may write.
    #[inline]
    pub fn buffer_mut<T>(buffer: &'a mut BufferRef<T>) -> Self {
        Self::word(buffer.as_raw()).using(buffer.span.resource(), Access::Write)
    }

    /// Moves the address of a [`buffer`](Self::buffer) or [`buffer_mut`](Self::buffer_mut) forward,
    /// for a type whose first element is not its buffer's. Other arguments stay as they are.
    #[inline]
    #[must_use]
    pub fn with_byte_offset(mut self, bytes: usize) -> Self {
        if let (Value::Word(address), Some(_)) = (&mut self.value, self.uses[0]) {
            *address = address.wrapping_add(bytes as u64);
        }
        self
    }

    /// Passes `bytes` instead of this argument's value, while the launch still counts as using the
    /// same memory. Use it to pass a struct that holds a buffer's address.
    #[inline]
    #[must_use]
    pub fn with_bytes(self, bytes: &'a [u8]) -> Self {
        let value = Value::Bytes(bytes);
        Self { value, ..self }
    }

    /// Declares that the kernel reads `buffer` through an address that it finds elsewhere, such as
    /// in a struct or a table. Nothing is passed to the kernel for it, so it may stand anywhere in
    /// the list.
    #[inline]
    pub fn reads<T>(buffer: &'a BufferRef<T>) -> Self {
        Self::of(Value::Absent).using(buffer.span.resource(), Access::Read)
    }

    /// Declares that the kernel may write `buffer` through an address that it finds elsewhere.
    /// Nothing is passed to the kernel for it, so it may stand anywhere in the list.
    #[inline]
    pub fn writes<T>(buffer: &'a mut BufferRef<T>) -> Self {
        Self::of(Value::Absent).using(buffer.span.resource(), Access::Write)
    }

    /// An address or an object's handle.
    #[inline]
    pub(crate) const fn word(word: u64) -> Self {
        Self::of(Value::Word(word))
    }

    /// Adds what the kernel reaches through the value. There is room for two: an object, and the
    /// memory behind it.
    #[inline]
    pub(crate) fn using(mut self, resource: &'a Arc<Resource>, access: Access) -> Self {
        debug_assert!(self.uses[1].is_none());
        self.uses[usize::from(self.uses[0].is_some())] = Some((resource, access));
        self
    }

    #[inline]
    pub(super) fn uses(&self) -> impl Iterator<Item = (&'a Arc<Resource>, Access)> {
        self.uses.iter().map_while(|used| *used)
    }

    /// Where the driver finds the value, and its size.
    #[inline]
    pub(super) fn passed(&self) -> Option<(*mut c_void, usize)> {
        match &self.value {
            Value::Absent => None,
            Value::Word(word) => Some((ptr::from_ref(word) as *mut c_void, size_of::<u64>())),
            Value::Bytes(bytes) => Some((bytes.as_ptr() as *mut c_void, bytes.len())),
        }
    }
}

impl fmt::Debug for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Argument")
            .field("value", &self.value)
            .field("access", &self.uses().map(|(_, access)| access).max())
            .finish()
    }
}

/// A type that can stand in the argument tuple of a [launch](crate::Stream::launch).
///
/// [`Pod`] values are passed by value. A reference to a buffer passes its address: `&` tells the
/// launch that the kernel reads the buffer, and `&mut` that it may write it. Implement this trait
/// for references to your own types:
///
/// ```
/// use cuda_driver::{Argument, AsArgument, DeviceBuffer, Result};
///
/// struct Weights(DeviceBuffer<f32>);
///
/// impl AsArgument for &Weights {
///     fn as_argument(&mut self) -> Result<Argument<'_>> {
///         Ok(Argument::buffer(&self.0))
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel",
    note = "pass a buffer by `&` or `&mut`, a `Pod` value as it is, and a `bool` as a `u8`"
)]
pub trait AsArgument {
    /// Returns the argument to pass. An error stops the launch.
    fn as_argument(&mut self) -> Result<Argument<'_>>;
}

impl<T: Pod> AsArgument for T {
    #[inline]
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::value(self))
    }
}

impl AsArgument for Argument<'_> {
    #[inline]
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(*self)
    }
}

/// Makes `&` and `&mut` of a type that dereferences to `BufferRef<T>` launch arguments.
///
/// One implementation for all such types would overlap the one for `Pod`.
macro_rules! buffer_argument {
    ($type:ty) => {
        impl<T> $crate::kernel::AsArgument for &$type {
            #[inline]
            fn as_argument(&mut self) -> $crate::base::error::Result<$crate::kernel::Argument<'_>> {
                Ok($crate::kernel::Argument::buffer::<T>(self))
            }
        }

        impl<T> $crate::kernel::AsArgument for &mut $type {
            #[inline]
            fn as_argument(&mut self) -> $crate::base::error::Result<$crate::kernel::Argument<'_>> {
                Ok($crate::kernel::Argument::buffer_mut::<T>(self))
            }
        }
    };
}

pub(crate) use buffer_argument;

buffer_argument!(BufferRef<T>);
buffer_argument!(BufferViewMut<'_, T>);
buffer_argument!(DeviceBuffer<T>);
buffer_argument!(PinnedBuffer<T>);

impl<T> AsArgument for &BufferView<'_, T> {
    #[inline]
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::buffer(self))
    }
}

impl<T> AsArgument for BufferView<'_, T> {
    #[inline]
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::buffer(self))
    }
}

impl<T> AsArgument for BufferViewMut<'_, T> {
    #[inline]
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::buffer_mut(self))
    }
}

impl<T, O> AsArgument for &RegisteredBuffer<T, O> {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::buffer::<T>(self))
    }
}

impl<T, O> AsArgument for &mut RegisteredBuffer<T, O> {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::buffer_mut::<T>(self))
    }
}
