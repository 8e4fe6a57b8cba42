//! An open checkpoint.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::header::{Entry, Header};
use super::index;
use super::read::{self, Wanted};
use crate::file::input::Input;
use crate::{DynTensor, Progress, Result, invalid};

/// A checkpoint whose headers have been read and checked, to load chosen tensors from.
///
/// It keeps its files open, so one that is replaced meanwhile does not affect it. Threads may load
/// from it at once, each to its own device.
///
/// ```
/// # cuda_emulator::install()?;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// # let zeros = cuda_tensor::Tensor::<f32>::zeros([4])?;
/// # cuda_tensor::safetensors::save(&path, [("encoder.bias", &zeros), ("head.bias", &zeros)])?;
/// use cuda_tensor::safetensors::Checkpoint;
///
/// let checkpoint = Checkpoint::open(&path)?;
/// let names = checkpoint.names().filter(|name| name.starts_with("encoder."));
/// let encoder = checkpoint.load_with_progress(names, |progress| {
///     eprintln!("{} of {} bytes", progress.done, progress.total);
/// })?;
/// assert_eq!(encoder.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Checkpoint {
    path: PathBuf,
    shards: Vec<Input>,
    header: Header,
}

impl Checkpoint {
    /// Opens a safetensors file, or the JSON index of a sharded checkpoint. It needs no GPU.
    ///
    /// # Errors
    /// [`Error::InvalidFile`](crate::Error::InvalidFile) for a file of another kind, a truncated
    /// one, a header past [`MAX_HEADER_BYTES`](super::MAX_HEADER_BYTES), or an index that does not
    /// match its shards. [`Error::Io`](crate::Error::Io) if a file cannot be read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let input = Input::open(path.as_ref())?;
        let (shards, header) = if index::is_index(&input) {
            index::open_shards(&input)?
        } else {
            let header = Header::read(&input, 0)?;
            (vec![input], header)
        };
        Ok(Self {
            path: path.as_ref().to_owned(),
            shards,
            header,
        })
    }

    /// The names of its tensors, in sorted order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.header.entries.keys().map(String::as_str)
    }

    /// Its tensors, in the order of their names.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (&str, &Entry)> + Clone {
        let entries = self.header.entries.iter();
        entries.map(|(name, entry)| (name.as_str(), entry))
    }

    /// The tensor of this name, if there is one.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.header.entries.get(name)
    }

    /// The header's `__metadata__`. Those of shards are joined, and a later shard's value wins.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.header.metadata
    }

    /// Loads one tensor. For many, [`load_many`](Self::load_many) is quicker.
    pub fn load(&self, name: &str) -> Result<DynTensor> {
        let loaded = self.load_many([name])?.into_values().next();
        loaded.ok_or_else(|| self.no_such_tensor(name))
    }

    /// As [`load_many`](Self::load_many), for every tensor.
    pub fn load_all(&self) -> Result<BTreeMap<String, DynTensor>> {
        self.load_many(self.names())
    }

    /// Loads these tensors onto the current device, each into memory of its own.
    ///
    /// # Errors
    /// Before anything is allocated, [`Error::InvalidArgument`](crate::Error::InvalidArgument) for
    /// an unknown name and [`Error::InvalidFile`](crate::Error::InvalidFile) for an unsupported type
    /// or rank. After any later error, what was loaded is freed.
    pub fn load_many(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<BTreeMap<String, DynTensor>> {
        self.load_with_progress(names, |_| {})
    }

    /// As [`load_many`](Self::load_many), calling `progress` on this thread at the start and after
    /// each piece of at most 512 MiB.
    pub fn load_with_progress(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        mut progress: impl FnMut(Progress),
    ) -> Result<BTreeMap<String, DynTensor>> {
        let wanted = names.into_iter().map(|name| self.want(name.as_ref()));
        read::load(wanted.collect::<Result<_>>()?, &mut progress)
    }

    fn want(&self, name: &str) -> Result<Wanted<'_>> {
        let found = self.header.entries.get_key_value(name);
        let (name, entry) = found.ok_or_else(|| self.no_such_tensor(name))?;
        let input = &self.shards[entry.place.0];
        let unloadable = |reason| input.invalid(format!("tensor `{name}`: {reason}"));
        Ok(Wanted {
            name,
            dtype: entry.loadable().map_err(unloadable)?,
            entry,
            input,
        })
    }

    fn no_such_tensor(&self, name: &str) -> crate::Error {
        invalid(format!("{} has no tensor `{name}`", self.path.display()))
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint")
            .field("path", &self.path)
            .field("files", &self.shards.len())
            .field("tensors", &self.header.entries.len())
            .finish()
    }
}
