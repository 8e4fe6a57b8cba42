//! Graphs: work that is described once and replayed with one call.
//!
//! Launching a graph costs the host far less than queuing its operations one by one, which matters
//! for work that repeats, such as a model's decode step.
//!
//! Make a [`Graph`] with [`Stream::capture`](crate::Stream::capture), or build it node by node from
//! [`Operation`]s. [`Graph::instantiate`] turns it into a [`GraphExec`], which a stream can launch.
//! Both keep alive everything that they use, and each launch is ordered with other streams like any
//! other use of those buffers.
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

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod capture;

mod definition;

mod exec;

mod edit;

mod update;

mod inspect;

mod conditional;
mod extend;
mod hazards;
mod memory;
mod operation;
mod precedence;
mod raw;
mod shared_temporaries;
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
