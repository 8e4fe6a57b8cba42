//! Stream memory operations.

use std::ffi::c_uint;
use std::slice;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use cuda_sys::{
    CUdeviceptr, CUstream, CUstreamBatchMemOpParams, CUstreamBatchMemOpType as Type,
    CUstreamWaitValue_flags as Comparison,
};

use crate::memory::{Access, Kind};
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure};

struct Operation {
    address: CUdeviceptr,
    bytes: usize,
    value: u64,
    /// `None` for a write.
    comparison: Option<Comparison>,
}

/// Writes and waits, in order.
struct MemOps(Vec<Operation>);

impl Operation {
    fn write<T: Into<u64>>(address: CUdeviceptr, value: T) -> Self {
        Self {
            address,
            bytes: size_of::<T>(),
            value: value.into(),
            comparison: None,
        }
    }

    fn wait<T: Into<u64>>(address: CUdeviceptr, value: T, flags: c_uint) -> Self {
        Self {
            comparison: Some(Comparison(flags)),
            ..Self::write(address, value)
        }
    }

    /// `None` for a barrier or a flush, which change nothing here.
    fn from_raw(raw: &CUstreamBatchMemOpParams) -> Answer<Option<Self>> {
        // SAFETY: the union is plain data, and waits and writes have one layout.
        let (raw, narrow, wide) = unsafe {
            let value = raw.waitValue.__bindgen_anon_1;
            (raw.waitValue, value.value, value.value64)
        };
        Ok(Some(match raw.operation {
            Type::CU_STREAM_MEM_OP_WRITE_VALUE_32 => Self::write(raw.address, narrow),
            Type::CU_STREAM_MEM_OP_WRITE_VALUE_64 => Self::write(raw.address, wide),
            Type::CU_STREAM_MEM_OP_WAIT_VALUE_32 => Self::wait(raw.address, narrow, raw.flags),
            Type::CU_STREAM_MEM_OP_WAIT_VALUE_64 => Self::wait(raw.address, wide, raw.flags),
            Type::CU_STREAM_MEM_OP_BARRIER | Type::CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES => {
                return Ok(None);
            }
            _ => return Err(NOT_SUPPORTED),
        }))
    }

    /// False if it is a wait that goes on.
    fn run(&self, run: &mut Run<'_>) -> Answer<bool> {
        // These operations are atomic, so they race only with plain writes, as reads do.
        let host = run.access(self.address, self.bytes, Access::Read)?;
        let new = self.comparison.is_none().then_some(self.value);
        // SAFETY: the word is checked and aligned, and the host uses it only as an atomic.
        let word = unsafe {
            match (self.bytes, new) {
                (4, None) => AtomicU32::from_ptr(host.cast()).load(SeqCst).into(),
                (4, Some(new)) => AtomicU32::from_ptr(host.cast())
                    .swap(new as u32, SeqCst)
                    .into(),
                (_, None) => AtomicU64::from_ptr(host.cast()).load(SeqCst),
                (_, Some(new)) => AtomicU64::from_ptr(host.cast()).swap(new, SeqCst),
            }
        };
        let unused_bits = 64 - 8 * self.bytes;
        Ok(match self.comparison {
            None => true,
            Some(Comparison::CU_STREAM_WAIT_VALUE_EQ) => word == self.value,
            Some(Comparison::CU_STREAM_WAIT_VALUE_AND) => word & self.value != 0,
            Some(Comparison::CU_STREAM_WAIT_VALUE_NOR) => !(word | self.value) << unused_bits != 0,
            Some(_) => (word.wrapping_sub(self.value) << unused_bits).cast_signed() >= 0,
        })
    }
}

impl MemOps {
    /// The work of a batch.
    fn from_raw(state: &mut State, batch: &[CUstreamBatchMemOpParams]) -> Answer<Self> {
        ensure((1..256).contains(&batch.len()), INVALID_VALUE)?;
        let operations = batch.iter().map(Operation::from_raw);
        Self::checked(
            state,
            operations
                .filter_map(Result::transpose)
                .collect::<Answer<_>>()?,
        )
    }

    fn checked(state: &mut State, operations: Vec<Operation>) -> Answer<Self> {
        for operation in &operations {
            let (address, bytes) = (operation.address, operation.bytes);
            ensure(address.is_multiple_of(bytes as u64), INVALID_VALUE)?;
            ensure(
                operation.comparison.is_none_or(|flags| flags.0 < 4),
                NOT_SUPPORTED,
            )?;
            let kind = state
                .block("a stream memory operation", address, bytes)?
                .kind;
            ensure(
                !matches!(kind, Kind::Pooled(_) | Kind::Managed),
                INVALID_VALUE,
            )?;
        }
        Ok(Self(operations))
    }
}

impl Work for MemOps {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        let done = run
            .scratch
            .take()
            .and_then(|done| done.downcast::<usize>().ok());
        for (index, operation) in self.0.iter().enumerate().skip(done.map_or(0, |done| *done)) {
            if !operation.run(run)? {
                *run.scratch = Some(Box::new(index));
                return Ok(Progress::Blocked);
            }
        }
        Ok(Progress::Done)
    }
}

macro_rules! single_operations {
    ($($write:ident $wait:ident $word:ty,)*) => {$(
        pub(crate) fn $write(&mut self, stream: CUstream, address: CUdeviceptr, value: $word, flags: c_uint) -> Answer {
            ensure(flags < 2, INVALID_VALUE)?;
            self.enqueue_operation(stream, Operation::write(address, value))
        }

        pub(crate) fn $wait(&mut self, stream: CUstream, address: CUdeviceptr, value: $word, flags: c_uint) -> Answer {
            self.enqueue_operation(stream, Operation::wait(address, value, flags))
        }
    )*};
}

impl Call {
    single_operations! {
        cu_stream_write_value_32 cu_stream_wait_value_32 u32,
        cu_stream_write_value_64 cu_stream_wait_value_64 u64,
        cu_stream_write_value_32_v1 cu_stream_wait_value_32_v1 u32,
        cu_stream_write_value_64_v1 cu_stream_wait_value_64_v1 u64,
    }

    fn enqueue_operation(&mut self, stream: CUstream, operation: Operation) -> Answer {
        let work = MemOps::checked(self, vec![operation])?;
        self.enqueue(stream, work).map(drop)
    }

    pub(crate) unsafe fn cu_stream_batch_mem_op(
        &mut self,
        stream: CUstream,
        count: c_uint,
        batch: *mut CUstreamBatchMemOpParams,
        flags: c_uint,
    ) -> Answer {
        ensure(flags == 0 && !batch.is_null(), INVALID_VALUE)?;
        // SAFETY: the API's contract.
        let work = MemOps::from_raw(self, unsafe {
            slice::from_raw_parts(batch, count as usize)
        })?;
        self.enqueue(stream, work).map(drop)
    }

    pub(crate) unsafe fn cu_stream_batch_mem_op_v1(
        &mut self,
        stream: CUstream,
        count: c_uint,
        batch: *mut CUstreamBatchMemOpParams,
        flags: c_uint,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.cu_stream_batch_mem_op(stream, count, batch, flags) }
    }
}
