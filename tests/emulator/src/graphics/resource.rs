//! Registered resources, and mapping them.

use std::ffi::c_uint;
use std::rc::Rc;
use std::slice;
use std::sync::Arc;

use cuda_sys::{
    CUDA_ARRAY3D_DESCRIPTOR, CUDA_ARRAY3D_SURFACE_LDST, CUarray, CUarray_format, CUdeviceptr,
    CUgraphicsRegisterFlags, CUgraphicsResource, CUmipmappedArray, CUresult, CUstream,
};

use super::{GraphicsObject, GraphicsObjects};
use crate::ViolationKind;
use crate::clock::Point;
use crate::memory::{Access, Storage};
use crate::objects::Object;
use crate::schedule::{Nothing, Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, ensure, put};

#[derive(Clone)]
pub(super) enum Contents {
    Buffer(Rc<Storage>, usize),
    Image(CUmipmappedArray),
}

#[derive(Clone)]
pub(super) struct Resource {
    pub(super) contents: Contents,
    /// While it is mapped: a buffer's address, which differs each time, or 0.
    mapping: Option<CUdeviceptr>,
}

impl Object for Resource {
    const WHAT: &'static str = "graphics resource";
}

#[derive(Default)]
struct LastUnmap(Option<Point>);

/// The graphics API's turn on a buffer, which races with work that is not ordered with it.
struct Handover {
    address: CUdeviceptr,
    bytes: usize,
    ends_mapping: bool,
}

impl Work for Handover {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        run.access(self.address, self.bytes, Access::Write)?;
        if self.ends_mapping {
            run.state.space.remove(self.address);
        }
        Ok(Progress::Done)
    }
}

impl Call {
    pub(super) unsafe fn register_graphics_object(
        &mut self,
        output: *mut CUgraphicsResource,
        name: usize,
        flags: c_uint,
    ) -> Answer {
        let context = self.current()?;
        self.ensure_graphics_context()?;
        let object = self.area::<GraphicsObjects>().0.get(name.wrapping_sub(1));
        let contents = match *object.ok_or(INVALID_VALUE)? {
            GraphicsObject::Buffer { bytes } => {
                Contents::Buffer(Rc::new(Storage::poisoned(bytes)?), bytes)
            }
            GraphicsObject::Image { size, levels } => {
                let surface = CUgraphicsRegisterFlags::CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST.0;
                let descriptor = CUDA_ARRAY3D_DESCRIPTOR {
                    Width: size[0],
                    Height: size[1],
                    Depth: 0,
                    Format: CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8,
                    NumChannels: 4,
                    Flags: if flags & surface == 0 {
                        0
                    } else {
                        CUDA_ARRAY3D_SURFACE_LDST
                    },
                };
                Contents::Image(self.create_mipmapped_array(descriptor, levels)?)
            }
        };
        let resource = Resource {
            contents,
            mapping: None,
        };
        // SAFETY: the API's contract.
        unsafe { put(output, self.objects.insert(Some(context), resource)) }
    }

    pub(super) fn ensure_graphics_context(&mut self) -> Answer {
        let exists = !self.area::<GraphicsObjects>().0.is_empty();
        ensure(exists, CUresult::CUDA_ERROR_INVALID_GRAPHICS_CONTEXT)
    }

    pub(crate) fn cu_graphics_unregister_resource(&mut self, handle: CUgraphicsResource) -> Answer {
        let context = self.current()?;
        let resource = self.destroy_object::<Resource, _>(handle)?;
        if resource.mapping.is_some() {
            return Err(self.violation(ViolationKind::Misuse, "a mapped resource was unregistered"));
        }
        self.synchronize_context(context)?;
        match resource.contents {
            Contents::Image(array) => self.remove_mipmapped_array(array),
            Contents::Buffer(..) => Ok(()),
        }
    }

    pub(crate) fn cu_graphics_resource_set_map_flags(
        &mut self,
        handle: CUgraphicsResource,
        flags: c_uint,
    ) -> Answer {
        let is_mapped = self.object::<Resource, _>(handle)?.mapping.is_some();
        ensure(!is_mapped, CUresult::CUDA_ERROR_ALREADY_MAPPED)?;
        ensure(flags < 3, INVALID_VALUE)?;
        self.transcribe(format_args!("flags {flags}"));
        Ok(())
    }

