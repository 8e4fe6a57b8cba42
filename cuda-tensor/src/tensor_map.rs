//! Tensor maps of tensors and views.

use cuda_driver::tensor_map::{DataType, TensorMap, TensorMapBuilder};

use crate::{DType, Element, TensorRef};

/// # Tensor maps
impl<T: Element> TensorRef<T> {
    /// Starts a [tensor map](cuda_driver::tensor_map) with this tensor's address, element type,
    /// shape and strides. An element type that the hardware does not know is moved as unsigned
    /// integers of its size.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// use cuda_tensor::{Tensor, bf16};
    ///
    /// let weights = Tensor::<bf16>::zeros([512, 256])?;
    /// let map = weights.tensor_map().tiled([64, 64])?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn tensor_map(&self) -> TensorMapBuilder<'_> {
        TensorMap::builder(self.whole_storage(), data_type(T::DTYPE), self.shape())
            .byte_offset(self.offset() * size_of::<T>())
            .strides(self.strides())
    }
}

fn data_type(dtype: DType) -> DataType {
    match dtype {
        DType::U16 | DType::I16 => DataType::U16,
        DType::U32 => DataType::U32,
        DType::I32 => DataType::I32,
        DType::U64 => DataType::U64,
        DType::I64 => DataType::I64,
        DType::F16 => DataType::F16,
        DType::BF16 => DataType::BF16,
        DType::F32 => DataType::F32,
        DType::F64 => DataType::F64,
        // Every other `Element` has one byte.
        _ => DataType::U8,
    }
}
