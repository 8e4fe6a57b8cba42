//! Small kernels for tests and benchmarks, with their host functions for the emulator.

use std::sync::Arc;
use std::time::Duration;

use cuda_driver::{BufferRef, Context, Function, LaunchConfig, Module, Result, Stream};
use cuda_emulator::{Emulator, Fault};

/// The PTX of `general.cu`. On the emulator, call [`register`] before launching from it.
pub const PTX: &str = include_str!("general.ptx");

/// The kernels of `general.cu`. Each method launches the function of its name safely.
#[derive(Clone, Debug)]
pub struct Kernels {
    /// `(float* sum, const float* a, const float* b, u64 len)`
    pub add: Function,
    /// `(float* data, float factor, u64 len)`
    pub scale: Function,
    /// `(unsigned* data, u64 len)`
    pub increment: Function,
    /// `(u64 nanoseconds)`
    pub spin: Function,
    /// `(unsigned* ids)`, with an element for each block
    pub sm_ids: Function,
    /// `()`
    pub trap: Function,
}

impl Kernels {
    /// Loads them, on either driver.
    pub fn load(context: &Arc<Context>) -> Result<Self> {
        register();
        let module = Module::from_ptx(context, PTX)?;
        Ok(Self {
            add: module.function("test_add")?,
            scale: module.function("test_scale")?,
            increment: module.function("test_increment")?,
            spin: module.function("test_spin")?,
            sm_ids: module.function("test_sm_ids")?,
            trap: module.function("test_trap")?,
        })
    }

    /// `sum = a + b`.
    pub fn add(
        &self,
        stream: &Stream,
        sum: &mut BufferRef<f32>,
        a: &BufferRef<f32>,
        b: &BufferRef<f32>,
    ) -> Result<()> {
        let len = sum.len();
        assert!(a.len() == len && b.len() == len, "the lengths differ");
        // SAFETY: it touches `len` elements of each buffer, and writes only the first.
        unsafe { stream.launch(&self.add, LaunchConfig::for_elements(len), (sum, a, b, len)) }
    }

    /// `data *= factor`.
    pub fn scale(&self, stream: &Stream, data: &mut BufferRef<f32>, factor: f32) -> Result<()> {
        let (config, len) = (LaunchConfig::for_elements(data.len()), data.len());
        // SAFETY: it touches `len` elements.
        unsafe { stream.launch(&self.scale, config, (data, factor, len)) }
    }

    /// `data += 1`.
    pub fn increment(&self, stream: &Stream, data: &mut BufferRef<u32>) -> Result<()> {
        let (config, len) = (LaunchConfig::for_elements(data.len()), data.len());
        // SAFETY: it touches `len` elements.
        unsafe { stream.launch(&self.increment, config, (data, len)) }
    }

    /// Keeps the stream busy. On the emulator, where all work runs late anyway, it takes no time.
    pub fn spin(&self, stream: &Stream, duration: Duration) -> Result<()> {
        let nanoseconds = duration.as_nanos() as u64;
        // SAFETY: it touches no memory.
        unsafe { stream.launch(&self.spin, LaunchConfig::new(1, 1), (nanoseconds,)) }
    }

    /// Runs a block for each element, which gets the number of that block's SM.
    /// On the emulator they all get 0.
    pub fn sm_ids(&self, stream: &Stream, ids: &mut BufferRef<u32>) -> Result<()> {
        let config = LaunchConfig::new(ids.len() as u32, 1024);
        // SAFETY: each block writes its own element.
        unsafe { stream.launch(&self.sm_ids, config, (ids,)) }
    }

    /// Faults, which ends CUDA for the process.
    pub fn trap(&self, stream: &Stream) -> Result<()> {
        // SAFETY: it touches no memory.
        unsafe { stream.launch(&self.trap, LaunchConfig::new(1, 1), ()) }
    }
}

/// Gives the emulator the host functions of [`PTX`]. On a GPU it does nothing.
pub fn register() {
    // Installing again gives the same emulator, and fails once a real driver is loaded.
    if cuda_driver::driver_version().is_ok()
        && let Ok(emulator) = cuda_emulator::install()
    {
        register_with(emulator);
    }
}

fn register_with(emulator: Emulator) {
    emulator.register_kernel("test_add", |launch| {
        let (sum, len) = (launch.argument(0)?, launch.argument(3)?);
        let (a, b) = (launch.argument(1)?, launch.argument(2)?);
        let (a, b) = (launch.read::<f32>(a, len)?, launch.read::<f32>(b, len)?);
        for (index, sum) in launch.slice_mut::<f32>(sum, len)?.iter_mut().enumerate() {
            *sum = a[index] + b[index];
        }
        Ok(())
    });
    emulator.register_kernel("test_scale", |launch| {
        let (data, len) = (launch.argument(0)?, launch.argument(2)?);
        let factor: f32 = launch.argument(1)?;
        let data = launch.slice_mut::<f32>(data, len)?;
        data.iter_mut().for_each(|element| *element *= factor);
        Ok(())
    });
    emulator.register_kernel("test_increment", |launch| {
        let (data, len) = (launch.argument(0)?, launch.argument(1)?);
        for element in launch.slice_mut::<u32>(data, len)? {
            *element = element.wrapping_add(1);
        }
        Ok(())
    });
    emulator.register_kernel("test_spin", |_| Ok(()));
    emulator.register_kernel("test_sm_ids", |launch| {
        let (ids, blocks) = (launch.argument(0)?, launch.grid()[0]);
        launch.slice_mut::<u32>(ids, blocks as usize)?.fill(0);
        Ok(())
    });
    emulator.register_kernel("test_trap", |_| Err(Fault::TRAP));
}
