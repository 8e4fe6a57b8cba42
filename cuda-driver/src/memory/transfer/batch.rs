//! Many ranges of slices and files, uploaded as one job.

use std::fs::File;
use std::{fmt, ptr};

use bytemuck::Pod;

use super::large::{Targets, pinned_start};
use super::reading::{FileRows, Reader};
use super::{Grain, UPLOAD, bytes_of, copy_part};
use crate::base::error::Result;
use crate::engine::order::Access;
use crate::engine::stream::Stream;
use crate::memory::{BufferViewMut, Span, ensure_same_len};

/// A list of uploads from slices and files, which [`Stream::upload_batch`] runs as one job.
///
/// The threads and the bus stay busy from one range to the next, so many small ranges load far
/// faster than with a call for each.
///
/// To read rows with wide gaps, or to bypass the page cache, the threads open the file a second
/// time. On Linux, closing that second descriptor releases the process's `fcntl` locks on the file.
/// Locks from `flock` are not affected.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::{Device, UploadBatch};
///
/// let stream = Device::new(0)?.primary_context()?.shared_stream()?;
/// let mut weights = stream.alloc::<f32>(3)?;
/// let mut tokens = stream.alloc::<u32>(2)?;
///
/// let mut batch = UploadBatch::new();
/// batch.push_slice(weights.view_mut(), &[0.5, 1.5, 2.5])?;
/// batch.push_slice(tokens.view_mut(), &[7, 8])?;
/// stream.upload_batch(batch)?;
/// assert_eq!(stream.to_vec(&tokens)?, [7, 8]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct UploadBatch<'a> {
    uploads: Vec<Upload<'a>>,
    bypasses_cache: bool,
}

struct Upload<'a> {
    /// Borrowed exclusively for `'a`.
    dst: Span<u8>,
    src: Source<'a>,
}

