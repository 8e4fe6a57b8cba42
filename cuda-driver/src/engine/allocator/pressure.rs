//! Gives the cache back on machines whose driver does not say that the device is full.
//!
//! Under Windows and WSL2 the driver spills into system memory, which is many times slower, and an
//! integrated GPU takes the system's memory to begin with. No call fails there until it is far too
//! late, so we look at the free memory ourselves: before the allocator grows, and after waits.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cuda_sys::{CUasyncCallbackHandle, CUasyncNotificationInfo, CUasyncNotificationType, CUresult};

use super::MemoryStatus;
use crate::base::call::Handle;
use crate::base::error::{Result, log_drop_failure};
use crate::base::shortage::Shortage;
use crate::base::sync::{Mutex, lock, rank};
use crate::device::attribute;
use crate::engine::context::{Active, Context, Lifespan};

/// An allocation tries to leave 1/32 of the device free, up to `LARGEST_MARGIN`. A wait requires
/// only half of that, so that it does not release what the allocations have just cached.
const MARGIN_SHARE: usize = 32;
const LARGEST_MARGIN: usize = 256 << 20;
/// Asking the driver is slow, so its answer is trusted for this long.
const LIFE_OF_A_READING: Duration = Duration::from_millis(500);

pub(super) struct Pressure {
    margin: usize,
    /// Set by the driver's notification, from a thread of its own.
    is_over_budget: Arc<AtomicBool>,
    reading: Mutex<Reading, { rank::LEAF }>,
}

#[derive(Clone, Copy)]
struct Reading {
    time: Instant,
    /// How many bytes may still be allocated before the free memory is read again.
    headroom: usize,
    /// The bytes that stayed cached at the last release, because they lie between live blocks.
    stuck: usize,
}

impl Pressure {
    /// Starts to watch the free memory. Returns `None` on machines that report running out of it.
    pub(super) fn watch(_: &Active<'_>, context: &Context, device_bytes: usize) -> Option<Self> {
        // No attribute says that a driver spills, but those that do also lack concurrent access.
        let device = context.device();
        let is_integrated = matches!(device.attribute(attribute::INTEGRATED), Ok(true));
        let is_concurrent = device.attribute(attribute::CONCURRENT_MANAGED_ACCESS);
        if !is_integrated && matches!(is_concurrent, Ok(true)) {
            return None;
        }

        let is_over_budget = Arc::new(AtomicBool::new(false));
        let flag = Handle::new(Arc::into_raw(is_over_budget.clone()).cast_mut());
        let device = device.as_raw();
        let data = flag.get().cast();
        // SAFETY: the flag's reference is given up only when the driver cannot call back.
        unsafe {
            match register(device, data) {
                Ok(callback) => drop(context.at_end(Lifespan::Process, move || {
                    call!(cu_device_unregister_async_notification(
                        device,
                        callback.get()
                    ))?;
                    drop(Arc::from_raw(flag.get()));
                    Ok(())
                })),
                // Drivers before CUDA 12.4 have no notifications, and the readings do without.
                Err(_) => drop(Arc::from_raw(flag.get())),
            }
        }
        let reading = Reading {
            time: Instant::now(),
            headroom: 0,
            stuck: 0,
        };
        Some(Self {
            margin: (device_bytes / MARGIN_SHARE).min(LARGEST_MARGIN),
            is_over_budget,
            reading: Mutex::new(reading),
        })
    }

    /// Counts `bytes` against the last reading, and tells whether that allows them.
    fn allows(&self, bytes: usize) -> bool {
        let mut reading = lock(&self.reading);
        let allows = bytes <= reading.headroom && reading.time.elapsed() < LIFE_OF_A_READING;
        reading.headroom = reading.headroom.saturating_sub(bytes);
        allows && !self.is_over_budget.load(Ordering::Relaxed)
    }
}

/// # Safety
/// `flag` is an `AtomicBool` that lives until the callback is unregistered.
unsafe fn register(
    device: cuda_sys::CUdevice,
    flag: *mut c_void,
) -> Result<Handle<CUasyncCallbackHandle>> {
    let mut callback = std::ptr::null_mut();
    // SAFETY: the caller's promise, and the last pointer is the output.
    unsafe {
        call!(cu_device_register_async_notification(
            device,
            Some(notify),
            flag,
            &mut callback
        ))
    }?;
    Ok(Handle::new(callback))
}

