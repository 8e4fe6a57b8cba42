//! The header of one safetensors file.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::MAX_HEADER_BYTES;
use crate::file::input::{Input, at_path};
use crate::layout::Layout;
use crate::{DType, Error, Result};

/// The header's length comes first, in this many bytes.
pub(super) const LENGTH_BYTES: usize = 8;

pub(super) const TYPES: &[(DType, Dtype)] = &[
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::F8E4M3, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
];

/// What a checkpoint says of one of its tensors.
#[derive(Clone, Debug)]
pub struct Entry {
    stored_as: Dtype,
    shape: Vec<usize>,
    bytes: usize,
    /// The number of its file in the checkpoint, and where in that file it starts.
    pub(super) place: (usize, u64),
}

impl Entry {
    /// The type of its elements, or `None` for one that cannot be loaded, such as a complex number.
    pub fn dtype(&self) -> Option<DType> {
        let known = TYPES.iter().find(|(_, stored)| *stored == self.stored_as);
        known.map(|&(dtype, _)| dtype)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The size of its elements together.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The type of the tensor that it becomes, or why it cannot become one.
    pub(super) fn loadable(&self) -> Result<DType, String> {
        let unsupported = || format!("the element type {} is unsupported", self.stored_as);
        let dtype = self.dtype().ok_or_else(unsupported)?;
        Layout::row_major(&self.shape, dtype.size()).map_err(|error| error.to_string())?;
        Ok(dtype)
    }
}

#[derive(Debug, Default)]
pub(super) struct Header {
    pub(super) entries: BTreeMap<String, Entry>,
    pub(super) metadata: BTreeMap<String, String>,
}

impl Header {
    /// Reads the header of the checkpoint's file number `shard`, and checks it against the file.
    pub(super) fn read(input: &Input, shard: usize) -> Result<Self> {
        // Only after a failure, since a header's length can look like any short signature.
        let explain = |error| input.mistaken_for("a safetensors file").unwrap_or(error);
        let (parsed, data_start) = parse(input).map_err(explain)?;
        let end = data_start.saturating_add(parsed.data_len() as u64);
        input.ensure_reaches(end, "its tensors")?;
        if input.len > end {
            let extra = input.len - end;
            return Err(input.invalid(format!("{extra} bytes follow the last tensor")));
        }
        let entries = parsed.tensors().into_iter().map(|(name, info)| {
            let (start, end) = info.data_offsets;
            let entry = Entry {
                stored_as: info.dtype,
                shape: info.shape.clone(),
                bytes: end - start,
                place: (shard, data_start + start as u64),
            };
            (name, entry)
        });
        Ok(Self {
            entries: entries.collect(),
            metadata: parsed.metadata().clone().into_iter().flatten().collect(),
        })
    }
}

/// The header, and where it ends. It is parsed as it is read, so padding takes no memory.
fn parse(input: &Input) -> Result<(Metadata, u64)> {
    let start = LENGTH_BYTES as u64;
    let length = input.start.first_chunk().copied().unwrap_or_default();
    let len = u64::from_le_bytes(length);
    input
        .ensure_header_within(len, MAX_HEADER_BYTES)
        .map_err(|error| doubt_the_format(input, error))?;
    input.ensure_reaches(start + len, "its header")?;

    let unreadable = |error: io::Error| at_path(&input.path, error);
    let mut file = &input.file;
    file.seek(SeekFrom::Start(start)).map_err(unreadable)?;
    let mut text = BufReader::new(file.take(len));
    let parsed = match serde_json::Deserializer::from_reader(&mut text)
        .into_iter()
        .next()
    {
        Some(Ok(parsed)) => parsed,
        Some(Err(error)) => return Err(json_error(input, "header", error)),
        None => return Err(input.invalid("the header is empty")),
    };
    if !is_padding(text).map_err(unreadable)? {
        return Err(input.invalid("the header has more than padding after its JSON"));
    }
    Ok((parsed, start + len))
}

/// Any file's first bytes are a huge length, so that alone says little.
fn doubt_the_format(input: &Input, mut error: Error) -> Error {
    if let Error::InvalidFile { reason, .. } = &mut error
        && input.start.get(LENGTH_BYTES) != Some(&b'{')
    {
        *reason = format!("this is not a safetensors file: {reason}");
    }
    error
}

fn is_padding(mut text: impl BufRead) -> io::Result<bool> {
    loop {
        let block = text.fill_buf()?;
        let len = block.len();
        if len == 0 || !block.iter().all(|&b| b == 0 || b.is_ascii_whitespace()) {
            return Ok(len == 0);
        }
        text.consume(len);
    }
}

pub(super) fn json_error(input: &Input, what: &str, error: serde_json::Error) -> Error {
    if error.is_io() {
        return at_path(&input.path, io::Error::from(error));
    }
    let reason = error.to_string();
    // The only enum in the format is the element type.
    let unknown_type = reason.strip_prefix("unknown variant ");
    match unknown_type.and_then(|rest| rest.split_once(", expected")) {
        Some((name, _)) => input.invalid(format!("the element type {name} is unsupported")),
        None => input.invalid(format!("the {what} is malformed: {reason}")),
    }
}
