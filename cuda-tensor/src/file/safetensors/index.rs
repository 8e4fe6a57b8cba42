//! The index of a sharded checkpoint, such as `model.safetensors.index.json`.

use std::collections::BTreeMap;
use std::io::{BufReader, Seek};
use std::path::{Component, Path};

use serde_json::Value;

use super::MAX_HEADER_BYTES;
use super::header::{Header, LENGTH_BYTES, json_error};
use crate::Result;
use crate::file::input::{Input, at_path};

/// JSON has no zero byte, and the length that starts a safetensors file ends in several.
pub(super) fn is_index(input: &Input) -> bool {
    input.start.trim_ascii_start().starts_with(b"{")
        && !input.start.iter().take(LENGTH_BYTES).any(|&byte| byte == 0)
}

/// Opens the shards, and joins what their headers say of the tensors that the index lists.
pub(super) fn open_shards(index: &Input) -> Result<(Vec<Input>, Header)> {
    let (mut shards, mut joined) = (Vec::new(), Header::default());
    // Not the folder behind a link: in a download cache, index and shards are links to blobs.
    let folder = index.path.parent().unwrap_or(Path::new(""));
    for (file, names) in names_by_shard(index)? {
        let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if file.contains(char::is_control) || !Path::new(&file).components().all(stays_inside) {
            let reason = format!("the shard {file:?} is not a file in the index's folder");
            return Err(index.invalid(reason));
        }
        let shard = Input::open(&folder.join(&file))?;
        let mut header = Header::read(&shard, shards.len())?;
        for name in names {
            let absent =
                || index.invalid(format!("the tensor `{name}` is not in its shard {file}"));
            let entry = header.entries.remove(&name).ok_or_else(absent)?;
            joined.entries.insert(name, entry);
        }
        joined.metadata.append(&mut header.metadata);
        shards.push(shard);
    }
    Ok((shards, joined))
}

fn names_by_shard(index: &Input) -> Result<BTreeMap<String, Vec<String>>> {
    index.ensure_header_within(index.len, MAX_HEADER_BYTES)?;
    let mut file = &index.file;
    file.rewind().map_err(|error| at_path(&index.path, error))?;
    let mut parsed: serde_json::Map<String, Value> = serde_json::from_reader(BufReader::new(file))
        .map_err(|error| json_error(index, "index", error))?;
    let Some(Value::Object(weight_map)) = parsed.remove("weight_map") else {
        return Err(index.invalid("this JSON is not a checkpoint's index: it has no `weight_map`"));
    };
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    for (name, file) in weight_map {
        let Value::String(file) = file else {
            return Err(index.invalid(format!("the index gives no file for the tensor `{name}`")));
        };
        shards.entry(file).or_default().push(name);
    }
    Ok(shards)
}
