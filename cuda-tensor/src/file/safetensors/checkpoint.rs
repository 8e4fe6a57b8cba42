//! An open checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use super::shards::Shards;
use super::{Entry, LoadPlan, Part, folder, index};
use crate::file::input::Input;
use crate::{DynTensor, Progress, Result, invalid};

/// An open safetensors checkpoint, from which you can load the tensors that you choose.
///
/// [`open`](Self::open) reads and checks only the headers, so you can look at names, types and
/// shapes without a GPU. Then load whole tensors by name, or pick a [`part`](Self::part) of one to
/// slice or cast it as it loads.
///
/// A checkpoint keeps its files open, so replacing a file by renaming another over it does no harm.
/// Loading from a file that was overwritten in place is an error. Once the process has used half of
/// its limit of open files, further shards are closed between loads, and replacing one of those is
/// an error too.
///
/// Several threads may load from one checkpoint at once, each to its own device.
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
    shards: Shards,
}

/// # Opening and inspecting
impl Checkpoint {
    /// Opens a safetensors file, the JSON index of a sharded checkpoint, or a model's folder with
    /// either in it. It needs no GPU.
    ///
    /// # Errors
    /// [`Error::InvalidFile`](crate::Error::InvalidFile) for a file of another kind, a truncated
    /// one, a header past [`MAX_HEADER_BYTES`](super::MAX_HEADER_BYTES), a name that is given
    /// twice, an index that does not match its shards, or a folder with several checkpoints.
    /// [`Error::Io`](crate::Error::Io) if a file cannot be read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let checkpoint = Self::read_headers(path.as_ref())?;
        for input in &checkpoint.shards.files {
            input.stamp.wait_until_writes_show();
        }
        Ok(checkpoint)
    }

    /// As [`open`](Self::open), for a caller that loads at once.
    pub(super) fn read_headers(path: &Path) -> Result<Self> {
        let files = match path.is_dir() {
            true => folder::checkpoint_in(path)?,
            false => vec![path.to_owned()],
        };
        let mut shards = Shards::default();
        for file in files {
            let input = Input::open(&file)?;
            match index::is_index(&input) {
                true => index::add_shards(&input, &mut shards)?,
                false => shards.add_whole(input)?,
            }
        }
        let path = path.to_owned();
        Ok(Self { path, shards })
    }

    /// The names of its tensors, in sorted order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.shards.entries.keys().map(String::as_str)
    }

    /// Its tensors, in the order of their names.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (&str, &Entry)> + Clone {
        let entries = self.shards.entries.iter();
        entries.map(|(name, entry)| (name.as_str(), entry))
    }

    /// The tensor of this name, if there is one.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.shards.entries.get(name)
    }

    /// The header's `__metadata__`. The metadata of all shards is merged, and a later shard's value
    /// wins.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.shards.metadata
    }
}

/// # Loading
impl Checkpoint {
    /// Selects the tensor of this name, so that you can slice or cast it and add it to a
    /// [`LoadPlan`]. Nothing is read yet.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for an unknown name, and
    /// [`Error::InvalidFile`](crate::Error::InvalidFile) for more than 8 axes.
    pub fn part(&self, name: &str) -> Result<Part<'_>> {
        let found = self.shards.entries.get_key_value(name);
        let (name, entry) = found.ok_or_else(|| self.no_such_tensor(name))?;
        Part::whole(name, entry, &self.shards.files[entry.shard])
    }

    /// Loads one tensor onto the current device. For many, [`load_many`](Self::load_many) is
    /// faster.
    pub fn load(&self, name: &str) -> Result<DynTensor> {
        self.part(name)?.load()
    }

    /// Loads every tensor onto the current device. It fails like [`load_many`](Self::load_many).
    pub fn load_all(&self) -> Result<BTreeMap<String, DynTensor>> {
        self.load_many(self.names())
    }

    /// Loads these tensors onto the current device, each into memory of its own.
    ///
    /// # Errors
    /// Those of [`part`](Self::part), which are found before anything is allocated, and those of
    /// [`LoadPlan::run`].
    pub fn load_many(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<BTreeMap<String, DynTensor>> {
        self.plan(names)?.run()
    }

    /// Loads these tensors like [`load_many`](Self::load_many), and reports its progress. It calls
    /// `progress` on this thread at the start and after each piece of at most 512 MiB.
    pub fn load_with_progress(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        progress: impl FnMut(Progress),
    ) -> Result<BTreeMap<String, DynTensor>> {
        self.plan(names)?.run_with_progress(progress)
    }

    fn plan(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<LoadPlan<'_>> {
        let mut plan = LoadPlan::new();
        let mut seen = BTreeSet::new();
        for name in names {
            let part = self.part(name.as_ref())?;
            if seen.insert(part.name()) {
                plan.add(part)?;
            }
        }
        Ok(plan)
    }

    fn no_such_tensor(&self, name: &str) -> crate::Error {
        invalid(format!("{} has no tensor `{name}`", self.path.display()))
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint")
            .field("path", &self.path)
            .field("files", &self.shards.files.len())
            .field("tensors", &self.shards.entries.len())
            .finish()
    }
}
