//! Things that were dropped while work still used them, filed under the stream that they wait for.
//!
//! So a stalled stream costs one query of the driver, however many items wait for it, and does not
//! hold up the items of other streams.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Use;
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock, rank};
use crate::engine::stream::Queue;

/// The stream's handle, its queue's id, the operation, and a number that makes the key unique. The
/// handle comes first because another library's stream gets a new queue each time it is borrowed.
type Key = (usize, u64, u64, u64);

pub(crate) struct Backlog<T> {
    entries: Mutex<Entries<T>, { rank::LISTS }>,
    len: AtomicUsize,
}

struct Entries<T> {
    /// Each is filed under the last of its uses.
    waiting: BTreeMap<Key, (Vec<Use>, T)>,
    serial: u64,
    /// The handle at which the next look starts, so that all streams get their turn.
    next_handle: usize,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        let entries = Entries {
            waiting: BTreeMap::new(),
            serial: 0,
            next_handle: 0,
        };
        Self {
            entries: Mutex::new(entries),
            len: AtomicUsize::new(0),
        }
    }
}

impl<T> Backlog<T> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len.load(Ordering::Relaxed) == 0
    }

    pub(crate) fn push(&self, uses: Vec<Use>, item: T) {
        let mut entries = lock(&self.entries);
        entries.serial += 1;
        let key = match uses.last() {
            Some(last) => (last.handle(), last.queue.id, last.operation, entries.serial),
            None => (0, 0, 0, entries.serial),
        };
        entries.waiting.insert(key, (uses, item));
        self.len.store(entries.waiting.len(), Ordering::Relaxed);
    }

    pub(crate) fn take_all(&self) -> impl Iterator<Item = (Vec<Use>, T)> + use<T> {
        let mut entries = lock(&self.entries);
        self.len.store(0, Ordering::Relaxed);
        std::mem::take(&mut entries.waiting).into_values()
    }

    /// The first entry whose stream's handle lies in `first..=last`.
    fn take_first(&self, first: usize, last: usize) -> Option<(usize, Vec<Use>, T)> {
        let mut entries = lock(&self.entries);
        let (&key, _) = entries.waiting.range((first, 0, 0, 0)..).next()?;
        if key.0 > last {
            return None;
        }
        let (uses, item) = entries.waiting.remove(&key)?;
        self.len.store(entries.waiting.len(), Ordering::Relaxed);
        Some((key.0, uses, item))
    }

    /// Passes to `release` the items whose work has finished, or is all on the stream of `own`.
    /// Each comes with its unfinished uses, or with the error that kept us from finding them. It
    /// never blocks, and stops once it has found unfinished work `patience` times.
    pub(crate) fn release(
        &self,
        own: Option<&Queue>,
        patience: usize,
        mut release: impl FnMut(T, Result<Vec<Use>>),
    ) {
        if self.is_empty() {
            return;
        }
        let own = own.filter(|own| own.is_one_stream());
        let own = own.map(|own| own.raw().addr());
        // Gives the handle of the stream that the item still waits for.
        let mut look = |mut uses: Vec<Use>, item| match put_obstacle_last(&mut uses, own) {
            Ok(Some(obstacle)) => {
                self.push(uses, item);
                Some(obstacle)
            }
            outcome => {
                release(item, outcome.map(|_| uses));
                None
            }
        };
        if let Some(own) = own {
            let mut patience = patience;
            while patience != 0
                && let Some((_, uses, item)) = self.take_first(own, own)
            {
                patience -= usize::from(look(uses, item).is_some());
            }
        }
        let mut patience = patience;
        let start = lock(&self.entries).next_handle;
        for (mut first, last) in [(start, usize::MAX), (0, start.saturating_sub(1))] {
            while let Some((handle, uses, item)) = self.take_first(first, last) {
                let Some(obstacle) = look(uses, item) else {
                    continue;
                };
                // If one operation of a stream is unfinished, so are its later ones.
                first = handle + usize::from(obstacle == handle);
                patience -= 1;
                if patience == 0 {
                    lock(&self.entries).next_handle = first;
                    return;
                }
            }
        }
    }
}

/// Moves an unfinished use on another stream than `own` to the end, and gives its handle.
fn put_obstacle_last(uses: &mut Vec<Use>, own: Option<usize>) -> Result<Option<usize>> {
    for index in (0..uses.len()).rev() {
        if Some(uses[index].handle()) == own {
            continue;
        }
        if !uses[index].has_finished()? {
            uses[index..].rotate_left(1);
            return Ok(uses.last().map(Use::handle));
        }
        uses.remove(index);
    }
    Ok(None)
}

impl Use {
    fn handle(&self) -> usize {
        self.queue.raw().addr()
    }
}
