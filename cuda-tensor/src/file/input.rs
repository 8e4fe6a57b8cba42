//! A file that is being loaded, and the errors that name it.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use super::stamp::Stamp;
use crate::{Error, Result};

/// Enough to tell the formats apart, and to see that a header has been replaced.
const START: u64 = 4096;

/// A reason of more bytes loses its middle. Its ends name the tensor and the cause.
const LONGEST_REASON: usize = 1000;

/// What people load by mistake, by how it starts.
const SIGNATURES: &[(&[u8], &str)] = &[
    (
        b"version https://git-lfs",
        "a Git LFS pointer (fetch the data with `git lfs pull`)",
    ),
    (
        b"PK\x03\x04",
        "a zip archive (a PyTorch pickle or an .npz file)",
    ),
    (b"\x93NUMPY", "an .npy file"),
    (b"GGUF", "a GGUF file"),
    (b"\x89HDF", "an HDF5 file"),
    (b"\x1f\x8b\x08", "a gzip archive"),
    (b"<!DOCTYPE", "a web page"),
    (b"<!doctype", "a web page"),
    (b"<html", "a web page"),
    (b"\xef\xbb\xbf", "text that starts with a byte order mark"),
    (b"\xff\xfe", "text that starts with a byte order mark"),
    (b"\xfe\xff", "text that starts with a byte order mark"),
];

#[derive(Debug)]
pub(super) struct Input {
    pub(super) path: Arc<Path>,
    /// The path to open it again by, since the working directory may change.
    absolute: PathBuf,
    /// `None` once it has been closed to spare a file descriptor.
    pub(super) kept: Option<Arc<File>>,
    pub(super) len: u64,
    /// Its first bytes.
    pub(super) start: Vec<u8>,
    pub(super) stamp: Stamp,
}

impl Input {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = open_regular(path)?;
            let metadata = file.metadata()?;
            Ok(Self {
                path: path.into(),
                absolute: path::absolute(path)?,
                len: metadata.len(),
                start: read_start(&file)?,
                stamp: Stamp::of(&metadata),
                kept: Some(Arc::new(file)),
            })
        };
        open().map_err(|error: io::Error| at_path(path, error))
    }

    /// The open file. One that was closed may be another by now: see [`read`](Self::read).
    pub(super) fn file(&self) -> Result<Arc<File>> {
        let reopen = || open_regular(&self.absolute).map(Arc::new);
        let file = self.kept.clone().map_or_else(reopen, Ok);
        file.map_err(|error| at_path(&self.path, error))
    }

    /// Runs `f`, which reads the file, and fails if what it read may not belong to the header.
    pub(super) fn read<R>(&self, f: impl FnOnce(&File) -> Result<R>) -> Result<R> {
        let file = self.file()?;
        let checked = || {
            self.ensure_unchanged(&file)?;
            let result = f(&file);
            // Before the result, because a change also explains a failed read.
            self.ensure_unchanged(&file)?;
            result
        };
        checked().map_err(|error| at_path(&self.path, error))
    }

    fn ensure_unchanged(&self, file: &File) -> io::Result<()> {
        let now = file.metadata()?;
        let is_same = now.len() == self.len
            && self.stamp.matches(&now, &self.absolute)
            && read_start(file)? == self.start;
        if is_same {
            return Ok(());
        }
        let kind = match now.len() < self.len {
            true => io::ErrorKind::UnexpectedEof,
            false => io::ErrorKind::InvalidData,
        };
        let reason = "the file has changed since it was opened; open it again";
        Err(io::Error::new(kind, reason))
    }

    pub(super) fn invalid(&self, reason: impl Display) -> Error {
        invalid_file(&self.path, reason)
    }

    /// The error for a file that is not of the `expected` kind, if it is of a kind that we know.
    pub(super) fn mistaken_for(&self, expected: &str) -> Option<Error> {
        let starts_so = |(signature, _): &&(&[u8], _)| self.start.starts_with(signature);
        let found = match self.start[..] {
            [] => "empty",
            [0x80, 2..=5, 1..=255, ..] => "a Python pickle",
            _ => SIGNATURES.iter().find(starts_so)?.1,
        };
        Some(self.invalid(format!("the file is {found}, not {expected}")))
    }
}

pub(super) fn invalid_file(path: &Path, reason: impl Display) -> Error {
    // A reason may quote any amount of the file, and must stay one short line.
    let mut reason = reason.to_string();
    if reason.len() > LONGEST_REASON {
        let head = &reason[..reason.floor_char_boundary(LONGEST_REASON / 2)];
        let tail = &reason[reason.ceil_char_boundary(reason.len() - LONGEST_REASON / 2)..];
        reason = format!("{head} … {tail}");
    }
    Error::InvalidFile {
        path: path.to_owned(),
        reason: reason.replace(char::is_control, " "),
    }
}

/// Checks that a file of `len` bytes goes on until `end`, where `what` ends.
pub(super) fn ensure_reaches(len: u64, end: u64, what: impl Display) -> Result<(), String> {
    if len >= end {
        return Ok(());
    }
    Err(format!(
        "the file is truncated: it has {len} bytes, and needs {end} for {what}"
    ))
}

pub(super) fn ensure_header_within(bytes: u64, limit: u64) -> Result<(), String> {
    if bytes <= limit {
        return Ok(());
    }
    Err(format!(
        "the header claims {bytes} bytes, past the limit of {limit}"
    ))
}

/// Reads a file from an offset on, without using the position that all its handles share.
pub(super) struct ReadFrom<'a>(pub(super) &'a File, pub(super) u64);

impl Read for ReadFrom<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(self.0, into, self.1)?;
        #[cfg(windows)]
        let count = std::os::windows::fs::FileExt::seek_read(self.0, into, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}

fn read_start(file: &File) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(START as usize);
    ReadFrom(file, 0).take(START).read_to_end(&mut start)?;
    Ok(start)
}

fn open_regular(path: &Path) -> io::Result<File> {
    // Checked first, because opening a pipe waits for a writer.
    ensure_regular(&fs::metadata(path)?)?;
    File::open(path)
}

pub(super) fn ensure_regular(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.is_dir() {
        Err(io::ErrorKind::IsADirectory.into())
    } else if !metadata.is_file() {
        let reason = "not a regular file";
        Err(io::Error::new(io::ErrorKind::InvalidInput, reason))
    } else {
        Ok(())
    }
}

/// Makes an I/O error name its file.
pub(super) fn at_path(path: &Path, error: impl Into<Error>) -> Error {
    match error.into() {
        Error::Io { path: None, error } => Error::Io {
            path: Some(path.to_owned()),
            error,
        },
        other => other,
    }
}
