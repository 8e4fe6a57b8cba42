//! The memory that a capture allocates.

use std::collections::HashMap;
use std::sync::Arc;

use super::footprint::{Key, key};
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock, rank};
use crate::engine::resource::Resource;

/// How many dropped blocks an allocation looks at, so that its cost stays bounded.
const MOST_CANDIDATES: usize = 64;

/// Memory in which several graphs keep their temporaries. A higher level supplies it.
pub(crate) trait Arena: Send + Sync {
    /// A resource for these bytes, or `None` if the machine cannot share them.
    fn block(&self, offset: usize, bytes: usize) -> Result<Option<Resource>>;
}

/// The blocks of one capture whose owners have dropped, by size and oldest first.
#[derive(Default)]
pub(crate) struct DroppedBlocks(Mutex<HashMap<usize, Vec<Key>>, { rank::IN_SUBMISSION }>);

impl DroppedBlocks {
    pub(crate) fn add(&self, block: &Arc<Resource>) {
        let mut lists = lock(&self.0);
        lists.entry(block.bytes()).or_default().push(key(block));
    }

    /// Takes out the latest block of this size for which `take` gives something.
    pub(super) fn take<T>(&self, bytes: usize, take: impl Fn(Key) -> Option<T>) -> Option<T> {
        let mut lists = lock(&self.0);
        let list = lists.get_mut(&bytes)?;
        let mut latest = list.iter().enumerate().rev().take(MOST_CANDIDATES);
        let (index, taken) = latest.find_map(|(index, &key)| Some((index, take(key)?)))?;
        list.remove(index);
        Some(taken)
    }
}
