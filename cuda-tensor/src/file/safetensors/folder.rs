//! Finds the checkpoint in a model's folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::Result;
use crate::file::input::{at_path, invalid_file};

const FILE_END: &str = ".safetensors";
const INDEX_END: &str = ".safetensors.index.json";

/// The names that Python's transformers looks for, in its order.
const USUAL: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// One file, one index, or the numbered shards of a checkpoint that has no index.
pub(super) fn checkpoint_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let names = list(folder).map_err(|error| at_path(folder, error))?;
    let ending_in = |end| -> Vec<&str> {
        let names = names.iter().map(String::as_str);
        names.filter(|name| name.ends_with(end)).collect()
    };
    let indexes = ending_in(INDEX_END);
    let files = ending_in(FILE_END);
    let usual = USUAL.into_iter().find(|&name| names.contains(name));
    let chosen = match (usual, &indexes[..], &files[..]) {
        (Some(name), ..) => vec![name],
        (None, [_], _) => indexes,
        (None, [], []) => {
            let reason = "the folder has no .safetensors file, and pickles are never loaded";
            return Err(at_path(
                folder,
                io::Error::new(io::ErrorKind::NotFound, reason),
            ));
        }
        (None, [], _) => one_checkpoint(files).map_err(|reason| invalid_file(folder, reason))?,
        (None, ..) => return Err(invalid_file(folder, several(&indexes))),
    };
    Ok(chosen.iter().map(|name| folder.join(name)).collect())
}

/// Without hidden files, such as those that macOS leaves beside each file on a foreign disk.
fn list(folder: &Path) -> io::Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') {
            names.insert(name);
        }
    }
    Ok(names)
}

/// Accepts a single file, or all the shards `NAME-00001-of-00003.safetensors` of one name.
fn one_checkpoint(files: Vec<&str>) -> Result<Vec<&str>, String> {
    let series: BTreeSet<_> = files.iter().map(|file| series_of(file)).collect();
    match (Vec::from_iter(series).as_slice(), files.len()) {
        ([None], 1) => Ok(files),
        (&[Some((stem, count))], found) if found < count => Err(format!(
            "the folder has only {found} of the {count} shards of `{stem}`, and no index"
        )),
        ([Some(_)], _) => Ok(files),
        _ => Err(several(&files)),
    }
}

/// The name before a shard's number, and the count after it.
fn series_of(file: &str) -> Option<(&str, usize)> {
    let (numbered, count) = file.strip_suffix(FILE_END)?.rsplit_once("-of-")?;
    let (stem, number) = numbered.rsplit_once('-')?;
    number.parse::<usize>().ok()?;
    Some((stem, count.parse().ok()?))
}

fn several(candidates: &[&str]) -> String {
    let list = candidates.join(", ");
    format!("the folder has several checkpoints; open one of {list}")
}
