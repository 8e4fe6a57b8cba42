//! The part of a run that a profiler records.

use std::fmt;
use std::sync::Arc;

use crate::base::error::Result;
use crate::base::sync::{Mutex, lock};
use crate::engine::context::Context;

/// How many ranges of a context are open.
#[derive(Default)]
struct Depth(Mutex<usize>);

/// Marks the part of a run that a profiler should record.
///
/// While it lives, a profiler that was started with an option such as
/// `nsys profile --capture-range=cudaProfilerApi` records the context's work. Without a profiler it
/// does nothing.
///
/// Ranges may nest and overlap. Recording stops when the last one is dropped.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::diagnostics::ProfilerRange;
///
/// let context = cuda_driver::Device::new(0)?.primary_context()?;
/// let range = ProfilerRange::start(&context)?;
/// let _zeros = context.shared_stream()?.alloc_zeroed::<f32>(1 << 20)?;
/// context.synchronize()?;
/// drop(range);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the range ends when this drops"]
pub struct ProfilerRange {
    context: Arc<Context>,
    depth: Arc<Depth>,
}

impl ProfilerRange {
    /// Opens a range.
    #[doc(alias("cuProfilerStart", "cuProfilerStop"))]
    pub fn start(context: &Arc<Context>) -> Result<Self> {
        let _active = context.enter()?;
        let depth = context.extension(|| Ok(Depth::default()))?;
        let mut open = lock(&depth.0);
        if *open == 0 {
            // SAFETY: the context is current.
            unsafe { call!(cu_profiler_start()) }?;
        }
        *open += 1;
        drop(open);
        let context = context.clone();
        Ok(Self { context, depth })
    }
}

impl Drop for ProfilerRange {
    fn drop(&mut self) {
        let depth = self.depth.clone();
        self.context.dispose("a profiler range", move |_| {
            let mut open = lock(&depth.0);
            *open -= 1;
            match *open {
                // SAFETY: the context is current.
                0 => unsafe { call!(cu_profiler_stop()) },
                _ => Ok(()),
            }
        });
    }
}

impl fmt::Debug for ProfilerRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProfilerRange")
            .field("context", &self.context)
            .finish_non_exhaustive()
    }
}
