//! Writes a file so that it is either whole or not there.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::input::{at_path, ensure_regular};
use crate::{DynView, Result};

/// Replaces the file at `path` with `header` and then each tensor's row-major bytes.
pub(super) fn save<'a>(
    path: &Path,
    header: &[u8],
    tensors: impl IntoIterator<Item = &'a DynView<'a>>,
) -> Result<()> {
    let write = |mut file: &File| {
        file.write_all(header)?;
        let mut offset = header.len() as u64;
        for tensor in tensors {
            let stream = tensor.stream()?;
            match tensor.as_buffer() {
                Some(bytes) => stream.copy_to_file(file, offset, &bytes)?,
                None => stream.copy_to_file(file, offset, tensor.contiguous()?.storage())?,
            }
            offset += tensor.bytes() as u64;
        }
        Ok(())
    };
    replace(path, write).map_err(|error| at_path(path, error))
}

fn replace(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    // First, because it refuses a loop of links.
    let old = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        found => Some(found?),
    };
    old.as_ref().map(ensure_regular).transpose()?;
    let target = behind_links(path);
    let folder = target.parent().unwrap_or(Path::new(""));
    // Opened here, so that it gets the permissions of any new file and not a temporary one's.
    let new = tempfile::Builder::new()
        .prefix(".saving-")
        .make_in(Path::new(".").join(folder), |path| File::create_new(path))?;
    if let Some(old) = old {
        new.as_file().set_permissions(old.permissions())?;
    }
    write(new.as_file())?;
    // Or a crash could leave the new name on a file whose data never reached the disk.
    new.as_file().sync_all()?;
    new.persist(target).map_err(io::Error::from)?;
    Ok(())
}

/// The path that a write to `path` reaches, whether or not it exists.
fn behind_links(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 64;
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS);
    chain.last().unwrap_or_default()
}
