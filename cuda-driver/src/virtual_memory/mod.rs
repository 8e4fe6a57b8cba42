//! Virtual memory: addresses and physical memory that are allocated separately, and then mapped to
//! each other.
//!
//! Most programs want only [`GrowableBuffer`], which grows without moving its data. For full
//! control, reserve an [`AddressRange`] and map [`PhysicalMemory`] wherever you choose:
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::Device;
//! use cuda_driver::virtual_memory::{AddressRange, PhysicalMemory, PhysicalOptions};
//!
//! let context = Device::new(0)?.primary_context()?;
//! let stream = context.shared_stream()?;
//! let options = PhysicalOptions::new();
//! let page = options.granularity(&context)?.minimum;
//!
//! let mut range = AddressRange::reserve(&context, 8 * page)?;
//! range.map(0, PhysicalMemory::new(&context, page, options)?)?;
//! stream.fill(&mut range.view_mut::<u32>(..16)?, 7)?;
//!
//! // The data moves to another address without a copy.
//! let memory = range.unmap(0)?;
//! range.map(page, memory)?;
//! assert_eq!(stream.to_vec(&range.view::<u32>(page..page + 16)?)?, [7; 4]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod growable;
mod mappings;
mod options;
mod physical;
mod protection;
mod range;
mod reservation;

pub(crate) use mappings::Mappings;
pub(crate) use options::ensure_multiple;
pub(crate) use reservation::Reservation;

pub use growable::GrowableBuffer;
pub use options::{Granularity, PhysicalOptions};
pub use physical::PhysicalMemory;
pub use protection::Protection;
pub use range::AddressRange;
