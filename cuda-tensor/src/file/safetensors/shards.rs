//! A checkpoint's files, and what their headers say together.

use std::collections::BTreeMap;
use std::fs::File;

use super::Entry;
use super::header::Header;
use crate::Result;
use crate::file::input::Input;

#[derive(Default)]
pub(super) struct Shards {
    pub(super) files: Vec<Input>,
    pub(super) entries: BTreeMap<String, Entry>,
    pub(super) metadata: BTreeMap<String, String>,
}

impl Shards {
    /// Adds a file and its metadata, and returns its tensors for the caller to choose from.
    pub(super) fn add_file(&mut self, mut input: Input) -> Result<BTreeMap<String, Entry>> {
        let header = Header::read(&input, self.files.len())?;
        self.metadata.extend(header.metadata);
        let is_first = self.files.is_empty();
        input
            .kept
            .take_if(|file| !is_first && descriptors_are_scarce(file));
        self.files.push(input);
        Ok(header.entries)
    }

    /// Adds a file with all its tensors.
    pub(super) fn add_whole(&mut self, input: Input) -> Result<()> {
        for (name, entry) in self.add_file(input)? {
            if let Some(first) = self.entries.get(&name) {
                let other = first.file.display();
                let reason = format!("the name `{name}` is given twice: here and in {other}");
                return Err(self.files[entry.shard].invalid(reason));
            }
            self.entries.insert(name, entry);
        }
        Ok(())
    }
}

/// Whether the process has used half of its file descriptors, after which the rest are left to the
/// driver and the program. A file gets the lowest free number, so one that was just opened tells.
#[cfg(unix)]
fn descriptors_are_scarce(just_opened: &File) -> bool {
    use std::os::fd::AsRawFd;

    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is valid for the write. After a failure the limit stays zero.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    just_opened.as_raw_fd() as libc::rlim_t >= limit.rlim_cur / 2
}

/// Windows has no limit that a checkpoint could reach.
#[cfg(not(unix))]
fn descriptors_are_scarce(_: &File) -> bool {
    false
}
