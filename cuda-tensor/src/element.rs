//! Element types, at compile time and at run time.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

/// A type that a tensor can hold: an integer, a float or [`Bool`].
///
/// It cannot be implemented elsewhere. For elements of your own, use a
/// [`DeviceBuffer`](cuda_driver::DeviceBuffer), which takes any `Pod` type.
pub trait Element:
    Pod + Default + PartialEq + fmt::Debug + fmt::Display + Send + Sync + sealed::Sealed
{
    /// The same type, as a value.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! dtypes {
    ($($(#[doc = $doc:literal])+ $variant:ident $name:literal $size:literal,)*) => {
        /// An element type, as a value. Every variant exists whichever features are on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[doc = $doc])+ $variant,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in lower case, such as `bf16`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The bytes of one element, which is also its alignment on the device.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => $size,)*
                }
            }
        }
    };
}

dtypes! {
    /// [`Bool`](struct@Bool).
    Bool "bool" 1,
    /// `u8`.
    U8 "u8" 1,
    /// `u16`.
    U16 "u16" 2,
    /// `u32`.
    U32 "u32" 4,
    /// `u64`.
    U64 "u64" 8,
    /// `i8`.
    I8 "i8" 1,
    /// `i16`.
    I16 "i16" 2,
    /// `i32`.
    I32 "i32" 4,
    /// `i64`.
    I64 "i64" 8,
    /// [`f16`](struct@f16).
    F16 "f16" 2,
    /// [`bf16`].
    BF16 "bf16" 2,
    /// `f32`.
    F32 "f32" 4,
    /// `f64`.
    F64 "f64" 8,
    /// An 8-bit float with 4 exponent bits and no infinities: PyTorch's `float8_e4m3fn`.
    F8E4M3 "f8e4m3" 1,
    /// An 8-bit float with 5 exponent bits: PyTorch's `float8_e5m2`.
    F8E5M2 "f8e5m2" 1,
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

macro_rules! elements {
    ($($type:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$variant;
        }

        const _: () = assert!(size_of::<$type>() == DType::$variant.size());
    )*};
}

elements!(Bool => Bool, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);
#[cfg(feature = "fp8")]
elements!(float8::F8E4M3 => F8E4M3, float8::F8E5M2 => F8E5M2);

/// A boolean in one byte. Unlike `bool` it can hold any byte that a kernel writes: all but zero
/// are true, and equal to each other.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Bool(pub u8);

// SAFETY: it is a `u8`.
unsafe impl Zeroable for Bool {}
// SAFETY: as above.
unsafe impl Pod for Bool {}

impl Bool {
    /// The byte 0.
    pub const FALSE: Self = Self(0);
    /// The byte 1.
    pub const TRUE: Self = Self(1);

    /// Whether it is true.
    pub const fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.get()
    }
}

impl PartialEq for Bool {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl Eq for Bool {}

impl std::hash::Hash for Bool {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.get().hash(state);
    }
}

impl fmt::Debug for Bool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.get(), f)
    }
}

impl fmt::Display for Bool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.get(), f)
    }
}
