//! Element types, at compile time and at run time.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use crate::{Error, Result, invalid};

/// A type that a tensor can hold: an integer, a float or [`Bool`].
///
/// The trait is sealed. For element types of your own, use a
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
        /// An element type as a run-time value. Every variant exists, whichever features are
        /// enabled.
        ///
        /// Floats of fewer than 8 bits are packed: one element is the smallest group of values that
        /// fills whole bytes, and shapes and strides count those groups.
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

            /// The size of one element in bytes. If that is a power of two, it is also the
            /// element's alignment.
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
    /// A complex number of two `f32`, the real part first.
    C64 "c64" 8,
    /// A complex number of two `f64`, the real part first.
    C128 "c128" 16,
    /// A power of two in 8 bits, which scales a block of an MX format: PyTorch's `float8_e8m0fnu`.
    F8E8M0 "f8e8m0" 1,
    /// An 8-bit float with 4 exponent bits and no negative zero: PyTorch's `float8_e4m3fnuz`.
    F8E4M3Fnuz "f8e4m3fnuz" 1,
    /// An 8-bit float with 5 exponent bits and no negative zero: PyTorch's `float8_e5m2fnuz`.
    F8E5M2Fnuz "f8e5m2fnuz" 1,
    /// Two 4-bit floats in a byte: PyTorch's `float4_e2m1fn_x2`.
    F4E2M1X2 "f4e2m1x2" 1,
    /// Four 6-bit floats with 2 exponent bits, in three bytes.
    F6E2M3X4 "f6e2m3x4" 3,
    /// Four 6-bit floats with 3 exponent bits, in three bytes.
    F6E3M2X4 "f6e3m2x4" 3,
}

impl DType {
    /// How many values are packed into one element: 2 for 4-bit floats, 4 for 6-bit floats, and 1
    /// for all other types. DLPack calls them lanes.
    pub const fn lanes(self) -> usize {
        match self {
            Self::F4E2M1X2 => 2,
            Self::F6E2M3X4 | Self::F6E3M2X4 => 4,
            _ => 1,
        }
    }

    /// Whether elements of this type can be cast to `other`. Booleans, integers and floats convert
    /// to each other. The exceptions are the E8M0, FNUZ and packed floats, which, like complex
    /// numbers, can only be copied.
    pub const fn can_cast_to(self, other: Self) -> bool {
        const LAST_WITH_CASTS: u8 = DType::F8E5M2 as u8;
        self as u8 == other as u8 || self as u8 <= LAST_WITH_CASTS && other as u8 <= LAST_WITH_CASTS
    }

    pub(crate) fn is_integer(self) -> bool {
        use DType::{I8, I16, I32, I64, U8, U16, U32, U64};
        matches!(self, U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64)
    }

    pub(crate) fn ensure_casts_to(self, other: Self) -> Result<()> {
        match self.can_cast_to(other) {
            true => Ok(()),
            false => Err(invalid(format!("there is no cast from {self} to {other}"))),
        }
    }

    pub(crate) fn ensure_is(self, expected: Self) -> Result<()> {
        if self == expected {
            return Ok(());
        }
        Err(Error::TypeMismatch {
            expected: expected.name(),
            found: self.name(),
        })
    }

    /// What the address of an element is a multiple of.
    pub(crate) const fn alignment(self) -> usize {
        1 << self.size().trailing_zeros()
    }

    /// The bytes of the words that kernels move an element in: 1, 2, 4 or 8.
    pub(crate) fn word_size(self) -> usize {
        self.alignment().min(size_of::<u64>())
    }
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

/// A boolean in one byte. Unlike `bool`, it can hold any byte that a kernel writes. Every byte
/// other than zero is true, and all true values compare equal.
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
