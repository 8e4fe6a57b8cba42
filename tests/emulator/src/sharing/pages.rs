//! Host memory that can be mapped twice, and by another process.

use std::ffi::{CString, c_int};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::ptr;

use cuda_sys::CUresult;

use crate::state::{Answer, INVALID_VALUE, ensure};

const FULL: CUresult = CUresult::CUDA_ERROR_OUT_OF_MEMORY;
const PREFIX: &str = "/memfd:cuda-emulator:";

/// A file in memory. Its label tells whoever imports it what it stands for.
pub(super) struct Pages {
    file: File,
    pub(super) bytes: usize,
    pub(super) label: String,
}

/// Host addresses, inaccessible except where pages are shown.
pub(super) struct Window {
    pub(super) start: *mut u8,
    bytes: usize,
}

impl Pages {
    pub(super) fn new(label: String, bytes: usize) -> Answer<Self> {
        let name = CString::new(format!("cuda-emulator:{label}")).map_err(|_| INVALID_VALUE)?;
        // SAFETY: the name ends in a NUL.
        let descriptor = unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) };
        ensure(descriptor >= 0, FULL)?;
        // SAFETY: the descriptor is new.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(bytes as u64).map_err(|_| FULL)?;
        Ok(Self { file, bytes, label })
    }

    /// Opens what a descriptor of a process refers to, if an emulator made it.
    fn open(process: &str, descriptor: u64) -> Answer<Self> {
        let path = format!("/proc/{process}/fd/{descriptor}");
        let open = || {
            let target = fs::read_link(&path).ok()?;
            let label = target
                .to_str()?
                .strip_prefix(PREFIX)?
                .trim_end_matches(" (deleted)")
                .to_owned();
            let file = File::options().read(true).write(true).open(&path).ok()?;
            let bytes = file.metadata().ok()?.len() as usize;
            Some(Self { file, bytes, label })
        };
        open().ok_or(INVALID_VALUE)
    }

    pub(super) fn from_descriptor(descriptor: usize) -> Answer<Self> {
        Self::open("self", descriptor as u64)
    }

    /// A new descriptor, which the caller closes.
    pub(super) fn descriptor(&self) -> Answer<c_int> {
        self.file
            .try_clone()
            .map(File::into_raw_fd)
            .map_err(|_| FULL)
    }

    /// Names the pages to another process, for as long as they live.
    pub(super) fn ticket(&self) -> [u64; 8] {
        let inode = self.file.metadata().map_or(0, |metadata| metadata.ino());
        [
            std::process::id().into(),
            self.file.as_raw_fd() as u64,
            inode,
            0,
            0,
            0,
            0,
            0,
        ]
    }

    pub(super) fn from_ticket([process, descriptor, inode, ..]: [u64; 8]) -> Answer<Self> {
        let pages = Self::open(&process.to_string(), descriptor)?;
        ensure(pages.ticket()[2] == inode, INVALID_VALUE).map(|()| pages)
    }
}

impl Window {
    pub(super) fn reserve(bytes: usize) -> Answer<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses addresses that are free.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0) };
        ensure(start != libc::MAP_FAILED, FULL)?;
        Ok(Self {
            start: start.cast(),
            bytes,
        })
    }

    /// Shows the first `bytes` of `pages` at `offset`, or nothing there.
    pub(super) fn show(&self, offset: usize, bytes: usize, pages: Option<&Pages>) -> Answer {
        assert!(offset + bytes <= self.bytes);
        let (protection, flags, descriptor) = match pages {
            Some(pages) => (
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_SHARED,
                pages.file.as_raw_fd(),
            ),
            None => (
                libc::PROT_NONE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
                -1,
            ),
        };
        let at = self.start.wrapping_add(offset).cast();
        // SAFETY: the addresses lie within the window, which is ours.
        let shown = unsafe {
            libc::mmap(
                at,
                bytes,
                protection,
                flags | libc::MAP_FIXED,
                descriptor,
                0,
            )
        };
        ensure(shown == at, FULL)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: the window is ours, and its block is gone.
        unsafe { libc::munmap(self.start.cast(), self.bytes) };
    }
}
