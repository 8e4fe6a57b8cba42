//! The kernels' view of a problem. The structs mirror those of `cuda/walk.cuh`.

use bytemuck::Zeroable;

use super::problem::Dim;
use crate::MAX_RANK;

/// The threads of every block.
pub(super) const THREADS: usize = 256;

/// Declares a struct that a kernel takes by value. Its fields must be made of 32-bit integers.
macro_rules! parameter {
    ($(#[$doc:meta])* struct $name:ident { $($visibility:vis $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub(super) struct $name {
            $($visibility $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);
        // SAFETY: its fields are integers.
        unsafe impl ::bytemuck::Zeroable for $name {}
        // SAFETY: as above, and the assertion rules padding out.
        unsafe impl ::bytemuck::Pod for $name {}
    };
}

pub(super) use parameter;

parameter! {
    /// A length, with the multiplier and shift that divide by it, and two strides in words.
    struct Axis {
        pub(super) len: u32,
        magic: u32,
        shift: u32,
        dst: i32,
        src: i32,
    }
}

parameter! {
    /// Turns an index into two offsets. The first axis varies fastest.
    struct Walk {
        pub(super) count: u32,
        rank: u32,
        axes: [Axis; MAX_RANK],
    }
}

impl Axis {
    /// The figures must be those of a piece, so that they fit 31 bits.
    pub(super) fn new(len: usize, dst: isize, src: isize) -> Self {
        let bits = len.next_power_of_two().trailing_zeros();
        Self {
            len: len as u32,
            magic: (1u64 << (31 + bits)).div_ceil(len as u64) as u32,
            shift: bits.saturating_sub(1),
            dst: dst as i32,
            src: src as i32,
        }
    }

    pub(super) fn in_words(dim: Dim, size: usize) -> Self {
        Self::new(dim.len, dim.dst / size as isize, dim.src / size as isize)
    }
}

impl Walk {
    /// Leaves out axes of length 1, which the kernels cannot divide by.
    pub(super) fn new(axes: impl IntoIterator<Item = Axis>) -> Self {
        let mut walk = Self::zeroed();
        (walk.count, walk.axes[0]) = (1, Axis::new(1, 0, 0));
        for axis in axes.into_iter().filter(|axis| axis.len > 1) {
            walk.axes[walk.rank as usize] = axis;
            walk.rank += 1;
            walk.count *= axis.len;
        }
        walk.rank = walk.rank.max(1);
        walk
    }
}
