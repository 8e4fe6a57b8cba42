//! The header of an `.npy` file.

use std::io::{Read, Seek, SeekFrom};

use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};

use super::MAX_HEADER_BYTES;
use crate::file::input::{Input, at_path};
use crate::layout::Layout;
use crate::{DType, Result, invalid};

const MAGIC: &[u8] = b"\x93NUMPY";
/// Far more than any array that we can load needs, padding aside.
const MAX_DESCRIPTION_BYTES: usize = 4096;

/// NumPy's codes, without the byte order.
const CODES: &[(DType, &str)] = &[
    (DType::Bool, "b1"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];

pub(super) struct Header {
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
    pub(super) fortran_order: bool,
    pub(super) big_endian: bool,
    pub(super) data_start: u64,
    pub(super) bytes: usize,
}

impl Header {
    /// Also checks that the file holds the data. More may follow, since NumPy can append arrays.
    pub(super) fn read(input: &Input) -> Result<Self> {
        let (text, data_start) = read_text(input)?;
        let header = Self::parse(&text, data_start).map_err(|reason| input.invalid(reason))?;
        input.ensure_reaches(data_start + header.bytes as u64, "its array")?;
        Ok(header)
    }

    fn parse(text: &str, data_start: u64) -> Result<Self, String> {
        let (text, shape) = vet(text)?;
        let length = (text.len() as u32).to_le_bytes();
        let framed = [MAGIC, &[3, 0], &length, text.as_bytes()].concat();
        let parsed = NpyHeader::from_reader(&framed[..]).map_err(malformed)?;
        let npyz::DType::Plain(code) = parsed.dtype() else {
            return Err(STRUCTURED.into());
        };
        if code.uses_pickled_array() {
            return Err("the array holds Python objects as a pickle, which is never loaded".into());
        }
        let name = code.to_string();
        let known = CODES.iter().find(|(_, code)| *code == &name[1..]);
        let &(dtype, _) = known.ok_or(format!("the element type '{name}' is unsupported"))?;
        let layout = Layout::row_major(&shape, dtype.size()).map_err(|error| error.to_string())?;
        Ok(Self {
            dtype,
            shape,
            fortran_order: parsed.order() == Order::Fortran,
            big_endian: code.endianness() == Endianness::Big,
            data_start,
            bytes: layout.len() * dtype.size(),
        })
    }
}

/// The header's Python literal, and where it ends.
fn read_text(input: &Input) -> Result<(String, u64)> {
    let Some(rest) = input.start.strip_prefix(MAGIC) else {
        let unknown = || input.invalid("the file is not an .npy file: it lacks NumPy's signature");
        return Err(input.mistaken_for("an .npy file").unwrap_or_else(unknown));
    };
    let (start, len) = match *rest {
        [1, 0, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, 0, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]).into()),
        [major, minor, _, _, _, _, ..] => {
            let reason = format!("format version {major}.{minor} is unsupported: 1 to 3 are read");
            return Err(input.invalid(reason));
        }
        _ => (12, 0),
    };
    input.ensure_header_within(len, MAX_HEADER_BYTES)?;
    input.ensure_reaches(start + len, "its header")?;
    let (mut file, mut text) = (&input.file, vec![0; len as usize]);
    file.seek(SeekFrom::Start(start))
        .and_then(|_| file.read_exact(&mut text))
        .map_err(|error| at_path(&input.path, error))?;
    Ok((String::from_utf8_lossy(&text).into_owned(), start + len))
}

const STRUCTURED: &str = "arrays of a structured type are unsupported";

fn malformed(reason: impl std::fmt::Display) -> String {
    format!("the header is malformed: {reason}")
}

/// Gives the literal without padding, and its shape. npyz gets only what passes, because it takes
/// exponential time on nested brackets and does not check the product of a shape.
fn vet(text: &str) -> Result<(String, Vec<usize>), String> {
    let text = text.replace(|c: char| c.is_whitespace() || c == '\0', "");
    if text.contains("[(") {
        return Err(STRUCTURED.into());
    }
    // One dictionary, one tuple, and the unit in a code such as `<M8[ns]`.
    let count = |bracket| text.matches(bracket).count();
    let is_flat = count('{') == 1 && count('(') == 1 && count('[') <= 1 && !text.contains(":[");
    let parts = text
        .split_once('(')
        .and_then(|(before, rest)| Some((before, rest.split_once(')')?)))
        .filter(|_| is_flat && text.len() <= MAX_DESCRIPTION_BYTES);
    let (before, (lengths, after)) =
        parts.ok_or_else(|| malformed("it is not a dictionary of type, order and shape"))?;
    // Python 2 wrote `(2L, 3L)`.
    let lengths = lengths.replace('L', "");
    let shape: Result<Vec<usize>, _> = lengths.split_terminator(',').map(str::parse).collect();
    let shape = shape.map_err(|_| malformed(format_args!("({lengths}) is not a shape")))?;
    Layout::row_major(&shape, 1).map_err(|error| error.to_string())?;
    Ok((format!("{before}({lengths}){after}"), shape))
}

pub(super) fn encode(dtype: DType, shape: &[usize]) -> Result<Vec<u8>> {
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let code = CODES
        .iter()
        .find(|(known, _)| *known == dtype)
        .and_then(|(_, code)| format!("{order}{code}").parse().ok())
        .ok_or_else(|| invalid(format!("NumPy has no {dtype}: cast it, or use safetensors")))?;
    let shape: Vec<u64> = shape.iter().map(|&len| len as u64).collect();
    let options = WriteOptions::new_header_only().dtype(npyz::DType::Plain(code));
    Ok(options
        .shape(&shape)
        .writer(Vec::new())
        .write_header_only()?)
}
