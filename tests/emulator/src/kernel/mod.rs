//! Code on the device, interpreted or as host functions, and callbacks on the host.

mod running;

mod function;
mod host_call;
mod interpreter;
mod launch;
mod library;
mod module;
mod occupancy;
mod ptx;
mod stream_callback;

pub(crate) use host_call::in_host_callback;
pub(crate) use launch::KernelWork;
pub use running::{Fault, Launch};
