//! The fill kernel of cuda-driver.

use std::rc::Rc;

use crate::kernel::launch::HostFunction;
use crate::memory::repeat;
use crate::{Fault, Launch};

pub(super) fn find(name: &str) -> Option<HostFunction> {
    (name == "cuda_driver_fill").then(|| Rc::new(fill) as HostFunction)
}

fn fill(launch: &mut Launch<'_, '_>) -> Result<(), Fault> {
    let (start, bytes) = (launch.argument::<u64>(0)?, launch.argument::<u64>(1)?);
    let mut pattern: [u8; 16] = bytemuck::cast([launch.argument::<u64>(2)?, launch.argument(3)?]);
    pattern.rotate_left(start as usize % 16);
    repeat(launch.slice_mut(start, bytes as usize)?, &pattern);
    Ok(())
}
