//! Device memory whose rows are padded to the device's liking.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use super::{Area, Extent, Layout, Place, Region, RegionMut};
use crate::base::error::Result;
use crate::engine::context::{Active, Context, Cost};
use crate::engine::resource::Resource;
use crate::kernel::{Argument, AsArgument};
use crate::memory::{BufferRef, DeviceBuffer, Owner};

/// The widest access that a kernel can make, so that the pitch suits every kernel.
const WIDEST_ACCESS: u32 = 16;
/// No device pads its rows to a larger multiple.
const MOST_PADDING: usize = 4096;

/// An image or a volume in device memory, from [`Context::alloc_pitched`]. Each row starts at an
/// address that suits coalesced access and textures.
///
/// Element `(x, y, z)` lies `(z * height + y) * pitch + x * size_of::<T>()` bytes from the start.
/// As a launch argument, a `&` or `&mut` to the buffer passes the address of its start.
pub struct PitchedBuffer<T> {
    bytes: DeviceBuffer<u8>,
    extent: Extent,
    pitch: usize,
    element: PhantomData<T>,
}

/// # Allocating pitched memory
impl Context {
    /// Allocates an image or a volume, with a row pitch that the driver picks. The memory is not
    /// cleared.
    ///
    /// This memory is not cached, and the driver waits for the device to free it, so a drop leaves
    /// that to a later call. For a temporary, it is faster to lay a [`Layout`] over a buffer from
    /// [`Stream::alloc`](crate::Stream::alloc).
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) or
    /// [`Error::SizeOverflow`](crate::Error::SizeOverflow).
    #[doc(alias = "cuMemAllocPitch")]
    pub fn alloc_pitched<T: Pod>(
        self: &Arc<Self>,
        extent: impl Into<Extent>,
    ) -> Result<PitchedBuffer<T>> {
        crate::memory::ensure_block_aligns::<T>()?;
        let extent = extent.into();
        let packed = Layout::new(extent).spacing(size_of::<T>())?;
        let active = self.enter()?;
        self.collect(&active, Cost::Synchronizing);
        let (resource, pitch) = match packed.bytes {
            0 => (Resource::no_memory(self), packed.pitch),
            _ => {
                // The driver does not promise to notice that the padded size overflows.
                let padded = packed.pitch.next_multiple_of(MOST_PADDING);
                let rows = extent.height * extent.depth;
                if padded.checked_mul(rows).is_none() {
                    return Err(extent.overflow(size_of::<T>()));
                }
                self.allocate_rows(&active, packed.pitch, rows)?
            }
        };
        let len = resource.bytes();
        Ok(PitchedBuffer {
            // SAFETY: the block is new, and this long.
            bytes: DeviceBuffer(unsafe { Owner::new(Arc::new(resource), 0, len) }),
            extent,
            pitch,
            element: PhantomData,
        })
    }

    /// The block and its pitch.
    fn allocate_rows(
        self: &Arc<Self>,
        active: &Active<'_>,
        row: usize,
        rows: usize,
    ) -> Result<(Resource, usize)> {
        let _relaxed = active.relax();
        let mut pitch = 0;
        // SAFETY: both pointers are valid for the writes.
        let address = self.allocating(active, row * rows, || unsafe {
            query!(cu_mem_alloc_pitch(_, &mut pitch, row, rows, WIDEST_ACCESS))
        })?;
        // SAFETY: the block is new, and this long.
        Ok((unsafe { self.own_unpooled(address, pitch * rows) }, pitch))
    }
}

impl<T> PitchedBuffer<T> {
    /// Its size, without the padding.
    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// The bytes from one row's start to the next one's.
    pub fn pitch(&self) -> usize {
        self.pitch
    }

    /// Its extent and pitch together.
    pub fn layout(&self) -> Layout {
        Layout::new(self.extent).with_pitch(self.pitch)
    }

    /// The context that owns the memory.
    pub fn context(&self) -> &Arc<Context> {
        self.bytes.context()
    }

    /// All its elements.
    pub fn region(&self) -> Region<'_, T> {
        // SAFETY: the area is this buffer's.
        unsafe { Region::new(self.area()) }
    }

    /// All its elements, for writing.
    pub fn region_mut(&mut self) -> RegionMut<'_, T> {
        // SAFETY: the area is this buffer's.
        unsafe { RegionMut::new(self.area()) }
    }

    /// All its bytes, including the padding, for plain copies and
    /// [`with_ptr`](BufferRef::with_ptr).
    pub fn as_bytes(&self) -> &BufferRef<u8> {
        &self.bytes
    }

    /// All its bytes, including the padding, for writing.
    pub fn as_bytes_mut(&mut self) -> &mut BufferRef<u8> {
        &mut self.bytes
    }

    /// Turns it into a plain buffer of all its bytes, including the padding. That can be
    /// [freed](DeviceBuffer::free) or [given up](DeviceBuffer::into_raw).
    pub fn into_bytes(self) -> DeviceBuffer<u8> {
        self.bytes
    }

    /// The device address of the first element. This crate does not see or order work that uses the
    /// address.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.bytes.as_raw()
    }

    fn area(&self) -> Area<'_> {
        Area {
            resource: Some(self.bytes.span.resource()),
            place: Place::Linear {
                start: self.as_raw(),
                pitch: self.pitch,
                slice_rows: self.extent.height,
            },
            extent: self.extent,
            element_size: size_of::<T>(),
        }
    }
}

impl<T> AsArgument for &PitchedBuffer<T> {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::buffer(&self.bytes))
    }
}

impl<T> AsArgument for &mut PitchedBuffer<T> {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::buffer_mut(&mut self.bytes))
    }
}

impl<T> fmt::Debug for PitchedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(&format!("PitchedBuffer<{}>", std::any::type_name::<T>()))
            .field("extent", &self.extent)
            .field("pitch", &self.pitch)
            .field("device", &self.bytes.device())
            .finish()
    }
}
