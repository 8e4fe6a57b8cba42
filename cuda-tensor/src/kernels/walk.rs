//! The kernels' view of a problem. The structs mirror those of `cuda/walk.cuh`.

use bytemuck::Zeroable;

use super::problem::Dim;
use super::tuning::WALK_RANK;

/// Declares a struct that a kernel takes by value. Its fields must be made of integers.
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
    /// Two offsets, and two counters whose meaning is the kernel's.
    #[derive(Default)]
    struct Place {
        pub(super) dst: i32,
        pub(super) src: i32,
        pub(super) along: u32,
        pub(super) entry: u32,
    }
}

parameter! {
    /// A length, the multiplier and shift that divide by it, and what one step along it adds.
    struct Axis {
        pub(super) len: u32,
        magic: u32,
        shift: u32,
        pub(super) step: Place,
    }
}

parameter! {
    /// Turns an index into a place. The first axis varies fastest.
    struct Walk {
        pub(super) count: u32,
        rank: u32,
        axes: [Axis; WALK_RANK],
    }
}

parameter! {
    /// The tiles of a piece. The last one along an axis moves back to end with it.
    struct Tiles {
        pub(super) walk: Walk,
        pitch: [u32; WALK_RANK],
        last_start: [u32; WALK_RANK],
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
            step: Place {
                dst: dst as i32,
                src: src as i32,
                ..Place::default()
            },
        }
    }

    pub(super) fn in_words(dim: Dim, size: usize) -> Self {
        Self::new(dim.len, dim.dst / size as isize, dim.src / size as isize)
    }

    /// Each step also adds `count` to `along`.
    pub(super) fn along(mut self, count: usize) -> Self {
        self.step.along = count as u32;
        self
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

/// How one axis is cut into tiles of `extent` that start `pitch` apart.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub(super) dim: Dim,
    pub(super) extent: usize,
    pub(super) pitch: usize,
}

impl Cut {
    pub(super) fn last_start(&self) -> usize {
        self.dim.len - self.extent
    }

    pub(super) fn tiles(&self) -> usize {
        self.last_start().div_ceil(self.pitch) + 1
    }
}

impl Tiles {
    /// Offsets are in bytes, and `along` is the position on the first of `cuts`.
    pub(super) fn new(cuts: impl IntoIterator<Item = Cut>) -> Self {
        let mut tiles = Self::zeroed();
        let cuts = cuts.into_iter().filter(|cut| cut.tiles() > 1);
        tiles.walk = Walk::new(cuts.enumerate().map(|(index, cut)| {
            tiles.pitch[index] = cut.pitch as u32;
            tiles.last_start[index] = cut.last_start() as u32;
            Axis::new(cut.tiles(), cut.dim.dst, cut.dim.src).along(usize::from(index == 0))
        }));
        tiles
    }
}
