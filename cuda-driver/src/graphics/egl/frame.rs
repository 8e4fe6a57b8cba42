//! The planes of a frame, while it is lent.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use cuda_sys::{CUeglFrame, CUgraphicsResource};

use super::format::PlaneShape;
use super::{FrameFormat, FrameStorage};
use crate::array::Array;
use crate::base::error::{Error, Result};
use crate::graphics::lease::Lease;
use crate::memory::{BufferRef, Owner};
use crate::region::{Area, Layout, Place, Region, RegionMut};

/// A frame of one to three planes, lent to a closure.
///
/// Any stream of its context can use the planes. A texture or graph that uses them and outlives the
/// closure returns [`Error::InvalidArgument`] from then on.
pub struct Frame<'a> {
    format: FrameFormat,
    planes: Vec<Plane>,
    lease: PhantomData<&'a ()>,
}

enum Plane {
    Array(Array),
    Pitched(Owner<u8>, PlaneShape),
}

impl<'a> Frame<'a> {
    /// # Safety
    /// `resource` is an EGL image or an acquired frame, until the lease ends.
    pub(super) unsafe fn of_resource(
        lease: &'a Lease<'_>,
        resource: CUgraphicsResource,
        layer: u32,
        level: u32,
    ) -> Result<Self> {
        let _active = lease.context().enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            let raw = query!(cu_graphics_resource_get_mapped_egl_frame(
                _,
                resource,
                layer,
                level
            ))?;
            Self::new(lease, &raw)
        }
    }

    /// # Safety
    /// The planes of `raw` are as it describes them, and ours until the lease ends.
    pub(super) unsafe fn new(lease: &'a Lease<'_>, raw: &CUeglFrame) -> Result<Self> {
        let (format, count) = (FrameFormat::from_raw(raw)?, raw.planeCount as usize);
        // SAFETY: both members of the union are three pointers.
        let starts = unsafe { raw.frame.pPitch }.into_iter().take(count);
        let planes: Result<_> = match format.storage {
            FrameStorage::Array => {
                // SAFETY: the caller's promise.
                let over = |start| unsafe { Array::over(start, lease.lend_arrays()?) };
                starts
                    .map(|start| over(start.cast()).map(Plane::Array))
                    .collect()
            }
            FrameStorage::Pitched => {
                let shapes = starts.zip(format.planes(raw.pitch as usize));
                // SAFETY: the caller's promise.
                shapes
                    .map(|(start, shape)| unsafe { Plane::pitched(lease, start as u64, shape) })
                    .collect()
            }
        };
        Ok(Self {
            format,
            planes: planes?,
            lease: PhantomData,
        })
    }

    /// Its size and format.
    pub fn format(&self) -> FrameFormat {
        self.format
    }

    /// The number of its planes.
    pub fn plane_count(&self) -> usize {
        self.planes.len()
    }

    /// The texels of a plane, however they are stored.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`]; [`Error::TypeMismatch`] unless `T` has the size of a texel.
    pub fn region<T: Pod>(&self, plane: usize) -> Result<Region<'_, T>> {
        match &self.planes[self.checked(plane)?] {
            Plane::Array(array) => array.region(),
            // SAFETY: the area lies within the plane, which is borrowed.
            Plane::Pitched(bytes, shape) => Ok(unsafe { Region::new(area::<T>(bytes, shape)?) }),
        }
    }

    /// The texels of a plane, for writing. It fails like [`region`](Self::region).
    pub fn region_mut<T: Pod>(&mut self, plane: usize) -> Result<RegionMut<'_, T>> {
        match self.plane_mut(plane)? {
            Plane::Array(array) => array.region_mut(),
            // SAFETY: the area lies within the plane, which is borrowed exclusively.
            Plane::Pitched(bytes, shape) => Ok(unsafe { RegionMut::new(area::<T>(bytes, shape)?) }),
        }
    }

    /// A plane as an array, for textures and surfaces.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`]; [`Error::InvalidArgument`] if the frame is pitched.
    pub fn array(&self, plane: usize) -> Result<Array> {
        match &self.planes[self.checked(plane)?] {
            // SAFETY: it is the same array, with the same history.
            Plane::Array(array) => unsafe {
                Array::over(array.as_raw(), array.storage.resource.clone())
            },
            Plane::Pitched(..) => Err(Error::invalid("the frame is pitched, and has no arrays")),
        }
    }

    /// A plane as bytes for kernels, and the pitch of its rows in bytes.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`]; [`Error::InvalidArgument`] unless the frame is pitched.
    pub fn as_bytes(&self, plane: usize) -> Result<(&BufferRef<u8>, usize)> {
        match &self.planes[self.checked(plane)?] {
            Plane::Pitched(bytes, shape) => Ok((BufferRef::from_span(bytes.span()), shape.pitch)),
            Plane::Array(_) => Err(not_pitched()),
        }
    }

    /// A plane as mutable bytes for kernels, and the pitch of its rows in bytes. It fails like
    /// [`as_bytes`](Self::as_bytes).
    pub fn as_bytes_mut(&mut self, plane: usize) -> Result<(&mut BufferRef<u8>, usize)> {
        match self.plane_mut(plane)? {
            Plane::Pitched(bytes, shape) => {
                Ok((BufferRef::from_span_mut(bytes.span_mut()), shape.pitch))
            }
            Plane::Array(_) => Err(not_pitched()),
        }
    }

    fn plane_mut(&mut self, plane: usize) -> Result<&mut Plane> {
        let plane = self.checked(plane)?;
        Ok(&mut self.planes[plane])
    }

    fn checked(&self, plane: usize) -> Result<usize> {
        let (range, len) = (plane..plane.saturating_add(1), self.plane_count());
        (plane < len)
            .then_some(plane)
            .ok_or(Error::OutOfBounds { range, len })
    }
}

fn not_pitched() -> Error {
    Error::invalid("the frame is stored as arrays, and has no address")
}

impl Plane {
    /// # Safety
    /// Rows of this shape start at `address`, and are ours until the lease ends.
    unsafe fn pitched(lease: &Lease<'_>, address: u64, shape: PlaneShape) -> Result<Self> {
        let unknown = || Error::unsupported(format!("a pitched frame of {:?}", shape.texel));
        let [width, height] = shape.size;
        let row = width * shape.texel.element_size().ok_or_else(unknown)?;
        let bytes = Layout::new([row, height])
            .with_pitch(shape.pitch)
            .bytes::<u8>()?;
        // SAFETY: the caller's promise.
        Ok(Self::Pitched(
            unsafe { Owner::new(lease.lend(address, bytes)?, 0, bytes) },
            shape,
        ))
    }
}

fn area<'a, T>(bytes: &'a Owner<u8>, shape: &PlaneShape) -> Result<Area<'a>> {
    if shape.texel.element_size() != Some(size_of::<T>()) {
        let (expected, found) = (type_name::<T>(), shape.texel.name());
        return Err(Error::TypeMismatch { expected, found });
    }
    Ok(Area {
        resource: Some(bytes.span().resource()),
        place: Place::Linear {
            start: bytes.span().address(),
            pitch: shape.pitch,
            slice_rows: shape.size[1],
        },
        extent: shape.size.into(),
        element_size: size_of::<T>(),
    })
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Frame").field(&self.format).finish()
    }
}
