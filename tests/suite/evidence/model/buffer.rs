//! A real buffer beside its model, and the work that can be queued on both.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex};

use cuda_driver::{BufferRef, DeviceBuffer, PinnedBuffer, Result, Stream};
use cuda_tests::kernels::Kernels;
use fastrand::Rng;

/// Shared with the graphs that use the buffer, which may outlive it.
type Model = Arc<Mutex<Vec<u32>>>;

pub(super) struct Buffer {
    pub(super) real: Real,
    pub(super) model: Model,
    /// It shares its allocation with other buffers.
    pub(super) is_part: bool,
}

pub(super) enum Real {
    Device(DeviceBuffer<u32>),
    Pinned(PinnedBuffer<u32>),
}

impl Deref for Real {
    type Target = BufferRef<u32>;

    fn deref(&self) -> &BufferRef<u32> {
        match self {
            Self::Device(buffer) => buffer,
            Self::Pinned(buffer) => buffer,
        }
    }
}

impl DerefMut for Real {
    fn deref_mut(&mut self) -> &mut BufferRef<u32> {
        match self {
            Self::Device(buffer) => buffer,
            Self::Pinned(buffer) => buffer,
        }
    }
}

/// What queued work does to the models.
pub(super) enum Effect {
    Fill(Model, Range<usize>, u32),
    Increment(Model, Range<usize>),
    Copy(Model, Range<usize>, Model, usize),
}

impl Effect {
    pub(super) fn apply(&self) {
        match self {
            Self::Fill(dst, range, value) => dst.lock().unwrap()[range.clone()].fill(*value),
            Self::Increment(dst, range) => {
                dst.lock().unwrap()[range.clone()]
                    .iter_mut()
                    .for_each(|value| *value = value.wrapping_add(1));
            }
            Self::Copy(dst, range, src, from) => {
                dst.lock().unwrap()[range.clone()]
                    .copy_from_slice(&src.lock().unwrap()[*from..][..range.len()]);
            }
        }
    }
}

impl Buffer {
    pub(super) fn new(real: Real, model: Vec<u32>) -> Self {
        let model = Arc::new(Mutex::new(model));
        Self {
            real,
            model,
            is_part: false,
        }
    }

    pub(super) fn is_pinned(&self) -> bool {
        matches!(self.real, Real::Pinned(_))
    }

    /// It is refused while a graph uses the buffer, so no effect refers to the model.
    pub(super) fn split_off(&mut self, rng: &mut Rng) -> Result<Self> {
        let at = rng.usize(..=self.real.len());
        let real = match &mut self.real {
            Real::Device(buffer) => Real::Device(buffer.split_off(at)?),
            Real::Pinned(buffer) => Real::Pinned(buffer.split_off(at)?),
        };
        self.is_part = true;
        let tail = Self::new(real, self.model.lock().unwrap().split_off(at));
        Ok(Self {
            is_part: true,
            ..tail
        })
    }

    /// Goes on with a second handle, and drops the first with its work still queued.
    pub(super) fn change_handle(&mut self) -> Result<()> {
        // A graph would go on using the first.
        if Arc::strong_count(&self.model) == 1 {
            // SAFETY: the first handle is not used again.
            self.real = unsafe {
                match &self.real {
                    Real::Device(buffer) => Real::Device(buffer.second_handle()?),
                    Real::Pinned(buffer) => Real::Pinned(buffer.second_handle()?),
                }
            };
            self.is_part = true;
        }
        Ok(())
    }

    /// A range of at most `most` elements, and often the longest.
    pub(super) fn range(&self, most: usize, rng: &mut Rng) -> Range<usize> {
        let longest = most.min(self.real.len());
        let len = if rng.bool() {
            longest
        } else {
            rng.usize(..=longest)
        };
        let start = rng.usize(..=self.real.len() - len);
        start..start + len
    }

    pub(super) fn fill(&mut self, stream: &Stream, rng: &mut Rng) -> Result<Effect> {
        let (range, value) = (self.range(usize::MAX, rng), rng.u32(..));
        stream.fill(&mut *self.real.slice_mut(range.clone())?, value)?;
        Ok(Effect::Fill(self.model.clone(), range, value))
    }

    pub(super) fn increment(
        &mut self,
        stream: &Stream,
        kernels: &Kernels,
        rng: &mut Rng,
    ) -> Result<Effect> {
        let range = self.range(usize::MAX, rng);
        kernels.increment(stream, &mut self.real.slice_mut(range.clone())?)?;
        Ok(Effect::Increment(self.model.clone(), range))
    }

    pub(super) fn copy_from(
        &mut self,
        src: &Self,
        stream: &Stream,
        rng: &mut Rng,
    ) -> Result<Effect> {
        let range = self.range(src.real.len(), rng);
        let from = rng.usize(..=src.real.len() - range.len());
        stream.copy(
            &mut *self.real.slice_mut(range.clone())?,
            &*src.real.slice(from..from + range.len())?,
        )?;
        Ok(Effect::Copy(
            self.model.clone(),
            range,
            src.model.clone(),
            from,
        ))
    }

    pub(super) fn upload(&mut self, stream: &Stream, rng: &mut Rng) -> Result<()> {
        let range = self.range(usize::MAX, rng);
        let data = cuda_tests::random(range.len(), rng.u64(..));
        if self.is_pinned() && rng.bool() {
            self.real.write()?[range.clone()].copy_from_slice(&data);
        } else {
            stream.copy_from_host(&mut *self.real.slice_mut(range.clone())?, &data)?;
        }
        self.model.lock().unwrap()[range].copy_from_slice(&data);
        Ok(())
    }

    pub(super) fn check(&self, stream: &Stream, rng: &mut Rng) -> Result<()> {
        let found = match self.is_pinned() && rng.bool() {
            true => self.real.read()?.to_vec(),
            false => stream.to_vec(&self.real)?,
        };
        cuda_tests::assert_same(&found, &self.model.lock().unwrap());
        Ok(())
    }
}
