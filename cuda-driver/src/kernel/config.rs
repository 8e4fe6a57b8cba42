//! The shape of a launch.

use std::fmt;

/// An extent in three dimensions. A number, a pair, a triple or an array converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim3 {
    /// The dimension that varies fastest.
    pub x: u32,
    /// The second dimension.
    pub y: u32,
    /// The third dimension.
    pub z: u32,
}

impl Dim3 {
    /// The extent `x` by `y` by `z`.
    #[inline]
    pub const fn new(x: u32, y: u32, z: u32) -> Self {
        Self { x, y, z }
    }

    #[inline]
    pub(super) fn volume(self) -> u128 {
        u128::from(u64::from(self.x) * u64::from(self.y)) * u128::from(self.z)
    }

    #[inline]
    pub(super) fn fits(self, limit: Self) -> bool {
        self.x <= limit.x && self.y <= limit.y && self.z <= limit.z
    }
}

impl From<u32> for Dim3 {
    #[inline]
    fn from(x: u32) -> Self {
        Self::new(x, 1, 1)
    }
}

impl From<(u32, u32)> for Dim3 {
    #[inline]
    fn from((x, y): (u32, u32)) -> Self {
        Self::new(x, y, 1)
    }
}

impl From<(u32, u32, u32)> for Dim3 {
    #[inline]
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self::new(x, y, z)
    }
}

impl From<[u32; 3]> for Dim3 {
    #[inline]
    fn from([x, y, z]: [u32; 3]) -> Self {
        Self::new(x, y, z)
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.x, self.y, self.z)
    }
}

/// How many threads a launch has, how they are grouped, and their shared memory.
///
/// The launch checks it against the device and the kernel. A grid with no blocks launches nothing.
///
/// ```
/// use cuda_driver::{Dim3, LaunchConfig};
///
/// let tiles = LaunchConfig::new((40, 30), (16, 16)).with_shared_memory(1024);
/// assert_eq!(tiles.block(), Dim3::new(16, 16, 1));
/// assert_eq!(LaunchConfig::for_elements(1000).grid().x, 4);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct LaunchConfig {
    grid: Dim3,
    block: Dim3,
    shared_memory: usize,
    cluster: Option<Dim3>,
    cooperative: bool,
}

impl LaunchConfig {
    /// A grid of this many blocks, each of this many threads.
    #[inline]
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        Self {
            grid: grid.into(),
            block: block.into(),
            shared_memory: 0,
            cluster: None,
            cooperative: false,
        }
    }

    /// One thread for each of `count` elements, in blocks of 256 threads. The last block may have
    /// spare threads, so the kernel must check its index. If `count` needs more blocks than a grid
    /// can have, the launch returns an error.
    #[inline]
    pub fn for_elements(count: usize) -> Self {
        Self::for_elements_in_blocks(count, 256)
    }

    /// One thread for each of `count` elements, in blocks of `threads`. The last block may have
    /// spare threads, so the kernel must check its index.
    #[inline]
    pub fn for_elements_in_blocks(count: usize, threads: u32) -> Self {
        let blocks = count.div_ceil(threads.max(1) as usize);
        // No device has a grid of `u32::MAX` blocks.
        Self::new(u32::try_from(blocks).unwrap_or(u32::MAX), threads)
    }

    /// Gives each block this many bytes of dynamic (`extern __shared__`) memory.
    #[inline]
    pub const fn with_shared_memory(mut self, bytes: usize) -> Self {
        self.shared_memory = bytes;
        self
    }

    /// Groups the blocks in clusters of this extent, which must divide the grid's.
    /// Needs compute capability 9.0.
    #[inline]
    pub fn with_cluster(mut self, blocks: impl Into<Dim3>) -> Self {
        self.cluster = Some(blocks.into());
        self
    }

    /// Runs all blocks at once, so that the kernel can synchronize its whole grid.
    /// They must all fit on the device.
    #[inline]
    pub const fn cooperative(mut self) -> Self {
        self.cooperative = true;
        self
    }

    /// The blocks of the grid.
    #[inline]
    pub const fn grid(&self) -> Dim3 {
        self.grid
    }

    /// The threads of a block.
    #[inline]
    pub const fn block(&self) -> Dim3 {
        self.block
    }

    /// The bytes of dynamic shared memory for each block.
    #[inline]
    pub const fn shared_memory(&self) -> usize {
        self.shared_memory
    }

    /// The blocks of a cluster.
    #[inline]
    pub const fn cluster(&self) -> Option<Dim3> {
        self.cluster
    }

    /// Whether all blocks run at once.
    #[inline]
    pub const fn is_cooperative(&self) -> bool {
        self.cooperative
    }

    /// Whether the grid has no blocks.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.grid.x == 0 || self.grid.y == 0 || self.grid.z == 0
    }
}
