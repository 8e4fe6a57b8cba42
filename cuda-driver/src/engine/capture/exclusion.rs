//! A wait for a whole context invalidates its captures, so the two exclude each other.

use std::sync::Condvar;

use super::open::OpenCaptures;
use crate::base::sync::{Mutex, lock, rank, wait};
use crate::base::user_code::Postponing;

#[derive(Default)]
struct Counts {
    /// In progress, or about to start.
    captures: usize,
    waits: usize,
}

/// Our captures in one context.
#[derive(Default)]
pub(crate) struct Captures {
    counts: Mutex<Counts, { rank::LEAF }>,
    wait_ended: Condvar,
    pub(super) open: OpenCaptures,
}

/// While this lives, no capture starts. The user's code is postponed meanwhile, because it might
/// start one.
pub(crate) struct NoCapture<'a> {
    captures: &'a Captures,
    _postponing: Postponing,
}

impl Captures {
    pub(crate) fn any(&self) -> bool {
        lock(&self.counts).captures != 0
    }

    /// `None` during a capture.
    pub(crate) fn exclude(&self) -> Option<NoCapture<'_>> {
        let mut counts = lock(&self.counts);
        (counts.captures == 0).then(|| {
            counts.waits += 1;
            NoCapture {
                captures: self,
                _postponing: Postponing::new(),
            }
        })
    }

    /// Counts a new capture, and waits for the running waits to end. Later waits are refused at
    /// once, so that they cannot hold the capture off for ever.
    pub(crate) fn begin(&self) {
        let mut counts = lock(&self.counts);
        counts.captures += 1;
        while counts.waits != 0 {
            counts = wait(&self.wait_ended, counts);
        }
    }

    pub(crate) fn end(&self) {
        lock(&self.counts).captures -= 1;
    }
}

impl Drop for NoCapture<'_> {
    fn drop(&mut self) {
        let mut counts = lock(&self.captures.counts);
        counts.waits -= 1;
        if counts.captures != 0 {
            self.captures.wait_ended.notify_all();
        }
    }
}
