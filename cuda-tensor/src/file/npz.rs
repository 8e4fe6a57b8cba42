//! Loading NumPy's `.npz` files, as `numpy.savez` and `numpy.savez_compressed` write them.
//!
//! Such a file is a zip archive of named arrays. [`load`] puts them all onto the current device,
//! and an [`Archive`] loads only those that you choose.
//!
//! ```no_run
//! use cuda_tensor::npz::{self, Archive};
//!
//! let everything = npz::load("batch.npz")?;
//! let images = Archive::open("batch.npz")?.load("images")?;
//! # Ok::<(), cuda_tensor::Error>(())
//! ```

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};

use super::input::{Input, ReadFrom, at_path};
use super::npy::header::Header;
use crate::{DynTensor, Error, Result, current_stream, invalid};

/// An array passes through the host in pieces of this size.
const PIECE_BYTES: usize = 8 << 20;

/// Deflate cannot shrink data by more than this factor.
const BEST_COMPRESSION: u64 = 1032;

/// Loads every array of an archive onto the current device.
///
/// # Errors
/// Those of [`Archive::open`] and [`Archive::load`].
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, DynTensor>> {
    let archive = Archive::read_directory(path.as_ref())?;
    let load = |name: &str| Ok((name.to_owned(), archive.load(name)?));
    archive.names().map(load).collect()
}

/// An open `.npz` file, to load chosen arrays from. Threads may load from it at once.
pub struct Archive {
    input: Input,
    zip: ZipArchive<SharedFile>,
    members: BTreeMap<String, Member>,
}

struct Member {
    place: ZipArchiveEntryWayfinder,
    compression: CompressionMethod,
    is_encrypted: bool,
}

impl Archive {
    /// Reads the archive's list of arrays. It needs no GPU.
    ///
    /// # Errors
    /// [`Error::InvalidFile`] for a file of another kind, a truncated one, or a name that is given
    /// twice. [`Error::Io`] if it cannot be read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let archive = Self::read_directory(path.as_ref())?;
        archive.input.stamp.wait_until_writes_show();
        Ok(archive)
    }

    /// As [`open`](Self::open), for a caller that loads at once.
    fn read_directory(path: &Path) -> Result<Self> {
        let input = Input::open(path)?;
        let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let found =
            ZipLocator::new().locate_in_reader(SharedFile(input.file()?), &mut buffer, input.len);
        let zip = found.map_err(|(_, error)| match input.start.starts_with(b"PK") {
            true => zip_error(&input, "the archive is truncated or damaged", error),
            false => input
                .mistaken_for("an .npz file")
                .unwrap_or_else(|| zip_error(&input, "this is not an .npz file", error)),
        })?;
        let members = list_members(&input, &zip, &mut buffer)?;
        Ok(Self {
            input,
            zip,
            members,
        })
    }

    /// The names of its arrays, without `.npy`, in sorted order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.members.keys().map(String::as_str)
    }

    /// Loads one array onto the current device, as [`npy::load`](crate::npy::load) does.
    ///
    /// # Errors
    /// Those of [`npy::load`](crate::npy::load). [`Error::InvalidArgument`] for an unknown name,
    /// [`Error::InvalidFile`] if the array does not match its checksum, and [`Error::Io`] if the
    /// file has changed since it was opened.
    pub fn load(&self, name: &str) -> Result<DynTensor> {
        let path = self.input.path.display();
        let unknown = || invalid(format!("{path} has no array `{name}`"));
        let member = self.members.get(name).ok_or_else(unknown)?;
        let refuse = |reason: String| self.input.invalid(format!("array `{name}`: {reason}"));
        self.input
            .read(|_| match self.load_member(name, member, refuse) {
                // The decompressor and the check of the sum report through `Read`.
                Err(Error::Io { error, .. }) if is_damage(&error) => {
                    Err(refuse(format!("the data is damaged: {error}")))
                }
                other => other,
            })
    }

    fn load_member(
        &self,
        name: &str,
        member: &Member,
        refuse: impl Fn(String) -> Error,
    ) -> Result<DynTensor> {
        let damaged = |error| zip_error(&self.input, &format!("array `{name}` is damaged"), error);
        let entry = self.zip.get_entry(member.place).map_err(damaged)?;
        let (unpacked, growth): (Box<dyn Read>, _) = match member.compression {
            _ if member.is_encrypted => return Err(refuse("it is encrypted".into())),
            CompressionMethod::STORE => (Box::new(entry.reader()), 1),
            CompressionMethod::DEFLATE => (
                Box::new(DeflateDecoder::new(entry.reader())),
                BEST_COMPRESSION,
            ),
            other => return Err(refuse(format!("the compression {other} is unsupported"))),
        };
        // A damaged size must not decide how much memory is allocated.
        let packed = member.place.compressed_size_hint().min(self.input.len);
        let stated = member.place.uncompressed_size_hint();
        let len = stated.min(packed.saturating_mul(growth));

        let mut contents = entry.verifying_reader(unpacked);
        let header = Header::read(&mut contents, len, &refuse)?;
        // Any further bytes would have to be unpacked for the checksum, and may be gigabytes.
        let extra = stated - header.data_start - header.bytes as u64;
        if extra != 0 {
            return Err(refuse(format!("{extra} bytes follow its elements")));
        }
        let stream = current_stream()?;
        let mut data = stream.alloc(header.bytes)?;
        let mut piece = vec![0; header.bytes.min(PIECE_BYTES)];
        for start in (0..header.bytes).step_by(PIECE_BYTES) {
            piece.truncate(header.bytes - start);
            contents.read_exact(&mut piece)?;
            stream.copy_from_host(&mut *data.slice_mut(start..start + piece.len())?, &piece)?;
        }
        // The checksum is compared at the member's end.
        io::copy(&mut contents, &mut io::sink())?;
        header.to_row_major(data)
    }
}

