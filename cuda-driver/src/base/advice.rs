//! What to do about the statuses that come from the machine's setup, and not from the program.

use super::status::Status;

pub(super) fn for_status(status: Status) -> Option<&'static str> {
    Some(match status {
        Status::DeviceUnavailable => {
            "another process may have the GPU in exclusive mode, or it needs a reset; see the \
             compute mode and the processes in `nvidia-smi`"
        }
        Status::SystemNotReady => {
            "a machine with NVSwitches needs the service nvidia-fabricmanager running, in the \
             driver's own version"
        }
        Status::SystemDriverMismatch => {
            "the CUDA library and the kernel module differ in version; reboot after a driver \
             update, and in a container use the host's libcuda, not one from the image"
        }
        Status::CompatNotSupportedOnDevice => {
            "the CUDA library is from the forward-compatibility package, which does not support \
             this GPU; take its `compat` folder off the library path, or update the host's driver"
        }
        Status::Unknown => {
            "this often follows a driver update or a suspend; reload the kernel module nvidia_uvm \
             or reboot, check that a container was given /dev/nvidia-uvm, and look for Xid errors \
             in the kernel's log"
        }
        _ => return None,
    })
}
