//! Reads ranges and rows of files into a piece of staging memory, with few system calls.

use std::cell::Cell;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::ptr;

use super::chunks::LARGEST_CHUNK;
use super::copy_part;
use super::file::repeat;
use crate::base::error::{Error, Result};

/// Reads past the page cache must be aligned to the disk's blocks, which are no larger than this.
const BLOCK: usize = 4096;
/// Bounds the list for rows of a few bytes.
const MOST_RUNS: usize = 4096;
/// This many pay for opening the file again.
const MANY_READS: usize = 16;

/// When neighbouring runs are read as one, with the gaps between them.
struct Merging {
    widest_gap: u64,
    longest_read: u64,
}

/// A system call costs as much as copying this gap, and the read stays in a core's cache.
const FROM_CACHE: Merging = Merging {
    widest_gap: 2 << 10,
    longest_read: 128 << 10,
};
const FROM_DISK: Merging = Merging {
    widest_gap: 128 << 10,
    longest_read: LARGEST_CHUNK as u64,
};

thread_local! {
    /// Takes a read that has gaps, must be aligned, or must not stay in the processor's cache.
    static WINDOW: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Equally long rows of a file, at equal distances. Their offsets cannot overflow.
#[derive(Clone, Copy)]
pub(super) struct FileRows<'a> {
    pub(super) file: &'a File,
    pub(super) offset: u64,
    end: u64,
    row_bytes: usize,
    stride: u64,
}

impl<'a> FileRows<'a> {
    pub(super) fn consecutive(file: &'a File, offset: u64, bytes: usize) -> Result<Self> {
        Self::new(file, offset, bytes, bytes, bytes as u64)
    }

    /// As many rows as make up `bytes`.
    pub(super) fn new(
        file: &'a File,
        offset: u64,
        bytes: usize,
        row_bytes: usize,
        stride: u64,
    ) -> Result<Self> {
        if !bytes.is_multiple_of(row_bytes) {
            return Err(Error::invalid(format!(
                "{bytes} bytes are no whole number of rows of {row_bytes} bytes"
            )));
        }
        let Some(gap) = stride.checked_sub(row_bytes as u64) else {
            return Err(Error::invalid(format!(
                "rows of {row_bytes} bytes overlap at a stride of {stride}"
            )));
        };
        let gaps = bytes.checked_div(row_bytes).unwrap_or(0).saturating_sub(1);
        let end = u128::from(offset) + bytes as u128 + gaps as u128 * u128::from(gap);
        let end = u64::try_from(end).map_err(|_| {
            Error::invalid(format!("bytes {offset}..{end} lie past any file's end"))
        })?;
        Ok(Self {
            file,
            offset,
            end,
            row_bytes: if gap == 0 { bytes } else { row_bytes },
            stride,
        })
    }

    /// Only a regular file tells its length.
    pub(super) fn ensure_within(&self, metadata: &Metadata) -> Result<()> {
        let Self { offset, end, .. } = *self;
        let len = metadata.len();
        if metadata.is_file() && end > len {
            let reason = format!("bytes {offset}..{end} lie past the end of a file of {len}");
            return Err(io::Error::new(ErrorKind::UnexpectedEof, reason).into());
        }
        Ok(())
    }
}

/// Consecutive bytes of a file, and their place in the piece.
struct Run {
    offset: u64,
    within: Range<usize>,
}

impl Run {
    fn end(&self) -> u64 {
        self.offset + self.within.len() as u64
    }
}

