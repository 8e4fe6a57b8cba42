//! Host functions for the kernels that the workspace's crates ship, so that they work untouched.

mod fill;
mod tensor;

use super::launch::HostFunction;

pub(super) fn find(name: &str) -> Option<HostFunction> {
    fill::find(name).or_else(|| tensor::find(name))
}
