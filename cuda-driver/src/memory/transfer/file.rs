//! Copies to and from a range of a file, with no buffer on the host but the staging memory.

use std::fs::File;
use std::io::{self, ErrorKind};

use bytemuck::Pod;

use crate::base::error::{Error, Result};
use crate::engine::stream::Stream;
use crate::memory::BufferRef;

impl Stream {
    /// Fills a buffer with the bytes of `file` from `offset` on.
    ///
    /// On Unix the file's position is neither used nor moved.
    ///
    /// # Errors
    /// [`Error::Io`]. If a regular file is too short nothing is written; after a failed read the
    /// buffer may be partly written.
    pub fn copy_from_file<T: Pod>(
        &self,
        dst: &mut BufferRef<T>,
        file: &File,
        offset: u64,
    ) -> Result<()> {
        let dst = &dst.span;
        dst.resource().ensure_reachable(self.context())?;
        let (end, metadata) = (end_of_range(offset, dst.bytes())?, file.metadata()?);
        if metadata.is_file() && end > metadata.len() {
            let reason = format!(
                "bytes {offset}..{end} lie past the end of a file of {}",
                metadata.len()
            );
            return Err(io::Error::new(ErrorKind::UnexpectedEof, reason).into());
        }
        let produce = |at: usize, chunk: &mut [u8]| {
            repeat(chunk.len(), |done| {
                read_at(file, &mut chunk[done..], offset + (at + done) as u64)
            })
        };
        match self.upload_small(dst, |slot| produce(0, slot))? {
            Some(()) => Ok(()),
            None => self.upload_large(dst, &produce),
        }
    }

    /// Waits for the stream, and writes a buffer to `file` from `offset` on. The file must not be
    /// in append mode, since the parts are written in any order.
    ///
    /// # Errors
    /// [`Error::Io`], after which the range may be partly written.
    pub fn copy_to_file<T: Pod>(&self, file: &File, offset: u64, src: &BufferRef<T>) -> Result<()> {
        let src = &src.span;
        src.resource().ensure_reachable(self.context())?;
        end_of_range(offset, src.bytes())?;
        let consume = |at: usize, chunk: &[u8]| {
            repeat(chunk.len(), |done| {
                write_at(file, &chunk[done..], offset + (at + done) as u64)
            })
        };
        match self.download_small(src, |slot| consume(0, slot))? {
            Some(()) => Ok(()),
            None => self.download_large(src, 0, &consume),
        }
    }
}

fn end_of_range(offset: u64, bytes: usize) -> Result<u64> {
    let end = offset.checked_add(bytes as u64);
    end.ok_or_else(|| {
        Error::invalid(format!(
            "{bytes} bytes from offset {offset} lie past any file's end"
        ))
    })
}

/// Calls `step` with the bytes done so far, until it has done `len`.
fn repeat(len: usize, mut step: impl FnMut(usize) -> io::Result<usize>) -> Result<()> {
    let mut done = 0;
    while done < len {
        match step(done) {
            Ok(0) => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            Ok(count) => done += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn read_at(file: &File, into: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, into, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, into, offset);
}

fn write_at(file: &File, from: &[u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_at(file, from, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_write(file, from, offset);
}
