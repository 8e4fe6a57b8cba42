//! Code on the device, as host functions, and callbacks on the host.

mod builtin;
mod host_call;
mod launch;
mod module;

pub(crate) use host_call::in_host_callback;
pub use launch::{Fault, Launch};
