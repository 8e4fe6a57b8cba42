//! Moves pieces of files to devices, in as few jobs of the transfer engine as possible.
//!
//! A piece that needs no conversion goes straight to its destination. The others arrive in a scratch
//! buffer, from which kernels cast and place them. A job ends when that buffer is full, when the
//! file or the device changes, or when progress is due.

use std::collections::VecDeque;
use std::fs::File;
use std::ptr;
use std::sync::Arc;

use cuda_driver::{BufferRef, DeviceBuffer, Stream, UploadBatch};

use super::piece::Piece;
use crate::file::piece_bytes;
use crate::{DynView, Error, Progress, Result};

/// The bus idles between jobs, so the scratch buffer is large.
const MOST_SCRATCH: usize = 224 << 20;
/// With less free memory than this, a load that needs scratch memory fails.
const LEAST_SCRATCH: usize = 1 << 20;
/// A piece is at most this fraction of the scratch buffer, so that a job nearly fills it.
const PIECES_IN_SCRATCH: usize = 6;
/// Pieces start this aligned in the scratch buffer, which suits the kernels' widest loads.
const ALIGNMENT: usize = 256;

pub(super) fn load(
    mut pieces: Vec<Piece<'_>>,
    bypass_page_cache: bool,
    report: Option<&mut dyn FnMut(Progress)>,
) -> Result<()> {
    let context = |piece: &Piece<'_>| Arc::as_ptr(piece.dst.context());
    pieces.sort_by_cached_key(|piece| (context(piece), ptr::from_ref(piece.input), piece.offset()));
    let total = pieces.iter().map(|piece| piece.wanted_bytes() as u64).sum();
    let mut loader = Loader {
        bypass_page_cache,
        job_bytes: report.as_ref().map_or(usize::MAX, |_| piece_bytes(total)),
        progress: Progress { done: 0, total },
        report,
    };
    loader.advance(0);

    let mut pieces = VecDeque::from(pieces);
    while let Some(first) = pieces.front().map(context) {
        let count = pieces.partition_point(|piece| context(piece) == first);
        loader.load_to_one_device(pieces.drain(..count).collect())?;
    }
    Ok(())
}

struct Loader<'a> {
    bypass_page_cache: bool,
    /// The most that one job reads.
    job_bytes: usize,
    progress: Progress,
    report: Option<&'a mut dyn FnMut(Progress)>,
}

impl Loader<'_> {
    fn advance(&mut self, bytes: usize) {
        self.progress.done += bytes as u64;
        if let Some(report) = &mut self.report {
            report(self.progress);
        }
    }

    /// There must be a piece.
    fn load_to_one_device(&mut self, whole: Vec<Piece<'_>>) -> Result<()> {
        let stream = whole[0].dst.stream()?;
        let (mut scratch, most_in_piece) = allocate_scratch(&stream, &whole)?;
        let mut pieces = Vec::with_capacity(whole.len());
        for piece in whole {
            let most_bytes = match piece.is_direct() {
                true => self.job_bytes,
                false => most_in_piece,
            };
            piece.cut_into(most_bytes, &mut pieces)?;
        }

        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            let job;
            (job, rest) = rest.split_at_mut(self.job_len(rest, scratch.len()));
            let input = job[0].input;
            input.read(|file| self.upload(&stream, file, job, &mut scratch))?;
            place(job, &scratch)?;
            self.advance(job.iter().map(Piece::wanted_bytes).sum());
        }
        Ok(())
    }

    /// How many of the first pieces make one job. At least one does.
    fn job_len(&self, pieces: &[Piece<'_>], scratch_bytes: usize) -> usize {
        let mut read = 0;
        let mut staged = 0;
        let fits = |piece: &&Piece<'_>| {
            read += piece.read_bytes();
            staged += scratch_for(piece);
            ptr::eq(piece.input, pieces[0].input)
                && read <= self.job_bytes
                && staged <= scratch_bytes
        };
        pieces.iter().take_while(fits).count().max(1)
    }

    fn upload(
        &self,
        stream: &Stream,
        file: &File,
        job: &mut [Piece<'_>],
        scratch: &mut BufferRef<u8>,
    ) -> Result<()> {
        let mut batch = UploadBatch::new();
        batch.bypass_page_cache(self.bypass_page_cache);
        let mut free = scratch.view_mut();
        for piece in job {
            let offset = piece.offset();
            let row_bytes = piece.rows.len * piece.stored.size();
            let pitch = (piece.rows.pitch * piece.stored.size()) as u64;
            let dst = if piece.is_direct() {
                piece
                    .dst
                    .as_buffer_mut()
                    .expect("a direct piece is contiguous")
            } else {
                let slot;
                (slot, free) = free.into_split_at(scratch_for(piece))?;
                slot.into_slice(..piece.read_bytes())?
            };
            batch.push_file_rows(dst, file, offset, row_bytes, pitch)?;
        }
        stream.upload_batch(batch)
    }
}

/// Queues the copies and casts from the scratch buffer, which `upload` has filled for this job.
fn place(job: &mut [Piece<'_>], scratch: &BufferRef<u8>) -> Result<()> {
    let mut start = 0;
    for piece in job.iter_mut().filter(|piece| !piece.is_direct()) {
        let arrived = DynView {
            bytes: scratch.slice(start..start + piece.read_bytes())?,
            layout: piece.layout_on_arrival()?,
            dtype: piece.stored,
        };
        piece.dst.cast_from(&arrived)?;
        start += scratch_for(piece);
    }
    Ok(())
}

fn scratch_for(piece: &Piece<'_>) -> usize {
    match piece.is_direct() {
        true => 0,
        false => piece.read_bytes().next_multiple_of(ALIGNMENT),
    }
}

/// A scratch buffer, and the most that one piece may need of it. It is smaller where memory is
/// short, because a checkpoint that only just fits must still load.
fn allocate_scratch(stream: &Stream, pieces: &[Piece<'_>]) -> Result<(DeviceBuffer<u8>, usize)> {
    let needed: usize = pieces.iter().map(scratch_for).sum();
    let mut limit = MOST_SCRATCH;
    loop {
        match stream.alloc(needed.min(limit)) {
            Err(Error::OutOfMemory { .. }) if limit > LEAST_SCRATCH => limit /= 2,
            scratch => return Ok((scratch?, limit / PIECES_IN_SCRATCH)),
        }
    }
}