/// The members that are arrays. Others, such as the notes that macOS adds, are left out.
fn list_members(
    input: &Input,
    zip: &ZipArchive<SharedFile>,
    buffer: &mut [u8],
) -> Result<BTreeMap<String, Member>> {
    let damaged = |error| zip_error(input, "the archive's directory is damaged", error);
    let mut members = BTreeMap::new();
    let mut records = zip.entries(buffer);
    while let Some(record) = records.next_entry().map_err(damaged)? {
        let path = String::from_utf8_lossy(record.file_path().as_bytes());
        let name = path.strip_suffix(".npy");
        let Some(name) = name.filter(|name| !name.starts_with("__MACOSX/")) else {
            continue;
        };
        let member = Member {
            place: record.wayfinder(),
            compression: record.compression_method(),
            is_encrypted: record.flags().is_encrypted(),
        };
        if members.insert(name.to_owned(), member).is_some() {
            return Err(input.invalid(format!("the name `{name}` is given twice")));
        }
    }
    if members.is_empty() && zip.entries_hint() > 0 {
        let reason = "the file is a zip archive without arrays, such as a PyTorch pickle";
        return Err(input.invalid(reason));
    }
    Ok(members)
}

fn is_damage(error: &io::Error) -> bool {
    use ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof)
}

fn zip_error(input: &Input, context: &str, error: rawzip::Error) -> Error {
    match error.into_kind() {
        rawzip::ErrorKind::IO(error) if !is_damage(&error) => at_path(&input.path, error),
        cause => input.invalid(format!("{context}: {cause}")),
    }
}

struct SharedFile(Arc<File>);

impl ReaderAt for SharedFile {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        ReadFrom(&self.0, offset).read(into)
    }
}

impl fmt::Debug for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Archive")
            .field("path", &self.input.path)
            .field("arrays", &self.members.len())
            .finish()
    }
}
