//! A list of parts to load together.

use std::collections::BTreeMap;

use super::piece::Piece;
use super::{Part, read};
use crate::{DynTensor, DynViewMut, Progress, Result};

/// Loads many [`Part`]s in one call, into new tensors or into existing ones.
///
/// Only what a part selects is read. A part that is cast, or whose destination has gaps, passes
/// through a buffer on the device of at most 224 MiB, however large the tensors are.
///
/// ```
/// # cuda_emulator::install()?;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// # let ones = cuda_tensor::Tensor::full([8, 4], 1.0f32)?;
/// # cuda_tensor::safetensors::save(&path, ["q", "k", "v", "out"].map(|name| (name, &ones)))?;
/// use cuda_tensor::safetensors::{Checkpoint, LoadPlan};
/// use cuda_tensor::{DType, Tensor, bf16};
///
/// let checkpoint = Checkpoint::open(&path)?;
/// let (rank, ranks) = (1, 2);
/// let mut fused = Tensor::<bf16>::empty([12, 4])?;
///
/// let mut plan = LoadPlan::new();
/// for (rows, name) in fused.chunk_mut(0, 3)?.into_iter().zip(["q", "k", "v"]) {
///     plan.add_into(rows, checkpoint.part(name)?.shard(0, rank, ranks)?.cast(DType::BF16)?)?;
/// }
/// plan.add(checkpoint.part("out")?.shard(1, rank, ranks)?)?;
/// let tensors = plan.run()?;
///
/// assert_eq!(tensors["out"].shape(), [8, 2]);
/// assert_eq!(fused.to_vec()?, [bf16::ONE; 48]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
#[must_use = "nothing is loaded until the plan is run"]
pub struct LoadPlan<'a> {
    new: BTreeMap<&'a str, Part<'a>>,
    existing: Vec<(DynViewMut<'a>, Part<'a>)>,
    bypass_page_cache: bool,
}

impl<'a> LoadPlan<'a> {
    /// An empty plan. Its parts may come from several checkpoints.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a part that becomes a new row-major tensor on the current device, which
    /// [`run`](Self::run) returns under the part's name.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the plan already makes a tensor
    /// of this name.
    pub fn add(&mut self, part: Part<'a>) -> Result<()> {
        if self.new.contains_key(part.name()) {
            return Err(part.mistake("the name is given twice; load further parts with `add_into`"));
        }
        self.new.insert(part.name(), part);
        Ok(())
    }

    /// Adds a part that goes into `dst`: a `&mut` tensor or a mutable view, typed or not, with any
    /// strides and on any device.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) unless the part has the shape of
    /// `dst`, and has its type or is [cast](Part::cast) to it.
    pub fn add_into(&mut self, dst: impl Into<DynViewMut<'a>>, part: Part<'a>) -> Result<()> {
        let dst = dst.into();
        if (dst.dtype(), dst.shape()) != (part.dtype(), part.shape()) {
            return Err(part.mistake(format_args!(
                "the part is {} {:?}, and its destination is {} {:?}",
                part.dtype(),
                part.shape(),
                dst.dtype(),
                dst.shape()
            )));
        }
        self.existing.push((dst, part));
        Ok(())
    }

    /// Whether to read past the system's page cache, where the file system allows it. That saves
    /// CPU time and host memory for files that are not cached, and is slower for those that are.
    /// It is off by default.
    #[doc(alias("direct", "O_DIRECT"))]
    pub fn bypass_page_cache(&mut self, bypass: bool) {
        self.bypass_page_cache = bypass;
    }

    /// Loads every part, and returns the tensors that [`add`](Self::add) asked for.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) before anything is read.
    /// [`Error::Io`](crate::Error::Io) if a file cannot be read, or has changed since it was opened.
    /// After an error the new tensors are freed, and the destinations may be partly written.
    pub fn run(self) -> Result<BTreeMap<String, DynTensor>> {
        self.load(None)
    }

    /// Loads every part like [`run`](Self::run), and reports its progress. It calls `progress` on
    /// this thread at the start and after each piece of at most 512 MiB. The bytes are counted as
    /// they are stored in the file, before any cast.
    pub fn run_with_progress(
        self,
        mut progress: impl FnMut(Progress),
    ) -> Result<BTreeMap<String, DynTensor>> {
        self.load(Some(&mut progress))
    }

    fn load(self, report: Option<&mut dyn FnMut(Progress)>) -> Result<BTreeMap<String, DynTensor>> {
        // All of them first, so that a checkpoint that does not fit fails before it is read.
        let allocate = |part: &Part<'_>| DynTensor::empty(part.dtype(), part.shape());
        let mut tensors: Vec<_> = self.new.values().map(allocate).collect::<Result<_>>()?;

        let new = tensors.iter_mut().map(DynViewMut::from);
        let mut pieces = Vec::new();
        for (dst, part) in new.zip(self.new.values().cloned()).chain(self.existing) {
            pieces.extend(Piece::of(&part, dst)?);
        }
        read::load(pieces, self.bypass_page_cache, report)?;
        let names = self.new.into_keys().map(str::to_owned);
        Ok(names.zip(tensors).collect())
    }
}
