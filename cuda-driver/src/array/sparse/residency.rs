//! Which parts of an array have memory.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::TilePool;
use super::part::Unit;
use super::pool::{Lease, PoolMemory};
use crate::engine::resource::Resource;

#[derive(Default)]
pub(in crate::array) struct Residency {
    pub(super) mapped: HashMap<Unit, Lease>,
    /// Kept until the array ends, because an unmapping may still be queued. A pool whose handle is
    /// gone maps nothing more, and so needs no ordering.
    pools: Vec<(Arc<PoolMemory>, Weak<Resource>)>,
}

impl Residency {
    pub(in crate::array) fn is_empty(&self) -> bool {
        self.mapped.is_empty()
    }

    pub(in crate::array) fn has_used_a_pool(&self) -> bool {
        !self.pools.is_empty()
    }

    pub(super) fn keep(&mut self, pool: &TilePool) {
        if !self
            .pools
            .iter()
            .any(|(kept, _)| Arc::ptr_eq(kept, &pool.memory))
        {
            self.pools
                .push((pool.memory.clone(), Arc::downgrade(&pool.order)));
        }
    }

    /// What the mappings of its pools are ordered by.
    pub(super) fn orders(&self) -> Vec<Arc<Resource>> {
        self.pools
            .iter()
            .filter_map(|(_, order)| order.upgrade())
            .collect()
    }
}
