//! Copies to and from a range of a file, with no buffer on the host but the staging memory.

use std::fs::File;
use std::io::{self, ErrorKind};

use bytemuck::Pod;

use super::Grain;
use super::large::Targets;
use super::reading::{FileRows, Reader};
use crate::base::error::Result;
use crate::engine::stream::Stream;
use crate::memory::BufferRef;

/// # Copying to and from files
impl Stream {
    /// Fills a buffer with the bytes of `file` from `offset` on. For many ranges, see
    /// [`upload_batch`](Self::upload_batch).
    ///
    /// On Unix the file's position is neither used nor moved.
    ///
    /// # Errors
    /// [`Error::Io`](crate::Error::Io). If a regular file is too short nothing is written; after a
    /// failed read the buffer may be partly written.
    pub fn copy_from_file<T: Pod>(
        &self,
        dst: &mut BufferRef<T>,
        file: &File,
        offset: u64,
    ) -> Result<()> {
        let dst = &dst.span;
        dst.resource().ensure_reachable(self.context())?;
        let range = FileRows::consecutive(file, offset, dst.bytes())?;
        range.ensure_within(&file.metadata()?)?;
        let targets = Targets::one(dst);
        let produce = |at: usize, piece: &mut [u8]| {
            let within = 0..piece.len();
            let mut reader = Reader::new(piece, false, targets.is_in_the_tail(at));
            reader.add(&range, at, within)?;
            reader.finish()
        };
        match self.upload_small(dst, |slot| produce(0, slot))? {
            Some(()) => Ok(()),
            None => self.upload_large(dst, Grain::CachedReads, &produce),
        }
    }

    /// Waits for the stream, and writes a buffer to `file` from `offset` on. The file must not be
    /// in append mode, since the parts are written in any order.
    ///
    /// # Errors
    /// [`Error::Io`](crate::Error::Io), after which the range may be partly written.
    pub fn copy_to_file<T: Pod>(&self, file: &File, offset: u64, src: &BufferRef<T>) -> Result<()> {
        let src = &src.span;
        src.resource().ensure_reachable(self.context())?;
        FileRows::consecutive(file, offset, src.bytes())?;
        let consume = |at: usize, piece: &[u8]| {
            let start = offset + at as u64;
            let write = |done: usize| write_at(file, &piece[done..], start + done as u64);
            Ok(repeat(piece.len(), write)?)
        };
        match self.download_small(src, |slot| consume(0, slot))? {
            Some(()) => Ok(()),
            None => self.download_large(src, Grain::FOR_FILES, &consume),
        }
    }
}

/// Calls `step` with the bytes done so far, until it has done at least `len`.
pub(super) fn repeat(
    len: usize,
    mut step: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match step(done) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => done += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn write_at(file: &File, from: &[u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_at(file, from, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_write(file, from, offset);
}
