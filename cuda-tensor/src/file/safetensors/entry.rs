//! One tensor of a checkpoint, as its header describes it.

use std::path::Path;
use std::sync::Arc;

use crate::DType;

/// The format's names for our types.
pub(super) const TYPES: &[(DType, &str)] = &[
    (DType::Bool, "BOOL"),
    (DType::U8, "U8"),
    (DType::U16, "U16"),
    (DType::U32, "U32"),
    (DType::U64, "U64"),
    (DType::I8, "I8"),
    (DType::I16, "I16"),
    (DType::I32, "I32"),
    (DType::I64, "I64"),
    (DType::F16, "F16"),
    (DType::BF16, "BF16"),
    (DType::F32, "F32"),
    (DType::F64, "F64"),
    (DType::F8E4M3, "F8_E4M3"),
    (DType::F8E5M2, "F8_E5M2"),
    (DType::C64, "C64"),
    (DType::F8E8M0, "F8_E8M0"),
    (DType::F8E4M3Fnuz, "F8_E4M3FNUZ"),
    (DType::F8E5M2Fnuz, "F8_E5M2FNUZ"),
    (DType::F4E2M1X2, "F4"),
    (DType::F6E2M3X4, "F6_E2M3"),
    (DType::F6E3M2X4, "F6_E3M2"),
];

/// The description of one tensor in a checkpoint's header.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(super) stored_type: String,
    pub(super) shape: Vec<usize>,
    pub(super) bytes: usize,
    pub(super) file: Arc<Path>,
    /// The number of its file in the checkpoint.
    pub(super) shard: usize,
    pub(super) offset: u64,
}

impl Entry {
    /// The type of its elements, or `None` for one that this version does not know. Such a tensor
    /// loads as a vector of `u8`.
    pub fn dtype(&self) -> Option<DType> {
        let known = TYPES.iter().find(|(_, name)| *name == self.stored_type);
        known.map(|&(dtype, _)| dtype)
    }

    /// The header's name for the type, such as `BF16`.
    pub fn stored_type(&self) -> &str {
        &self.stored_type
    }

    /// The length of each axis, as the header gives it. For a packed type it counts single values,
    /// while [`Part::shape`](super::Part::shape) and the loaded tensor count elements.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The total size of its elements, in bytes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The file that holds it.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// Where its row-major bytes start, counted from the start of its [file](Self::file).
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Checks that the type and shape account for exactly its bytes.
    pub(super) fn check_size(&self) -> Result<(), String> {
        let Some(dtype) = self.dtype() else {
            return Ok(());
        };
        let shape = &self.shape;
        let bits = dtype.size() * 8 / dtype.lanes();
        let mut lens = shape.iter().map(|&len| len as u128);
        let needed = lens.try_fold(bits as u128, u128::checked_mul);
        match needed.filter(|&bits| bits / 8 <= usize::MAX as u128) {
            Some(bits) if bits == self.bytes as u128 * 8 => Ok(()),
            Some(bits) => Err(format!(
                "invalid shape: {shape:?} of {} takes {} bytes, and its offsets span {}",
                self.stored_type,
                bits as f64 / 8.0,
                self.bytes
            )),
            None => Err(format!("the size of shape {shape:?} overflows")),
        }
    }

    /// The type and shape of the tensor that it becomes.
    pub(super) fn loaded_as(&self) -> (DType, Vec<usize>) {
        let Some(dtype) = self.dtype() else {
            return (DType::U8, vec![self.bytes]);
        };
        let mut shape = self.shape.clone();
        if let Some(mut row) = shape.pop() {
            // Rows of a packed type that end inside a byte are joined until they do not.
            while !row.is_multiple_of(dtype.lanes())
                && let Some(outer) = shape.pop()
            {
                row = row.saturating_mul(outer);
            }
            shape.push(row / dtype.lanes());
        }
        (dtype, shape)
    }
}
