//! The words that streams write and wait for.

use std::fmt::Debug;
use std::ops::Not;

use bytemuck::Pod;
use cuda_sys::CUstreamWaitValue_flags as Flags;

/// `u32` or `u64`. The latter needs
/// [`CAN_USE_64_BIT_STREAM_MEM_OPS`](crate::attribute::CAN_USE_64_BIT_STREAM_MEM_OPS).
pub trait Word: Pod + Debug + Into<u64> + Not<Output = Self> + sealed::Sealed {}

impl Word for u32 {}
impl Word for u64 {}

mod sealed {
    pub trait Sealed {}

    impl Sealed for u32 {}
    impl Sealed for u64 {}
}

/// What ends a wait for a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Condition<T> {
    /// The word has reached this value. The difference is taken as signed, so a counter may wrap.
    AtLeast(T),
    /// The word has exactly this value. A value that lasts only briefly can be missed.
    Equal(T),
    /// One of these bits is set in the word.
    AnySet(T),
    /// One of these bits is clear in the word. Needs
    /// [`CAN_USE_STREAM_WAIT_VALUE_NOR`](crate::attribute::CAN_USE_STREAM_WAIT_VALUE_NOR).
    AnyClear(T),
}

impl<T: Word> Condition<T> {
    pub(super) fn to_raw(self) -> (Flags, T) {
        match self {
            Self::AtLeast(value) => (Flags::CU_STREAM_WAIT_VALUE_GEQ, value),
            Self::Equal(value) => (Flags::CU_STREAM_WAIT_VALUE_EQ, value),
            Self::AnySet(bits) => (Flags::CU_STREAM_WAIT_VALUE_AND, bits),
            // The driver's operand names the bits to ignore.
            Self::AnyClear(bits) => (Flags::CU_STREAM_WAIT_VALUE_NOR, !bits),
        }
    }
}
