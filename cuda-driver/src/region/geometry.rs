//! Sizes and positions in three dimensions.

use crate::base::error::{Error, Result};

/// The size of a box, in elements. `[width]` and `[width, height]` convert to it, with 1 for the
/// missing dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    /// The elements of a row.
    pub width: usize,
    /// The rows of one 2D slice of the box.
    pub height: usize,
    /// The number of 2D slices, or the layers of a layered array.
    pub depth: usize,
}

/// A position in a box, in elements. `[x]` and `[x, y]` convert to it, with 0 for the missing
/// coordinates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Offset {
    /// The element within a row.
    pub x: usize,
    /// The row within a slice.
    pub y: usize,
    /// The slice or layer.
    pub z: usize,
}

macro_rules! converts_with_arrays {
    ($name:ident { $first:ident, $second:ident, $third:ident }, $rest:literal) => {
        impl From<[usize; 1]> for $name {
            fn from([$first]: [usize; 1]) -> Self {
                [$first, $rest, $rest].into()
            }
        }

        impl From<[usize; 2]> for $name {
            fn from([$first, $second]: [usize; 2]) -> Self {
                [$first, $second, $rest].into()
            }
        }

        impl From<[usize; 3]> for $name {
            fn from([$first, $second, $third]: [usize; 3]) -> Self {
                Self {
                    $first,
                    $second,
                    $third,
                }
            }
        }

        impl $name {
            /// The three values, x first.
            pub const fn to_array(self) -> [usize; 3] {
                [self.$first, self.$second, self.$third]
            }
        }
    };
}

converts_with_arrays!(
    Extent {
        width,
        height,
        depth
    },
    1
);
converts_with_arrays!(Offset { x, y, z }, 0);

impl Extent {
    /// Whether it has no elements.
    pub const fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0 || self.depth == 0
    }

    /// Refuses a box of size `part` at `offset` that sticks out.
    pub(crate) fn ensure_contains(self, offset: Offset, part: Self) -> Result<()> {
        let (starts, counts) = (offset.to_array(), part.to_array());
        for (axis, len) in self.to_array().into_iter().enumerate() {
            let (start, count) = (starts[axis], counts[axis]);
            if start.checked_add(count).is_none_or(|end| end > len) {
                let range = start..start.saturating_add(count);
                return Err(Error::OutOfBounds { range, len });
            }
        }
        Ok(())
    }

    pub(crate) fn overflow(self, element_size: usize) -> Error {
        Error::SizeOverflow {
            shape: Box::new(self.to_array()),
            element_size,
        }
    }
}
