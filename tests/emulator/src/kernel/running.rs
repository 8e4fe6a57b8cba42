//! What a kernel's host function sees.

use std::{fmt, slice};

use bytemuck::Pod;
use cuda_sys::{CUdeviceptr, CUresult};

use super::function::Function;
use super::launch::KernelWork;
use crate::ViolationKind;
use crate::memory::Access;
use crate::schedule::Run;
use crate::state::ensure;

/// The error with which a [registered kernel](crate::Emulator::register_kernel) ends as a fault on
/// a GPU would. Every later call of the process then fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault(pub(crate) CUresult);

impl Fault {
    /// What the `trap` instruction causes.
    pub const TRAP: Self = Self(CUresult::CUDA_ERROR_LAUNCH_FAILED);
}

/// What a [registered kernel](crate::Emulator::register_kernel) gets: the shape and arguments of
/// its launch, and checked access to memory.
pub struct Launch<'a, 'r> {
    pub(crate) run: &'a mut Run<'r>,
    pub(super) work: &'a KernelWork,
}

/// # Shape, arguments and memory
impl Launch<'_, '_> {
    /// The number of blocks in each dimension.
    pub fn grid(&self) -> [u32; 3] {
        self.work.shape.grid
    }

    /// The number of threads of a block in each dimension.
    pub fn block(&self) -> [u32; 3] {
        self.work.shape.block
    }

    /// The number of blocks of a cluster in each dimension.
    pub fn cluster(&self) -> [u32; 3] {
        self.work.shape.cluster.unwrap_or([1; 3])
    }

    /// Whether the kernel may synchronize its whole grid.
    pub fn is_cooperative(&self) -> bool {
        self.work.shape.cooperative
    }

    /// The bytes of dynamic shared memory for each block.
    pub fn shared_memory(&self) -> usize {
        self.work.shape.shared_memory
    }

    /// The address of a global of the kernel's module.
    pub fn global(&mut self, name: &str) -> Result<CUdeviceptr, Fault> {
        let state = &mut *self.run.state;
        let function = state.object::<Function, _>(self.work.function);
        let module = function.map_err(Fault)?.module;
        let (address, _) = state.global(module, name).map_err(|_| {
            let message = format!("the kernel's module has no global {name}");
            state.violation(ViolationKind::Misuse, message);
            Fault::TRAP
        })?;
        Ok(address)
    }

    /// The argument at `index`. A pointer is a `u64`.
    pub fn argument<T: Pod>(&mut self, index: usize) -> Result<T, Fault> {
        let bytes = self.work.arguments.get(index);
        bytes
            .and_then(|bytes| bytemuck::try_pod_read_unaligned(bytes).ok())
            .ok_or_else(|| {
                let message = format!(
                    "the kernel has no argument {index} of {} bytes",
                    size_of::<T>()
                );
                self.run.state.violation(ViolationKind::Misuse, message);
                Fault::TRAP
            })
    }

    /// Reads `len` elements.
    pub fn read<T: Pod>(&mut self, address: CUdeviceptr, len: usize) -> Result<Vec<T>, Fault> {
        self.elements(address, len, Access::Read)
            .map(|elements| elements.to_vec())
    }

    /// Returns `len` elements for reading and writing.
    pub fn slice_mut<T: Pod>(
        &mut self,
        address: CUdeviceptr,
        len: usize,
    ) -> Result<&mut [T], Fault> {
        self.elements(address, len, Access::Write)
    }

    pub(crate) fn elements<T: Pod>(
        &mut self,
        address: CUdeviceptr,
        len: usize,
        access: Access,
    ) -> Result<&mut [T], Fault> {
        if len == 0 {
            return Ok(&mut []);
        }
        let bytes = len.saturating_mul(size_of::<T>());
        let host = self
            .run
            .access(address, bytes, access)
            .map_err(Fault)?
            .cast::<T>();
        let start = self.run.state.space.find(address).expect("just used").start;
        let range = address..address + bytes as u64;
        if let Err((kind, problem)) = self.run.leased(self.work.number, start, range) {
            let message = format!("a kernel uses {bytes} bytes at {address:#x}, {problem}");
            self.run.state.violation(kind, message);
            return Err(Fault(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS));
        }
        ensure(host.is_aligned(), CUresult::CUDA_ERROR_MISALIGNED_ADDRESS).map_err(Fault)?;
        // SAFETY: the range was checked and is aligned, and borrowing `self` excludes a second one.
        Ok(unsafe { slice::from_raw_parts_mut(host, len) })
    }
}

impl fmt::Debug for Launch<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch")
            .field("grid", &self.grid())
            .field("block", &self.block())
            .finish_non_exhaustive()
    }
}
