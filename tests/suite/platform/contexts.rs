//! Settings of contexts and devices, the current context, and context-wide events.

use cuda_driver::sys::{CUdevice_attribute, CUresult, Export};
use cuda_driver::{
    CacheConfig, ContextFlags, ContextOptions, Device, Error, Event, FlushScope, Limit, Stream,
    Version, attribute,
};
use cuda_tests::{Outcome, Stall, assert_err, context, emulator, require_version, stream, tests};

use super::{assert_invalid, completes, is_blocked};

fn settings_belong_to_one_context() -> Outcome {
    let flags = ContextFlags::BLOCKING_SYNC;
    let primary = context()?;
    let own = primary
        .device()
        .create_context_with(ContextOptions::new().flags(flags))?;
    assert_eq!(own.flags()?, flags);
    assert_eq!(primary.flags()?, ContextFlags::empty());

    for (limit, value) in [
        (Limit::StackSize, 2048),
        (Limit::MallocHeapSize, 16 << 20),
        (Limit::L2FetchGranularity, 32),
    ] {
        let before = primary.limit(limit)?;
        own.set_limit(limit, value)?;
        assert_eq!(own.limit(limit)?, value, "{limit:?}");
        assert_eq!(primary.limit(limit)?, before, "{limit:?}");
        assert_ne!(before, value, "{limit:?}");
    }
    for config in [
        CacheConfig::PreferShared,
        CacheConfig::Equal,
        CacheConfig::PreferL1,
    ] {
        own.set_cache_config(config)?;
        assert_eq!(own.cache_config()?, config);
    }
    assert_eq!(primary.cache_config()?, CacheConfig::NoPreference);
    own.reset_persisting_l2_cache()?;

    if cuda_driver::driver_version()? >= Version::new(12, 1) {
        assert_ne!(own.id()?, primary.id()?);
        own.set_flags(ContextFlags::YIELD)?;
        assert_eq!(own.flags()?, ContextFlags::YIELD);
    }
    assert_invalid(own.make_current(), "only a primary context");
    assert_eq!(own.sm_limit()?.is_some(), own.device().supports_sm_limit()?);
    Ok(())
}

fn reports_its_api_version() -> Outcome {
    assert_eq!(context()?.api_version()?, Version::new(3, 2));
    Ok(())
}

fn a_limit_that_the_device_lacks_is_named() -> Outcome {
    let context = context()?;
    if context.device().compute_capability()? < (9, 0) {
        cuda_tests::skip!("this device has every limit");
    }
    let error = assert_err!(
        context.set_limit(Limit::DeviceSyncDepth, 4),
        Error::Unsupported { .. }
    );
    assert!(error.to_string().contains("DeviceSyncDepth"), "{error}");
    Ok(())
}

fn a_limit_that_does_not_fit_gets_the_cache() -> Outcome {
    let stream = stream()?;
    drop(stream.alloc::<u8>(1 << 20)?);
    let context = stream.context();
    emulator().fail_call(
        Some(Export::cu_ctx_set_limit),
        0,
        CUresult::CUDA_ERROR_OUT_OF_MEMORY,
    );
    context.set_limit(Limit::MallocHeapSize, 1 << 30)?;
    assert_eq!(context.limit(Limit::MallocHeapSize)?, 1 << 30);
    assert_eq!(context.memory_status()?.cached, 0);
    Ok(())
}

fn primary_flags_hold_before_and_after_the_start() -> Outcome {
    let device = Device::new(0)?;
    device.set_primary_context_flags(ContextFlags::BLOCKING_SYNC)?;
    assert!(!device.is_primary_context_active()?);
    assert_eq!(device.primary_context_flags()?, ContextFlags::BLOCKING_SYNC);

    let context = device.primary_context()?;
    assert_eq!(context.flags()?, ContextFlags::BLOCKING_SYNC);
    context.set_flags(ContextFlags::SPIN)?;
    assert_eq!(device.primary_context_flags()?, ContextFlags::SPIN);

    assert_invalid(
        context.set_flags(ContextFlags::SPIN | ContextFlags::YIELD),
        "exclude each other",
    );
    assert_eq!(context.flags()?, ContextFlags::SPIN);

    device.reset()?;
    assert_err!(context.flags(), Error::DeviceReset);
    assert_err!(context.limit(Limit::StackSize), Error::DeviceReset);
    assert_err!(context.make_current(), Error::DeviceReset);
    assert_err!(context.with_current(|| ()), Error::DeviceReset);
    Ok(())
}

fn an_sm_limit_is_kept_or_refused() -> Outcome {
    let device = Device::new(0)?;
    let limited = |count| device.create_context_with(ContextOptions::new().sm_limit(count));
    assert_invalid(limited(0), "at least one SM");
    if device.supports_sm_limit()? {
        let total = device.attribute(attribute::MULTIPROCESSOR_COUNT)?;
        assert!((8..total).contains(&limited(8)?.sm_limit()?.unwrap_or(0)));
    } else {
        assert_err!(limited(8), Error::Unsupported { .. });
    }
    Ok(())
}

fn an_sm_limit_reaches_a_driver_with_mps() -> Outcome {
    emulator().set_attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 1);
    let options = ContextOptions::new().sm_limit(7).flags(ContextFlags::YIELD);
    let limited = Device::new(0)?.create_context_with(options)?;
    assert_eq!(
        (limited.sm_limit()?, limited.flags()?),
        (Some(8), ContextFlags::YIELD)
    );
    assert_eq!(context()?.sm_limit()?, Some(132));
    Ok(())
}