    pub(crate) unsafe fn cu_graphics_map_resources(
        &mut self,
        count: c_uint,
        handles: *mut CUgraphicsResource,
        stream: CUstream,
    ) -> Answer {
        ensure(count != 0, INVALID_VALUE)?;
        let earlier = self.area::<LastUnmap>().0.clone();
        self.enqueue_after(stream, earlier.as_slice(), Arc::new(Nothing))?;
        // SAFETY: the API's contract.
        for &handle in unsafe { slice::from_raw_parts(handles, count as usize) } {
            let resource = self.object::<Resource, _>(handle)?.clone();
            ensure(
                resource.mapping.is_none(),
                CUresult::CUDA_ERROR_ALREADY_MAPPED,
            )?;
            let mut address = 0;
            if let Contents::Buffer(storage, bytes) = resource.contents {
                // SAFETY: the storage is this long.
                address = unsafe { self.map_storage(storage, 0, bytes) }?;
                self.enqueue(
                    stream,
                    Handover {
                        address,
                        bytes,
                        ends_mapping: false,
                    },
                )?;
            }
            self.object::<Resource, _>(handle)?.mapping = Some(address);
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_graphics_unmap_resources(
        &mut self,
        count: c_uint,
        handles: *mut CUgraphicsResource,
        stream: CUstream,
    ) -> Answer {
        ensure(count != 0, INVALID_VALUE)?;
        // SAFETY: the API's contract.
        for &handle in unsafe { slice::from_raw_parts(handles, count as usize) } {
            if let (Contents::Buffer(_, bytes), address) = self.mapped(handle)? {
                self.enqueue(
                    stream,
                    Handover {
                        address,
                        bytes,
                        ends_mapping: true,
                    },
                )?;
            }
            self.object::<Resource, _>(handle)?.mapping = None;
        }
        // The graphics API, and with it the next mapping, follows the stream.
        let end = self.end_of_stream(stream)?;
        self.area::<LastUnmap>().0 = Some(end);
        Ok(())
    }

    fn mapped(&mut self, handle: CUgraphicsResource) -> Answer<(Contents, CUdeviceptr)> {
        let resource = self.object::<Resource, _>(handle)?;
        let address = resource.mapping.ok_or(CUresult::CUDA_ERROR_NOT_MAPPED)?;
        Ok((resource.contents.clone(), address))
    }

    fn mapped_image(&mut self, handle: CUgraphicsResource) -> Answer<CUmipmappedArray> {
        match self.mapped(handle)?.0 {
            Contents::Image(array) => Ok(array),
            Contents::Buffer(..) => Err(CUresult::CUDA_ERROR_NOT_MAPPED_AS_ARRAY),
        }
    }

    pub(crate) unsafe fn cu_graphics_resource_get_mapped_pointer(
        &mut self,
        output: *mut CUdeviceptr,
        size: *mut usize,
        handle: CUgraphicsResource,
    ) -> Answer {
        match self.mapped(handle)? {
            // SAFETY: the API's contract.
            (Contents::Buffer(_, bytes), address) => unsafe {
                put(output, address).and(put(size, bytes))
            },
            _ => Err(CUresult::CUDA_ERROR_NOT_MAPPED_AS_POINTER),
        }
    }

    pub(crate) unsafe fn cu_graphics_resource_get_mapped_mipmapped_array(
        &mut self,
        output: *mut CUmipmappedArray,
        handle: CUgraphicsResource,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(output, self.mapped_image(handle)?) }
    }

    pub(crate) unsafe fn cu_graphics_sub_resource_get_mapped_array(
        &mut self,
        output: *mut CUarray,
        handle: CUgraphicsResource,
        layer: c_uint,
        level: c_uint,
    ) -> Answer {
        let array = self.mapped_image(handle)?;
        ensure(layer == 0, INVALID_VALUE)?;
        // SAFETY: the API's contract.
        unsafe { self.cu_mipmapped_array_get_level(output, array, level) }
    }
}
