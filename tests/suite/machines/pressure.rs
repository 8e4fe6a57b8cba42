//! Drivers that spill into system memory, and do not report that the device is full.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cuda_driver::{Device, Result, Stream, Version};
use cuda_sys::{
    CUasyncCallbackHandle, CUasyncNotificationInfo, CUdevice_attribute, CUresult, Driver, Export,
};
use cuda_tests::{Outcome, calls, emulator, require_cache, stream, tests};

use super::MIB;

/// A stream of a spilling device of 64 MiB, with 24 of them in its cache.
fn with_a_full_cache() -> anyhow::Result<Stream> {
    require_cache()?;
    emulator().set_device_memory(64 * MIB);
    emulator().spill_into_system_memory();
    let stream = stream()?;
    drop(stream.alloc::<u8>(24 * MIB)?);
    stream.synchronize()?;
    assert!(cached(&stream)? >= 24 * MIB);
    Ok(stream)
}

fn cached(stream: &Stream) -> Result<usize> {
    Ok(stream.context().memory_status()?.cached)
}

fn the_cache_is_given_back_before_an_allocation_would_spill() -> Outcome {
    let first = with_a_full_cache()?;
    // Not from the pool, which could serve it with what the cache gives up anyway.
    let _large = first.alloc_with::<u8>(48 * MIB, &cuda_driver::AllocOptions::exportable())?;
    let status = first.context().memory_status()?;
    assert_eq!((status.cached, status.free), (0, 16 * MIB));
    Ok(())
}

fn without_pools_nothing_spills_either() -> Outcome {
    let pools = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
    emulator().set_attribute(pools, 0);
    let _first = with_a_full_cache()?;
    let second = stream()?;
    let _large = second.alloc::<u8>(48 * MIB)?;
    assert_eq!(second.context().memory_status()?.free, 16 * MIB);
    Ok(())
}

fn live_memory_may_still_spill() -> Outcome {
    let stream = with_a_full_cache()?;
    let _live = [stream.alloc::<u8>(48 * MIB)?, stream.alloc(48 * MIB)?];
    assert_eq!(cached(&stream)?, 0);
    Ok(())
}

fn the_drivers_notification_empties_the_cache_at_the_next_wait() -> Outcome {
    emulator().set_driver_version(Version::new(12, 4));
    let stream = with_a_full_cache()?;
    emulator().report_over_budget(MIB);
    stream.synchronize()?;
    assert_eq!(cached(&stream)?, 0);

    stream.device().reset()?;
    assert_eq!(
        emulator().successes(Export::cu_device_unregister_async_notification),
        1
    );
    Ok(())
}

fn unregistering_waits_for_a_notification_that_is_under_way() -> Outcome {
    static HAS_RETURNED: AtomicBool = AtomicBool::new(false);
    /// Sends a message through `started`, and returns a little later.
    ///
    /// # Safety
    /// `started` is a live `Sender<()>`.
    unsafe extern "C" fn linger(
        _: *mut CUasyncNotificationInfo,
        started: *mut c_void,
        _: CUasyncCallbackHandle,
    ) {
        // SAFETY: the caller's promise.
        let _ = unsafe { &*started.cast::<Sender<()>>() }.send(());
        thread::sleep(Duration::from_millis(100));
        HAS_RETURNED.store(true, Ordering::SeqCst);
    }

    emulator().set_driver_version(Version::new(12, 4));
    let device = Device::new(0)?.as_raw();
    let register = Driver::global()?.cu_device_register_async_notification()?;
    let unregister = Driver::global()?.cu_device_unregister_async_notification()?;
    let (mut started, start) = channel::<()>();
    let mut handle = ptr::null_mut();
    // SAFETY: the sender outlives the scope below, and the last pointer is the output.
    let status = unsafe { register(device, Some(linger), (&raw mut started).cast(), &mut handle) };
    assert_eq!(status, CUresult::CUDA_SUCCESS);
    thread::scope(|scope| {
        scope.spawn(|| emulator().report_over_budget(MIB));
        start.recv_timeout(Duration::from_secs(30))?;
        // SAFETY: the handle is that of the callback.
        let status = unsafe { unregister(device, handle) };
        assert_eq!(status, CUresult::CUDA_SUCCESS);
        assert!(HAS_RETURNED.load(Ordering::SeqCst));
        Ok(())
    })
}

fn without_notifications_a_wait_sees_that_memory_is_short() -> Outcome {
    emulator().set_driver_version(Version::new(11, 4));
    let stream = with_a_full_cache()?;
    // Another program takes the rest. The cache would also age out, but only after two seconds.
    emulator().set_device_memory(24 * MIB);
    let deadline = Instant::now() + Duration::from_secs(60);
    while calls(Export::cu_mem_pool_trim_to) == 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
        stream.synchronize()?;
    }
    assert_eq!(
        (calls(Export::cu_mem_pool_trim_to), cached(&stream)?),
        (1, 0)
    );
    Ok(())
}

fn with_room_the_cache_stays_and_the_driver_is_seldom_asked() -> Outcome {
    let stream = with_a_full_cache()?;
    let asked = calls(Export::cu_mem_get_info);
    let start = Instant::now();
    let mut kept = Vec::new();
    for _ in 0..200 {
        kept.push(stream.alloc::<u8>(4096)?);
        stream.synchronize()?;
    }
    let allowed = 2 + start.elapsed().as_millis() as usize / 500;
    assert!(calls(Export::cu_mem_get_info) - asked <= allowed);
    assert_eq!(calls(Export::cu_mem_pool_trim_to), 0);
    Ok(())
}

fn a_driver_that_reports_a_full_device_is_never_asked() -> Outcome {
    let stream = stream()?;
    drop(stream.alloc::<u8>(MIB)?);
    stream.synchronize()?;
    assert_eq!(calls(Export::cu_mem_get_info), 0);
    Ok(())
}

tests![
    emulated the_cache_is_given_back_before_an_allocation_would_spill,
    emulated without_pools_nothing_spills_either,
    emulated live_memory_may_still_spill,
    emulated the_drivers_notification_empties_the_cache_at_the_next_wait,
    emulated unregistering_waits_for_a_notification_that_is_under_way,
    emulated without_notifications_a_wait_sees_that_memory_is_short,
    emulated with_room_the_cache_stays_and_the_driver_is_seldom_asked,
    emulated a_driver_that_reports_a_full_device_is_never_asked,
];
