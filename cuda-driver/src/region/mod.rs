//! Copies and fills in two and three dimensions, for images and volumes.
//!
//! A [`Region`] (to read) or [`RegionMut`] (to write) borrows a box of elements from any kind of
//! memory: a buffer, a [`PitchedBuffer`], an [`Array`](crate::array::Array) or a host slice. Its
//! bounds are checked when it is made. Pass regions to
//! [`Stream::copy_region`](crate::Stream::copy_region) and
//! [`Stream::fill_region`](crate::Stream::fill_region), which pick the right driver call. A
//! [`CopyBatch`] queues many copies at once.
//!
//! Extents and offsets count elements, in the order x, y, z, with x running fastest in memory.
//! Pitches count bytes.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::region::Region;
//!
//! let context = cuda_driver::Device::new(0)?.primary_context()?;
//! let stream = context.shared_stream()?;
//!
//! let mut image = context.alloc_pitched::<u16>([4, 3])?;
//! stream.fill_region(image.region_mut(), 0)?;
//! let patch = Region::from_slice(&[1, 2, 3, 4], [2, 2])?;
//! stream.copy_region(image.region_mut().crop([1, 1], [2, 2])?, patch)?;
//! assert_eq!(stream.region_to_vec(image.region())?, [0, 0, 0, 0, 0, 1, 2, 0, 0, 3, 4, 0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod area;
mod batch;
mod copy;
mod dispatch;
mod fill;
mod geometry;
mod layout;
mod overlap;
mod params;
mod pitched;
pub(crate) mod shape;
mod staged;
mod view;

pub(crate) use area::{Area, Place};
pub(crate) use copy::RegionCopy;

pub use batch::CopyBatch;
pub(crate) use batch::CopyPieces;
pub use geometry::{Extent, Offset};
pub use layout::Layout;
pub use pitched::PitchedBuffer;
pub use view::{Region, RegionMut};
