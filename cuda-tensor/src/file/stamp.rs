//! Tells whether a file has been written to since it was opened.

use std::fs::Metadata;
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

/// Linux and Windows take a file's times from a clock that ticks at least this often.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// What the system said of a file when it was opened.
#[derive(Debug)]
pub(super) struct Stamp(Metadata);

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self(metadata.clone())
    }

    /// Waits, if the file has only just been written, until another write would get another time.
    pub(super) fn wait_until_writes_show(&self) {
        let age = |time| SystemTime::now().duration_since(time).ok();
        if let Some(age) = self.0.modified().ok().and_then(age) {
            thread::sleep(CLOCK_TICK.saturating_sub(age));
        }
    }

    /// Whether nothing in `now` shows a write to the file, which was opened as `path`.
    pub(super) fn matches(&self, now: &Metadata, path: &Path) -> bool {
        self.0.modified().ok() == now.modified().ok() && !hides_a_write(&self.0, now, path)
    }
}

/// Tools such as `cp -p` set the time of modification after they write, but cannot set the time of
/// the last change. That one also moves when the file is renamed, linked or given other permissions,
/// so it counts only if none of those has happened.
#[cfg(unix)]
fn hides_a_write(then: &Metadata, now: &Metadata, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    let changed = |file: &Metadata| (file.ctime(), file.ctime_nsec());
    let attributes = |file: &Metadata| (file.nlink(), file.mode(), file.uid(), file.gid());
    changed(then) != changed(now)
        && attributes(then) == attributes(now)
        && path.metadata().is_ok_and(|named| named.ino() == now.ino())
}

#[cfg(not(unix))]
fn hides_a_write(_: &Metadata, _: &Metadata, _: &Path) -> bool {
    false
}
