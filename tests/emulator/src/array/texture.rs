//! Texture and surface objects. Host functions get at single texels; sampling is left to them.

use bytemuck::Pod;
use cuda_sys::{
    CUDA_ARRAY3D_SURFACE_LDST, CUDA_RESOURCE_DESC, CUDA_RESOURCE_VIEW_DESC, CUDA_TEXTURE_DESC,
    CUarray, CUdeviceptr, CUresourcetype, CUsurfObject, CUtexObject,
};

use super::create::Mipmap;
use super::format;
use crate::context::ContextId;
use crate::memory::Access;
use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, put};
use crate::{Fault, Launch, ViolationKind};

#[derive(Clone)]
enum Memory {
    Levels(Vec<CUarray>),
    /// With the width in bytes.
    Rows {
        start: CUdeviceptr,
        pitch: usize,
        size: [usize; 3],
    },
}

#[derive(Clone)]
struct Binding {
    context: ContextId,
    resource: CUDA_RESOURCE_DESC,
    memory: Memory,
}

struct Texture {
    binding: Binding,
    sampler: CUDA_TEXTURE_DESC,
    view: Option<CUDA_RESOURCE_VIEW_DESC>,
}

struct Surface(Binding);

impl Object for Texture {
    const WHAT: &'static str = "texture";
}

impl Object for Surface {
    const WHAT: &'static str = "surface";
}

fn handle(object: u64) -> *mut () {
    std::ptr::without_provenance_mut(object as usize)
}

impl State {
    unsafe fn bind(&mut self, resource: *const CUDA_RESOURCE_DESC) -> Answer<Binding> {
        // SAFETY: the API's contract, by which the type says which field holds the value.
        let (resource, levels) = unsafe {
            let resource = *resource.as_ref().ok_or(INVALID_VALUE)?;
            let levels = match resource.resType {
                CUresourcetype::CU_RESOURCE_TYPE_ARRAY => vec![resource.res.array.hArray],
                CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY => self
                    .object::<Mipmap, _>(resource.res.mipmap.hMipmappedArray)?
                    .levels
                    .clone(),
                CUresourcetype::CU_RESOURCE_TYPE_LINEAR => {
                    let row = resource.res.linear;
                    return self.bind_rows(resource, row.devPtr, 0, [row.sizeInBytes, 1, 1]);
                }
                _ => {
                    let rows = resource.res.pitch2D;
                    let format::Packing::Elements { bytes, .. } =
                        format::packing(rows.format, rows.numChannels)?
                    else {
                        return Err(INVALID_VALUE);
                    };
                    let size = [rows.width * bytes, rows.height, 1];
                    return self.bind_rows(resource, rows.devPtr, rows.pitchInBytes, size);
                }
            };
            (resource, levels)
        };
        let (context, first) = (self.current()?, self.array(levels[0])?);
        if first.context != context {
            return Err(self.violation(
                ViolationKind::WrongContext,
                "an array of another context is bound",
            ));
        }
        format::geometry(&first.descriptor)?;
        Ok(Binding {
            context,
            resource,
            memory: Memory::Levels(levels),
        })
    }

    fn bind_rows(
        &mut self,
        resource: CUDA_RESOURCE_DESC,
        start: CUdeviceptr,
        pitch: usize,
        size: [usize; 3],
    ) -> Answer<Binding> {
        ensure(
            !size.contains(&0) && start.is_multiple_of(512) && pitch.is_multiple_of(32),
            INVALID_VALUE,
        )?;
        self.block("a texture", start, (size[1] - 1) * pitch + size[0])?;
        let memory = Memory::Rows { start, pitch, size };
        Ok(Binding {
            context: self.current()?,
            resource,
            memory,
        })
    }
}

impl Call {
    pub(crate) unsafe fn cu_tex_object_create(
        &mut self,
        texture: *mut CUtexObject,
        resource: *const CUDA_RESOURCE_DESC,
        sampler: *const CUDA_TEXTURE_DESC,
        view: *const CUDA_RESOURCE_VIEW_DESC,
    ) -> Answer {
        // SAFETY: the API's contract.
        let (binding, sampler, view) = unsafe {
            (
                self.bind(resource)?,
                *sampler.as_ref().ok_or(INVALID_VALUE)?,
                view.as_ref().copied(),
            )
        };
        // The driver uses the colour, and does not give it back.
        let sampler = CUDA_TEXTURE_DESC {
            borderColor: [0.0; 4],
            ..sampler
        };
        let made: *mut () = self.objects.insert(
            Some(binding.context),
            Texture {
                binding,
                sampler,
                view,
            },
        );
        // SAFETY: the API's contract.
        unsafe { put(texture, made.addr() as u64) }
    }

    pub(crate) fn cu_tex_object_destroy(&mut self, texture: CUtexObject) -> Answer {
        self.destroy_object::<Texture, _>(handle(texture)).map(drop)
    }

    pub(crate) unsafe fn cu_tex_object_get_resource_desc(
        &mut self,
        resource: *mut CUDA_RESOURCE_DESC,
        texture: CUtexObject,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe {
            put(
                resource,
                self.object::<Texture, _>(handle(texture))?.binding.resource,
            )
        }
    }

