//! Launches, which run the host function that was registered under the kernel's name.

use std::collections::HashMap;
use std::ffi::{c_uint, c_void};
use std::rc::Rc;
use std::{fmt, slice};

use bytemuck::Pod;
use cuda_sys::{CUdeviceptr, CUfunction, CUresult, CUstream};

use super::builtin;
use super::module::Function;
use crate::memory::Access;
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure, lock};
use crate::{Emulator, ViolationKind};

pub(super) type HostFunction = Rc<dyn Fn(&mut Launch<'_, '_>) -> Result<(), Fault>>;

#[derive(Default)]
struct Registered(HashMap<String, HostFunction>);

impl Emulator {
    /// Has `kernel` do the work of a whole grid, whenever a kernel of this name is launched.
    /// It runs inside the emulator, and must not call CUDA.
    pub fn register_kernel(
        self,
        name: &str,
        kernel: impl Fn(&mut Launch<'_, '_>) -> Result<(), Fault> + Send + 'static,
    ) {
        lock()
            .area::<Registered>()
            .0
            .insert(name.to_owned(), Rc::new(kernel));
    }
}

/// Ends a kernel as a fault on a GPU would: every later call of the process fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault(CUresult);

impl Fault {
    /// What the `trap` instruction causes.
    pub const TRAP: Self = Self(CUresult::CUDA_ERROR_LAUNCH_FAILED);
}

/// A running kernel's arguments, and its checked access to memory.
pub struct Launch<'a, 'r> {
    pub(crate) run: &'a mut Run<'r>,
    work: &'a KernelWork,
}

impl Launch<'_, '_> {
    /// The number of blocks in each dimension.
    pub fn grid(&self) -> [u32; 3] {
        self.work.grid
    }

    /// The number of threads of a block in each dimension.
    pub fn block(&self) -> [u32; 3] {
        self.work.block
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

    /// Gives `len` elements for reading and writing.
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

pub(crate) struct KernelWork {
    function: CUfunction,
    host_function: HostFunction,
    grid: [u32; 3],
    block: [u32; 3],
    arguments: Vec<Vec<u8>>,
}

impl Work for KernelWork {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        // Its module may have been unloaded since the launch.
        run.state
            .object::<Function, _>(self.function)
            .map_err(|_| Fault::TRAP.0)?;
        (self.host_function)(&mut Launch { run, work: self }).map_err(|fault| fault.0)?;
        Ok(Progress::Done)
    }
}

impl Call {
    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn cu_launch_kernel(
        &mut self,
        function: CUfunction,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        _shared_bytes: c_uint,
        stream: CUstream,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Answer {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let Function { context, signature } = self.object::<Function, _>(function)?.clone();
        if context != self.stream(stream)?.context {
            let message = format!(
                "{} was launched on a stream of another context",
                signature.name
            );
            return Err(self.violation(ViolationKind::WrongContext, message));
        }
        ensure(extra.is_null(), NOT_SUPPORTED)?;
        let threads: u128 = block.iter().map(|&extent| u128::from(extent)).product();
        ensure(
            !grid.contains(&0) && (1..=1024).contains(&threads),
            INVALID_VALUE,
        )?;
        ensure(
            signature.parameter_sizes.is_empty() || !parameters.is_null(),
            INVALID_VALUE,
        )?;
        let registered = self.area::<Registered>().0.get(&signature.name).cloned();
        let host_function = registered
            .or_else(|| builtin::find(&signature.name))
            .ok_or(NOT_SUPPORTED)?;
        let arguments = signature
            .parameter_sizes
            .iter()
            .enumerate()
            .map(|(index, &size)| {
                // SAFETY: the API's contract: one pointer for each parameter, to a value of its size.
                unsafe { slice::from_raw_parts((*parameters.add(index)).cast::<u8>(), size) }
                    .to_vec()
            });
        let arguments = arguments.collect();
        self.enqueue(
            stream,
            KernelWork {
                function,
                host_function,
                grid,
                block,
                arguments,
            },
        )
        .map(drop)
    }
}