fn with_current_puts_back_what_the_thread_had() -> Outcome {
    let context = context()?;
    let on_a_new_thread = std::thread::spawn(move || -> Outcome {
        assert!(!context.is_current()?);
        assert!(context.with_current(|| context.is_current())??);
        assert!(!context.is_current()?);

        let fail = || context.with_current(|| std::panic::resume_unwind(Box::new(())));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(fail)).is_err());
        assert!(!context.is_current()?);

        context.make_current()?;
        assert!(context.is_current()?);
        let set_current = cuda_driver::sys::Driver::global()?.cu_ctx_set_current()?;
        // SAFETY: the context is alive.
        let status = context.with_current(|| unsafe { set_current(context.as_raw()) })?;
        assert_eq!(status, CUresult::CUDA_SUCCESS);
        assert!(context.is_current()?);
        Ok(())
    });
    on_a_new_thread.join().expect("the thread panicked")
}

fn a_context_event_covers_every_stream() -> Outcome {
    require_version(12, 5)?;
    let (context, busy, waiting) = (context()?, stream()?, stream()?);
    let event = Event::new(&context)?;
    let stall = Stall::new(&busy)?;
    context.record(&event)?;
    waiting.wait(&event)?;
    assert!(is_blocked(&waiting)?);
    drop(stall);
    assert!(completes(&waiting)?);
    Ok(())
}

fn a_context_wait_holds_up_present_and_later_streams() -> Outcome {
    require_version(12, 5)?;
    let (context, busy, present) = (context()?, stream()?, stream()?);
    let event = Event::new(&context)?;
    let mut buffers = [context.alloc_pinned::<u32>(1)?, context.alloc_pinned(1)?];
    context.synchronize()?;
    let stall = Stall::new(&busy)?;
    busy.record(&event)?;
    context.wait(&event)?;
    let streams = [present, Stream::new(&context)?];
    for (stream, buffer) in streams.iter().zip(&mut buffers) {
        stream.fill(buffer, 1)?;
        assert!(is_blocked(stream)?);
    }
    drop(stall);
    for (stream, buffer) in streams.iter().zip(&buffers) {
        assert_eq!(stream.to_vec(buffer)?, [1]);
    }
    Ok(())
}

fn a_context_records_only_its_own_events() -> Outcome {
    emulator().set_device_count(2);
    require_version(12, 5)?;
    let foreign = Event::new(&Device::new(1)?.primary_context()?)?;
    assert_invalid(context()?.record(&foreign), "different contexts");
    context()?.wait(&foreign)?;
    Device::new(1)?.reset()?;
    assert_err!(context()?.wait(&foreign), Error::DeviceReset);
    Ok(())
}

fn calls_on_the_whole_context_spare_a_capture() -> Outcome {
    let (context, stream) = (context()?, stream()?);
    let event = Event::new(&context)?;
    let mut buffer = stream.alloc_zeroed::<u32>(1)?;
    let (graph, ()) = stream.capture(|captured| {
        assert_err!(context.record(&event), Error::Busy { .. });
        assert_err!(context.wait(&event), Error::Busy { .. });
        assert_err!(
            context.set_limit(Limit::StackSize, 2048),
            Error::Busy { .. }
        );
        captured.fill(&mut buffer, 3)
    })?;
    stream.launch_graph(&graph.instantiate()?)?;
    assert_eq!(stream.to_vec(&buffer)?, [3]);
    Ok(())
}

fn flushes_gpudirect_writes_where_the_host_can() -> Outcome {
    let context = context()?;
    let options = attribute::GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS;
    let host_can_flush = context
        .device()
        .attribute(options)?
        .contains(attribute::FlushOptions::HOST);

    for scope in [FlushScope::Owner, FlushScope::AllDevices] {
        match context.flush_gpudirect_writes(scope) {
            Err(Error::Unsupported { .. }) if !host_can_flush => {}
            result => result?,
        }
    }
    Ok(())
}

fn the_ordering_of_gpudirect_writes_is_a_scope() -> Outcome {
    let ordering = attribute::GPU_DIRECT_RDMA_WRITES_ORDERING;
    for (raw, scope) in [
        (0, None),
        (100, Some(FlushScope::Owner)),
        (200, Some(FlushScope::AllDevices)),
    ] {
        emulator().set_attribute(ordering.as_raw(), raw);
        assert_eq!(Device::new(0)?.attribute(ordering)?, scope);
    }
    Ok(())
}

fn only_windows_has_a_luid() -> Outcome {
    if cfg!(windows) && cuda_tests::on_gpu() {
        cuda_tests::skip!("the answer depends on the driver model");
    }
    assert_err!(Device::new(0)?.luid(), Error::Unsupported { .. });
    Ok(())
}

fn a_luid_has_its_bytes_and_its_node() -> Outcome {
    emulator().set_device_count(2);
    emulator().set_luid([1, 2, 3, 4, 5, 6, 7, 255]);
    let luid = Device::new(1)?.luid()?;
    assert_eq!(
        (luid.bytes, luid.node_mask),
        ([1, 2, 3, 4, 5, 6, 7, 255], 2)
    );
    Ok(())
}

tests![
    isolated settings_belong_to_one_context,
    reports_its_api_version,
    a_limit_that_the_device_lacks_is_named,
    emulated a_limit_that_does_not_fit_gets_the_cache,
    isolated primary_flags_hold_before_and_after_the_start,
    an_sm_limit_is_kept_or_refused,
    emulated an_sm_limit_reaches_a_driver_with_mps,
    with_current_puts_back_what_the_thread_had,
    a_context_event_covers_every_stream,
    isolated a_context_wait_holds_up_present_and_later_streams,
    emulated a_context_records_only_its_own_events,
    calls_on_the_whole_context_spare_a_capture,
    flushes_gpudirect_writes_where_the_host_can,
    emulated the_ordering_of_gpudirect_writes_is_a_scope,
    only_windows_has_a_luid,
    emulated a_luid_has_its_bytes_and_its_node,
];
