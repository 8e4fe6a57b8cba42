//! The index of a sharded checkpoint, such as `model.safetensors.index.json`.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use encoding_rs::UTF_8;
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::MAX_HEADER_BYTES;
use super::header::LENGTH_BYTES;
use super::shards::Shards;
use crate::Result;
use crate::file::input::{Input, ReadFrom};

/// JSON has no zero character, and the length that starts a safetensors file ends in several.
pub(super) fn is_index(input: &Input) -> bool {
    let (text, ..) = UTF_8.decode(&input.start);
    let is_json =
        text.trim_start().starts_with('{') && !text.chars().take(LENGTH_BYTES).any(|c| c == '\0');
    // A broken index goes by its name, so that the error speaks of JSON.
    let is_named_so = input.path.extension().is_some_and(|end| end == "json");
    is_json || is_named_so && input.start.get(4..LENGTH_BYTES) != Some(&[0; 4])
}

/// Opens the shards, and takes from each the tensors that the index lists for it.
pub(super) fn add_shards(index: &Input, shards: &mut Shards) -> Result<()> {
    let mut names_by_shard = BTreeMap::<_, Vec<_>>::new();
    for (name, file) in read_weight_map(index)? {
        // A header is parsed once, however many spellings of its path the index has.
        let parts = Path::new(&file).components();
        let shard = PathBuf::from_iter(parts.filter(|&part| part != Component::CurDir));
        let stays_inside = |part| matches!(part, Component::Normal(_));
        if file.contains(char::is_control) || !shard.components().all(stays_inside) {
            let reason = format!("the shard {file:?} is not a file in the index's folder");
            return Err(index.invalid(reason));
        }
        names_by_shard.entry(shard).or_default().push(name);
    }
    // Not the folder behind a link: in a download cache, index and shards are links to blobs.
    let folder = index.path.parent().unwrap_or(Path::new(""));
    for (file, names) in names_by_shard {
        let mut entries = shards.add_file(Input::open(&folder.join(&file))?)?;
        let file = file.display();
        for name in names {
            let absent =
                || index.invalid(format!("the tensor `{name}` is not in its shard {file}"));
            let entry = entries.remove(&name).ok_or_else(absent)?;
            shards.entries.insert(name, entry);
        }
    }
    Ok(())
}

fn read_weight_map(index: &Input) -> Result<BTreeMap<String, String>> {
    let len = index.len;
    if len > MAX_HEADER_BYTES {
        let reason = format!("the index has {len} bytes, past the limit of {MAX_HEADER_BYTES}");
        return Err(index.invalid(reason));
    }
    let mut bytes = Vec::with_capacity(len as usize);
    index.read(|file| Ok(ReadFrom(file, 0).take(len).read_to_end(&mut bytes)?))?;
    let (text, _, is_damaged) = UTF_8.decode(&bytes);
    let reason = match serde_json::from_str(&text) {
        _ if is_damaged || text.contains('\0') => {
            "the index is neither UTF-8, nor UTF-16 with a byte order mark".into()
        }
        Ok(Index {
            weight_map: Some(WeightMap(files)),
        }) => return Ok(files),
        Ok(_) => "this JSON is not a checkpoint's index: it has no `weight_map`".into(),
        Err(error) => format!("the index is malformed: {error}"),
    };
    // A byte order mark is no mistake here, so only a file that is not JSON can be of another kind.
    let other_kind = index
        .mistaken_for("an index")
        .filter(|_| !text.contains('{'));
    Err(other_kind.unwrap_or_else(|| index.invalid(reason)))
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a weight_map")]
struct Index {
    weight_map: Option<WeightMap>,
}

/// The file of each tensor. A plain map would keep the last of two members with one name.
struct WeightMap(BTreeMap<String, String>);

impl<'de> Deserialize<'de> for WeightMap {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de> Visitor<'de> for WeightMap {
    type Value = Self;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("an object that gives each tensor's file")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, file)) = map.next_entry::<String, Value>()? {
            let reason = match file {
                _ if self.0.contains_key(&name) => format!("the name `{name}` is given twice"),
                Value::String(file) => {
                    self.0.insert(name, file);
                    continue;
                }
                _ => format!("it gives no file for the tensor `{name}`"),
            };
            return Err(A::Error::custom(reason));
        }
        Ok(self)
    }
}
