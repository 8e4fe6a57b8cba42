//! The transfer engine: copies between a buffer and ordinary host memory, or a file.
//!
//! The driver stages pageable memory on one thread, at a fraction of the bus's rate. Here a small
//! copy goes through one pinned slot, and a large one is cut into chunks that several threads move
//! through pinned lanes. Between the two, the driver's own copy is the fastest.

mod chunks;
mod file;
mod host;
mod lanes;
mod slot;
mod small;
mod streaming;
mod workers;

use std::any::Any;
use std::sync::Arc;

use crate::engine::context::Context;
use crate::engine::stream::Queue;

pub(crate) use host::is_worth_threads;
pub(crate) use streaming::copy_part;
pub use workers::{set_transfer_threads, transfer_threads};

/// A context's pinned staging memory, which is made on first need and never exceeds 64 MiB.
#[derive(Default)]
pub(crate) struct Staging {
    small: small::Ring,
    lanes: lanes::Lanes,
}

const _: () = assert!(small::PINNED_BYTES + lanes::MOST_PINNED_BYTES <= 64 << 20);

impl crate::engine::context::Staging for Staging {
    fn stream_closes(&self, context: &Context, queue: &Arc<Queue>) {
        context.release_staging_of(queue);
    }
}

impl Context {
    fn staging(&self) -> &Staging {
        let staging: &dyn Any = &**self.staging.get_or_init(|| Box::<Staging>::default());
        staging.downcast_ref().expect("only this module sets it")
    }
}
