//! Work that other contexts have queued on a context's memory, which its end must wait for.

use std::collections::HashMap;

use super::Marker;
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock, rank};

#[derive(Default)]
pub(crate) struct PeerWork(Mutex<Latest, { rank::IN_SUBMISSION }>);

#[derive(Default)]
struct Latest {
    /// Each with its operation's number.
    by_queue: HashMap<u64, (u64, Marker)>,
    /// How many were unfinished at the last pruning.
    kept: usize,
}

impl PeerWork {
    pub(super) fn note(&self, queue: u64, operation: u64, marker: Marker) {
        let Latest { by_queue, kept } = &mut *lock(&self.0);
        // Two threads may arrive in another order than they had their turns on the stream.
        if by_queue
            .get(&queue)
            .is_none_or(|(latest, _)| *latest < operation)
        {
            by_queue.insert(queue, (operation, marker));
        }
        if by_queue.len() >= 8 + 2 * *kept {
            by_queue.retain(|_, (_, marker)| !marker.is_complete().unwrap_or(false));
            *kept = by_queue.len();
        }
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let markers: Vec<_> = lock(&self.0).by_queue.values().cloned().collect();
        markers
            .iter()
            .try_for_each(|(_, marker)| marker.synchronize())
    }
}
