//! Prints the values of untyped tensors.

use std::fmt::{self, Display, Formatter};

use bytemuck::{Pod, pod_read_unaligned};

use super::{DynTensor, DynView, DynViewMut};
use crate::display::Excerpt;
use crate::{Bool, DType, bf16, f16};

/// Waits for the values, and prints them as a typed tensor does. If the type has no casts and is
/// not complex, each element is shown as its bytes, in hexadecimal.
impl Display for DynView<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // The host may have no type for FP8, so the device widens the elements that are shown.
        let dtype = match self.dtype {
            DType::F8E4M3 | DType::F8E5M2 => DType::F32,
            other => other,
        };
        let excerpt = Excerpt::new(self.shape(), f);
        let shown = excerpt.gather(self, dtype).and_then(|all| all.to_bytes());
        let values = shown.as_ref().map(|bytes| {
            let elements = bytes.chunks(dtype.size());
            Vec::from_iter(elements.map(|bytes| Value { dtype, bytes }))
        });
        excerpt.write(values.as_deref().map_err(|&error| error), f)
    }
}

impl Display for DynViewMut<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.as_dyn().fmt(f)
    }
}

impl Display for DynTensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.as_dyn().fmt(f)
    }
}

/// One element on the host.
struct Value<'a> {
    dtype: DType,
    bytes: &'a [u8],
}

impl Value<'_> {
    fn plain<T: Pod + Display>(&self, f: &mut Formatter<'_>) -> fmt::Result {
        pod_read_unaligned::<T>(self.bytes).fmt(f)
    }

    fn complex<T: Pod + Display + Into<f64>>(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [real, imaginary]: [T; 2] = pod_read_unaligned(self.bytes);
        real.fmt(f)?;
        let value: f64 = imaginary.into();
        if !f.sign_plus() && value.is_sign_positive() || value.is_nan() {
            f.write_str("+")?;
        }
        imaginary.fmt(f)?;
        f.write_str("i")
    }
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => self.plain::<Bool>(f),
            DType::U8 => self.plain::<u8>(f),
            DType::U16 => self.plain::<u16>(f),
            DType::U32 => self.plain::<u32>(f),
            DType::U64 => self.plain::<u64>(f),
            DType::I8 => self.plain::<i8>(f),
            DType::I16 => self.plain::<i16>(f),
            DType::I32 => self.plain::<i32>(f),
            DType::I64 => self.plain::<i64>(f),
            DType::F16 => self.plain::<f16>(f),
            DType::BF16 => self.plain::<bf16>(f),
            DType::F32 => self.plain::<f32>(f),
            DType::F64 => self.plain::<f64>(f),
            DType::C64 => self.complex::<f32>(f),
            DType::C128 => self.complex::<f64>(f),
            _ => {
                f.write_str("0x")?;
                let mut highest_first = self.bytes.iter().rev();
                highest_first.try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }
    }
}