    pub(crate) unsafe fn cu_tex_object_get_texture_desc(
        &mut self,
        sampler: *mut CUDA_TEXTURE_DESC,
        texture: CUtexObject,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(sampler, self.object::<Texture, _>(handle(texture))?.sampler) }
    }

    pub(crate) unsafe fn cu_tex_object_get_resource_view_desc(
        &mut self,
        view: *mut CUDA_RESOURCE_VIEW_DESC,
        texture: CUtexObject,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe {
            put(
                view,
                self.object::<Texture, _>(handle(texture))?
                    .view
                    .ok_or(INVALID_VALUE)?,
            )
        }
    }

    pub(crate) unsafe fn cu_surf_object_create(
        &mut self,
        surface: *mut CUsurfObject,
        resource: *const CUDA_RESOURCE_DESC,
    ) -> Answer {
        // SAFETY: the API's contract.
        let binding = unsafe { self.bind(resource) }?;
        let (CUresourcetype::CU_RESOURCE_TYPE_ARRAY, Memory::Levels(levels)) =
            (binding.resource.resType, &binding.memory)
        else {
            return Err(INVALID_VALUE);
        };
        ensure(
            self.array(levels[0])?.descriptor.Flags & CUDA_ARRAY3D_SURFACE_LDST != 0,
            INVALID_VALUE,
        )?;
        let made: *mut () = self.objects.insert(Some(binding.context), Surface(binding));
        // SAFETY: the API's contract.
        unsafe { put(surface, made.addr() as u64) }
    }

    pub(crate) fn cu_surf_object_destroy(&mut self, surface: CUsurfObject) -> Answer {
        self.destroy_object::<Surface, _>(handle(surface)).map(drop)
    }

    pub(crate) unsafe fn cu_surf_object_get_resource_desc(
        &mut self,
        resource: *mut CUDA_RESOURCE_DESC,
        surface: CUsurfObject,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe {
            put(
                resource,
                self.object::<Surface, _>(handle(surface))?.0.resource,
            )
        }
    }
}

/// # Textures and surfaces
impl Launch<'_, '_> {
    /// The stored texel at x, y and z (or layer) of a level, as the texture's view numbers them.
    /// It is not filtered or converted, and must lie within the texture.
    pub fn read_texture<T: Pod>(
        &mut self,
        texture: CUtexObject,
        level: u32,
        [x, y, z]: [usize; 3],
    ) -> Result<T, Fault> {
        let texture = self
            .run
            .state
            .object::<Texture, _>(handle(texture))
            .map_err(|_| Fault::TRAP)?;
        let (binding, view) = (texture.binding.clone(), texture.view.unwrap_or_default());
        let at = [x, y, z + view.firstLayer as usize];
        self.texel(binding, level + view.firstMipmapLevel, at, None)
            .map_err(|_| Fault::TRAP)
    }

    /// The texel of a surface at x, y and z (or layer). Here x counts texels.
    pub fn read_surface<T: Pod>(
        &mut self,
        surface: CUsurfObject,
        at: [usize; 3],
    ) -> Result<T, Fault> {
        self.surface_texel(surface, at, None)
            .map_err(|_| Fault::TRAP)
    }

    /// Writes the texel of a surface at x, y and z (or layer). Here x counts texels.
    pub fn write_surface<T: Pod>(
        &mut self,
        surface: CUsurfObject,
        at: [usize; 3],
        value: T,
    ) -> Result<(), Fault> {
        self.surface_texel(surface, at, Some(value))
            .map(drop)
            .map_err(|_| Fault::TRAP)
    }

    fn surface_texel<T: Pod>(
        &mut self,
        surface: CUsurfObject,
        at: [usize; 3],
        new: Option<T>,
    ) -> Answer<T> {
        let binding = self
            .run
            .state
            .object::<Surface, _>(handle(surface))?
            .0
            .clone();
        self.texel(binding, 0, at, new)
    }

    /// Writes `new`, or reads.
    fn texel<T: Pod>(
        &mut self,
        binding: Binding,
        level: u32,
        [x, y, z]: [usize; 3],
        new: Option<T>,
    ) -> Answer<T> {
        if binding.context != self.run.context {
            let message = "a kernel uses a texture or surface of another context";
            return Err(self
                .run
                .state
                .violation(ViolationKind::WrongContext, message));
        }
        let size = match &binding.memory {
            Memory::Rows { size, .. } => *size,
            Memory::Levels(levels) => match levels.get(level as usize) {
                Some(&array) => format::geometry(&self.run.state.array(array)?.descriptor)?.1,
                None => [0; 3],
            },
        };
        let at = [x * size_of::<T>(), y, z];
        if at[0] + size_of::<T>() > size[0] || y >= size[1] || z >= size[2] {
            let message = format!(
                "a kernel uses texel {:?} of level {level}, which does not exist",
                [x, y, z]
            );
            return Err(self
                .run
                .state
                .violation(ViolationKind::OutOfBounds, message));
        }
        let access = if new.is_some() {
            Access::Write
        } else {
            Access::Read
        };
        let mut value = new.unwrap_or_else(T::zeroed);
        let bytes = bytemuck::bytes_of_mut(&mut value);
        match binding.memory {
            Memory::Levels(levels) => {
                self.run
                    .exchange_array(levels[level as usize], at, bytes, access)
            }
            Memory::Rows { start, pitch, .. } => {
                self.run
                    .exchange_linear(start + (y * pitch + at[0]) as u64, bytes, access)
            }
        }?;
        Ok(value)
    }
}
