//! One write or wait, alone or as part of a batch.

use std::sync::Arc;

use cuda_sys::{
    CUdeviceptr, CUstream, CUstreamBatchMemOpParams, CUstreamBatchMemOpType as Type,
    CUstreamWaitValue_flags, Export,
};

use super::{Condition, Signal, Word};
use crate::base::call::available;
use crate::base::error::{Error, Result};
use crate::engine::order::{Access, Usage};
use crate::engine::resource::{MemoryKind, Resource};
use crate::engine::stream::Stream;
use crate::memory::BufferRef;

pub(super) struct Operation<'a> {
    pub(super) resource: &'a Arc<Resource>,
    pub(super) access: Access,
    address: CUdeviceptr,
    is_wide: bool,
    value: u64,
    /// `None` for a write.
    comparison: Option<CUstreamWaitValue_flags>,
}

impl<'a> Operation<'a> {
    /// Every use of a signal counts as a read: that keeps it alive, and orders no streams.
    pub(super) fn signal<T: Word>(signal: &'a Signal<T>, value: T) -> Self {
        Self::new(signal.resource(), signal.as_raw(), value)
    }

    pub(super) fn wait_signal<T: Word>(signal: &'a Signal<T>, condition: Condition<T>) -> Self {
        Self::wait(signal.resource(), signal.as_raw(), condition)
    }

    pub(super) fn write_value<T: Word>(
        dst: &'a mut BufferRef<T>,
        index: usize,
        value: T,
    ) -> Result<Self> {
        let address = address_of(dst, index)?;
        Ok(Self {
            access: Access::Write,
            ..Self::new(dst.span.resource(), address, value)
        })
    }

    pub(super) fn wait_value<T: Word>(
        src: &'a BufferRef<T>,
        index: usize,
        condition: Condition<T>,
    ) -> Result<Self> {
        let address = address_of(src, index)?;
        Ok(Self::wait(src.span.resource(), address, condition))
    }

    fn new<T: Word>(resource: &'a Arc<Resource>, address: CUdeviceptr, value: T) -> Self {
        Self {
            resource,
            access: Access::Read,
            address,
            is_wide: size_of::<T>() == 8,
            value: value.into(),
            comparison: None,
        }
    }

    fn wait<T: Word>(
        resource: &'a Arc<Resource>,
        address: CUdeviceptr,
        condition: Condition<T>,
    ) -> Self {
        let (comparison, value) = condition.to_raw();
        Self {
            comparison: Some(comparison),
            ..Self::new(resource, address, value)
        }
    }

    pub(super) fn submit(self, stream: &Stream) -> Result<()> {
        self.resource.ensure_reachable(stream.context())?;
        let usages = &mut [Usage::new(self.resource, self.access)];
        // SAFETY: the word is aligned and lies in the allocation, which the submission keeps.
        stream.submit(usages, |stream| unsafe { self.enqueue(stream) })
    }

    /// # Safety
    /// The submission that gave `stream` lists the operation's word.
    unsafe fn enqueue(&self, stream: CUstream) -> Result<()> {
        let flags = self.comparison.map_or(0, |comparison| comparison.0);
        macro_rules! either {
            ($current:ident, $older:ident, $value:expr) => {
                if available(Export::$current) {
                    call!($current(stream, self.address, $value, flags))
                } else {
                    call!($older(stream, self.address, $value, flags))
                }
            };
        }
        let (wide, narrow) = (self.value, self.value as u32);
        // SAFETY: the caller vouches for the stream and the word.
        unsafe {
            match (self.comparison.is_some(), self.is_wide) {
                (true, true) => either!(cu_stream_wait_value_64, cu_stream_wait_value_64_v1, wide),
                (true, false) => {
                    either!(cu_stream_wait_value_32, cu_stream_wait_value_32_v1, narrow)
                }
                (false, true) => {
                    either!(cu_stream_write_value_64, cu_stream_write_value_64_v1, wide)
                }
                (false, false) => {
                    either!(
                        cu_stream_write_value_32,
                        cu_stream_write_value_32_v1,
                        narrow
                    )
                }
            }
        }
    }

    pub(super) fn to_raw(&self) -> CUstreamBatchMemOpParams {
        let mut raw = CUstreamBatchMemOpParams::default();
        // Waits and writes have one layout, and a narrow value is the low half of a wide one.
        raw.waitValue.operation = match (self.comparison.is_some(), self.is_wide) {
            (true, true) => Type::CU_STREAM_MEM_OP_WAIT_VALUE_64,
            (true, false) => Type::CU_STREAM_MEM_OP_WAIT_VALUE_32,
            (false, true) => Type::CU_STREAM_MEM_OP_WRITE_VALUE_64,
            (false, false) => Type::CU_STREAM_MEM_OP_WRITE_VALUE_32,
        };
        raw.waitValue.address = self.address;
        raw.waitValue.__bindgen_anon_1.value64 = self.value;
        raw.waitValue.flags = self.comparison.map_or(0, |comparison| comparison.0);
        raw
    }
}

/// The driver refuses words of managed and of pooled memory.
pub(super) fn takes_words<T>(buffer: &BufferRef<T>) -> bool {
    !buffer.span.resource().is_pooled() && buffer.kind() != MemoryKind::Managed
}

fn address_of<T>(buffer: &BufferRef<T>, index: usize) -> Result<CUdeviceptr> {
    let address = buffer.slice(index..=index)?.as_raw();
    if !takes_words(buffer) {
        return Err(Error::invalid(
            "a wait or a batch cannot use pooled or managed memory; use a `Signal`, pinned memory or `AllocOptions::exportable`",
        ));
    }
    Ok(address)
}
