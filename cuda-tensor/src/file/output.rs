//! Writes a file so that a failure does not lose the one that was there.
//!
//! The new contents always go to a temporary file first. That is renamed where the system allows
//! it, and else copied over the old file, of which a backup is kept meanwhile.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::input::{at_path, ensure_regular};
use crate::{DynView, Error, Result};

/// Replaces the file at `path` with `header` and then each tensor's row-major bytes.
pub(super) fn save<'a>(
    path: &Path,
    header: &[u8],
    tensors: impl IntoIterator<Item = &'a DynView<'a>> + Clone,
) -> Result<()> {
    let write = |mut file: &File| {
        file.write_all(header)?;
        let mut offset = header.len() as u64;
        for tensor in tensors.clone() {
            write_tensor(file, offset, tensor)?;
            offset += tensor.bytes() as u64;
        }
        Ok(())
    };
    replace(path, write).map_err(|error| at_path(path, error))
}

/// A strided view goes through a row-major copy on the device, in halves if that does not fit.
fn write_tensor(file: &File, offset: u64, tensor: &DynView<'_>) -> Result<()> {
    if let Some(bytes) = tensor.as_buffer() {
        return tensor.stream()?.copy_to_file(file, offset, &bytes);
    }
    match tensor.contiguous() {
        Err(Error::OutOfMemory { .. }) => {
            let (axis, middle) = tensor.layout.middle();
            let (head, tail) = tensor.split_at(axis, middle)?;
            write_tensor(file, offset, &head)?;
            write_tensor(file, offset + head.bytes() as u64, &tail)
        }
        copy => write_tensor(file, offset, &copy?.as_dyn()),
    }
}

fn replace(path: &Path, write: impl Fn(&File) -> Result<()>) -> Result<()> {
    // First, because it refuses a loop of links.
    let old = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        found => Some(found?),
    };
    old.as_ref().map(ensure_regular).transpose()?;
    let target = behind_links(path);
    let folder = Path::new(".").join(target.parent().unwrap_or(Path::new("")));

    let write_beside = |new: NamedTempFile| {
        if let Some(old) = &old {
            unless_refused(new.as_file().set_permissions(old.permissions()))?;
        }
        write(new.as_file())?;
        // Or a crash could leave the new name on a file whose data never reached the disk.
        unless_refused(new.as_file().sync_all())?;
        Ok(new)
    };
    // Opened here, so that it gets the permissions of any new file and not a temporary one's.
    let created = temporary(".saving-").make_in(&folder, |path| File::create_new(path));
    let (new, spare_folder) = match created {
        // Nor could the target be created.
        Err(error) if old.is_none() => return Err(error.into()),
        created => match created.map_err(Error::from).and_then(write_beside) {
            Ok(new) => match new.persist(&target) {
                Ok(_) => return Ok(()),
                Err(failure) => (failure.file, folder),
            },
            // The folder is read-only, or its files can only be written from start to end.
            Err(Error::Io { error, .. }) if is_refusal(&error) => {
                let new = temporary(".saving-").tempfile()?;
                write(new.as_file())?;
                (new, env::temp_dir())
            }
            Err(other) => return Err(other),
        },
    };
    // Mounts of object stores make a file readable only once it has been closed.
    let new = new.into_temp_path();
    Ok(overwrite(&target, File::open(&new)?, &spare_folder)?)
}

/// Copies `new` into the target, and puts the old contents back if that fails.
fn overwrite(target: &Path, new: impl Read, spare_folder: &Path) -> io::Result<()> {
    let backup = match File::open(target) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        old => {
            let backup = temporary(".backup-").tempfile_in(spare_folder)?;
            fill(backup.as_file(), old?)?;
            Some(backup.into_temp_path())
        }
    };
    // If this fails, the old file has not been touched.
    let file = File::create(target)?;
    let Err(error) = fill(&file, new) else {
        return Ok(());
    };
    drop(file);
    let Some(mut backup) = backup else {
        let _ = fs::remove_file(target);
        return Err(error);
    };
    if File::open(&backup)
        .and_then(|old| fill(&File::create(target)?, old))
        .is_ok()
    {
        return Err(error);
    }
    backup.disable_cleanup(true);
    let reason = format!("{error}; the old contents are now in {}", backup.display());
    Err(io::Error::new(error.kind(), reason))
}

fn fill(mut file: &File, mut contents: impl Read) -> io::Result<()> {
    io::copy(&mut contents, &mut file)?;
    unless_refused(file.sync_all())
}

fn temporary(prefix: &str) -> tempfile::Builder<'_, '_> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix);
    builder
}

/// Whether the file system does not allow the operation, as opposed to failing at it.
fn is_refusal(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, NotSeekable, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    matches!(
        error.kind(),
        InvalidInput | NotSeekable | PermissionDenied | ReadOnlyFilesystem | Unsupported
    )
}

fn unless_refused(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if is_refusal(&error) => Ok(()),
        other => other,
    }
}

/// The path that a write to `path` reaches, whether or not it exists.
fn behind_links(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 64;
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS);
    chain.last().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Failing;

    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(ErrorKind::StorageFull.into())
        }
    }

    #[test]
    fn a_failed_overwrite_leaves_the_folder_as_it_was() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let old = folder.path().join("old");
        fs::write(&old, "the old contents")?;
        for target in [&old, &folder.path().join("new")] {
            let result = overwrite(target, b"half".chain(Failing), folder.path());
            assert_eq!(result.map_err(|e| e.kind()), Err(ErrorKind::StorageFull));
        }
        assert_eq!(fs::read_to_string(&old)?, "the old contents");
        assert_eq!(fs::read_dir(&folder)?.count(), 1);
        Ok(())
    }
}
