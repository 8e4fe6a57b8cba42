//! Capture, explicit graphs and replay.

mod capture;
mod conditional;
mod driver_rules;
mod editing;
mod extending;
mod foreign;
mod forks;
mod lifetimes;
mod memory;
mod nodes;
mod ordering;
mod temporaries;
mod updates;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cuda_driver::graph::{Graph, Node, Operation};
use cuda_driver::{BufferRef, Error, LaunchConfig, Result, Stream};
use cuda_tests::kernels::Kernels;

/// Calls the driver as another library would, and gives its status.
macro_rules! driver {
    ($accessor:ident($($argument:expr),*)) => {
        cuda_sys::Driver::global().unwrap().$accessor().unwrap()($($argument),*)
    };
}
use driver;

const SUCCESS: cuda_sys::CUresult = cuda_sys::CUresult::CUDA_SUCCESS;

fn setup() -> Result<(Stream, Kernels)> {
    let stream = cuda_tests::stream()?;
    let kernels = Kernels::load(stream.context())?;
    Ok((stream, kernels))
}

fn run(stream: &Stream, graph: &Graph) -> Result<()> {
    stream.launch_graph(&graph.instantiate()?)
}

fn increment<'a>(kernels: &'a Kernels, data: &'a mut BufferRef<u32>) -> Operation<'a> {
    let (config, len) = (LaunchConfig::for_elements(data.len()), data.len());
    // SAFETY: it touches `len` elements.
    unsafe { Operation::launch(&kernels.increment, config, (data, len)) }
}

/// The node that was captured last.
fn last_node(stream: &Stream) -> Result<Node> {
    let nodes = stream.capture_info()?.and_then(|info| info.dependencies);
    Ok(nodes.expect("a private stream")[0])
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    match result {
        Err(Error::InvalidArgument { reason }) if reason.contains(words) => {}
        other => panic!("expected a refusal that says {words:?}, got {other:?}"),
    }
}

/// Whether all other owners of `value` let go within five seconds.
fn is_released<T>(value: &Arc<T>) -> bool {
    let deadline = Instant::now() + Duration::from_secs(5);
    while Arc::strong_count(value) > 1 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    Arc::strong_count(value) == 1
}
