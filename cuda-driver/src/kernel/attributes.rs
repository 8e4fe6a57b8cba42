//! What a kernel needs of the device, and what can be set for it.

use cuda_sys::{CUclusterSchedulingPolicy, CUfunction_attribute as Raw, Version};

use super::{Dim3, explained};
use crate::base::error::{Error, Result};
use crate::base::status::Status;

raw_enum! {
    /// Where the blocks of a cluster go.
    #[derive(Default)]
    pub enum ClusterScheduling: CUclusterSchedulingPolicy {
        /// The driver chooses.
        #[default]
        Default = CU_CLUSTER_SCHEDULING_POLICY_DEFAULT,
        /// Each to an SM of its own.
        Spread = CU_CLUSTER_SCHEDULING_POLICY_SPREAD,
        /// Wherever there is room.
        LoadBalancing = CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING,
    }
}

/// A kernel's use of the device's resources, and its settings. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelAttributes {
    /// The largest block that it can run in.
    pub max_threads_per_block: u32,
    /// The registers that each thread uses.
    pub registers: u32,
    /// The shared memory of each block that the kernel declares with a fixed size.
    pub static_shared_memory: usize,
    /// The most dynamic shared memory that a launch may ask for.
    pub max_dynamic_shared_memory: usize,
    /// The `__constant__` memory that its module declares.
    pub constant_memory: usize,
    /// The local memory of each thread: its stack, and registers that did not fit.
    pub local_memory: usize,
    /// The compute capability that its PTX was written for, as (major, minor).
    pub ptx_architecture: (u32, u32),
    /// The compute capability of its machine code, as (major, minor).
    pub binary_architecture: (u32, u32),
    /// Whether it was compiled to cache loads from global memory in L1. An H100 always reports
    /// false.
    pub caches_loads_in_l1: bool,
    /// See [`KernelSetting::SharedMemoryCarveout`].
    pub shared_memory_carveout: Option<u8>,
    /// Whether it runs only in clusters.
    pub needs_cluster: bool,
    /// The cluster size that every launch must use, if the kernel has one.
    pub required_cluster: Option<Dim3>,
    /// See [`KernelSetting::NonPortableClusterSize`].
    pub non_portable_cluster_size: bool,
    /// Where the blocks of a cluster go.
    pub cluster_scheduling: ClusterScheduling,
}

impl KernelAttributes {
    pub(super) fn read(get: impl Fn(Raw) -> Result<i32>) -> Result<Self> {
        let count = |attribute| get(attribute).map(i32::unsigned_abs);
        let bytes = |attribute| count(attribute).map(|bytes| bytes as usize);
        let architecture = |attribute| count(attribute).map(|both| (both / 10, both % 10));
        // A driver before CUDA 11.8 knows no clusters.
        let of_cluster = |attribute| match count(attribute) {
            Err(error) if error.status() == Some(Status::InvalidValue) => Ok(0),
            answer => answer,
        };
        let cluster = Dim3::new(
            of_cluster(Raw::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)?,
            of_cluster(Raw::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)?,
            of_cluster(Raw::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)?,
        );
        let carveout = get(Raw::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)?;
        let scheduling = of_cluster(Raw::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)?;
        let non_portable = of_cluster(Raw::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)?;
        Ok(Self {
            max_threads_per_block: count(Raw::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            registers: count(Raw::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            static_shared_memory: bytes(Raw::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            max_dynamic_shared_memory: bytes(Raw::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?,
            constant_memory: bytes(Raw::CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES)?,
            local_memory: bytes(Raw::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            ptx_architecture: architecture(Raw::CU_FUNC_ATTRIBUTE_PTX_VERSION)?,
            binary_architecture: architecture(Raw::CU_FUNC_ATTRIBUTE_BINARY_VERSION)?,
            caches_loads_in_l1: count(Raw::CU_FUNC_ATTRIBUTE_CACHE_MODE_CA)? != 0,
            shared_memory_carveout: carveout.try_into().ok(),
            needs_cluster: of_cluster(Raw::CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)? != 0,
            required_cluster: (cluster.volume() != 0).then_some(cluster),
            non_portable_cluster_size: non_portable != 0,
            cluster_scheduling: ClusterScheduling::from_raw(CUclusterSchedulingPolicy(scheduling))?,
        })
    }
}

/// An attribute of a kernel that can be changed. The settings for clusters need CUDA 11.8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelSetting {
    /// Lets launches ask for up to this many bytes of dynamic shared memory, instead of the default
    /// of 48 KiB. Together with the static shared memory, it must not exceed
    /// [`MAX_SHARED_MEMORY_PER_BLOCK_OPTIN`](crate::attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN).
    MaxDynamicSharedMemory(usize),
    /// The percentage of a multiprocessor's on-chip memory to prefer as shared memory. `None` lets
    /// the driver choose.
    SharedMemoryCarveout(Option<u8>),
    /// Runs every launch in clusters of this extent. The kernel's source must not fix one.
    RequiredCluster(Dim3),
    /// Allows clusters of more than eight blocks, which not every device can run.
    NonPortableClusterSize(bool),
    /// Where the blocks of a cluster go.
    ClusterScheduling(ClusterScheduling),
}

impl KernelSetting {
    pub(super) fn apply(self, set: impl Fn(Raw, i32) -> Result<()>) -> Result<()> {
        let set = |attribute, value| {
            set(attribute, value).map_err(|error| explained(error, || format!("{self:?}")))
        };
        let set_for_cluster = |attribute, value| {
            Error::require_driver("a cluster", Version::new(11, 8))?;
            set(attribute, value)
        };
        let too_large = |_| Error::invalid(format!("{self:?} is beyond any device"));
        match self {
            Self::MaxDynamicSharedMemory(bytes) => set(
                Raw::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                bytes.try_into().map_err(too_large)?,
            ),
            Self::SharedMemoryCarveout(percent) => set(
                Raw::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                percent.map(percentage).transpose()?.map_or(-1, i32::from),
            ),
            Self::RequiredCluster(Dim3 { x, y, z }) => {
                let [x, y, z] = [x, y, z].map(|side| i32::try_from(side).map_err(too_large));
                let (x, y, z) = (x?, y?, z?);
                set_for_cluster(Raw::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, x)?;
                set_for_cluster(Raw::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, y)?;
                set_for_cluster(Raw::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH, z)
            }
            Self::NonPortableClusterSize(allowed) => set_for_cluster(
                Raw::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                allowed.into(),
            ),
            Self::ClusterScheduling(policy) => set_for_cluster(
                Raw::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
                policy.to_raw().0 as i32,
            ),
        }
    }
}

pub(super) fn percentage(percent: u8) -> Result<u8> {
    if percent > 100 {
        return Err(Error::invalid(format!(
            "a carveout is a percentage, and {percent} is above 100"
        )));
    }
    Ok(percent)
}
