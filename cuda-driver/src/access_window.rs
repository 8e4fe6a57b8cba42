//! Hints that keep a range of memory in the L2 cache.

use std::ops::Range;
use std::ptr;

use cuda_sys::{CUaccessPolicyWindow, CUaccessProperty, CUdeviceptr, CUstreamAttrID as Id};

use crate::base::error::{Error, Result};
use crate::device::{Device, attribute};
use crate::engine::stream::Stream;
use crate::memory::BufferRef;

raw_enum! {
    /// How long the L2 cache keeps what an access brought in.
    pub enum Persistence: CUaccessProperty {
        /// As long as anything else.
        Normal = CU_ACCESS_PROPERTY_NORMAL,
        /// It is evicted first.
        Streaming = CU_ACCESS_PROPERTY_STREAMING,
        /// It is evicted last, within [`Limit::PersistingL2CacheSize`](crate::Limit).
        Persisting = CU_ACCESS_PROPERTY_PERSISTING,
    }
}

/// A range of addresses whose accesses the L2 cache treats specially, from compute capability 8.0.
///
/// It is only a hint about addresses, so it neither borrows the buffer nor keeps it alive.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct AccessWindow {
    start: CUdeviceptr,
    bytes: usize,
    hit_ratio: f32,
    hit: Persistence,
    miss: Persistence,
}

impl AccessWindow {
    /// Treats every access to `buffer` as `persistence`.
    pub fn new<T>(buffer: &BufferRef<T>, persistence: Persistence) -> Self {
        Self {
            start: buffer.as_raw(),
            bytes: buffer.bytes(),
            hit_ratio: 1.0,
            hit: persistence,
            miss: Persistence::Normal,
        }
    }

    /// Applies the window's persistence to only this share of the range, from 0 to 1. The remainder
    /// is treated as `rest`, which cannot be `Persisting`. Use it for a range that is larger than
    /// the cache.
    pub fn partly(self, share: f32, rest: Persistence) -> Self {
        Self {
            hit_ratio: share,
            miss: rest,
            ..self
        }
    }

    /// The addresses that it covers.
    pub fn addresses(&self) -> Range<CUdeviceptr> {
        self.start..self.start.saturating_add(self.bytes as u64)
    }

    /// The share of the range that gets its [`persistence`](Self::persistence).
    pub fn share(&self) -> f32 {
        self.hit_ratio
    }

    /// How that share is treated.
    pub fn persistence(&self) -> Persistence {
        self.hit
    }

    /// How the rest is treated.
    pub fn rest(&self) -> Persistence {
        self.miss
    }

    pub(crate) fn to_raw(self, device: Device) -> Result<CUaccessPolicyWindow> {
        let (share, bytes) = (self.hit_ratio, self.bytes);
        if !(0.0..=1.0).contains(&share) {
            let reason = format!("an access window's share is {share}, not between 0 and 1");
            return Err(Error::invalid(reason));
        }
        if self.miss == Persistence::Persisting {
            let reason = "the rest of an access window cannot be persisting";
            return Err(Error::invalid(reason));
        }
        match device.attribute(attribute::MAX_ACCESS_POLICY_WINDOW_SIZE)? {
            0 => Err(Error::unsupported("an access window")),
            most if bytes > most => Err(Error::invalid(format!(
                "an access window of {bytes} bytes exceeds the device's {most}"
            ))),
            _ => Ok(CUaccessPolicyWindow {
                base_ptr: ptr::without_provenance_mut(self.start as usize),
                num_bytes: bytes,
                hitRatio: share,
                hitProp: self.hit.to_raw(),
                missProp: self.miss.to_raw(),
            }),
        }
    }

    /// `None` for the empty window, which is how the driver says that there is none.
    pub(crate) fn from_raw(raw: CUaccessPolicyWindow) -> Result<Option<Self>> {
        if raw.num_bytes == 0 {
            return Ok(None);
        }
        Ok(Some(Self {
            start: raw.base_ptr.addr() as u64,
            bytes: raw.num_bytes,
            hit_ratio: raw.hitRatio,
            hit: Persistence::from_raw(raw.hitProp)?,
            miss: Persistence::from_raw(raw.missProp)?,
        }))
    }
}

/// # Hints for the L2 cache
impl Stream {
    /// The cache hint for its kernels.
    #[doc(alias = "cuStreamGetAttribute")]
    pub fn access_window(&self) -> Result<Option<AccessWindow>> {
        let value = self.setting(Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW)?;
        // SAFETY: the member of that attribute.
        AccessWindow::from_raw(unsafe { value.accessPolicyWindow })
    }

    /// Sets or removes the cache hint for its later kernels.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// use cuda_driver::{AccessWindow, Device, Limit, Persistence, Stream};
    ///
    /// let context = Device::new(0)?.primary_context()?;
    /// let stream = Stream::new(&context)?;
    /// let table = stream.alloc_zeroed::<f32>(1 << 18)?;
    /// context.set_limit(Limit::PersistingL2CacheSize, table.bytes())?;
    /// stream.set_access_window(Some(AccessWindow::new(&table, Persistence::Persisting)))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a window that breaks its rules or exceeds
    /// [`MAX_ACCESS_POLICY_WINDOW_SIZE`](crate::attribute::MAX_ACCESS_POLICY_WINDOW_SIZE);
    /// [`Error::Unsupported`] before compute capability 8.0.
    #[doc(alias = "cuStreamSetAttribute")]
    pub fn set_access_window(&self, window: Option<AccessWindow>) -> Result<()> {
        let window = window.map(|window| window.to_raw(self.device()));
        let window = window.transpose()?.unwrap_or_default();
        self.change_setting(Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, |value| {
            value.accessPolicyWindow = window;
        })
    }
}
