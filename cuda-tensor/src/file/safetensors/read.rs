//! Moves a checkpoint's tensors to the device.
//!
//! The transfer engine reaches its speed only on long ranges. So neighbours in a file go as one
//! range to a buffer on the device, and are copied from there, which costs far less than the bus.

use std::collections::BTreeMap;

use super::header::Entry;
use crate::file::input::{Input, Loader};
use crate::{DType, DynTensor, Error, Progress, Result};

pub(super) struct Wanted<'a> {
    pub(super) name: &'a str,
    pub(super) dtype: DType,
    pub(super) entry: &'a Entry,
    pub(super) input: &'a Input,
}

pub(super) fn load(
    mut wanted: Vec<Wanted<'_>>,
    progress: &mut dyn FnMut(Progress),
) -> Result<BTreeMap<String, DynTensor>> {
    wanted.sort_unstable_by_key(|tensor| (tensor.entry.place, tensor.entry.bytes(), tensor.name));
    wanted.dedup_by_key(|tensor| tensor.name);
    let total = wanted.iter().map(|tensor| tensor.entry.bytes() as u64);
    let mut loader = Loader::new(total.sum(), progress)?;

    // All of them first, so that a checkpoint that does not fit fails before it is read.
    let allocate = |tensor: &Wanted| DynTensor::empty(tensor.dtype, tensor.entry.shape());
    let mut tensors = wanted.iter().map(allocate).collect::<Result<Vec<_>>>()?;

    let mut done = 0;
    while done < wanted.len() {
        let run = done..done + run_length(&wanted[done..], loader.piece_bytes);
        done = run.end;
        load_run(&mut loader, &wanted[run.clone()], &mut tensors[run])?;
    }
    let names = wanted.iter().map(|tensor| tensor.name.to_owned());
    Ok(names.zip(tensors).collect())
}

/// How many of the first tensors follow each other in one file and fit a piece. At least one.
fn run_length(wanted: &[Wanted<'_>], piece_bytes: usize) -> usize {
    let (shard, start) = wanted[0].entry.place;
    let mut bytes = 0;
    let run = wanted.iter().take_while(|tensor| {
        let follows = tensor.entry.place == (shard, start + bytes as u64);
        bytes += tensor.entry.bytes();
        follows && bytes <= piece_bytes
    });
    run.count().max(1)
}

fn load_run(loader: &mut Loader<'_>, run: &[Wanted<'_>], tensors: &mut [DynTensor]) -> Result<()> {
    let bytes = tensors.iter().map(DynTensor::bytes).sum();
    let together = match (run.len() > 1).then(|| loader.stream.alloc(bytes)) {
        // A checkpoint that only just fits must still load.
        None | Some(Err(Error::OutOfMemory { .. })) => None,
        Some(allocated) => Some(allocated?),
    };
    let Some(mut together) = together else {
        return run.iter().zip(tensors).try_for_each(|(wanted, tensor)| {
            loader.fill(tensor.storage_mut(), wanted.input, wanted.entry.place.1)
        });
    };
    loader.fill(&mut together, run[0].input, run[0].entry.place.1)?;
    let mut rest = together.view();
    for tensor in tensors {
        let own;
        (own, rest) = rest.into_split_at(tensor.bytes())?;
        loader.stream.copy(tensor.storage_mut(), &own)?;
    }
    Ok(())
}
