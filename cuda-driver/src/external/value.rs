//! What a semaphore is signalled with or waited for, and its form for the driver.

use std::time::Duration;

use cuda_sys::{
    CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS, CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS, CUexternalSemaphore,
};

use super::ExternalSemaphore;
use super::handle::Family;
use crate::base::error::{Error, Result};
use crate::engine::order::{Access, Usage};

/// The value with which an [`ExternalSemaphore`] is signalled or waited for. Each kind of semaphore
/// takes one of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SemaphoreValue {
    /// For a binary semaphore: a signal sets it, and a wait clears it.
    Binary,
    /// For a timeline semaphore or a Direct3D fence: a signal sets the counter to this, and a wait
    /// ends once it is at least this.
    Counter(u64),
    /// For a keyed mutex: a signal releases it, and a wait acquires it.
    Key {
        /// The key of the release.
        key: u64,
        /// How long a wait lasts at most, rounded up to milliseconds. A signal ignores it.
        timeout: Option<Duration>,
    },
    /// For an NvSciSync object: a signal fills in the fence, and a wait reads it.
    #[cfg(feature = "nvsci")]
    NvSciFence(super::NvSciFence),
}

impl SemaphoreValue {
    fn family(self) -> Family {
        match self {
            Self::Binary => Family::Binary,
            Self::Counter(_) => Family::Counter,
            Self::Key { .. } => Family::Key,
            #[cfg(feature = "nvsci")]
            Self::NvSciFence(_) => Family::NvSciFence,
        }
    }

    fn to_signal(self) -> CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS {
        let mut raw = CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS::default();
        match self {
            Self::Binary => {}
            Self::Counter(value) => raw.params.fence.value = value,
            Self::Key { key, .. } => raw.params.keyedMutex.key = key,
            #[cfg(feature = "nvsci")]
            Self::NvSciFence(fence) => {
                raw.params.nvSciSync.fence = fence.raw.get();
                raw.flags =
                    fence.flag(cuda_sys::CUDA_EXTERNAL_SEMAPHORE_SIGNAL_SKIP_NVSCIBUF_MEMSYNC);
            }
        }
        raw
    }

    fn to_wait(self) -> CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS {
        let mut raw = CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS::default();
        match self {
            Self::Binary => {}
            Self::Counter(value) => raw.params.fence.value = value,
            Self::Key { key, timeout } => {
                // The largest value means for ever.
                let ms = timeout.and_then(|t| t.as_nanos().div_ceil(1_000_000).try_into().ok());
                raw.params.keyedMutex.key = key;
                raw.params.keyedMutex.timeoutMs = ms.unwrap_or(u32::MAX);
            }
            #[cfg(feature = "nvsci")]
            Self::NvSciFence(fence) => {
                raw.params.nvSciSync.fence = fence.raw.get();
                raw.flags =
                    fence.flag(cuda_sys::CUDA_EXTERNAL_SEMAPHORE_WAIT_SKIP_NVSCIBUF_MEMSYNC);
            }
        }
        raw
    }
}

type Operations<'a> = &'a [(&'a ExternalSemaphore, SemaphoreValue)];

/// Checked signals or waits, as the lists that a stream or a graph node takes.
pub(crate) struct Batch<'a, P> {
    operations: Operations<'a>,
    pub(crate) semaphores: Vec<CUexternalSemaphore>,
    pub(crate) params: Vec<P>,
    pub(crate) count: u32,
}

impl<'a> Batch<'a, CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS> {
    pub(crate) fn signals(operations: Operations<'a>) -> Result<Self> {
        Self::new(operations, SemaphoreValue::to_signal)
    }
}

impl<'a> Batch<'a, CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS> {
    pub(crate) fn waits(operations: Operations<'a>) -> Result<Self> {
        Self::new(operations, SemaphoreValue::to_wait)
    }
}

impl<'a, P> Batch<'a, P> {
    fn new(operations: Operations<'a>, to_raw: fn(SemaphoreValue) -> P) -> Result<Self> {
        for (index, (semaphore, value)) in operations.iter().enumerate() {
            if let Some(family) = semaphore.family.filter(|&family| family != value.family()) {
                return Err(Error::invalid(format!(
                    "semaphore {index} takes `SemaphoreValue::{family:?}`, not {value:?}"
                )));
            }
        }
        let count = u32::try_from(operations.len());
        Ok(Self {
            operations,
            semaphores: operations.iter().map(|(it, _)| it.as_raw()).collect(),
            params: operations.iter().map(|&(_, value)| to_raw(value)).collect(),
            count: count.map_err(|_| Error::invalid("too many semaphores for one call"))?,
        })
    }

    /// Reads, so that a signal on one stream is not ordered after a wait on another.
    pub(crate) fn usages(&self) -> Vec<Usage<'a>> {
        let semaphores = self.operations.iter().map(|(semaphore, _)| semaphore);
        semaphores
            .map(|semaphore| Usage::new(&semaphore.resource, Access::Read))
            .collect()
    }
}
