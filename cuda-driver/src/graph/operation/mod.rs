//! What a node does. One description serves for adding a node, changing it and updating it.

mod raw;

use std::ffi::c_uint;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::{
    CUDA_BATCH_MEM_OP_NODE_PARAMS, CUDA_EXT_SEM_SIGNAL_NODE_PARAMS, CUDA_EXT_SEM_WAIT_NODE_PARAMS,
    CUDA_HOST_NODE_PARAMS, CUDA_MEMSET_NODE_PARAMS,
};

use super::Graph;
use crate::base::error::{Error, Result};
use crate::engine::context::Context;
use crate::engine::event::Event;
use crate::engine::order::{Access, Usage};
use crate::engine::stream::{Callback, Stream};
use crate::external::{Batch, ExternalSemaphore, SemaphoreValue};
use crate::kernel::{Arguments, Function, LaunchConfig};
use crate::memory::{BufferRef, ensure_same_len};
use crate::region::{Region, RegionCopy, RegionMut};
use crate::stream_ops::MemOpBatch;
pub(super) use raw::{RawOperation, has_current_kernel_calls};

/// Takes the checked operation. Its pointers are valid during the call, and it uses nothing but
/// the usages.
pub(super) type Sink<'s> = &'s mut dyn FnMut(RawOperation<'_>, &[Usage<'_>]) -> Result<()>;

type Describe<'a> = Box<dyn FnOnce(&Arc<Context>, Sink<'_>) -> Result<()> + 'a>;

/// The work of one node, for [`Graph::add`], [`Graph::set`] and
/// [`GraphExec::set`](super::GraphExec::set).
///
/// Those calls check the operation as the [`Stream`] method of the same name would, and keep alive
/// whatever it uses. An operation on zero elements makes an empty node.
#[must_use = "it does nothing until it is put in a graph"]
pub struct Operation<'a>(pub(super) Describe<'a>);

