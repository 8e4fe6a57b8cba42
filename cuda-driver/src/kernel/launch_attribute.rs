//! What a launch can ask for beyond its shape.

use cuda_sys::{
    CUlaunchAttribute, CUlaunchAttributeID as Id, CUlaunchAttributeValue, CUlaunchConfig, CUstream,
    Version,
};

use super::attributes::percentage;
use super::{ClusterScheduling, Dim3, LaunchConfig};
use crate::access_window::AccessWindow;
use crate::base::error::{Error, Result};
use crate::engine::event::Event;
use crate::engine::stream::{MemoryDomain, Stream};

/// A setting for a single launch, for [`Stream::launch_with`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum LaunchAttribute<'a> {
    /// A priority that overrides the [stream's](Stream::priority).
    Priority(i32),
    /// How the L2 cache treats a range of memory.
    AccessWindow(AccessWindow),
    /// Which writes the kernel's fences wait for. Needs CUDA 12.0.
    MemoryDomain(MemoryDomain),
    /// Where the blocks of a cluster go.
    ClusterScheduling(ClusterScheduling),
    /// A cluster size that the device may use instead of the launch's own, of which it must be a
    /// multiple. Needs CUDA 12.8.
    PreferredCluster(Dim3),
    /// The percentage of an SM's on-chip memory to prefer as shared memory. Needs CUDA 12.5.
    SharedMemoryCarveout(u8),
    /// The kernel may start before the previous kernel of the stream has ended. It must call
    /// `cudaGridDependencySynchronize` before it touches memory that earlier work uses.
    ProgrammaticSerialization,
    /// Records the event once every block has called `cudaTriggerProgrammaticLaunchCompletion`, or
    /// has ended. The event must not have timing, and the stream must not be in a capture.
    ProgrammaticEvent(&'a Event),
    /// Records the event once every block has started. The event must not have timing, and the
    /// stream must not be in a capture. Needs CUDA 12.3.
    StartedEvent(&'a Event),
}

fn raw(id: Id, set: impl FnOnce(&mut CUlaunchAttributeValue)) -> CUlaunchAttribute {
    let mut attribute = CUlaunchAttribute {
        id,
        ..Default::default()
    };
    set(&mut attribute.value);
    attribute
}

impl LaunchAttribute<'_> {
    pub(super) fn event(&self) -> Option<&Event> {
        match self {
            Self::ProgrammaticEvent(event) | Self::StartedEvent(event) => Some(event),
            _ => None,
        }
    }

    /// It runs inside a submission.
    pub(super) fn to_raw(self, stream: &Stream) -> Result<CUlaunchAttribute> {
        if let Some(event) = self.event() {
            let active = stream.context().enter()?;
            if stream.private().is_some() || stream.queue().is_in_foreign_capture(&active)? {
                let what = "recording an event from a launch";
                return Err(Error::Capturing { what });
            }
            stream
                .context()
                .ensure_same(event.context(), "the event and the stream")?;
        }
        Ok(match self {
            Self::Priority(priority) => raw(Id::CU_LAUNCH_ATTRIBUTE_PRIORITY, |value| {
                value.priority = priority
            }),
            Self::AccessWindow(window) => {
                let window = window.to_raw(stream.device())?;
                raw(Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, |value| {
                    value.accessPolicyWindow = window;
                })
            }
            Self::MemoryDomain(domain) => {
                Error::require_driver("a memory domain", Version::new(12, 0))?;
                raw(Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, |value| {
                    value.memSyncDomain = domain.to_raw();
                })
            }
            Self::ClusterScheduling(policy) => raw(
                Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
                |value| value.clusterSchedulingPolicyPreference = policy.to_raw(),
            ),
            Self::PreferredCluster(cluster) => {
                Error::require_driver("a preferred cluster", Version::new(12, 8))?;
                raw(
                    Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
                    |value| {
                        value.preferredClusterDim.x = cluster.x;
                        value.preferredClusterDim.y = cluster.y;
                        value.preferredClusterDim.z = cluster.z;
                    },
                )
            }
            Self::SharedMemoryCarveout(percent) => {
                Error::require_driver("a launch's carveout", Version::new(12, 5))?;
                let percent = percentage(percent)?;
                raw(
                    Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                    |value| {
                        value.sharedMemCarveout = percent.into();
                    },
                )
            }
            Self::ProgrammaticSerialization => raw(
                Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                |value| value.programmaticStreamSerializationAllowed = 1,
            ),
            Self::ProgrammaticEvent(event) => {
                raw(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, |value| {
                    value.programmaticEvent.event = event.as_raw();
                })
            }
            Self::StartedEvent(event) => {
                Error::require_driver("an event at a launch's start", Version::new(12, 3))?;
                raw(Id::CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT, |value| {
                    value.launchCompletionEvent.event = event.as_raw();
                })
            }
        })
    }
}

impl LaunchConfig {
    /// The attributes that make it a cooperative or cluster launch, for kernel nodes too.
    pub(crate) fn raw_attributes(&self) -> impl Iterator<Item = CUlaunchAttribute> {
        let cooperative = self.is_cooperative().then(|| {
            raw(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, |value| {
                value.cooperative = 1
            })
        });
        let cluster = self.cluster().map(|cluster| {
            raw(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, |value| {
                value.clusterDim.x = cluster.x;
                value.clusterDim.y = cluster.y;
                value.clusterDim.z = cluster.z;
            })
        });
        cooperative.into_iter().chain(cluster)
    }

    /// For a configuration that was checked. The result points to `attributes`.
    pub(super) fn to_raw(
        self,
        stream: CUstream,
        attributes: &mut [CUlaunchAttribute],
    ) -> CUlaunchConfig {
        let (grid, block) = (self.grid(), self.block());
        CUlaunchConfig {
            gridDimX: grid.x,
            gridDimY: grid.y,
            gridDimZ: grid.z,
            blockDimX: block.x,
            blockDimY: block.y,
            blockDimZ: block.z,
            sharedMemBytes: self.shared_memory() as u32,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        }
    }
}
