//! The description of a frame, and the planes that follow from it.

use cuda_sys::{CUeglFrame, CUeglFrameType};

use super::ColorFormat;
use crate::array::Format;
use crate::base::error::{Error, Result};

/// How the planes of a frame lie in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FrameStorage {
    /// Each plane is an [`Array`](crate::array::Array).
    #[default]
    Array,
    /// Each plane is a sequence of rows in linear memory.
    Pitched,
}

/// The size and format of a [`Frame`](super::Frame).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FrameFormat {
    /// The width of the first plane, in texels.
    pub width: usize,
    /// The height of the first plane, in texels.
    pub height: usize,
    /// What the planes mean.
    pub color: ColorFormat,
    /// The format of a texel of the first plane. The other planes have channels of the same type.
    pub texel: Format,
    /// How the planes lie in memory.
    pub storage: FrameStorage,
}

/// The size and format of one plane.
#[derive(Clone, Copy)]
pub(super) struct PlaneShape {
    pub(super) size: [usize; 2],
    pub(super) texel: Format,
    /// In bytes, if the frame is pitched.
    pub(super) pitch: usize,
}

impl FrameFormat {
    /// The format of a frame whose planes are arrays.
    pub const fn new([width, height]: [usize; 2], color: ColorFormat, texel: Format) -> Self {
        Self {
            width,
            height,
            color,
            texel,
            storage: FrameStorage::Array,
        }
    }

    /// Sets the storage.
    #[must_use]
    pub const fn with_storage(mut self, storage: FrameStorage) -> Self {
        self.storage = storage;
        self
    }

    /// A frame states the pitch of its first plane alone; the others are in proportion.
    pub(super) fn planes(self, pitch: usize) -> Vec<PlaneShape> {
        let (size, texel) = ([self.width, self.height], self.texel);
        let mut planes = vec![PlaneShape { size, texel, pitch }];
        if let Some(chroma) = self.color.chroma() {
            let (channels, [x, y]) = (2 / chroma.planes, chroma.step);
            let shape = PlaneShape {
                size: [self.width / x, self.height / y],
                texel: Format::from_raw(texel.as_raw(), channels as u32),
                pitch: pitch / x * channels,
            };
            planes.resize(1 + chroma.planes, shape);
        }
        planes
    }

    pub(super) fn from_raw(raw: &CUeglFrame) -> Result<Self> {
        let storage = match raw.frameType {
            CUeglFrameType::CU_EGL_FRAME_TYPE_ARRAY => FrameStorage::Array,
            CUeglFrameType::CU_EGL_FRAME_TYPE_PITCH => FrameStorage::Pitched,
            other => return Err(Error::unsupported(format!("EGL frame type {}", other.0))),
        };
        let size = [raw.width as usize, raw.height as usize];
        let texel = Format::from_raw(raw.cuFormat, raw.numChannels);
        Ok(Self::new(size, ColorFormat::from_raw(raw.eglColorFormat), texel).with_storage(storage))
    }

    /// A frame of this format that has no planes yet.
    pub(super) fn to_raw(self) -> Result<CUeglFrame> {
        /// Divides into a pitch that suits textures, also for a chroma plane of half the width.
        const PITCH_ALIGNMENT: usize = 512;

        let refusal = |rule: &str| Error::invalid(format!("{rule}, unlike {self:?}"));
        let plain = self
            .texel
            .element_size()
            .filter(|_| !self.texel.is_block_compressed());
        let texel_size = plain.ok_or_else(|| refusal("a frame has texels of a plain format"))?;
        let [x, y] = self.color.chroma().map_or([1, 1], |chroma| chroma.step);
        if !self.width.is_multiple_of(x) || !self.height.is_multiple_of(y) {
            return Err(refusal("a dimension whose chroma is halved is even"));
        }
        if self.color.chroma().is_some() && self.texel.channels() != 1 {
            return Err(refusal("a luma plane has one channel"));
        }
        let dimension = |size: usize| match i32::try_from(size) {
            Ok(size @ 1..) => Ok(size.cast_unsigned()),
            _ => Err(refusal(
                "a frame's dimensions and pitch lie between 1 and 2³¹",
            )),
        };
        let (width, height) = (dimension(self.width)?, dimension(self.height)?);
        let (frame_type, pitch) = match self.storage {
            FrameStorage::Array => (CUeglFrameType::CU_EGL_FRAME_TYPE_ARRAY, 0),
            FrameStorage::Pitched => (
                CUeglFrameType::CU_EGL_FRAME_TYPE_PITCH,
                dimension((self.width * texel_size).next_multiple_of(PITCH_ALIGNMENT))?,
            ),
        };
        Ok(CUeglFrame {
            width,
            height,
            depth: 1,
            pitch,
            planeCount: self.planes(0).len() as u32,
            numChannels: self.texel.channels(),
            frameType: frame_type,
            eglColorFormat: self.color.as_raw(),
            cuFormat: self.texel.as_raw(),
            ..Default::default()
        })
    }
}
