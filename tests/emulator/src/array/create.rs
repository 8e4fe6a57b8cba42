//! Making, describing and destroying arrays.

use std::ffi::c_uint;

use cuda_sys::{
    CUDA_ARRAY_DESCRIPTOR, CUDA_ARRAY3D_DESCRIPTOR, CUarray, CUdeviceptr, CUmipmappedArray,
};

use super::format::{self, Packing};
use super::sparse::Tiles;
use crate::ViolationKind;
use crate::context::ContextId;
use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, put};

#[derive(Clone)]
pub(super) struct Array {
    pub(super) descriptor: CUDA_ARRAY3D_DESCRIPTOR,
    pub(super) context: ContextId,
    /// A level or a plane, which ends with its parent.
    pub(super) is_part: bool,
    pub(super) texels: Texels,
}

#[derive(Clone)]
pub(super) enum Texels {
    /// Packed, in a block whose address the caller never learns.
    Block(CUdeviceptr),
    Planes([CUarray; 2]),
    Tiled {
        tiles: Tiles,
        level: u32,
    },
}

#[derive(Clone)]
pub(super) struct Mipmap {
    pub(super) levels: Vec<CUarray>,
}

impl Object for Array {
    const WHAT: &'static str = "array";
}

impl Object for Mipmap {
    const WHAT: &'static str = "mipmapped array";
}

impl State {
    pub(super) fn array(&mut self, handle: CUarray) -> Answer<Array> {
        self.object::<Array, _>(handle).cloned()
    }

    fn add_array(
        &mut self,
        descriptor: CUDA_ARRAY3D_DESCRIPTOR,
        tiled: Option<Texels>,
        is_part: bool,
    ) -> Answer<CUarray> {
        let (context, device) = (self.current()?, self.current_device()?);
        let texels = match (
            tiled,
            format::packing(descriptor.Format, descriptor.NumChannels)?,
        ) {
            (Some(tiled), _) => tiled,
            (
                None,
                Packing::Planar {
                    channel,
                    chroma_step,
                },
            ) => {
                let luma = CUDA_ARRAY3D_DESCRIPTOR {
                    Format: channel,
                    NumChannels: 1,
                    ..descriptor
                };
                let (width, height) = (luma.Width / 2, luma.Height / chroma_step);
                let chroma = CUDA_ARRAY3D_DESCRIPTOR {
                    Width: width,
                    Height: height,
                    NumChannels: 2,
                    ..luma
                };
                Texels::Planes([
                    self.add_array(luma, None, true)?,
                    self.add_array(chroma, None, true)?,
                ])
            }
            (None, Packing::Elements { .. }) => {
                let bytes = format::geometry(&descriptor)?.1.iter().product();
                Texels::Block(self.allocate_on_device(context, device, bytes)?.start)
            }
        };
        let array = Array {
            descriptor,
            context,
            is_part,
            texels,
        };
        Ok(self.objects.insert(Some(context), array))
    }

    /// An array of the current context. With `is_part`, the caller may not destroy it.
    pub(crate) fn create_array(
        &mut self,
        descriptor: CUDA_ARRAY3D_DESCRIPTOR,
        is_part: bool,
    ) -> Answer<CUarray> {
        format::check(&descriptor)?;
        let tiled = Tiles::new(descriptor, 1)?.map(|tiles| Texels::Tiled { tiles, level: 0 });
        self.add_array(descriptor, tiled, is_part)
    }

    pub(crate) fn create_mipmapped_array(
        &mut self,
        descriptor: CUDA_ARRAY3D_DESCRIPTOR,
        count: u32,
    ) -> Answer<CUmipmappedArray> {
        format::check(&descriptor)?;
        let depth = if format::is_volume(&descriptor) {
            descriptor.Depth
        } else {
            0
        };
        let count = count.clamp(
            1,
            1 + descriptor.Width.max(descriptor.Height).max(depth).ilog2(),
        );
        let (context, tiles) = (self.current()?, Tiles::new(descriptor, count)?);
        let mut levels = Vec::new();
        for level in 0..count {
            let tiled = tiles.clone().map(|tiles| Texels::Tiled { tiles, level });
            match self.add_array(format::level_of(descriptor, level), tiled, true) {
                Ok(array) => levels.push(array),
                Err(status) => {
                    levels
                        .into_iter()
                        .try_for_each(|level| self.remove_array(level))?;
                    return Err(status);
                }
            }
        }
        Ok(self.objects.insert(Some(context), Mipmap { levels }))
    }

