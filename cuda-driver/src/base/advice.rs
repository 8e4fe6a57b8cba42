//! What to do about the statuses that come from the machine's setup, and not from the program.

use cuda_sys::Export;

use super::status::Status;

/// For a status that says more when it comes from this function.
pub(super) fn for_call(export: Export, status: Status) -> Option<&'static str> {
    let is_old_memory_operation = matches!(
        export,
        Export::cu_stream_wait_value_32_v1
            | Export::cu_stream_wait_value_64_v1
            | Export::cu_stream_write_value_32_v1
            | Export::cu_stream_write_value_64_v1
            | Export::cu_stream_batch_mem_op_v1
    );
    (is_old_memory_operation && status == Status::NotSupported).then_some(
        "before CUDA 11.7 these operations are off, unless the kernel module was loaded with \
         NVreg_EnableStreamMemOPs=1; set that option, or update the driver",
    )
}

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
