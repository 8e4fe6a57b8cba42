//! The memory that a texture is made over.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::{CUDA_RESOURCE_DESC, CUDA_RESOURCE_VIEW_DESC, CUresourcetype};

use super::{Filter, Sampler, TextureFlags, TextureView};
use crate::array::{Array, ArrayDescriptor, Format, MipmappedArray, Storage};
use crate::base::error::{Error, Result};
use crate::device::attribute;
use crate::engine::resource::Resource;
use crate::memory::BufferRef;
use crate::region::{Place, Region};

/// The memory that a [`Texture`](super::Texture) reads. An `&Array` or `&MipmappedArray` converts
/// to it.
#[derive(Clone, Copy)]
pub struct TextureSource<'a> {
    pub(super) memory: &'a Arc<Resource>,
    pub(super) raw: CUDA_RESOURCE_DESC,
    /// As kernels see it.
    format: Format,
    pub(super) view: Option<CUDA_RESOURCE_VIEW_DESC>,
    /// With its number of levels.
    array: Option<(&'a Storage, ArrayDescriptor, u32)>,
}

impl<'a> TextureSource<'a> {
    /// A buffer, which kernels read by index with `tex1Dfetch`.
    ///
    /// # Errors
    /// [`Error::TypeMismatch`] unless `T` has the format's size; [`Error::InvalidArgument`] if the
    /// buffer is empty, or its start is not a multiple of [`attribute::TEXTURE_ALIGNMENT`].
    pub fn buffer<T: Pod>(buffer: &'a BufferRef<T>, format: Format) -> Result<Self> {
        let mut source = Self::linear::<T>(
            buffer.span.resource(),
            buffer.as_raw(),
            buffer.is_empty(),
            format,
        )?;
        source.raw.resType = CUresourcetype::CU_RESOURCE_TYPE_LINEAR;
        source.raw.res.linear.devPtr = buffer.as_raw();
        source.raw.res.linear.format = format.as_raw();
        source.raw.res.linear.numChannels = format.channels();
        source.raw.res.linear.sizeInBytes = buffer.bytes();
        Ok(source)
    }

    /// Rows in a buffer, which kernels sample with `tex2D`. All of a
    /// [`PitchedBuffer`](crate::region::PitchedBuffer) is always aligned for it.
    ///
    /// # Errors
    /// Those of [`buffer`](Self::buffer). [`Error::InvalidArgument`] also for a region of a host
    /// slice or an array, a depth above 1, or a pitch that is not a multiple of
    /// [`attribute::TEXTURE_PITCH_ALIGNMENT`].
    pub fn pitched<T: Pod>(region: Region<'a, T>, format: Format) -> Result<Self> {
        let (area, extent) = (region.area, region.extent());
        let (Some(memory), Place::Linear { start, pitch, .. }, ..=1) =
            (area.resource, area.place, extent.depth)
        else {
            return Err(Error::invalid(
                "a pitched texture needs a two-dimensional region of a buffer",
            ));
        };
        let mut source = Self::linear::<T>(memory, start, extent.is_empty(), format)?;
        let step = memory
            .context()
            .device()
            .attribute(attribute::TEXTURE_PITCH_ALIGNMENT)?;
        if !pitch.is_multiple_of(step) {
            return Err(Error::invalid(format!(
                "a texture's pitch must be a multiple of {step} bytes, and {pitch} is not"
            )));
        }
        source.raw.resType = CUresourcetype::CU_RESOURCE_TYPE_PITCH2D;
        source.raw.res.pitch2D.devPtr = start;
        source.raw.res.pitch2D.format = format.as_raw();
        source.raw.res.pitch2D.numChannels = format.channels();
        source.raw.res.pitch2D.width = extent.width;
        source.raw.res.pitch2D.height = extent.height;
        source.raw.res.pitch2D.pitchInBytes = pitch;
        Ok(source)
    }

    /// Reads an array through a view.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for linear memory or a format of another size;
    /// [`Error::OutOfBounds`] for levels or layers that the array lacks.
    pub fn with_view(mut self, view: &TextureView) -> Result<Self> {
        let (_, descriptor, levels) = self
            .array
            .ok_or(Error::invalid("only an array can have a view"))?;
        self.view = Some(view.to_raw(descriptor, levels)?);
        self.format = view.format;
        Ok(self)
    }

    /// Refuses what the driver would take, and then read in another way than was asked for.
    pub(super) fn ensure_suits(&self, sampler: &Sampler) -> Result<()> {
        let is_mipmapped = self.raw.resType == CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
        if is_mipmapped && !sampler.flags.contains(TextureFlags::NORMALIZED_COORDINATES) {
            return Err(Error::invalid(
                "a mipmapped array needs normalized coordinates",
            ));
        }
        let reads_integers = self.format.integer_bits().is_some_and(|bits| {
            bits == 32 || sampler.flags.contains(TextureFlags::READ_AS_INTEGER)
        });
        if reads_integers && [sampler.filter, sampler.level_filter].contains(&Filter::Linear) {
            return Err(Error::invalid(format!(
                "{:?} is read as integers, which cannot be filtered",
                self.format
            )));
        }
        Ok(())
    }

    pub(super) fn ensure_mapped(&self) -> Result<()> {
        self.array
            .map_or(Ok(()), |(storage, ..)| storage.ensure_mapped())
    }

    fn linear<T>(
        memory: &'a Arc<Resource>,
        start: u64,
        is_empty: bool,
        format: Format,
    ) -> Result<Self> {
        if format.element_size() != Some(size_of::<T>()) || format.is_block_compressed() {
            let (expected, found) = (format.name(), type_name::<T>());
            return Err(Error::TypeMismatch { expected, found });
        }
        if is_empty {
            return Err(Error::invalid("a texture cannot be empty"));
        }
        let step = memory
            .context()
            .device()
            .attribute(attribute::TEXTURE_ALIGNMENT)?;
        if !start.is_multiple_of(step as u64) {
            return Err(Error::invalid(format!(
                "a texture must start at a multiple of {step} bytes, and {start:#x} is not one"
            )));
        }
        Ok(Self::over(memory, format))
    }

    fn over(memory: &'a Arc<Resource>, format: Format) -> Self {
        Self {
            memory,
            format,
            raw: CUDA_RESOURCE_DESC::default(),
            view: None,
            array: None,
        }
    }
}

impl<'a> From<&'a Array> for TextureSource<'a> {
    fn from(array: &'a Array) -> Self {
        let mut source = Self::over(&array.storage.resource, array.descriptor().format);
        source.raw.resType = CUresourcetype::CU_RESOURCE_TYPE_ARRAY;
        source.raw.res.array.hArray = array.as_raw();
        source.array = Some((&array.storage, array.descriptor(), 1));
        source
    }
}

impl<'a> From<&'a MipmappedArray> for TextureSource<'a> {
    fn from(array: &'a MipmappedArray) -> Self {
        let mut source = Self::over(&array.storage.resource, array.descriptor().format);
        source.raw.resType = CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
        source.raw.res.mipmap.hMipmappedArray = array.as_raw();
        source.array = Some((&array.storage, array.descriptor(), array.levels()));
        source
    }
}

impl fmt::Debug for TextureSource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TextureSource")
            .field("array", &self.array.map(|(_, descriptor, _)| descriptor))
            .finish_non_exhaustive()
    }
}