/// Fills parts of one piece.
pub(super) struct Reader<'a> {
    pub(super) piece: &'a mut [u8],
    bypasses_cache: bool,
    /// In a copy's [tail](super::large::Targets::is_in_the_tail), long runs go through the window,
    /// and from there past the processor's cache.
    is_in_the_tail: bool,
    file: Option<&'a File>,
    /// Another handle of that file, where one is better and could be had.
    reopened: Option<File>,
    has_tried_to_reopen: bool,
    /// Not read yet. They ascend, and are close enough for one read.
    runs: Vec<Run>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(piece: &'a mut [u8], bypasses_cache: bool, is_in_the_tail: bool) -> Self {
        Self {
            piece,
            bypasses_cache,
            is_in_the_tail,
            file: None,
            reopened: None,
            has_tried_to_reopen: false,
            runs: Vec::new(),
        }
    }

    /// Has `within` filled with the rows' bytes, of which it skips the first `skipped`.
    pub(super) fn add(
        &mut self,
        rows: &FileRows<'a>,
        skipped: usize,
        within: Range<usize>,
    ) -> Result<()> {
        if within.is_empty() {
            return Ok(());
        }
        if !self.file.is_some_and(|file| ptr::eq(file, rows.file)) {
            self.read_runs()?;
            self.file = Some(rows.file);
            self.reopened = None;
            self.has_tried_to_reopen = false;
        }
        if !self.has_tried_to_reopen && self.wants_own_handle(rows, within.len()) {
            self.has_tried_to_reopen = true;
            self.reopened = reopen(rows.file, self.bypasses_cache);
        }
        let mut row = skipped / rows.row_bytes;
        let mut column = skipped % rows.row_bytes;
        let mut start = within.start;
        let longest = match self.is_in_the_tail && !self.is_direct() {
            true => FROM_CACHE.longest_read as usize,
            false => usize::MAX,
        };
        while start < within.end {
            let len = (rows.row_bytes - column)
                .min(within.end - start)
                .min(longest);
            let end = start + len;
            let run = Run {
                offset: rows.offset + row as u64 * rows.stride + column as u64,
                within: start..end,
            };
            if !self.can_merge(&run) {
                self.read_runs()?;
            }
            self.runs.push(run);
            column += len;
            if column == rows.row_bytes {
                row += 1;
                column = 0;
            }
            start = end;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.read_runs()
    }

    /// Windows runs the reads of one handle one after another. On Linux, threads that share one
    /// contend for it at each read, and a flag for direct reads would change the user's reads too.
    fn wants_own_handle(&self, rows: &FileRows<'_>, bytes: usize) -> bool {
        let gap = rows.stride.saturating_sub(rows.row_bytes as u64);
        let makes_many_reads = gap > FROM_CACHE.widest_gap && bytes / rows.row_bytes >= MANY_READS;
        cfg!(windows) || self.bypasses_cache || makes_many_reads
    }

    fn is_direct(&self) -> bool {
        self.bypasses_cache && self.reopened.is_some()
    }

    fn can_merge(&self, run: &Run) -> bool {
        let Some((first, last)) = self.runs.first().zip(self.runs.last()) else {
            return true;
        };
        let limits = if self.is_direct() {
            FROM_DISK
        } else {
            FROM_CACHE
        };
        let gap = run.offset.checked_sub(last.end());
        gap.is_some_and(|gap| gap <= limits.widest_gap)
            && run.end() - first.offset <= limits.longest_read
            && self.runs.len() < MOST_RUNS
    }

    fn read_runs(&mut self) -> Result<()> {
        let (Some(file), Some(first), Some(last)) =
            (self.file, self.runs.first(), self.runs.last())
        else {
            return Ok(());
        };
        let range = first.offset..last.end();
        let mut read = self.read_range(file, range.clone());
        // Some file systems open a file for direct reads, and then refuse them.
        if read.is_err() && self.reopened.take().is_some() {
            read = self.read_range(file, range.clone());
        }
        self.runs.clear();
        read.map_err(|error| {
            let reason = format!("cannot read bytes {range:?}: {error}");
            io::Error::new(error.kind(), reason).into()
        })
    }

    fn read_range(&mut self, file: &File, range: Range<u64>) -> io::Result<()> {
        let alignment = if self.is_direct() { BLOCK } else { 1 };
        let file = self.reopened.as_ref().unwrap_or(file);
        if let ([run], 1) = (&self.runs[..], alignment)
            && (!self.is_in_the_tail || run.within.len() < BLOCK)
        {
            let into = &mut self.piece[run.within.clone()];
            return read_at_least(file, into.len(), into, run.offset);
        }
        let start = range.start - range.start % alignment as u64;
        let needed = (range.end - start) as usize;
        let len = needed.next_multiple_of(alignment);
        let mut buffer = WINDOW.try_with(Cell::take).unwrap_or_default();
        if buffer.len() < len + BLOCK {
            buffer = vec![0; len + BLOCK];
        }
        let padding = buffer.as_ptr().addr().wrapping_neg() % BLOCK;
        let window = &mut buffer[padding..][..len];
        read_at_least(file, needed, window, start)?;
        let total = if self.is_in_the_tail {
            usize::MAX
        } else {
            needed
        };
        for run in &self.runs {
            let from = &window[(run.offset - start) as usize..][..run.within.len()];
            let to = self.piece[run.within.clone()].as_mut_ptr();
            // SAFETY: the run's place is that long, and borrowed exclusively.
            unsafe { copy_part(to, from, total) };
        }
        let _ = WINDOW.try_with(|window| window.set(buffer));
        Ok(())
    }
}

fn read_at_least(file: &File, needed: usize, into: &mut [u8], offset: u64) -> io::Result<()> {
    repeat(needed, |done| {
        let (into, offset) = (&mut into[done..], offset + done as u64);
        #[cfg(unix)]
        return std::os::unix::fs::FileExt::read_at(file, into, offset);
        #[cfg(windows)]
        return std::os::windows::fs::FileExt::seek_read(file, into, offset);
    })
}

#[cfg(target_os = "linux")]
fn reopen(file: &File, bypasses_cache: bool) -> Option<File> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    // Without the first flag, opening a pipe would wait for a writer.
    let flags = libc::O_NONBLOCK | if bypasses_cache { libc::O_DIRECT } else { 0 };
    File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()
}

#[cfg(windows)]
fn reopen(file: &File, bypasses_cache: bool) -> Option<File> {
    use std::os::windows::io::{AsRawHandle, HandleOrInvalid, OwnedHandle, RawHandle};

    const GENERIC_READ: u32 = 0x8000_0000;
    const SHARE_READ_WRITE_DELETE: u32 = 7;
    const FILE_FLAG_NO_BUFFERING: u32 = 0x2000_0000;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn ReOpenFile(file: RawHandle, access: u32, sharing: u32, flags: u32) -> HandleOrInvalid;
    }

    let flags = if bypasses_cache {
        FILE_FLAG_NO_BUFFERING
    } else {
        0
    };
    // SAFETY: the handle is open during the call, and the result is a new one.
    let handle = unsafe {
        ReOpenFile(
            file.as_raw_handle(),
            GENERIC_READ,
            SHARE_READ_WRITE_DELETE,
            flags,
        )
    };
    OwnedHandle::try_from(handle).ok().map(File::from)
}

#[cfg(not(any(target_os = "linux", windows)))]
fn reopen(_: &File, _: bool) -> Option<File> {
    None
}
