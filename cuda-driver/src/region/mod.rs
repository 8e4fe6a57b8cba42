//! Boxes of elements in two and three dimensions, and the copies and fills between them.
//!
//! A [`Region`] or [`RegionMut`] borrows a box from any kind of memory: a buffer, a
//! [`PitchedBuffer`], an [`Array`](crate::array::Array) or a slice. It is checked when it is made.
//! [`Stream::copy_region`](crate::Stream::copy_region) and
//! [`Stream::fill_region`](crate::Stream::fill_region) then pick the driver's call.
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
