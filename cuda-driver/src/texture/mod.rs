//! Textures, through which kernels sample memory, and surfaces, through which they write arrays.
//!
//! A [`Texture`] reads an array or a buffer in the way that its [`Sampler`] says. A [`Surface`]
//! reads and writes an array, without filtering. Pass either to a launch, for a parameter of type
//! `cudaTextureObject_t` or `cudaSurfaceObject_t`. They keep their memory alive, and a launch
//! counts as using that memory.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::array::{Array, ArrayDescriptor, Format};
//! use cuda_driver::texture::{AddressMode, Filter, Sampler, Texture, TextureFlags};
//!
//! let context = cuda_driver::Device::new(0)?.primary_context()?;
//! let image = Array::new(&context, ArrayDescriptor::new([640, 480], Format::U8X4))?;
//! let sampler = Sampler::new()
//!     .with_filter(Filter::Linear)
//!     .with_address_mode(AddressMode::Wrap)
//!     .with_flags(TextureFlags::NORMALIZED_COORDINATES);
//! let texture = Texture::new(&image, &sampler)?;
//! assert_eq!(texture.sampler()?.filter, Filter::Linear);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod object;
mod resource;
mod sampled;
mod sampler;
mod source;
mod surface;
mod view;

pub use resource::Resource;
pub use sampled::Texture;
pub use sampler::{AddressMode, Filter, Sampler, TextureFlags};
pub use source::TextureSource;
pub use surface::Surface;
pub use view::TextureView;
