//! CUDA arrays: device memory in an opaque layout, made for [textures](crate::texture).
//!
//! An [`ArrayDescriptor`] gives the shape and format of an [`Array`] or a [`MipmappedArray`]. An
//! array has no address, so data goes in and out through [regions](crate::region). A sparse array
//! starts without memory, and gets it from a [`TilePool`].
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::array::{Array, ArrayDescriptor, Format};
//! use cuda_driver::region::Region;
//!
//! let context = cuda_driver::Device::new(0)?.primary_context()?;
//! let stream = context.shared_stream()?;
//!
//! let mut array = Array::new(&context, ArrayDescriptor::new([2, 2], Format::F32))?;
//! let texels = [1.0f32, 2.0, 3.0, 4.0];
//! stream.copy_region(array.region_mut()?, Region::from_slice(&texels, [2, 2])?)?;
//! let column = array.region::<f32>()?.crop([1, 0], [1, 2])?;
//! assert_eq!(stream.region_to_vec(column)?, [2.0, 4.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod descriptor;
mod format;
mod mipmapped;
mod plain;
mod raw;
mod sparse;
mod storage;

pub(crate) use storage::Storage;

pub use crate::region::shape::Shape;
pub use descriptor::{ArrayDescriptor, ArrayFlags};
pub use format::Format;
pub use mipmapped::MipmappedArray;
pub use plain::Array;
pub use sparse::{ArrayPart, MapTarget, MemoryRequirements, SparseProperties, TilePool};
