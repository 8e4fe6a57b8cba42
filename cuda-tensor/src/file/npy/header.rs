//! The header of an `.npy` file, or of an array in an `.npz` file.

use std::io::{self, Read};

use cuda_driver::DeviceBuffer;

use super::MAX_HEADER_BYTES;
use super::element_type::{ElementType, STRUCTURED, descr_of};
use super::literal::{self, Literal};
use crate::file::input::{ensure_header_within, ensure_reaches};
use crate::layout::Layout;
use crate::{DType, DynTensor, Error, Result, invalid};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy starts the data at a multiple of this.
const DATA_ALIGNMENT: usize = 64;

pub(in crate::file) struct Header {
    element: ElementType,
    shape: Vec<usize>,
    fortran_order: bool,
    pub(in crate::file) data_start: u64,
    pub(in crate::file) bytes: usize,
}

impl Header {
    /// Reads up to the data, and checks that a file of `len` bytes holds it. More may follow, since
    /// NumPy can append arrays. `refuse` makes the error for a fault in the file.
    pub(in crate::file) fn read(
        mut file: impl Read,
        len: u64,
        refuse: impl Fn(String) -> Error,
    ) -> Result<Self> {
        let mut position = 0;
        let mut next = |count: u64| -> Result<Vec<u8>> {
            position += count;
            ensure_reaches(len, position, "its header").map_err(&refuse)?;
            Ok(read_bytes(&mut file, count)?)
        };
        if len < MAGIC.len() as u64 || next(MAGIC.len() as u64)? != MAGIC {
            return Err(refuse(
                "the file is not an .npy file: it lacks NumPy's signature".into(),
            ));
        }
        let version = next(2)?;
        let length = match version[..] {
            [1, 0] => next(2)?,
            [2 | 3, 0] => next(4)?,
            _ => {
                let version = format!("{}.{}", version[0], version[1]);
                return Err(refuse(format!(
                    "format version {version} is unsupported: 1 to 3 are read"
                )));
            }
        };
        let length = length
            .iter()
            .rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        ensure_header_within(length, MAX_HEADER_BYTES).map_err(&refuse)?;
        let text = next(length)?;

        let header = Self::parse(&String::from_utf8_lossy(&text), position).map_err(&refuse)?;
        ensure_reaches(len, position + header.bytes as u64, "its array").map_err(&refuse)?;
        Ok(header)
    }

    fn parse(text: &str, data_start: u64) -> Result<Self, String> {
        let malformed = |reason: &str| format!("the header is malformed: {reason}");
        let Literal::Dictionary(members) = literal::parse(text).map_err(|why| malformed(&why))?
        else {
            return Err(malformed("it is not a dictionary"));
        };
        // As in Python, the last member with a key counts.
        let member = |key: &str| {
            let wanted = Literal::Text(key.into());
            let found = members.iter().rfind(|(key, _)| *key == wanted);
            found
                .map(|(_, value)| value)
                .ok_or_else(|| malformed(&format!("it has no '{key}'")))
        };
        let element = match without_single_subarray(member("descr")?) {
            Literal::Text(descr) => ElementType::parse(descr)?,
            Literal::List | Literal::Tuple(_) => return Err(STRUCTURED.into()),
            _ => return Err(malformed("'descr' is not an element type")),
        };
        let &Literal::Bool(fortran_order) = member("fortran_order")? else {
            return Err(malformed("'fortran_order' is neither True nor False"));
        };
        let shape = lengths(member("shape")?).ok_or_else(|| malformed("'shape' is not a shape"))?;
        let mut header = Self {
            element,
            shape,
            fortran_order,
            data_start,
            bytes: 0,
        };
        let (dtype, axes) = header.stored_as();
        let len = Layout::checked_len(&axes, dtype.size()).map_err(|error| error.to_string())?;
        header.bytes = len * dtype.size();
        Ok(header)
    }

    /// The type and row-major shape of the data as it lies in the file. The bytes of an element
    /// that has no `DType` are one more axis.
    fn stored_as(&self) -> (DType, Vec<usize>) {
        let mut shape = self.shape.clone();
        if self.fortran_order {
            shape.reverse();
        }
        if self.element.dtype.is_none() {
            shape.push(self.element.size);
        }
        (self.element.dtype.unwrap_or(DType::U8), shape)
    }

    /// Makes the array's bytes, as they lie in the file, a row-major little-endian tensor.
    pub(in crate::file) fn to_row_major(&self, data: DeviceBuffer<u8>) -> Result<DynTensor> {
        let (dtype, stored_shape) = self.stored_as();
        let mut bytes = DynTensor::from_strided_buffer(DType::U8, data, [self.bytes], [1], 0)?;
        let number_size = match dtype {
            DType::C64 | DType::C128 => dtype.size() / 2,
            _ => dtype.size(),
        };
        if self.element.is_big_endian && number_size > 1 {
            let numbers = bytes.into_reshaped([self.bytes / number_size, number_size])?;
            bytes = numbers.flip(1)?.contiguous()?.into_reshaped([self.bytes])?;
        }
        let mut tensor = bytes
            .into_reinterpreted(dtype)?
            .into_reshaped(&stored_shape)?;
        if self.fortran_order {
            let mut axes = Vec::from_iter(0..stored_shape.len());
            axes[..self.shape.len()].reverse();
            tensor = tensor.into_permuted(axes)?.into_contiguous()?;
        }
        let mut shape = self.shape.clone();
        if self.element.dtype.is_none() {
            let row = shape.pop().unwrap_or(1);
            shape.push(row * self.element.size);
        }
        Ok(tensor.into_reshaped(shape)?)
    }
}

fn read_bytes(file: &mut impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count as usize];
    file.read_exact(&mut bytes).map(|()| bytes)
}

/// NumPy reads `('<f4', ())` and `('<f4', 1)` as `'<f4'`.
fn without_single_subarray(descr: &Literal) -> &Literal {
    let is_single = |shape: &Literal| {
        *shape == Literal::Integer(1)
            || lengths(shape).is_some_and(|lens| lens.iter().all(|&len| len == 1))
    };
    match descr {
        Literal::Tuple(pair) if pair.len() == 2 && is_single(&pair[1]) => {
            without_single_subarray(&pair[0])
        }
        other => other,
    }
}

fn lengths(shape: &Literal) -> Option<Vec<usize>> {
    let Literal::Tuple(items) = shape else {
        return None;
    };
    let length = |item: &Literal| match *item {
        Literal::Integer(len) => len.try_into().ok(),
        _ => None,
    };
    items.iter().map(length).collect()
}

/// A header of format version 1, as NumPy writes it.
pub(super) fn encode(dtype: DType, shape: &[usize]) -> Result<Vec<u8>> {
    let descr = descr_of(dtype).ok_or_else(|| {
        invalid(format!(
            "NumPy has no {dtype}: cast or reinterpret it, or use safetensors"
        ))
    })?;
    let lengths: Vec<_> = shape.iter().map(usize::to_string).collect();
    let shape = lengths.join(", ") + if shape.len() == 1 { "," } else { "" };
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The version and the length take two bytes each, and a line break ends the padding.
    let text_start = MAGIC.len() + 4;
    let len = (text_start + text.len() + 1).next_multiple_of(DATA_ALIGNMENT) - text_start;
    let padded = format!("{text:width$}\n", width = len - 1);
    Ok([
        MAGIC,
        &[1, 0],
        &(len as u16).to_le_bytes(),
        padded.as_bytes(),
    ]
    .concat())
}
