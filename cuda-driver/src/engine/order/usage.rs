//! What one operation does to one allocation.

use std::sync::{Arc, MutexGuard};

use super::Record;
use crate::engine::context::Pass;
use crate::engine::resource::Allocation;
use crate::engine::stream::Timeline;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

/// An operation lists its usages in an array of its own, which also holds their locks, so that
/// submitting needs no heap.
pub(crate) struct Usage<'a> {
    pub(crate) allocation: &'a Arc<Allocation>,
    pub(crate) access: Access,
    /// Held during a submission, by one of the usages of each allocation.
    pub(super) record: Option<MutexGuard<'a, Record>>,
    /// Held during a submission, for an allocation of another context than the stream's.
    pub(super) pass: Option<Pass<'a>>,
}

impl<'a> Usage<'a> {
    #[inline]
    pub(crate) fn new(allocation: &'a Arc<Allocation>, access: Access) -> Self {
        Self {
            allocation,
            access,
            record: None,
            pass: None,
        }
    }

    /// Whether a later mark would be too late for a stream that may be gone, would make the host
    /// wait for unrelated work, or could not be made by a reset of the memory's context.
    #[inline]
    pub(super) fn needs_mark(&self, timeline: &Timeline) -> bool {
        !timeline.is_owned() || self.allocation.is_host_visible() || self.pass.is_some()
    }
}
