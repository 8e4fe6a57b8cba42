//! What a device allows a launch.

use super::{Dim3, LaunchConfig};
use crate::base::error::{Error, Result};
use crate::device::attribute;
use crate::engine::context::Context;

#[derive(Clone, Copy)]
pub(super) struct DeviceLimits {
    grid: Dim3,
    block: Dim3,
    cooperative: bool,
    clusters: bool,
}

impl DeviceLimits {
    pub(super) fn of(context: &Context) -> Result<Self> {
        let device = context.device();
        let extent = |x, y, z| -> Result<Dim3> {
            let [x, y, z] = [x, y, z].map(|limit| device.attribute(limit));
            Ok(Dim3::new(x?, y?, z?))
        };
        let limits = context.extension(|| {
            use attribute::*;
            Ok(Self {
                grid: extent(MAX_GRID_DIM_X, MAX_GRID_DIM_Y, MAX_GRID_DIM_Z)?,
                block: extent(MAX_BLOCK_DIM_X, MAX_BLOCK_DIM_Y, MAX_BLOCK_DIM_Z)?,
                cooperative: device.attribute(COOPERATIVE_LAUNCH)?,
                clusters: device.attribute(CLUSTER_LAUNCH)?,
            })
        });
        limits.map(|limits| *limits)
    }

    #[inline]
    pub(super) fn check(&self, config: &LaunchConfig) -> Result<()> {
        if !config.grid().fits(self.grid) || !config.block().fits(self.block) {
            return Err(self.too_large(config));
        }
        if config.is_cooperative() && !self.cooperative {
            return Err(Error::unsupported("a cooperative launch"));
        }
        match config.cluster() {
            Some(cluster) => self.check_cluster(cluster, config.grid()),
            None => Ok(()),
        }
    }

    fn check_cluster(&self, cluster: Dim3, grid: Dim3) -> Result<()> {
        if !self.clusters {
            return Err(Error::unsupported("a launch in clusters"));
        }
        let pairs = [
            (grid.x, cluster.x),
            (grid.y, cluster.y),
            (grid.z, cluster.z),
        ];
        let divides = |(blocks, step): (u32, u32)| blocks.checked_rem(step) == Some(0);
        if !pairs.into_iter().all(divides) {
            return Err(Error::invalid(format!(
                "a grid of {grid} is no whole number of clusters of {cluster}"
            )));
        }
        Ok(())
    }

    #[cold]
    fn too_large(&self, config: &LaunchConfig) -> Error {
        let (what, asked, limit) = if config.grid().fits(self.grid) {
            ("block", config.block(), self.block)
        } else {
            ("grid", config.grid(), self.grid)
        };
        Error::invalid(format!(
            "a {what} of {asked} exceeds the device's limit of {limit}"
        ))
    }
}
