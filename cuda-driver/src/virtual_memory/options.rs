//! The properties of physical memory, and the sizes that it comes in.

use cuda_sys::{
    CUmemAllocationCompType, CUmemAllocationGranularity_flags, CUmemAllocationProp,
    CUmemAllocationType,
};

use crate::base::error::{Error, Result};
use crate::device::{Device, attribute};
use crate::engine::context::Context;
use crate::managed::{HostSupport, Placement};
use crate::shareable::HandleType;

const HOST_SUPPORT: HostSupport = HostSupport {
    what: "physical memory on the host",
    anywhere: attribute::HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    on_a_node: attribute::HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
};

/// Options for allocating [`PhysicalMemory`](super::PhysicalMemory).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
#[doc(alias = "CUmemAllocationProp")]
pub struct PhysicalOptions {
    pub(super) shareable: Option<HandleType>,
    compressible: bool,
    pub(super) rdma: bool,
    pub(super) placement: Placement,
}

/// The granularity of virtual memory, in bytes. Sizes and offsets must be multiples of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Granularity {
    /// The granularity that the driver requires.
    pub minimum: usize,
    /// The granularity that performs best.
    pub recommended: usize,
}

impl PhysicalOptions {
    /// Ordinary device memory, which is not cleared.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets it be [exported](super::PhysicalMemory::export). It then starts zeroed.
    pub fn shareable(mut self, by: HandleType) -> Self {
        self.shareable = Some(by);
        self
    }

    /// Asks the hardware to compress it, which saves bandwidth and no space. The memory's
    /// [`options`](super::PhysicalMemory::options) tell whether that was granted.
    pub fn compressible(mut self) -> Self {
        self.compressible = true;
        self
    }

    /// Lets other devices on the bus access it by GPUDirect RDMA. It then starts zeroed.
    pub fn rdma(mut self) -> Self {
        self.rdma = true;
        self
    }

    /// Takes pinned memory of the host instead of the device's, so that one range can be larger than
    /// the device. Kernels and copies use it as any other, across the bus. Needs CUDA 12.2.
    pub fn on_host(mut self) -> Self {
        self.placement = Placement::Host;
        self
    }

    /// Takes pinned host memory on this NUMA node. Unlike memory from [`on_host`](Self::on_host),
    /// it can be shareable.
    pub fn on_host_node(mut self, node: u32) -> Self {
        self.placement = Placement::HostNode(node);
        self
    }

    /// Whether it has [`on_host`](Self::on_host) or [`on_host_node`](Self::on_host_node).
    pub fn is_on_host(self) -> bool {
        self.placement.is_host()
    }

    /// The choice of [`shareable`](Self::shareable).
    pub fn handle_type(self) -> Option<HandleType> {
        self.shareable
    }

    /// Whether it has [`compressible`](Self::compressible).
    pub fn is_compressible(self) -> bool {
        self.compressible
    }

    /// Whether it has [`rdma`](Self::rdma).
    pub fn is_rdma(self) -> bool {
        self.rdma
    }

    /// The sizes that such memory comes in on the context's device.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device lacks virtual memory or one of the options.
    #[doc(alias = "cuMemGetAllocationGranularity")]
    pub fn granularity(self, context: &Context) -> Result<Granularity> {
        let _active = context.enter()?;
        self.ensure_supported(context.device())?;
        let properties = self.to_raw(context.device())?;
        let read = |which| {
            // SAFETY: the properties are initialised, and the other pointer is the output.
            let bytes = unsafe { query!(cu_mem_get_allocation_granularity(_, &properties, which)) };
            bytes.map_err(|error| self.placement.explain(error))
        };
        Ok(Granularity::new(
            read(CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM)?,
            read(CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)?,
        ))
    }

    /// Whether something outside the process may see the memory.
    pub(super) fn is_exposed(self) -> bool {
        self.shareable.is_some() || self.rdma
    }

    fn ensure_supported(self, device: Device) -> Result<()> {
        device.require(
            attribute::VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            "virtual memory",
        )?;
        if self.is_on_host() && (self.compressible || self.rdma) {
            return Err(Error::invalid(
                "memory on the host cannot be compressible, or made for RDMA",
            ));
        }
        if self.placement == Placement::Host && self.shareable.is_some() {
            return Err(Error::invalid(
                "shareable memory on the host needs `on_host_node`",
            ));
        }
        let capabilities = [
            (
                self.compressible,
                attribute::GENERIC_COMPRESSION_SUPPORTED,
                "compressible memory",
            ),
            (
                self.rdma,
                attribute::GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                "RDMA to virtual memory",
            ),
        ];
        for (_, capability, what) in capabilities.into_iter().filter(|&(wanted, ..)| wanted) {
            device.require(capability, what)?;
        }
        HandleType::ensure_supported(self.shareable, device)
    }

    pub(super) fn to_raw(self, device: Device) -> Result<CUmemAllocationProp> {
        let mut raw = CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: HandleType::to_raw(self.shareable),
            location: self.placement.to_raw(device, &HOST_SUPPORT)?,
            ..Default::default()
        };
        let generic = CUmemAllocationCompType::CU_MEM_ALLOCATION_COMP_GENERIC.0 as u8;
        raw.allocFlags.compressionType = if self.compressible { generic } else { 0 };
        raw.allocFlags.gpuDirectRDMACapable = self.rdma.into();
        Ok(raw)
    }

    pub(super) fn from_raw(raw: &CUmemAllocationProp) -> Self {
        Self {
            shareable: HandleType::from_mask(raw.requestedHandleTypes),
            compressible: raw.allocFlags.compressionType != 0,
            rdma: raw.allocFlags.gpuDirectRDMACapable != 0,
            placement: Placement::from_raw(raw.location),
        }
    }
}

impl Granularity {
    /// Never zero, whatever a driver answers, because sizes are divided by it.
    pub(crate) fn new(minimum: usize, recommended: usize) -> Self {
        Self {
            minimum: minimum.max(1),
            recommended: recommended.max(1),
        }
    }
}

pub(crate) fn ensure_multiple(what: &str, bytes: usize, granularity: usize) -> Result<()> {
    if bytes.is_multiple_of(granularity) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{what} of {bytes} bytes is no multiple of the granularity, {granularity}"
    )))
}
