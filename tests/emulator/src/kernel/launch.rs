//! Launches, which run the kernel's PTX, or the host function that was registered in its place.

use std::collections::HashMap;
use std::ffi::{c_uint, c_void};
use std::rc::Rc;
use std::{iter, slice};

use cuda_sys::{
    CUfunction, CUlaunchAttribute, CUlaunchAttributeID as Id, CUlaunchConfig, CUresult, CUstream,
};

use super::function::Function;
use super::interpreter::{self, Code};
use super::module::Module;
use super::occupancy::PROCESSORS;
use super::{Fault, Launch};
use crate::memory::LaunchNumber;
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, lock};
use crate::{Emulator, ViolationKind};

type HostFunction = Rc<dyn Fn(&mut Launch<'_, '_>) -> Result<(), Fault>>;

#[derive(Default)]
struct Registered(HashMap<String, HostFunction>);

/// # Replacing a kernel with a host function
impl Emulator {
    /// Registers a host function that runs instead of the PTX whenever a kernel of this name is
    /// launched. One call does the work of the whole grid. The function runs inside the emulator,
    /// and must not call CUDA.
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shape {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_memory: usize,
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) cooperative: bool,
}

impl Shape {
    pub(crate) fn new(grid: [u32; 3], block: [u32; 3], shared_memory: c_uint) -> Self {
        Self {
            grid,
            block,
            shared_memory: shared_memory as usize,
            cluster: None,
            cooperative: false,
        }
    }

    /// # Safety
    /// `config` is null, or as the API requires.
    pub(super) unsafe fn of_config(config: *const CUlaunchConfig) -> Answer<Self> {
        // SAFETY: the caller's promise.
        let config = unsafe { config.as_ref() }.ok_or(INVALID_VALUE)?;
        let mut shape = Self::new(
            [config.gridDimX, config.gridDimY, config.gridDimZ],
            [config.blockDimX, config.blockDimY, config.blockDimZ],
            config.sharedMemBytes,
        );
        for attribute in attributes(config) {
            // SAFETY: the id says which member is set.
            unsafe {
                match attribute.id {
                    Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => {
                        shape.cooperative = attribute.value.cooperative != 0;
                    }
                    Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                        let cluster = attribute.value.clusterDim;
                        shape.cluster = Some([cluster.x, cluster.y, cluster.z]);
                    }
                    // The others are hints, or events.
                    _ => {}
                }
            }
        }
        Ok(shape)
    }

    pub(super) fn threads(&self) -> usize {
        volume(self.block)
    }

    /// The cluster that the launch or else the function asks for.
    pub(super) fn checked_cluster(&self, function: &Function) -> Answer<Option<[u32; 3]>> {
        let required = function.required_cluster();
        let Some(cluster) = self.cluster.or(required) else {
            return Ok(None);
        };
        let mut pairs = iter::zip(self.grid, cluster);
        let is_valid = pairs.all(|(blocks, step)| blocks.checked_rem(step) == Some(0))
            && volume(cluster) <= function.largest_cluster() as usize
            && required.is_none_or(|required| required == cluster);
        ensure(is_valid, CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE)?;
        Ok(Some(cluster))
    }

    fn most_resident_blocks(&self, function: &Function) -> usize {
        function.active_blocks(self.threads(), self.shared_memory) * PROCESSORS
    }

    fn checked(mut self, function: &Function) -> Answer<Self> {
        let [x, y, z] = self.grid;
        let grid_fits = x < 1 << 31 && y < 1 << 16 && z < 1 << 16 && volume(self.grid) != 0;
        let resident = self.most_resident_blocks(function);
        let signature = &function.signature;
        let block_fits = self.block[2] <= 64
            && signature
                .most_threads
                .is_none_or(|most| self.threads() as u64 <= most)
            && signature
                .required_block
                .is_none_or(|sides| sides == self.block.map(u64::from));
        ensure(grid_fits && block_fits && resident != 0, INVALID_VALUE)?;
        ensure(
            !self.cooperative || volume(self.grid) <= resident,
            CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        )?;
        self.cluster = self.checked_cluster(function)?;
        Ok(self)
    }
}

pub(super) fn volume(extent: [u32; 3]) -> usize {
    let multiply = |product: usize, side| product.saturating_mul(side as usize);
    extent.into_iter().fold(1, multiply)
}

fn attributes(config: &CUlaunchConfig) -> &[CUlaunchAttribute] {
    if config.numAttrs == 0 {
        return &[];
    }
    // SAFETY: every configuration here comes from a caller of the API, whose contract this is.
    unsafe { slice::from_raw_parts(config.attrs, config.numAttrs as usize) }
}

/// A checked launch with copies of its arguments, which can run any number of times.
#[derive(Clone)]
pub(crate) struct KernelWork {
    pub(crate) function: CUfunction,
    pub(crate) shape: Shape,
    pub(crate) arguments: Vec<Vec<u8>>,
    pub(super) number: LaunchNumber,
    pub(super) most_resident_blocks: usize,
    body: Body,
}

