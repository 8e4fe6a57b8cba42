//! A file that is being loaded, and the errors that name it.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cuda_driver::{BufferRef, Stream};

use super::Progress;
use crate::{Error, Result};

/// Progress is reported after each piece. The bus idles while the transfer engine starts and drains
/// for one, so there are few.
fn piece_bytes(total: u64) -> usize {
    (total / 4)
        .next_multiple_of(2 << 20)
        .clamp(64 << 20, 512 << 20) as usize
}

/// Enough to tell the formats apart.
const START: u64 = 64;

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
];

#[derive(Debug)]
pub(super) struct Input {
    pub(super) path: PathBuf,
    pub(super) file: File,
    pub(super) len: u64,
    /// Its first bytes.
    pub(super) start: Vec<u8>,
}

impl Input {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || {
            // Checked first, because opening a pipe waits for a writer.
            ensure_regular(&fs::metadata(path)?)?;
            let (file, mut start) = (File::open(path)?, Vec::new());
            (&file).take(START).read_to_end(&mut start)?;
            Ok(Self {
                path: path.to_owned(),
                len: file.metadata()?.len(),
                file,
                start,
            })
        };
        open().map_err(|error: io::Error| at_path(path, error))
    }

    pub(super) fn invalid(&self, reason: impl Display) -> Error {
        Error::InvalidFile {
            path: self.path.clone(),
            // A reason may quote the file, and must stay one line.
            reason: reason.to_string().replace(char::is_control, " "),
        }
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

    /// Checks that the file goes on until `end`, where `what` ends.
    pub(super) fn ensure_reaches(&self, end: u64, what: &str) -> Result<()> {
        if self.len >= end {
            return Ok(());
        }
        let len = self.len;
        Err(self.invalid(format!(
            "the file is truncated: it has {len} bytes, and needs {end} for {what}"
        )))
    }

    pub(super) fn ensure_header_within(&self, bytes: u64, limit: u64) -> Result<()> {
        if bytes <= limit {
            return Ok(());
        }
        Err(self.invalid(format!(
            "the header claims {bytes} bytes, past the limit of {limit}"
        )))
    }
}

/// Moves ranges of files to the device, and counts them.
pub(super) struct Loader<'a> {
    pub(super) stream: Stream,
    pub(super) piece_bytes: usize,
    progress: Progress,
    report: &'a mut dyn FnMut(Progress),
}

impl<'a> Loader<'a> {
    pub(super) fn new(total: u64, report: &'a mut dyn FnMut(Progress)) -> Result<Self> {
        let (stream, progress) = (crate::current_stream()?, Progress { done: 0, total });
        report(progress);
        Ok(Self {
            stream,
            piece_bytes: piece_bytes(total),
            progress,
            report,
        })
    }

    pub(super) fn fill(&mut self, dst: &mut BufferRef<u8>, src: &Input, offset: u64) -> Result<()> {
        let len = dst.len();
        for start in (0..len).step_by(self.piece_bytes) {
            let mut piece = dst.slice_mut(start..len.min(start + self.piece_bytes))?;
            self.stream
                .copy_from_file(&mut piece, &src.file, offset + start as u64)
                .map_err(|error| at_path(&src.path, error))?;
            self.progress.done += piece.len() as u64;
            (self.report)(self.progress);
        }
        Ok(())
    }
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