/// # Safety
/// `info` is the driver's, and `flag` is a live `AtomicBool`.
unsafe extern "C" fn notify(
    info: *mut CUasyncNotificationInfo,
    flag: *mut c_void,
    _: CUasyncCallbackHandle,
) {
    // SAFETY: the caller's promise.
    unsafe {
        if (*info).type_ == CUasyncNotificationType::CU_ASYNC_NOTIFICATION_TYPE_OVER_BUDGET {
            (*flag.cast::<AtomicBool>()).store(true, Ordering::Relaxed);
        }
    }
}

impl Context {
    fn pressure(&self) -> Option<&Pressure> {
        self.allocator.source.get()?.pressure.as_ref()
    }

    /// Runs before `bytes` are taken from the driver. If they would not fit, it releases idle
    /// memory, as an out-of-memory error would on other machines.
    pub(super) fn avoid_spilling(&self, active: &Active<'_>, bytes: usize) {
        if let Some(pressure) = self.pressure().filter(|pressure| !pressure.allows(bytes)) {
            let mut shortage = Shortage::new();
            let give_back = || Ok(shortage.is_relieved(CUresult::CUDA_ERROR_OUT_OF_MEMORY));
            let relieved = self.relieve(active, pressure, bytes, give_back);
            log_drop_failure("idle memory", relieved);
        }
    }

    /// Runs after a wait, because other processes may have grown. It does not wait for any work.
    pub(super) fn yield_to_pressure(&self, active: &Active<'_>) {
        if let Some(pressure) = self.pressure().filter(|pressure| !pressure.allows(0)) {
            let give_back = || self.give_back_finished(active).map(|()| false);
            log_drop_failure("idle memory", self.relieve(active, pressure, 0, give_back));
        }
    }

    /// Takes a reading, and calls `give_back` while memory is short and it has more to give.
    fn relieve(
        &self,
        active: &Active<'_>,
        pressure: &Pressure,
        bytes: usize,
        mut give_back: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let is_over_budget = pressure.is_over_budget.swap(false, Ordering::Relaxed);
        let margin = pressure.margin;
        let wanted = match bytes {
            0 => margin / 2,
            _ => margin.saturating_add(bytes),
        };
        let mut status = self.measure_usable_memory(active)?;
        let mut stuck = status.cached.min(lock(&pressure.reading).stuck);
        let is_worthwhile = status.cached - stuck >= margin / 8;
        if is_worthwhile && (is_over_budget || status.free < wanted) {
            loop {
                let has_more = give_back()?;
                status = self.measure_usable_memory(active)?;
                if !has_more || status.free >= wanted {
                    break;
                }
            }
            // Only an allocation may conclude that memory is stuck. After a wait, what stays cached
            // may just be in use by queued work.
            if bytes != 0 && status.free < wanted {
                stuck = status.cached;
            }
        }
        *lock(&pressure.reading) = Reading {
            time: Instant::now(),
            headroom: status.free.saturating_sub(margin).saturating_sub(bytes),
            stuck,
        };
        Ok(())
    }

    fn measure_usable_memory(&self, active: &Active<'_>) -> Result<MemoryStatus> {
        let mut status = self.measure_memory(active)?;
        // An integrated GPU's driver counts the system's file cache as taken, though it gives way.
        if cfg!(target_os = "linux") && self.device().attribute(attribute::INTEGRATED)? {
            let text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
            status.free = available_of(status.total, &text).unwrap_or(status.free);
        }
        Ok(status)
    }
}

/// What `/proc/meminfo` calls available, if it describes the same memory of `total` bytes.
fn available_of(total: usize, meminfo: &str) -> Option<usize> {
    let bytes = |name: &str| {
        let line = meminfo.lines().find_map(|line| line.strip_prefix(name))?;
        let kibibytes: usize = line.split_whitespace().next()?.parse().ok()?;
        kibibytes.checked_mul(1024)
    };
    bytes("MemTotal:").filter(|system| system.abs_diff(total) < total / 8)?;
    bytes("MemAvailable:")
}

#[cfg(test)]
mod tests {
    use super::available_of;

    #[test]
    fn the_file_cache_counts_as_free_only_in_the_systems_own_memory() {
        let meminfo = "MemTotal:   8000000 kB\nMemFree:  100 kB\nMemAvailable:   5000000 kB\n";
        assert_eq!(available_of(8_192_000_000, meminfo), Some(5_120_000_000));
        assert_eq!(available_of(2 << 30, meminfo), None);
        assert_eq!(available_of(8_192_000_000, ""), None);
    }
}
