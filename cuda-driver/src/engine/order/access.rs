//! Reads and writes, and the one rule for when they conflict.

use std::sync::Arc;

use crate::engine::resource::Resource;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

impl Access {
    /// Whether the two must not overlap in time.
    #[inline]
    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        self == Self::Write || other == Self::Write
    }
}

/// What one operation does to one resource.
#[derive(Clone, Copy)]
pub(crate) struct Usage<'a> {
    pub(crate) resource: &'a Arc<Resource>,
    pub(crate) access: Access,
    pub(super) is_held: bool,
}

impl<'a> Usage<'a> {
    #[inline]
    pub(crate) fn new(resource: &'a Arc<Resource>, access: Access) -> Self {
        Self {
            resource,
            access,
            is_held: false,
        }
    }

    /// Marks the usage as that of a graph or batch. Those own a reference instead of borrowing, so
    /// the borrow checker has not ruled out a conflict with a running `with_ptr`.
    #[inline]
    pub(crate) fn held(self) -> Self {
        Self {
            is_held: true,
            ..self
        }
    }
}

/// A resource's last write and the reads since, each of which comes after that write. `P` is a
/// point in a stream, in a capture or in a graph.
#[derive(Clone)]
pub(crate) struct Accesses<P> {
    pub(crate) write: Option<P>,
    pub(crate) reads: Vec<P>,
}

impl<P> Default for Accesses<P> {
    fn default() -> Self {
        Self {
            write: None,
            reads: Vec::new(),
        }
    }
}

impl<P> Accesses<P> {
    /// What a new access must come after. Whatever follows the reads also follows the write.
    #[inline]
    pub(crate) fn conflicts(&self, access: Access) -> &[P] {
        if access.conflicts_with(Access::Read) && !self.reads.is_empty() {
            &self.reads
        } else {
            self.write.as_slice()
        }
    }

    /// Adds an access that comes after its [conflicts](Self::conflicts).
    pub(crate) fn push(&mut self, access: Access, point: P) {
        match access {
            Access::Read => self.reads.push(point),
            Access::Write => {
                self.write = Some(point);
                self.reads.clear();
            }
        }
    }
}
