//! Graphs: work that is described once and replayed with one call.
//!
//! A [`Graph`] comes from [`Stream::capture`](crate::Stream::capture), or is built node by node.
//! [`Graph::instantiate`] makes the [`GraphExec`] that a stream launches. Both keep alive all that
//! they use, and each launch is ordered with other streams like any other use of those buffers.
//!
//! ```
//! # cuda_emulator::install()?;
//! let stream = cuda_driver::Device::new(0)?.primary_context()?.shared_stream()?;
//! let mut input = stream.alloc_zeroed::<u32>(2)?;
//!
//! let (graph, output) = stream.capture(|stream| {
//!     let mut output = stream.alloc_zeroed::<u32>(3)?;
//!     stream.copy(&mut output.slice_mut(1..)?, &input)?;
//!     Ok(output)
//! })?;
//! let replay = graph.instantiate()?;
//!
//! stream.copy_from_host(&mut input, &[4, 5])?;
//! drop(input); // the graph still has it
//! stream.launch_graph(&replay)?;
//! assert_eq!(stream.to_vec(&output)?, [0, 4, 5]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod capture;
mod conditional;
mod definition;
mod edit;
mod exec;
mod extend;
mod hazards;
mod inspect;
mod memory;
mod operation;
mod precedence;
mod raw;
mod shared_temporaries;
mod update;
mod user_object;

pub use crate::engine::capture::CaptureInfo;
pub use crate::engine::capture::node::Node;
pub use conditional::{Condition, Conditional};
pub use definition::Graph;
pub use exec::{GraphExec, InstantiateFlags};
pub use inspect::{DotFlags, NodeKind, NodeParameters};
pub use memory::{GraphBuffer, GraphMemory};
pub use operation::Operation;
pub use shared_temporaries::SharedTemporaries;
pub use user_object::UserObject;
