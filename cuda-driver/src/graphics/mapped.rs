//! The scope in which streams can use graphics resources.

use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUgraphicsResource;

use super::lease::{Lease, ensure_same_context};
use super::{GraphicsResource, MapAccess, explain};
use crate::array::{Array, MipmappedArray};
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, BufferView, BufferViewMut, Owner};

/// A mapped buffer or image of a graphics API, which [`Stream::with_mapped`] lends to its closure.
///
/// Any stream of its context can use the memory. An array, texture or graph that uses it and
/// outlives the closure returns [`Error::InvalidArgument`] from then on.
pub struct Mapped<'a> {
    resource: &'a GraphicsResource,
    lease: &'a Lease<'a>,
    bytes: OnceCell<Owner<u8>>,
    /// One history for all levels and layers, since a mipmapped array is an alias of them.
    texels: OnceCell<Arc<Resource>>,
}

/// # Mapping graphics resources
impl Stream {
    /// Maps `resource` while `f` runs, and unmaps it afterwards, even if `f` panics. The work that
    /// `f` queues on it runs after the graphics commands that were issued before the call, and
    /// before those that are issued after it.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the resource belongs to another context;
    /// [`Error::Capturing`] during a capture.
    #[doc(alias("cuGraphicsMapResources", "cuGraphicsUnmapResources"))]
    pub fn with_mapped<R>(
        &self,
        resource: &mut GraphicsResource,
        f: impl FnOnce(&mut Mapped<'_>) -> R,
    ) -> Result<R> {
        self.with_all_mapped([resource], |mapped| f(&mut mapped[0]))
    }

    /// Maps several resources while `f` runs, which costs no more than mapping one. It is ordered
    /// and fails like [`with_mapped`](Self::with_mapped).
    #[doc(alias("cuGraphicsMapResources", "cuGraphicsUnmapResources"))]
    pub fn with_all_mapped<'r, R>(
        &self,
        resources: impl IntoIterator<Item = &'r mut GraphicsResource>,
        f: impl FnOnce(&mut [Mapped<'_>]) -> R,
    ) -> Result<R> {
        let resources: Vec<_> = resources.into_iter().collect();
        for resource in &resources {
            ensure_same_context(resource.context(), self)?;
        }
        let count = u32::try_from(resources.len());
        let count = count.map_err(|_| Error::invalid("too many resources for one mapping"))?;
        if count == 0 {
            return Ok(f(&mut []));
        }
        let mut handles: Vec<_> = resources.iter().map(|it| it.as_raw()).collect();
        let handles = handles.as_mut_ptr();
        // SAFETY: the list is this long, and the resources are alive and borrowed exclusively.
        let map = |stream| unsafe { call!(cu_graphics_map_resources(count, handles, stream)) };
        // SAFETY: as above, and the stream follows all use of them.
        let unmap =
            |stream, ()| unsafe { call!(cu_graphics_unmap_resources(count, handles, stream)) };
        let body = |lease: &Lease<'_>, ()| {
            let mapped = resources.iter().map(|resource| Mapped {
                resource,
                lease,
                bytes: OnceCell::new(),
                texels: OnceCell::new(),
            });
            Ok(f(&mut mapped.collect::<Vec<_>>()))
        };
        Lease::run(self.context(), self, map, body, unmap).map_err(explain)
    }
}

impl Mapped<'_> {
    /// The elements of a buffer.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for an image, or a size that is no whole number of `T`.
    #[doc(alias = "cuGraphicsResourceGetMappedPointer")]
    pub fn buffer<T: Pod>(&self) -> Result<BufferView<'_, T>> {
        let bytes = match self.bytes.get() {
            Some(bytes) => bytes,
            None => self
                .find_bytes()
                .map(|new| self.bytes.get_or_init(|| new))?,
        };
        BufferRef::from_span(bytes.span()).reinterpret()
    }

    /// The elements of a buffer, for writing.
    ///
    /// # Errors
    /// Those of [`buffer`](Self::buffer), and [`Error::InvalidArgument`] if the resource has
    /// [`MapAccess::ReadOnly`].
    pub fn buffer_mut<T: Pod>(&mut self) -> Result<BufferViewMut<'_, T>> {
        self.buffer::<T>()?;
        match self.bytes.get_mut() {
            Some(bytes) if self.resource.access() != MapAccess::ReadOnly => {
                BufferRef::from_span_mut(bytes.span_mut()).reinterpret_mut()
            }
            _ => Err(Error::invalid("the resource is mapped for reading only")),
        }
    }

    fn find_bytes(&self) -> Result<Owner<u8>> {
        let _active = self.lease.context().enter()?;
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: the resource is mapped, and the range is its own until the lease ends.
        unsafe {
            call!(cu_graphics_resource_get_mapped_pointer(
                &mut address,
                &mut bytes,
                self.raw()
            ))
            .map_err(explain)?;
            Ok(Owner::new(self.lease.lend(address, bytes)?, 0, bytes))
        }
    }

    /// One mipmap level of one layer or cube face of an image. For a plain image, pass 0 for both.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a buffer, or if the image has no such part.
    #[doc(alias = "cuGraphicsSubResourceGetMappedArray")]
    pub fn array(&self, layer: u32, level: u32) -> Result<Array> {
        let _active = self.lease.context().enter()?;
        // SAFETY: the resource is mapped, and the only pointer is the output.
        let raw = unsafe {
            query!(cu_graphics_sub_resource_get_mapped_array(
                _,
                self.raw(),
                layer,
                level
            ))
        };
        let raw = raw.map_err(|error| match error.status() {
            Some(Status::InvalidValue) => {
                Error::invalid(format!("the image has no level {level} of layer {layer}"))
            }
            _ => explain(error),
        })?;
        // SAFETY: the array is valid until the lease ends, which revokes the allocation.
        unsafe { Array::over(raw, self.texels()?) }
    }

    /// All levels of an image. The driver may show the chain down to a single texel, even if the
    /// graphics API uses fewer.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a buffer.
    #[doc(alias = "cuGraphicsResourceGetMappedMipmappedArray")]
    pub fn mipmapped_array(&self) -> Result<MipmappedArray> {
        let _active = self.lease.context().enter()?;
        // SAFETY: the resource is mapped until the lease ends, which revokes the allocation.
        unsafe {
            let raw = query!(cu_graphics_resource_get_mapped_mipmapped_array(
                _,
                self.raw()
            ));
            MipmappedArray::over(raw.map_err(explain)?, self.texels()?)
        }
    }

    fn texels(&self) -> Result<Arc<Resource>> {
        if let Some(texels) = self.texels.get() {
            return Ok(texels.clone());
        }
        let new = self.lease.lend_arrays()?;
        Ok(self.texels.get_or_init(|| new).clone())
    }

    fn raw(&self) -> CUgraphicsResource {
        self.resource.as_raw()
    }
}

impl fmt::Debug for Mapped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mapped").field(self.resource).finish()
    }
}