impl<'a> Operation<'a> {
    pub(super) fn new(describe: impl FnOnce(&Arc<Context>, Sink<'_>) -> Result<()> + 'a) -> Self {
        Self(Box::new(describe))
    }

    /// Does nothing. An empty node lets many nodes depend on many others with few edges.
    #[doc(alias = "cuGraphAddEmptyNode")]
    pub fn empty() -> Self {
        Self::new(|_, sink| sink(RawOperation::Empty, &[]))
    }

    /// Launches a kernel, with the values that its arguments have now.
    ///
    /// When this replaces the kernel of an existing node, the node keeps its cooperative and
    /// cluster settings, and `config` must not ask for different ones.
    ///
    /// # Safety
    /// The requirements of [`Stream::launch`] apply to every launch of the graph.
    #[doc(alias("cuGraphAddKernelNode", "cuGraphKernelNodeSetParams"))]
    #[doc(alias("cuGraphExecKernelNodeSetParams", "cuGraphKernelNodeSetAttribute"))]
    pub unsafe fn launch(
        function: &'a Function,
        config: LaunchConfig,
        arguments: impl Arguments + 'a,
    ) -> Self {
        Self::new(move |context, sink| {
            arguments.with_list(|list| {
                function.prepare(context, &config, list, |parameters, usages| {
                    if config.is_empty() {
                        return sink(RawOperation::Empty, &[]);
                    }
                    let kernel =
                        RawOperation::kernel(function.as_raw(), config, parameters.as_mut_ptr());
                    sink(kernel, usages)
                })
            })
        })
    }

    /// A copy between two buffers that the graph's context can reach.
    pub fn copy<T: Pod>(dst: &'a mut BufferRef<T>, src: &'a BufferRef<T>) -> Self {
        Self::new(move |context, sink| {
            ensure_same_len(dst.len(), src.len())?;
            let copy =
                Operation::copy_region(dst.region_mut([src.len()])?, src.region([src.len()])?);
            copy.0(context, sink)
        })
    }

    /// Copies between two regions, neither of which may be a host slice. In an instantiated graph,
    /// the driver can update only a copy of one row. A copy whose rows are 2 GiB or more apart
    /// becomes a child node.
    #[doc(alias(
        "cuGraphAddMemcpyNode",
        "cuGraphMemcpyNodeSetParams",
        "cuGraphExecMemcpyNodeSetParams"
    ))]
    pub fn copy_region<T: Pod>(dst: RegionMut<'a, T>, src: Region<'a, T>) -> Self {
        Self::new(move |context, sink| {
            let copy = RegionCopy::new(dst, src)?;
            copy.ensure_local(context)?;
            let usages = copy.usages()?;
            if copy.is_empty() {
                return sink(RawOperation::Empty, &[]);
            }
            if copy.goes_row_by_row() {
                return as_child(context, sink, |stream| copy.submit(stream));
            }
            sink(RawOperation::Copy(&copy.to_3d()), &usages)
        })
    }

    /// Writes `value` to every element. [`fill_region`](Self::fill_region) says which kind of node
    /// this makes.
    pub fn fill<T: Pod>(dst: &'a mut BufferRef<T>, value: T) -> Self {
        Self::new(move |context, sink| {
            let len = dst.len();
            Operation::fill_region(dst.region_mut([len])?, value).0(context, sink)
        })
    }

    /// Writes `value` to every element of a region, which must not be a host slice.
    ///
    /// A fill node repeats 1, 2 or 4 bytes over evenly spaced rows. Any other fill becomes a child
    /// node instead.
    #[doc(alias(
        "cuGraphAddMemsetNode",
        "cuGraphMemsetNodeSetParams",
        "cuGraphExecMemsetNodeSetParams"
    ))]
    pub fn fill_region<T: Pod>(dst: RegionMut<'a, T>, value: T) -> Self {
        Self::new(move |context, sink| {
            let area = dst.area;
            area.ensure_local(context)?;
            let no_slices = || Error::invalid("a graph cannot fill a slice; use a pinned buffer");
            let usage = area.usage(Access::Write).ok_or_else(no_slices)?;
            if area.extent.is_empty() || size_of::<T>() == 0 {
                return sink(RawOperation::Empty, &[]);
            }
            let Some(memset) = area.memset(bytemuck::bytes_of(&value)) else {
                return as_child(context, sink, |stream| stream.fill_region(dst, value));
            };
            let raw = CUDA_MEMSET_NODE_PARAMS {
                dst: memset.start,
                pitch: memset.pitch,
                value: memset.word,
                elementSize: memset.word_size as c_uint,
                width: memset.width,
                height: memset.height,
            };
            sink(RawOperation::Fill(raw), &[usage])
        })
    }

    /// Calls `callback` on a thread of the driver at every launch. Two calls never overlap. Inside
    /// the callback, calls into this crate return [`Error::InCallback`], and a panic is caught and
    /// logged.
    #[doc(alias(
        "cuGraphAddHostNode",
        "cuGraphHostNodeSetParams",
        "cuGraphExecHostNodeSetParams"
    ))]
    pub fn launch_host_fn(callback: impl FnMut() + Send + 'static) -> Self {
        Self::new(move |context, sink| {
            let callback = Callback::new(context, callback);
            let raw = CUDA_HOST_NODE_PARAMS {
                fn_: callback.function(),
                userData: callback.data(),
            };
            sink(
                RawOperation::Host(raw),
                &[Usage::new(callback.resource(), Access::Write)],
            )
        })
    }

    /// Runs a copy of `graph` as it is now. That graph must have no allocation or conditional
    /// nodes. Changing such a node needs CUDA 12.2, and updating it in an instantiated graph needs
    /// a child of the same shape.
    #[doc(alias(
        "cuGraphAddChildGraphNode",
        "cuGraphNodeSetParams",
        "cuGraphExecChildGraphNodeSetParams"
    ))]
    pub fn child(graph: &'a Graph) -> Self {
        Self::new(move |context, sink| {
            let child = graph.checked_copy(context)?;
            sink(
                RawOperation::Child(child.as_raw()),
                &child.footprint.usages(),
            )
        })
    }

    /// Records `event`, which the host and other streams can then wait for.
    #[doc(alias("cuGraphAddEventRecordNode", "cuGraphEventRecordNodeSetEvent"))]
    #[doc(alias = "cuGraphExecEventRecordNodeSetEvent")]
    pub fn record(event: &'a Event) -> Self {
        Self::new(move |context, sink| {
            context.ensure_same(event.context(), "the event and the graph")?;
            sink(
                RawOperation::Record(event.as_raw()),
                &[Usage::new(&event.kept(), Access::Read)],
            )
        })
    }

    /// Waits for `event`, as it was last recorded before the graph's launch.
    #[doc(alias("cuGraphAddEventWaitNode", "cuGraphEventWaitNodeSetEvent"))]
    #[doc(alias = "cuGraphExecEventWaitNodeSetEvent")]
    pub fn wait(event: &'a Event) -> Self {
        Self::new(move |_, sink| {
            sink(
                RawOperation::Wait(event.as_raw()),
                &[Usage::new(&event.kept(), Access::Read)],
            )
        })
    }

    /// Signals semaphores of another API.
    #[doc(alias(
        "cuGraphAddExternalSemaphoresSignalNode",
        "cuGraphExternalSemaphoresSignalNodeSetParams"
    ))]
    #[doc(alias = "cuGraphExecExternalSemaphoresSignalNodeSetParams")]
    pub fn signal_semaphores(semaphores: &'a [(&'a ExternalSemaphore, SemaphoreValue)]) -> Self {
        Self::new(move |_, sink| {
            let mut batch = Batch::signals(semaphores)?;
            let raw = RawOperation::SignalSemaphores(CUDA_EXT_SEM_SIGNAL_NODE_PARAMS {
                extSemArray: batch.semaphores.as_mut_ptr(),
                paramsArray: batch.params.as_ptr(),
                numExtSems: batch.count,
            });
            sink(raw.unless(semaphores.is_empty()), &batch.usages())
        })
    }

    /// Waits for semaphores of another API.
    #[doc(alias(
        "cuGraphAddExternalSemaphoresWaitNode",
        "cuGraphExternalSemaphoresWaitNodeSetParams"
    ))]
    #[doc(alias = "cuGraphExecExternalSemaphoresWaitNodeSetParams")]
    pub fn wait_semaphores(semaphores: &'a [(&'a ExternalSemaphore, SemaphoreValue)]) -> Self {
        Self::new(move |_, sink| {
            let mut batch = Batch::waits(semaphores)?;
            let raw = RawOperation::WaitSemaphores(CUDA_EXT_SEM_WAIT_NODE_PARAMS {
                extSemArray: batch.semaphores.as_mut_ptr(),
                paramsArray: batch.params.as_ptr(),
                numExtSems: batch.count,
            });
            sink(raw.unless(semaphores.is_empty()), &batch.usages())
        })
    }

    /// The writes and waits of a batch. Needs CUDA 11.7.
    #[doc(alias("cuGraphAddBatchMemOpNode", "cuGraphBatchMemOpNodeSetParams"))]
    #[doc(alias = "cuGraphExecBatchMemOpNodeSetParams")]
    pub fn run_batch(batch: &'a MemOpBatch) -> Self {
        Self::new(move |context, sink| {
            batch.ensure_usable(context)?;
            let mut operations = batch.raw_params();
            let raw = RawOperation::Batch(CUDA_BATCH_MEM_OP_NODE_PARAMS {
                ctx: context.as_raw(),
                count: operations.len() as c_uint,
                paramArray: operations.as_mut_ptr(),
                flags: 0,
            });
            sink(raw.unless(batch.is_empty()), &batch.usages())
        })
    }
}

/// For work that takes the driver several steps.
fn as_child(
    context: &Arc<Context>,
    sink: Sink<'_>,
    work: impl FnOnce(&Stream) -> Result<()>,
) -> Result<()> {
    let (steps, ()) = Stream::new(context)?.capture(work)?;
    Operation::child(&steps).0(context, sink)
}

impl fmt::Debug for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").finish_non_exhaustive()
    }
}