    /// Without waiting for the work on it.
    pub(crate) fn remove_array(&mut self, handle: CUarray) -> Answer {
        match self.destroy_object::<Array, _>(handle)?.texels {
            Texels::Block(address) => drop(self.space.remove(address)),
            Texels::Planes(planes) => planes
                .into_iter()
                .try_for_each(|plane| self.remove_array(plane))?,
            Texels::Tiled { .. } => {}
        }
        Ok(())
    }

    /// Without waiting for the work on it.
    pub(crate) fn remove_mipmapped_array(&mut self, handle: CUmipmappedArray) -> Answer {
        let Mipmap { levels } = self.destroy_object(handle)?;
        levels
            .into_iter()
            .try_for_each(|level| self.remove_array(level))
    }
}

impl Call {
    pub(crate) unsafe fn cu_array_create(
        &mut self,
        array: *mut CUarray,
        descriptor: *const CUDA_ARRAY_DESCRIPTOR,
    ) -> Answer {
        // SAFETY: the API's contract.
        let flat = unsafe { descriptor.as_ref() }.ok_or(INVALID_VALUE)?;
        let full = CUDA_ARRAY3D_DESCRIPTOR {
            Width: flat.Width,
            Height: flat.Height,
            Depth: 0,
            Format: flat.Format,
            NumChannels: flat.NumChannels,
            Flags: 0,
        };
        // SAFETY: the API's contract.
        unsafe { self.cu_array_3d_create(array, &full) }
    }

    pub(crate) unsafe fn cu_array_3d_create(
        &mut self,
        array: *mut CUarray,
        descriptor: *const CUDA_ARRAY3D_DESCRIPTOR,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe {
            put(
                array,
                self.create_array(*descriptor.as_ref().ok_or(INVALID_VALUE)?, false)?,
            )
        }
    }

    pub(crate) fn cu_array_destroy(&mut self, handle: CUarray) -> Answer {
        let array = self.array(handle)?;
        if array.is_part {
            return Err(self.violation(
                ViolationKind::Misuse,
                "an array that is part of another resource was destroyed",
            ));
        }
        self.synchronize_context(array.context)?;
        self.remove_array(handle)
    }

    pub(crate) unsafe fn cu_array_get_descriptor(
        &mut self,
        descriptor: *mut CUDA_ARRAY_DESCRIPTOR,
        array: CUarray,
    ) -> Answer {
        let full = self.array(array)?.descriptor;
        ensure(full.Depth == 0, INVALID_VALUE)?;
        let flat = CUDA_ARRAY_DESCRIPTOR {
            Width: full.Width,
            Height: full.Height,
            Format: full.Format,
            NumChannels: full.NumChannels,
        };
        // SAFETY: the API's contract.
        unsafe { put(descriptor, flat) }
    }

    pub(crate) unsafe fn cu_array_3d_get_descriptor(
        &mut self,
        descriptor: *mut CUDA_ARRAY3D_DESCRIPTOR,
        array: CUarray,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(descriptor, self.array(array)?.descriptor) }
    }

    pub(crate) unsafe fn cu_array_get_plane(
        &mut self,
        plane: *mut CUarray,
        array: CUarray,
        index: c_uint,
    ) -> Answer {
        let Texels::Planes(planes) = self.array(array)?.texels else {
            return Err(INVALID_VALUE);
        };
        // SAFETY: the API's contract.
        unsafe { put(plane, *planes.get(index as usize).ok_or(INVALID_VALUE)?) }
    }

    pub(crate) unsafe fn cu_mipmapped_array_create(
        &mut self,
        array: *mut CUmipmappedArray,
        descriptor: *const CUDA_ARRAY3D_DESCRIPTOR,
        levels: c_uint,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe {
            let descriptor = *descriptor.as_ref().ok_or(INVALID_VALUE)?;
            put(array, self.create_mipmapped_array(descriptor, levels)?)
        }
    }

    pub(crate) fn cu_mipmapped_array_destroy(&mut self, handle: CUmipmappedArray) -> Answer {
        let first = self.object::<Mipmap, _>(handle)?.levels[0];
        let context = self.array(first)?.context;
        self.synchronize_context(context)?;
        self.remove_mipmapped_array(handle)
    }

    pub(crate) unsafe fn cu_mipmapped_array_get_level(
        &mut self,
        level: *mut CUarray,
        array: CUmipmappedArray,
        index: c_uint,
    ) -> Answer {
        let levels = &self.object::<Mipmap, _>(array)?.levels;
        // SAFETY: the API's contract.
        unsafe { put(level, *levels.get(index as usize).ok_or(INVALID_VALUE)?) }
    }
}
