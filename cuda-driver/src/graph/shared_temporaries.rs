//! One stretch of memory for the temporaries of many graphs.

use std::fmt;
use std::sync::Arc;

use super::Graph;
use super::capture::Session;
use crate::base::error::{Error, Result};
use crate::base::sync::{Mutex, lock};
use crate::engine::capture::footprint::{User, key};
use crate::engine::capture::{Arena, State};
use crate::engine::context::Context;
use crate::engine::order::Access;
use crate::engine::resource::{Backing, Reach, Resource};
use crate::engine::stream::Stream;
use crate::virtual_memory::GrowableBuffer;

/// Memory in which several graphs keep their temporaries, for [`Stream::capture_sharing`].
///
/// It grows to the size that the most demanding graph needs, whatever the order of the captures,
/// and lasts as long as this handle or any of the graphs. Launches of those graphs run one after
/// another, even on different streams. On a machine without virtual memory management, each graph
/// keeps its own temporaries instead.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::graph::SharedTemporaries;
///
/// let context = cuda_driver::Device::new(0)?.primary_context()?;
/// let stream = context.shared_stream()?;
/// let shared = SharedTemporaries::new(&context)?;
/// let mut output = stream.alloc::<u32>(4 << 10)?;
///
/// let mut steps = Vec::new();
/// for batch in 1..=4 {
///     let (graph, ()) = stream.capture_sharing(&shared, |stream| {
///         let hidden = stream.alloc_zeroed::<u32>(batch << 10)?;
///         stream.copy(&mut output.slice_mut(..batch << 10)?, &hidden)
///     })?;
///     steps.push(graph.instantiate()?);
/// }
/// stream.launch_graph(&steps[2])?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct SharedTemporaries {
    context: Arc<Context>,
    memory: Option<Arc<Memory>>,
}

struct Memory {
    buffer: Mutex<GrowableBuffer<u8>>,
    /// The buffer's. Each graph counts as writing all of it.
    resource: Arc<Resource>,
}

impl SharedTemporaries {
    /// Creates an empty one. It holds no memory until a capture allocates.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let memory = match GrowableBuffer::new(context, context.device().total_memory()?) {
            Ok(buffer) => Some(Arc::new(Memory {
                resource: buffer.span.resource().clone(),
                buffer: Mutex::new(buffer),
            })),
            // The last is what a limit on the process's addresses gives.
            Err(
                Error::Unsupported { .. }
                | Error::DriverTooOld { .. }
                | Error::InvalidArgument { .. },
            ) => None,
            Err(error) => return Err(error),
        };
        let context = context.clone();
        Ok(Self { context, memory })
    }

    /// Lets the graph be launched, unless something outside it still refers to a temporary.
    fn hand_to_graph(&self, state: &mut State) -> Result<()> {
        if let Some(kept) = state
            .blocks()
            .find(|block| block.bytes() != 0 && block.is_shared())
        {
            return Err(Error::invalid(format!(
                "a buffer of about {} bytes outlives a capture that shares its temporaries, and other graphs would overwrite it; allocate results before the capture",
                kept.bytes()
            )));
        }
        state.blocks().for_each(|block| block.refuse(None));
        if let Some(memory) = &self.memory {
            let footprint = &mut state.footprint;
            footprint.add(User::Graph, &memory.resource, Access::Write);
            footprint.arena = Some(key(&memory.resource));
        }
        Ok(())
    }
}

impl Arena for Memory {
    fn block(&self, offset: usize, bytes: usize) -> Result<Option<Resource>> {
        let mut buffer = lock(&self.buffer);
        let end = offset.saturating_add(bytes);
        if end > buffer.max_len() {
            // The allocator has the right error for a request beyond the device.
            return Ok(None);
        }
        if end > buffer.capacity() {
            buffer.reserve(end)?;
            buffer
                .mappings()
                .for_each(|(_, piece)| piece.leave_to_graphs());
        }
        let whole = &self.resource;
        let address = whole.address() + offset as u64;
        let backing = Backing::Part(whole.clone());
        Ok(Some(Resource::device_memory(
            whole.context(),
            address,
            bytes,
            Reach::OwnContext,
            backing,
        )))
    }
}

/// # Capturing graphs that share memory
impl Stream {
    /// Captures like [`capture`](Self::capture), and puts what the closure allocates into memory
    /// that other graphs use too. An engine with a graph for each batch size then holds the
    /// temporaries of the largest, and not the sum.
    ///
    /// The closure must drop all that it allocates, and use it only on its own streams. Allocate
    /// inputs and results before the capture.
    ///
    /// # Errors
    /// Those of [`capture`](Self::capture). [`Error::InvalidArgument`] if a buffer that the closure
    /// allocated outlives the closure, or `shared` belongs to another context.
    pub fn capture_sharing<R, E: From<Error>>(
        &self,
        shared: &SharedTemporaries,
        record: impl FnOnce(&Stream) -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        self.context()
            .ensure_same(&shared.context, "the shared temporaries and the stream")?;
        let arena = shared.memory.clone().map(|memory| memory as Arc<dyn Arena>);
        let session = Session::begin(self, arena)?;
        let value = record(&session.root)?;
        Ok((session.end(|state| shared.hand_to_graph(state))?, value))
    }
}

impl fmt::Debug for SharedTemporaries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedTemporaries")
            .field("device", &self.context.device())
            .finish_non_exhaustive()
    }
}
