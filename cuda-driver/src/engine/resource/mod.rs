//! Whatever queued work uses, and so must not be released before that work ends: memory of every
//! kind, but also arrays, textures, modules, events and closures.

mod reach;
mod release;

use std::any::Any;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{self, AtomicUsize, Ordering};
use std::{mem, ptr};

use cuda_sys::CUdeviceptr;

use crate::base::call::Handle;
use crate::engine::allocator::Block;
use crate::engine::context::{Cleanup, Context};
use crate::engine::order::{History, HistoryCell};

pub(crate) use reach::{Grants, PeerAccess, Reach};
pub(crate) use release::{Backing, Remains};

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On a device. The host reaches it only by copies.
    Device,
    /// On the host, locked in place so that devices can reach it.
    Pinned,
    /// Moved by the driver to whichever side uses it.
    Managed,
}

/// Buffers, graphs and exports share it. It is released after the last of them, and after all
/// work in its history. No `Weak` may refer to it: see [`unshared`](Self::unshared).
#[repr(C)]
pub(crate) struct Resource {
    context: Arc<Context>,
    kind: MemoryKind,
    reach: Reach,
    /// The memory is lent only while a closure runs, so leaking it would not keep it valid.
    is_scoped: bool,
    /// The driver's block holds nothing else and was zeroed, so another process may see it.
    is_exportable: bool,
    /// Zero for a resource that is not linear memory, as is `bytes`.
    address: CUdeviceptr,
    /// The whole block, which may be more than its buffer shows.
    bytes: usize,
    /// Null unless the host can access it. Its bytes are always initialised.
    host: Handle<*mut u8>,
    history: HistoryCell,
    backing: Backing,
    /// Present if it came from the allocator.
    block: Option<Block>,
    /// The pool or the mappings that it came from.
    provider: Option<Arc<dyn Grants>>,
    graphs: AtomicUsize,
    /// Keeps neighbouring resources on different cache lines, so that threads never contend for
    /// two of them. An alignment would do the same, but takes the heap's slow path.
    _gap: MaybeUninit<[u8; 64]>,
}

/// The constructors, one for each role.
impl Resource {
    fn new(context: &Arc<Context>, reach: Reach, backing: Backing) -> Self {
        Self {
            context: context.clone(),
            kind: MemoryKind::Device,
            reach,
            is_scoped: false,
            is_exportable: false,
            address: 0,
            bytes: 0,
            host: Handle::new(ptr::null_mut()),
            history: HistoryCell::default(),
            backing,
            block: None,
            provider: None,
            graphs: AtomicUsize::new(0),
            _gap: MaybeUninit::uninit(),
        }
    }

    /// A resource that work only needs to keep alive, such as a module or an event. Work in any
    /// context may use it.
    pub(crate) fn keep_alive(context: &Arc<Context>, backing: Backing) -> Self {
        Self::new(context, Reach::Everywhere, backing)
    }

    /// Drops `value` once the result is gone, and all work that has listed it is done.
    pub(crate) fn keeping(context: &Arc<Context>, value: impl Send + 'static) -> Arc<Self> {
        Arc::new(Self::keep_alive(context, Cleanup::dropping(value).into()))
    }

    /// What kernels use through a handle that is valid in one context, such as an array.
    pub(crate) fn object(context: &Arc<Context>, backing: Backing) -> Self {
        Self::new(context, Reach::OwnContext, backing)
    }

    pub(crate) fn device_memory(
        context: &Arc<Context>,
        address: CUdeviceptr,
        bytes: usize,
        reach: Reach,
        backing: Backing,
    ) -> Self {
        let mut memory = Self::new(context, reach, backing);
        (memory.address, memory.bytes) = (address, bytes);
        memory
    }

    /// The memory of an empty buffer, which works everywhere.
    pub(crate) fn no_memory(context: &Arc<Context>) -> Self {
        Self::device_memory(context, 0, 0, Reach::Everywhere, Backing::Unowned)
    }

    /// Pinned or managed memory, which devices see at `address`.
    ///
    /// # Safety
    /// `host` is valid for `bytes`, which are initialised, until the resource is released.
    pub(crate) unsafe fn host_visible(
        context: &Arc<Context>,
        kind: MemoryKind,
        (host, address): (*mut u8, CUdeviceptr),
        bytes: usize,
        backing: Backing,
    ) -> Self {
        let mut memory = Self::device_memory(context, address, bytes, Reach::Everywhere, backing);
        (memory.kind, memory.host) = (kind, Handle::new(host));
        memory
    }

