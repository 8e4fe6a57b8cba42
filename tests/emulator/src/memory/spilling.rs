//! A driver that spills into system memory, as under Windows and WSL2, and its notifications.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cuda_sys::{
    CUasyncCallback, CUasyncCallbackHandle, CUasyncNotificationInfo, CUasyncNotificationType,
    CUdevice, CUdevice_attribute,
};

use crate::Emulator;
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, lock, put};

#[derive(Default)]
struct Spilling {
    is_on: bool,
    /// A notification that is under way holds a second reference.
    listeners: BTreeMap<usize, Arc<Listener>>,
}

struct Listener {
    device: CUdevice,
    function:
        unsafe extern "C" fn(*mut CUasyncNotificationInfo, *mut c_void, CUasyncCallbackHandle),
    data: *mut c_void,
}

/// # Imitating Windows and WSL2
impl Emulator {
    /// Makes the driver behave as it does under Windows and WSL2. Allocations succeed up to twice a
    /// device's memory, and managed memory has no concurrent access.
    pub fn spill_into_system_memory(self) {
        self.set_attribute(
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
            0,
        );
        lock().area::<Spilling>().is_on = true;
    }

    /// Sends the driver's notification that the process is `bytes` over its budget on each device,
    /// as when another program has grown. The callbacks run on this thread.
    pub fn report_over_budget(self, bytes: usize) {
        let listeners = lock().area::<Spilling>().listeners.clone();
        for (handle, listener) in listeners {
            let mut info = CUasyncNotificationInfo {
                type_: CUasyncNotificationType::CU_ASYNC_NOTIFICATION_TYPE_OVER_BUDGET,
                ..Default::default()
            };
            info.info.overBudget.bytesOverBudget = bytes as u64;
            let handle = ptr::without_provenance_mut(handle);
            // SAFETY: whoever registered the callback vouched for it and its data until it is
            // unregistered, which waits for this reference.
            unsafe { (listener.function)(&mut info, listener.data, handle) };
        }
    }
}

impl State {
    /// Whether `bytes` that the device has no room for go to system memory.
    pub(super) fn spills(&mut self, device: CUdevice, bytes: usize) -> bool {
        let wanted = self.used_bytes(device).saturating_add(bytes);
        self.area::<Spilling>().is_on && wanted / 2 <= self.settings.device_memory
    }
}

impl Call {
    pub(crate) unsafe fn cu_device_register_async_notification(
        &mut self,
        device: CUdevice,
        function: CUasyncCallback,
        data: *mut c_void,
        output: *mut CUasyncCallbackHandle,
    ) -> Answer {
        self.ensure_device(device)?;
        let function = function.ok_or(INVALID_VALUE)?;
        let handle = self.objects.new_handle();
        // SAFETY: the API's contract.
        unsafe { put(output, ptr::without_provenance_mut(handle)) }?;
        let listener = Arc::new(Listener {
            device,
            function,
            data,
        });
        self.area::<Spilling>().listeners.insert(handle, listener);
        Ok(())
    }

    pub(crate) fn cu_device_unregister_async_notification(
        &mut self,
        device: CUdevice,
        handle: CUasyncCallbackHandle,
    ) -> Answer {
        let removed = self.area::<Spilling>().listeners.remove(&handle.addr());
        let mut listener = removed.ok_or(INVALID_VALUE)?;
        // The caller may free the callback's data as soon as this returns.
        while Arc::get_mut(&mut listener).is_none() {
            self.pause();
        }
        ensure(listener.device == device, INVALID_VALUE)
    }
}