enum Source<'a> {
    Slice(&'a [u8]),
    File(FileRows<'a>),
}

impl<'a> UploadBatch<'a> {
    /// Creates an empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether files are read straight from the disk, bypassing the system's page cache. That
    /// saves processor time and memory for files that are not cached, and is slower for files that
    /// are. Where the system does not support it, files are read as usual.
    pub fn bypass_page_cache(&mut self, bypass: bool) {
        self.bypasses_cache = bypass;
    }

    /// Adds the upload of a slice.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`](crate::Error::LengthMismatch).
    pub fn push_slice<T: Pod>(&mut self, dst: BufferViewMut<'a, T>, src: &'a [T]) -> Result<()> {
        ensure_same_len(dst.len(), src.len())?;
        self.add(dst, Source::Slice(bytes_of(src)))
    }

    /// Adds the upload of as many bytes as `dst` holds, from `offset` in the file on.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the range's end overflows.
    pub fn push_file<T: Pod>(
        &mut self,
        dst: BufferViewMut<'a, T>,
        file: &'a File,
        offset: u64,
    ) -> Result<()> {
        let range = FileRows::consecutive(file, offset, dst.bytes())?;
        self.add(dst, Source::File(range))
    }

    /// Adds the upload of evenly spaced rows from a file, such as some of a matrix's columns. It
    /// reads as many rows of `row_bytes` as fit into `dst`. The first starts at `offset`, and each
    /// further one `stride_bytes` after the one before. The rows arrive packed together, and the
    /// gaps between them are never sent to the device.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if `dst` holds no whole number of
    /// rows, the rows overlap, or their end overflows.
    pub fn push_file_rows<T: Pod>(
        &mut self,
        dst: BufferViewMut<'a, T>,
        file: &'a File,
        offset: u64,
        row_bytes: usize,
        stride_bytes: u64,
    ) -> Result<()> {
        let rows = FileRows::new(file, offset, dst.bytes(), row_bytes, stride_bytes)?;
        self.add(dst, Source::File(rows))
    }

    fn add<T>(&mut self, dst: BufferViewMut<'a, T>, src: Source<'a>) -> Result<()> {
        // SAFETY: the batch takes over the view's borrow of the owner.
        let dst = unsafe { dst.span.cast() }?;
        self.uploads.push(Upload { dst, src });
        Ok(())
    }

    /// Sorts the ranges so that each file is read from front to back, and checks them.
    fn prepare(&mut self, stream: &Stream) -> Result<()> {
        self.uploads.sort_unstable_by_key(|upload| {
            let place = match &upload.src {
                Source::Slice(_) => None,
                Source::File(rows) => Some((ptr::from_ref(rows.file), rows.offset)),
            };
            (pinned_start(&upload.dst).is_some(), place)
        });
        let mut known = None;
        for upload in &self.uploads {
            upload.dst.resource().ensure_reachable(stream.context())?;
            if let Source::File(rows) = &upload.src {
                let metadata = match known.take() {
                    Some((file, metadata)) if ptr::eq(file, rows.file) => metadata,
                    _ => rows.file.metadata()?,
                };
                rows.ensure_within(&metadata)?;
                known = Some((rows.file, metadata));
            }
        }
        Ok(())
    }

    /// Fills the piece that starts at `offset` of the targets, which are those of `uploads`.
    fn produce(
        &self,
        uploads: &[Upload<'a>],
        targets: &Targets,
        offset: usize,
        piece: &mut [u8],
    ) -> Result<()> {
        let parts = targets.parts(offset..offset + piece.len());
        let mut reader = Reader::new(piece, self.bypasses_cache, targets.is_in_the_tail(offset));
        for part in parts {
            match &uploads[part.target].src {
                Source::File(rows) => reader.add(rows, part.offset, part.within)?,
                Source::Slice(src) => {
                    let from = &src[part.offset..][..part.within.len()];
                    let to = reader.piece[part.within].as_mut_ptr();
                    // SAFETY: the part is that long, and borrowed exclusively.
                    unsafe { copy_part(to, from, targets.bytes()) };
                }
            }
        }
        reader.finish()
    }
}

/// # Uploading many buffers at once
impl Stream {
    /// Waits for the stream, and then runs the batch's uploads in any order. When the call returns,
    /// the data is in the buffers, which may be of any kind.
    ///
    /// # Errors
    /// [`Error::Io`](crate::Error::Io) if a regular file is too short,
    /// [`Error::Unreachable`](crate::Error::Unreachable) for memory that the stream's device cannot
    /// address, and [`Error::Capturing`](crate::Error::Capturing) during a capture. Nothing is
    /// written in those cases. If a read fails later, the buffers may be partly written.
    pub fn upload_batch(&self, mut batch: UploadBatch<'_>) -> Result<()> {
        batch.prepare(self)?;
        let uploads = &batch.uploads;
        let usages: Vec<_> = uploads
            .iter()
            .map(|upload| upload.dst.usage(Access::Write))
            .collect();
        let is_file = |upload: &Upload<'_>| matches!(upload.src, Source::File(_));
        let grain = match uploads.iter().any(is_file) {
            // A disk is fastest with the longest reads.
            true if batch.bypasses_cache => Grain::FOR_FILES,
            true => Grain::CachedReads,
            false => Grain::Fine,
        };
        let first_pinned = uploads.partition_point(|upload| pinned_start(&upload.dst).is_none());
        self.once_idle(UPLOAD, &usages, |idle| {
            for uploads in [&uploads[..first_pinned], &uploads[first_pinned..]] {
                let mut targets = Targets::default();
                uploads.iter().for_each(|upload| targets.push(&upload.dst));
                let produce =
                    |offset, piece: &mut [u8]| batch.produce(uploads, &targets, offset, piece);
                // SAFETY: the submission claims the targets, which are all pinned or all not.
                unsafe { idle.upload(&targets, grain, &produce) }?;
            }
            Ok(())
        })
    }
}

impl fmt::Debug for UploadBatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UploadBatch")
            .field("ranges", &self.uploads.len())
            .field("bypasses_page_cache", &self.bypasses_cache)
            .finish()
    }
}
