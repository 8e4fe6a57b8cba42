//! The same work through cudarc, and through raw calls.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cuda_driver::{DeviceBuffer, LaunchConfig};
use cuda_sys::{CUdeviceptr, CUresult, Driver};
use cuda_tests::kernels::PTX;
use cudarc::driver::{self as peer, CudaSlice, PushKernelArg};

use super::{LAUNCHES, LAYERS, LEN, Ours};

pub(super) struct Peer {
    stream: Arc<peer::CudaStream>,
    add: peer::CudaFunction,
    terms: Vec<CudaSlice<f32>>,
}

impl Peer {
    pub(super) fn new(terms: &[Vec<f32>], tracking: bool) -> Result<Self> {
        let context = peer::CudaContext::new(0)?;
        if !tracking {
            // SAFETY: all its work is on one stream.
            unsafe { context.disable_event_tracking() };
        }
        let stream = context.new_stream()?;
        let upload = |term: &Vec<f32>| stream.clone_htod(term);
        Ok(Self {
            add: context.load_module(PTX.into())?.load_function("test_add")?,
            terms: terms.iter().map(upload).collect::<Result<_, _>>()?,
            stream,
        })
    }

    pub(super) fn alloc(&self) -> Result<CudaSlice<f32>> {
        // SAFETY: a kernel writes it before anything reads it.
        Ok(unsafe { self.stream.alloc(LEN) }?)
    }

    pub(super) fn to_vec(&self, buffer: &CudaSlice<f32>) -> Result<Vec<f32>> {
        Ok(self.stream.clone_dtoh(buffer)?)
    }

    fn add(&self, sum: &mut CudaSlice<f32>, a: &CudaSlice<f32>, b: &CudaSlice<f32>) -> Result<()> {
        let shape = LaunchConfig::for_elements(LEN);
        let config = peer::LaunchConfig {
            grid_dim: (shape.grid().x, 1, 1),
            block_dim: (shape.block().x, 1, 1),
            shared_mem_bytes: 0,
        };
        let mut launch = self.stream.launch_builder(&self.add);
        // SAFETY: each buffer has `LEN` elements.
        unsafe { launch.arg(sum).arg(a).arg(b).arg(&LEN).launch(config) }?;
        Ok(())
    }

    pub(super) fn launches(&self, sum: &mut CudaSlice<f32>) -> Result<()> {
        (0..LAUNCHES).try_for_each(|_| self.add(sum, &self.terms[0], &self.terms[1]))?;
        Ok(self.stream.synchronize()?)
    }

    pub(super) fn decode(&self) -> Result<CudaSlice<f32>> {
        let mut state = self.alloc()?;
        self.add(&mut state, &self.terms[0], &self.terms[1])?;
        for weights in &self.terms[2..] {
            let mut next = self.alloc()?;
            self.add(&mut next, &state, weights)?;
            state = next;
        }
        self.stream.synchronize()?;
        Ok(state)
    }
}

/// Nothing but `cuLaunchKernel`, on a stream and memory that were made beforehand.
pub(super) struct Bare {
    setup: Ours,
    /// The result, and the one before it.
    sums: [DeviceBuffer<f32>; 2],
}

impl Bare {
    pub(super) fn new(terms: &[Vec<f32>]) -> Result<Self> {
        let setup = Ours::new(terms)?;
        let sums = [setup.stream.alloc(LEN)?, setup.stream.alloc(LEN)?];
        Ok(Self { setup, sums })
    }

    /// Launches the kernel for each triple of a sum and its terms, and waits.
    fn run(&self, triples: impl Iterator<Item = [CUdeviceptr; 3]>) -> Result<()> {
        let launch = Driver::global()?.cu_launch_kernel()?;
        let (function, stream) = (self.setup.add.as_raw(), self.setup.stream.as_raw());
        let shape = LaunchConfig::for_elements(LEN);
        let (blocks, threads, no_extra) = (shape.grid().x, shape.block().x, ptr::null_mut());
        self.setup.stream.context().with_current(|| {
            for [sum, a, b] in triples {
                let values = [sum, a, b, LEN as u64];
                let mut pointers = values
                    .each_ref()
                    .map(|value| ptr::from_ref(value) as *mut c_void);
                let pointers = pointers.as_mut_ptr();
                // SAFETY: each buffer has `LEN` elements, and is used on this stream alone.
                let status = unsafe {
                    launch(
                        function, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, no_extra,
                    )
                };
                ensure!(
                    status == CUresult::CUDA_SUCCESS,
                    "cuLaunchKernel returned {status:?}"
                );
            }
            Ok(self.setup.stream.synchronize()?)
        })?
    }

    pub(super) fn launches(&self) -> Result<()> {
        let terms = &self.setup.terms;
        let triple = [&self.sums[0], &terms[0], &terms[1]].map(|buffer| buffer.as_raw());
        self.run(std::iter::repeat_n(triple, LAUNCHES))
    }

    pub(super) fn decode(&self) -> Result<()> {
        let terms = &self.setup.terms;
        let mut state = terms[0].as_raw();
        self.run((1..=LAYERS).map(|layer| {
            let next = self.sums[(LAYERS - layer) % 2].as_raw();
            [
                next,
                std::mem::replace(&mut state, next),
                terms[layer].as_raw(),
            ]
        }))
    }

    pub(super) fn result(&self) -> Result<Vec<f32>> {
        Ok(self.setup.stream.to_vec(&self.sums[0])?)
    }
}
