//! Saving a safetensors file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::MAX_HEADER_BYTES;
use super::entry::TYPES;
use super::header::{LENGTH_BYTES, METADATA_KEY};
use crate::file::output;
use crate::{AnyTensor, DynView, Result, invalid};

/// Saves tensors, or any views of them, by name. For several types, pass `&dyn AnyTensor`.
///
/// If saving fails, a file that was already at `path` stays intact. The same tensors always give
/// the same bytes.
///
/// # Errors
/// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a name that comes twice or is
/// `__metadata__`, and for [`C128`](crate::DType::C128), which the format lacks;
/// [`Error::Io`](crate::Error::Io).
pub fn save<'a, T: AnyTensor + ?Sized + 'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a T)>,
) -> Result<()> {
    save_with_metadata(path, tensors, BTreeMap::<&str, &str>::new())
}

/// Saves tensors like [`save`], and adds pairs of strings to the header's metadata. Python's
/// transformers looks for `("format", "pt")` there.
pub fn save_with_metadata<'a, T: AnyTensor + ?Sized + 'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a T)>,
    metadata: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<()> {
    let mut named = Vec::new();
    for (name, tensor) in tensors {
        named.push((name.as_ref().to_owned(), tensor.as_dyn()));
    }
    let metadata = metadata
        .into_iter()
        .map(|(key, value)| (key.as_ref().to_owned(), value.as_ref().into()));
    write(path.as_ref(), named, metadata.collect())
}

fn write(
    path: &Path,
    mut tensors: Vec<(String, DynView<'_>)>,
    mut metadata: Map<String, Value>,
) -> Result<()> {
    // Widest first, which leaves every tensor aligned for readers that map the file.
    tensors.sort_by_cached_key(|(name, tensor)| (Reverse(tensor.dtype.alignment()), name.clone()));
    let mut header = describe(&tensors)?;
    if !metadata.is_empty() {
        metadata.sort_keys();
        header.insert(METADATA_KEY.into(), metadata.into());
    }
    let mut text = Value::from(header).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(LENGTH_BYTES), b' ');
    let len = text.len() as u64;
    if len > MAX_HEADER_BYTES {
        return Err(invalid(format!(
            "the header needs {len} bytes, past the limit of {MAX_HEADER_BYTES}"
        )));
    }
    let header = [&len.to_le_bytes(), &text[..]].concat();
    output::save(path, &header, tensors.iter().map(|(_, tensor)| tensor))
}

fn describe(tensors: &[(String, DynView<'_>)]) -> Result<Map<String, Value>> {
    let (mut header, mut start) = (Map::new(), 0usize);
    for (name, tensor) in tensors {
        let known = TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype);
        let unknown = || {
            invalid(format!(
                "tensor `{name}`: safetensors has no {}",
                tensor.dtype
            ))
        };
        let end = start.checked_add(tensor.bytes());
        let end = end.ok_or_else(|| invalid("the tensors are too large for one file"))?;
        let stored_type = known.ok_or_else(unknown)?.1;
        let shape = stored_shape(tensor);
        let info = json!({"data_offsets": [start, end], "dtype": stored_type, "shape": shape});
        if name == METADATA_KEY {
            return Err(invalid(format!("the tensor name `{name}` is reserved")));
        }
        if header.insert(name.clone(), info).is_some() {
            return Err(invalid(format!("the tensor name `{name}` comes twice")));
        }
        start = end;
    }
    Ok(header)
}

/// The format counts the single values of a packed type.
fn stored_shape(tensor: &DynView<'_>) -> Vec<usize> {
    let lanes = tensor.dtype.lanes();
    let mut shape = tensor.shape().to_vec();
    match shape.last_mut() {
        Some(last) => *last *= lanes,
        None if lanes > 1 => shape.push(lanes),
        None => {}
    }
    shape
}
