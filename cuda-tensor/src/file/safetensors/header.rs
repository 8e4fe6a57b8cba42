//! The header of one safetensors file.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::io::{self, BufRead, BufReader, Read};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Entry, MAX_HEADER_BYTES};
use crate::Result;
use crate::file::input::{Input, ReadFrom, at_path, ensure_header_within, ensure_reaches};

/// The header's length comes first, in this many bytes.
pub(super) const LENGTH_BYTES: usize = 8;

pub(super) const METADATA_KEY: &str = "__metadata__";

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
        let (json, data_start) = parse(input).map_err(explain)?;
        Self::check(json, data_start, input, shard).map_err(|reason| input.invalid(reason))
    }

    /// The tensors must follow each other without gaps, from the header's end to the file's.
    fn check(mut json: Json, data_start: u64, input: &Input, shard: usize) -> Result<Self, String> {
        let mut names: Vec<_> = json.tensors.iter().map(|(name, _)| &name[..]).collect();
        names.extend(json.metadata.iter().map(|_| METADATA_KEY));
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("the name `{}` is given twice", pair[0]));
        }

        json.tensors.sort_by_key(|(_, tensor)| tensor.data_offsets);
        let mut entries = Vec::with_capacity(json.tensors.len());
        let mut used = 0;
        for (name, tensor) in json.tensors {
            let [start, end] = tensor.data_offsets;
            if start != used || end < start {
                return Err(format!(
                    "tensor `{name}`: invalid offsets [{start}, {end}], where the data so far ends \
                     at {used}"
                ));
            }
            let entry = Entry {
                stored_type: tensor.dtype,
                shape: tensor.shape,
                bytes: end - start,
                file: input.path.clone(),
                shard,
                offset: data_start + start as u64,
            };
            let checked = entry.check_size();
            checked.map_err(|reason| format!("tensor `{name}`: {reason}"))?;
            let end_in_file = data_start.saturating_add(end as u64);
            ensure_reaches(input.len, end_in_file, format_args!("the tensor `{name}`"))?;
            entries.push((name, entry));
            used = end;
        }
        match input.len - data_start - used as u64 {
            0 => Ok(Self {
                entries: entries.into_iter().collect(),
                metadata: json.metadata.pop().unwrap_or_default(),
            }),
            extra => Err(format!("{extra} bytes follow the last tensor")),
        }
    }
}

/// A header's members as they come. A map would lose a name that is given twice.
#[derive(Default)]
struct Json {
    tensors: Vec<(String, Tensor)>,
    metadata: Vec<BTreeMap<String, String>>,
    /// The member whose value is being read, for an error to name.
    current: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with dtype, shape and data_offsets")]
struct Tensor {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [usize; 2],
}

impl<'de> Visitor<'de> for &mut Json {
    type Value = ();

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            self.current = Some(name.clone());
            if name == METADATA_KEY {
                let metadata: Option<_> = map.next_value()?;
                self.metadata.push(metadata.unwrap_or_default());
            } else {
                self.tensors.push((name, map.next_value()?));
            }
            self.current = None;
        }
        Ok(())
    }
}

/// The header, and where it ends. It is parsed as it is read, so padding takes no memory.
fn parse(input: &Input) -> Result<(Json, u64)> {
    let start = LENGTH_BYTES as u64;
    let length = input.start.first_chunk().copied().unwrap_or_default();
    let len = u64::from_le_bytes(length);
    ensure_header_within(len, MAX_HEADER_BYTES).map_err(|reason| {
        // Any file's first bytes are a huge length, so that alone says little.
        match input.start.get(LENGTH_BYTES) {
            Some(b'{') => input.invalid(reason),
            _ => input.invalid("this is not a safetensors file: it does not start with a header"),
        }
    })?;
    ensure_reaches(input.len, start + len, "its header").map_err(|reason| input.invalid(reason))?;

    let file = input.file()?;
    let unreadable = |error: io::Error| at_path(&input.path, error);
    let text = || BufReader::new(ReadFrom(&file, start).take(len));
    let mut rest = text();
    let mut json = Json::default();
    let parsed = serde_json::Deserializer::from_reader(&mut rest).deserialize_map(&mut json);
    let reason = match (parsed, &json.current) {
        (Ok(()), _) if is_padding(rest).map_err(unreadable)? => return Ok((json, start + len)),
        (Ok(()), _) => "the header has more than padding after its JSON".into(),
        (Err(error), _) if error.is_io() => return Err(unreadable(error.into())),
        (Err(error), Some(name)) => format!("the header is malformed at `{name}`: {error}"),
        (Err(_), None) if is_padding(text()).map_err(unreadable)? => "the header is empty".into(),
        (Err(_), None) if input.start[LENGTH_BYTES..].starts_with("\u{feff}".as_bytes()) => {
            "the header starts with a byte order mark, which the format forbids".into()
        }
        (Err(error), None) => format!("the header is malformed: {error}"),
    };
    Err(input.invalid(reason))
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
