//! Work that other contexts have queued on a context's memory, which its end must wait for.

use std::collections::HashMap;
use std::sync::Mutex;

use super::Marker;
use super::record::PRUNE_FROM;
use crate::base::error::Result;
use crate::base::sync::lock;
use crate::engine::context::Relaxed;

/// The latest such point of each queue.
#[derive(Default)]
pub(crate) struct Visits(Mutex<HashMap<u64, Marker>>);

impl Visits {
    pub(super) fn note(&self, queue: u64, marker: Marker) {
        let mut visits = lock(&self.0);
        let is_new = visits.insert(queue, marker).is_none();
        if is_new && visits.len() >= PRUNE_FROM && visits.len().is_power_of_two() {
            let _relaxed = Relaxed::new();
            visits.retain(|_, marker| !marker.is_complete().unwrap_or(false));
        }
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let markers: Vec<_> = lock(&self.0).values().cloned().collect();
        markers.iter().try_for_each(Marker::synchronize)
    }
}