#[derive(Clone)]
enum Body {
    Registered(HostFunction),
    Interpreted(Rc<Code>),
}

impl Work for KernelWork {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        // Its module may have been unloaded since the launch.
        run.state
            .object::<Function, _>(self.function)
            .map_err(|_| Fault::TRAP.0)?;
        match &self.body {
            Body::Interpreted(code) => interpreter::run(code, self, run),
            Body::Registered(function) => {
                function(&mut Launch { run, work: self }).map_err(|fault| fault.0)?;
                Ok(Progress::Done)
            }
        }
    }
}

impl State {
    fn body(&mut self, function: CUfunction, name: &str) -> Answer<Body> {
        if let Some(registered) = self.area::<Registered>().0.get(name) {
            return Ok(Body::Registered(registered.clone()));
        }
        let found = self.object::<Function, _>(function)?;
        if let Some(code) = &found.code {
            return Ok(Body::Interpreted(code.clone()));
        }
        let module = found.module;
        let program = self.object::<Module, _>(module)?.program.clone();
        let mut globals = |variable: &str| Some(self.global(module, variable).ok()?.0);
        let code = interpreter::decode(&program, name, &mut globals).map_err(|problem| {
            let message = format!(
                "the emulator cannot run kernel `{name}`: {problem}. \
                 `Emulator::register_kernel` can run a host function in its place"
            );
            self.violation(ViolationKind::UnsupportedInstruction, message);
            NOT_SUPPORTED
        })?;
        let found = self.object::<Function, _>(function)?;
        Ok(Body::Interpreted(found.code.insert(Rc::new(code)).clone()))
    }

    /// # Safety
    /// `parameters` has a pointer for each parameter of the function, to a value of its size.
    pub(crate) unsafe fn kernel_work(
        &mut self,
        function: CUfunction,
        shape: Shape,
        parameters: *mut *mut c_void,
    ) -> Answer<KernelWork> {
        let found = self.object::<Function, _>(function)?;
        let shape = shape.checked(found)?;
        let most_resident_blocks = shape.most_resident_blocks(found);
        let signature = found.signature.clone();
        ensure(
            signature.parameters.is_empty() || !parameters.is_null(),
            INVALID_VALUE,
        )?;
        let copy = |(index, &(_, size))| {
            // SAFETY: the caller's promise.
            unsafe { slice::from_raw_parts((*parameters.add(index)).cast::<u8>(), size) }.to_vec()
        };
        Ok(KernelWork {
            function,
            shape,
            arguments: signature.parameters.iter().enumerate().map(copy).collect(),
            number: self.number_launch(),
            most_resident_blocks,
            body: self.body(function, &signature.name.to_string_lossy())?,
        })
    }
}

impl Call {
    unsafe fn launch(
        &mut self,
        function: CUfunction,
        shape: Shape,
        stream: CUstream,
        parameters: *mut *mut c_void,
    ) -> Answer {
        let home = self.object::<Function, _>(function)?.context;
        if home != self.stream(stream)?.context {
            let message = "a kernel was launched on a stream of another context";
            return Err(self.violation(ViolationKind::WrongContext, message));
        }
        // SAFETY: the API's contract.
        let work = unsafe { self.kernel_work(function, shape, parameters) }?;
        self.enqueue(stream, work).map(drop)
    }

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
        shared: c_uint,
        stream: CUstream,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Answer {
        ensure(extra.is_null(), NOT_SUPPORTED)?;
        let shape = Shape::new(
            [grid_x, grid_y, grid_z],
            [block_x, block_y, block_z],
            shared,
        );
        // SAFETY: the API's contract.
        unsafe { self.launch(function, shape, stream, parameters) }
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn cu_launch_cooperative_kernel(
        &mut self,
        function: CUfunction,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared: c_uint,
        stream: CUstream,
        parameters: *mut *mut c_void,
    ) -> Answer {
        let mut shape = Shape::new(
            [grid_x, grid_y, grid_z],
            [block_x, block_y, block_z],
            shared,
        );
        shape.cooperative = true;
        // SAFETY: the API's contract.
        unsafe { self.launch(function, shape, stream, parameters) }
    }

    /// Events that the kernel would signal early are recorded at its end.
    pub(crate) unsafe fn cu_launch_kernel_ex(
        &mut self,
        config: *const CUlaunchConfig,
        function: CUfunction,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Answer {
        ensure(extra.is_null(), NOT_SUPPORTED)?;
        // SAFETY: the API's contract, in which an attribute's id says which member is set.
        unsafe {
            let (shape, config) = (Shape::of_config(config)?, &*config);
            self.launch(function, shape, config.hStream, parameters)?;
            for CUlaunchAttribute { id, value, .. } in attributes(config) {
                let event = match *id {
                    Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT => value.programmaticEvent.event,
                    Id::CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT => {
                        value.launchCompletionEvent.event
                    }
                    _ => continue,
                };
                self.cu_event_record(event, config.hStream)?;
            }
        }
        Ok(())
    }
}
