//! What a `DynTensor` can do with its elements without the caller naming their type.

use std::fmt;

use super::DynTensor;
use crate::display::Excerpt;
use crate::kernels::Operand;
use crate::layout::Layout;
use crate::memory::cast_into;
use crate::{Bool, DType, Element, Result, TensorView, bf16, f16};

impl DynTensor {
    /// A new row-major tensor with the same elements, on the same device.
    pub fn try_clone(&self) -> Result<Self> {
        self.cast(self.dtype)
    }

    /// As [`TensorRef::cast`](crate::TensorRef::cast).
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        let (stream, layout) = (
            self.stream()?,
            Layout::row_major(self.shape(), dtype.size())?,
        );
        let mut result = Self::allocate(&stream, dtype, layout)?;
        let bytes = result.storage.view_mut();
        let src = Operand {
            bytes: self.storage.view(),
            layout: self.layout,
            dtype: self.dtype,
        };
        cast_into(
            &stream,
            Operand {
                bytes,
                layout,
                dtype,
            },
            &src,
        )?;
        Ok(result)
    }

    /// Waits for the elements, and returns their row-major little-endian bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let Some(range) = self.layout.contiguous_range() else {
            return self.try_clone()?.to_bytes();
        };
        let size = self.dtype.size();
        let bytes = self.storage.slice(range.start * size..range.end * size)?;
        self.stream()?.to_vec(&bytes)
    }

    fn display<T: Element>(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let excerpt = Excerpt::new(self.shape(), f);
        let values = || excerpt.gather(&*self.view::<T>()?)?.to_vec();
        excerpt.write(values(), f)
    }

    /// The host may have no type for them, so the device widens those that are shown.
    fn display_fp8(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let excerpt = Excerpt::new(self.shape(), f);
        let values = || {
            let bytes = TensorView::assemble(self.storage.view(), self.layout);
            let mut shown = Self::from(excerpt.gather(&bytes)?);
            shown.dtype = self.dtype;
            shown.cast(DType::F32)?.view::<f32>()?.to_vec()
        };
        excerpt.write(values(), f)
    }
}

/// As for [`TensorRef`](crate::TensorRef).
impl fmt::Display for DynTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => self.display::<Bool>(f),
            DType::U8 => self.display::<u8>(f),
            DType::U16 => self.display::<u16>(f),
            DType::U32 => self.display::<u32>(f),
            DType::U64 => self.display::<u64>(f),
            DType::I8 => self.display::<i8>(f),
            DType::I16 => self.display::<i16>(f),
            DType::I32 => self.display::<i32>(f),
            DType::I64 => self.display::<i64>(f),
            DType::F16 => self.display::<f16>(f),
            DType::BF16 => self.display::<bf16>(f),
            DType::F32 => self.display::<f32>(f),
            DType::F64 => self.display::<f64>(f),
            DType::F8E4M3 | DType::F8E5M2 => self.display_fp8(f),
        }
    }
}
