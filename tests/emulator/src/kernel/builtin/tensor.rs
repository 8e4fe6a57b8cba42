//! The layout kernels of cuda-tensor.

use crate::kernel::launch::HostFunction;

pub(super) fn find(_name: &str) -> Option<HostFunction> {
    None
}
