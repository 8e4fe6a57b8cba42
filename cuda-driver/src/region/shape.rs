//! The shapes of arrays, which regions need too.

use super::Extent;

pub(crate) const FACES: usize = 6;

/// The dimensions of an array, in texels. `[width]`, `[width, height]` and `[width, height, depth]`
/// convert to it.
///
/// In a region of the array, z counts layers and cube faces. Each cube's faces come in the order
/// +x, -x, +y, -y, +z, -z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub enum Shape {
    /// A row.
    D1 { width: usize },
    /// An image.
    D2 { width: usize, height: usize },
    /// A volume, which textures filter along all three axes.
    D3 {
        width: usize,
        height: usize,
        depth: usize,
    },
    /// Rows that textures pick by index.
    Layered1D { width: usize, layers: usize },
    /// Images that textures pick by index.
    Layered2D {
        width: usize,
        height: usize,
        layers: usize,
    },
    /// The six square faces of a cube.
    Cubemap { width: usize },
    /// Cubes that textures pick by index.
    LayeredCubemap { width: usize, cubes: usize },
}

impl Shape {
    /// The size of the box that holds its texels.
    pub fn extent(self) -> Extent {
        Extent::from(match self {
            Self::D1 { width } => [width, 1, 1],
            Self::D2 { width, height } => [width, height, 1],
            Self::D3 {
                width,
                height,
                depth,
            } => [width, height, depth],
            Self::Layered1D { width, layers } => [width, 1, layers],
            Self::Layered2D {
                width,
                height,
                layers,
            } => [width, height, layers],
            Self::Cubemap { width } => [width, width, FACES],
            Self::LayeredCubemap { width, cubes } => [width, width, cubes.saturating_mul(FACES)],
        })
    }

    /// The most levels that a mipmapped array can have: down to a single texel.
    pub fn max_levels(self) -> u32 {
        let Extent {
            width,
            height,
            depth,
        } = self.extent();
        let depth = if self.is_volume() { depth } else { 1 };
        usize::BITS - width.max(height).max(depth).leading_zeros()
    }

    pub(crate) fn is_flat(self) -> bool {
        matches!(self, Self::D1 { .. } | Self::D2 { .. })
    }

    pub(crate) fn is_volume(self) -> bool {
        matches!(self, Self::D3 { .. })
    }
}

impl From<[usize; 1]> for Shape {
    fn from([width]: [usize; 1]) -> Self {
        Self::D1 { width }
    }
}

impl From<[usize; 2]> for Shape {
    fn from([width, height]: [usize; 2]) -> Self {
        Self::D2 { width, height }
    }
}

impl From<[usize; 3]> for Shape {
    fn from([width, height, depth]: [usize; 3]) -> Self {
        Self::D3 {
            width,
            height,
            depth,
        }
    }
}