    /// The same memory with a history of its own, which starts as a copy of this one. The memory
    /// is released only after the part's work too.
    pub(crate) fn part(self: &Arc<Self>) -> Self {
        // Parts of parts would otherwise form a chain, which drops recursively.
        let whole = match &self.backing {
            Backing::Part(whole) => whole,
            _ => self,
        };
        let mut part = Self::new(&self.context, self.reach, Backing::Part(whole.clone()));
        (part.kind, part.host) = (self.kind, self.host);
        (part.address, part.bytes) = (self.address, self.bytes);
        part.is_exportable = self.is_exportable;
        part.provider = self.provider.clone();
        *part.history.get_mut() = self.history().for_a_part();
        part
    }

    /// For pinned memory that the host knows by the devices' address.
    ///
    /// # Safety
    /// As [`host_visible`](Self::host_visible), once the work in its history is done.
    pub(crate) unsafe fn on_host(mut self) -> Self {
        self.kind = MemoryKind::Pinned;
        self.host = Handle::new(ptr::with_exposed_provenance_mut(self.address as usize));
        self
    }

    pub(crate) fn with_provider(mut self, provider: Arc<dyn Grants>) -> Self {
        self.provider = Some(provider);
        self
    }

    /// For an import, whose size the driver tells only afterwards.
    pub(crate) fn with_bytes(mut self, bytes: usize) -> Self {
        self.bytes = bytes;
        self
    }

    pub(crate) fn with_block(mut self, block: Block) -> Self {
        self.block = Some(block);
        self
    }

    pub(crate) fn exportable(mut self) -> Self {
        self.is_exportable = true;
        self
    }

    pub(crate) fn scoped(mut self) -> Self {
        self.is_scoped = true;
        self
    }
}

impl Resource {
    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    #[inline]
    pub(crate) fn kind(&self) -> MemoryKind {
        self.kind
    }

    #[inline]
    pub(crate) fn address(&self) -> CUdeviceptr {
        self.address
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn host(&self) -> *mut u8 {
        self.host.get()
    }

    #[inline]
    pub(crate) fn is_host_visible(&self) -> bool {
        self.kind != MemoryKind::Device
    }

    pub(crate) fn is_scoped(&self) -> bool {
        self.is_scoped
    }

    pub(crate) fn is_exportable(&self) -> bool {
        self.is_exportable
    }

    pub(crate) fn provider<P: Grants>(&self) -> Option<&P> {
        let provider: &dyn Any = self.provider.as_deref()?;
        provider.downcast_ref()
    }

    #[inline]
    pub(crate) fn block(&self) -> Option<&Block> {
        self.block.as_ref()
    }

    #[inline]
    pub(crate) fn history_cell(&self) -> &HistoryCell {
        &self.history
    }

    #[inline]
    pub(crate) fn history_mut(&mut self) -> &mut History {
        self.history.get_mut()
    }

    pub(crate) fn set_backing(&mut self, backing: Backing) {
        self.backing = backing;
    }

    /// The resource is then no longer released.
    pub(crate) fn take_backing(&mut self) -> Backing {
        mem::take(&mut self.backing)
    }

    pub(crate) fn is_used_by_a_graph(&self) -> bool {
        self.graphs.load(Ordering::Acquire) != 0
    }

    /// Whether anything but the caller's own reference keeps it: a graph, texture, batch or export.
    pub(crate) fn is_shared(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    /// Like `Arc::get_mut`, but without its atomic exchange, which would take a tenth of the time
    /// of a cached allocation.
    #[inline]
    pub(crate) fn unshared(this: &mut Arc<Self>) -> Option<&mut Self> {
        debug_assert_eq!(Arc::weak_count(this), 0);
        if this.is_shared() {
            return None;
        }
        atomic::fence(Ordering::Acquire);
        // SAFETY: the crate makes no weak reference to a resource, so nobody can get another strong
        // one. The fence orders us after whoever dropped the last but one.
        Some(unsafe { &mut *Arc::as_ptr(this).cast_mut() })
    }
}

/// A graph's reference to a resource.
pub(crate) struct GraphRef(Arc<Resource>);

impl GraphRef {
    pub(crate) fn new(resource: &Arc<Resource>) -> Self {
        resource.graphs.fetch_add(1, Ordering::AcqRel);
        Self(resource.clone())
    }
}

impl Clone for GraphRef {
    fn clone(&self) -> Self {
        Self::new(self)
    }
}

impl Deref for GraphRef {
    type Target = Arc<Resource>;

    fn deref(&self) -> &Arc<Resource> {
        &self.0
    }
}

impl Drop for GraphRef {
    fn drop(&mut self) {
        self.0.graphs.fetch_sub(1, Ordering::AcqRel);
    }
}
