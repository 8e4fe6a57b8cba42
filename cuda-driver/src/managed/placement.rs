//! Where a pool or physical memory lies, which unlike managed memory never moves.

use cuda_sys::{CUmemLocation, CUmemLocationType, Version};

use super::Location;
use crate::base::error::{Error, Result};
use crate::base::process::driver_version;
use crate::base::status::Status;
use crate::device::attribute::Attribute;
use crate::device::{Device, attribute};
use crate::engine::context::{Active, Context};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Placement {
    /// On the device of the context.
    #[default]
    Device,
    Host,
    HostNode(u32),
}

/// The attributes that say whether a kind of memory can lie on the host, and on a chosen node.
pub(crate) struct HostSupport {
    pub(crate) what: &'static str,
    pub(crate) anywhere: Attribute<bool>,
    pub(crate) on_a_node: Attribute<bool>,
}

impl Placement {
    pub(crate) fn is_host(self) -> bool {
        self != Self::Device
    }

    pub(crate) fn from_raw(location: CUmemLocation) -> Self {
        match location.type_ {
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST => Self::Host,
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA => {
                // SAFETY: a location of this type has an id.
                Self::HostNode(unsafe { location.__bindgen_anon_1.id }.unsigned_abs())
            }
            _ => Self::Device,
        }
    }

    /// Where the driver cannot leave the node open, the host means the node nearest to `device`.
    pub(crate) fn to_raw(self, device: Device, support: &HostSupport) -> Result<CUmemLocation> {
        let node = match self {
            Self::Device => return Ok(device.location()),
            Self::Host if device.attribute(support.anywhere)? => return Location::Host.to_raw(),
            Self::Host => None,
            Self::HostNode(node) => Some(node),
        };
        Error::require_driver(support.what, Version::new(12, 2))?;
        // The attribute is newer than the feature.
        if driver_version()? >= Version::new(12, 9) {
            device.require(support.on_a_node, support.what)?;
        }
        let node = match node {
            Some(node) => node,
            // A host without nodes takes 0.
            None => device.attribute(attribute::HOST_NUMA_ID)?.unwrap_or(0),
        };
        Location::HostNode(node).to_raw()
    }

    /// Names the node in the error of a driver that does not have it.
    pub(crate) fn explain(self, error: Error) -> Error {
        match (self, error.status()) {
            (Self::HostNode(node), Some(Status::InvalidValue | Status::InvalidDevice)) => {
                Error::invalid(format!("the driver refuses NUMA node {node}: {error}"))
            }
            _ => error,
        }
    }

    /// Runs a call that takes `bytes` of memory from here.
    pub(crate) fn allocating<R>(
        self,
        active: &Active<'_>,
        context: &Context,
        bytes: usize,
        mut allocate: impl FnMut() -> Result<R>,
    ) -> Result<R> {
        if !self.is_host() {
            return context.allocating(active, bytes, allocate);
        }
        allocate().map_err(|error| match error.status() {
            Some(Status::OutOfMemory) => Error::OutOfHostMemory { requested: bytes },
            _ => self.explain(error),
        })
    }
}
