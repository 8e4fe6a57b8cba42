//! Holds a stream up, so that a test decides when its work runs.

use std::ffi::c_void;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Result, ensure};
use cuda_driver::Stream;
use cuda_sys::{CUresult, Driver};

/// Later work on the stream waits until this drops, or its time is up.
///
/// A GPU's driver has one thread for all callbacks, so stalls end in the order of their making.
#[derive(Debug)]
pub struct Stall(#[allow(dead_code, reason = "dropping it is the signal")] Sender<()>);

impl Stall {
    /// A stall that the test ends.
    pub fn new(stream: &Stream) -> Result<Self> {
        Self::at_most(stream, Duration::from_secs(10))
    }

    /// A stall that ends by itself, for testing calls that wait.
    pub fn at_most(stream: &Stream, limit: Duration) -> Result<Self> {
        type Data = (Receiver<()>, Duration);
        extern "C" fn wait(data: *mut c_void) {
            // SAFETY: the box below, which the driver passes to one call.
            let (released, limit) = *unsafe { Box::from_raw(data.cast::<Data>()) };
            let _ = released.recv_timeout(limit);
        }
        let (sender, receiver) = mpsc::channel();
        let data = Box::into_raw(Box::<Data>::new((receiver, limit))).cast();
        let launch = Driver::global()?.cu_launch_host_func()?;
        // SAFETY: the stream is alive, and the callback owns its data.
        let status = stream
            .context()
            .with_current(|| unsafe { launch(stream.as_raw(), Some(wait), data) })?;
        ensure!(
            status == CUresult::CUDA_SUCCESS,
            "cuLaunchHostFunc returned {status:?}"
        );
        Ok(Self(sender))
    }
}
