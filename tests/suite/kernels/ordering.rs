//! How launches are ordered, and what they keep alive.

use std::thread;
use std::time::Duration;

use cuda_driver::{Argument, Device, Error, LaunchConfig, Stream};
use cuda_sys::Export;
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, Stall, assert_err, calls, context, require_no_sanitizer, stream, tests};

use super::features;

const LATE: Duration = Duration::from_millis(20);

fn a_launch_waits_for_writes_and_is_waited_for() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let kernels = Kernels::load(first.context())?;
    let mut a = first.alloc_from_host(&[1.0f32; 64])?;
    let mut sum = second.alloc::<f32>(64)?;
    kernels.spin(&first, LATE)?;
    kernels.scale(&first, &mut a, 3.0)?;
    kernels.spin(&second, LATE * 2)?;
    kernels.add(&second, &mut sum, &a, &a)?;
    kernels.scale(&first, &mut a, 0.0)?;
    assert_eq!(first.to_vec(&sum)?, [6.0; 64]);
    Ok(())
}

fn declared_memory_is_ordered_and_kept() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let kernels = Kernels::load(first.context())?;
    let job = features::module(first.context())?.function("features_job")?;
    let (mut from, mut to) = (first.alloc_zeroed::<f32>(8)?, first.alloc_zeroed::<f32>(8)?);
    kernels.spin(&first, LATE)?;
    first.fill(&mut from, 4.0)?;
    kernels.spin(&second, LATE * 2)?;
    let pointers = [to.as_raw(), from.as_raw(), 8];
    let arguments = (Argument::reads(&from), pointers, Argument::writes(&mut to));
    // SAFETY: the struct points to eight elements of each buffer, and both are declared.
    unsafe { second.launch(&job, LaunchConfig::new(1, 8), arguments) }?;
    drop(from);
    let _reused = first.alloc_from_host(&[9.0f32; 8])?;
    assert_eq!(first.to_vec(&to)?, [4.0; 8]);
    Ok(())
}

fn launches_on_one_stream_make_no_event_calls() -> Outcome {
    let stream = stream()?;
    let kernels = Kernels::load(stream.context())?;
    let mut data = stream.alloc_zeroed::<u32>(4)?;
    let events = || calls(Export::cu_event_record) + calls(Export::cu_stream_wait_event);
    let before = events();
    (0..100).try_for_each(|_| kernels.increment(&stream, &mut data))?;
    assert_eq!(events(), before);
    assert_eq!(stream.to_vec(&data)?, [100; 4]);
    Ok(())
}

fn one_module_runs_on_two_streams_at_once() -> Outcome {
    require_no_sanitizer("it runs kernels one after the other")?;
    let (held, free) = (stream()?, stream()?);
    let kernels = Kernels::load(held.context())?;
    let (mut late, mut early) = (held.alloc_zeroed::<u32>(1)?, free.alloc_zeroed::<u32>(1)?);
    let (stall, waits) = (Stall::new(&held)?, calls(Export::cu_stream_wait_event));
    for _ in 0..2 {
        kernels.increment(&held, &mut late)?;
        kernels.increment(&free, &mut early)?;
    }
    free.synchronize()?;
    assert!(!held.is_complete()?);
    assert_eq!(calls(Export::cu_stream_wait_event), waits);
    drop(stall);
    assert_eq!(
        (held.to_vec(&late)?, free.to_vec(&early)?),
        (vec![2], vec![2])
    );
    Ok(())
}

fn threads_share_a_kernel() -> Outcome {
    let kernels = Kernels::load(&context()?)?;
    let count = || -> cuda_driver::Result<Vec<u32>> {
        let stream = stream()?;
        let mut data = stream.alloc_zeroed::<u32>(1)?;
        (0..200).try_for_each(|_| kernels.increment(&stream, &mut data))?;
        stream.to_vec(&data)
    };
    thread::scope(|scope| {
        for thread in [(); 4].map(|()| scope.spawn(count)) {
            assert_eq!(thread.join().expect("no panic")?, [200]);
        }
        Ok(())
    })
}

fn queued_launches_keep_their_module() -> Outcome {
    let context = context()?;
    context.synchronize()?;
    let streams = [Stream::new(&context)?, Stream::new(&context)?];
    let mut data = [
        streams[0].alloc_zeroed::<u32>(1)?,
        streams[1].alloc_zeroed::<u32>(1)?,
    ];
    let (kernels, unloads) = (Kernels::load(&context)?, calls(Export::cu_module_unload));
    for (stream, data) in streams.iter().zip(&mut data) {
        kernels.increment(stream, data)?;
        stream.synchronize()?;
    }
    // The module has seen both streams, and now gets later work on one of them.
    kernels.spin(&streams[1], LATE * 5)?;
    kernels.increment(&streams[1], &mut data[1])?;
    drop(kernels);
    streams[0].synchronize()?;
    assert_eq!(calls(Export::cu_module_unload), unloads);
    assert_eq!(streams[1].to_vec(&data[1])?, [2]);
    context.synchronize()?;
    assert_eq!(calls(Export::cu_module_unload), unloads + 1);
    Ok(())
}

fn a_graph_keeps_its_module() -> Outcome {
    let stream = stream()?;
    let mut data = stream.alloc_zeroed::<u32>(1)?;
    let kernels = Kernels::load(stream.context())?;
    kernels.increment(&stream, &mut data)?;
    stream.context().synchronize()?;
    let unloads = calls(Export::cu_module_unload);
    let graph = stream
        .capture(|stream| kernels.increment(stream, &mut data))?
        .0
        .instantiate()?;
    drop(kernels);
    stream.context().synchronize()?;
    stream.launch_graph(&graph)?;
    assert_eq!(
        (stream.to_vec(&data)?[0], calls(Export::cu_module_unload)),
        (2, unloads)
    );
    drop(graph);
    stream.context().synchronize()?;
    assert_eq!(calls(Export::cu_module_unload), unloads + 1);
    Ok(())
}

fn kernels_work_again_after_a_reset() -> Outcome {
    let old_stream = stream()?;
    let old = Kernels::load(old_stream.context())?;
    old.spin(&old_stream, LATE)?;
    Device::new(0)?.reset()?;
    let stream = stream()?;
    for stream in [&old_stream, &stream] {
        assert_err!(old.spin(stream, LATE), Error::DeviceReset);
    }
    assert_err!(old.add.attributes(), Error::DeviceReset);
    assert_err!(old.add.module().function("test_add"), Error::DeviceReset);
    let mut data = stream.alloc_zeroed::<u32>(1)?;
    Kernels::load(stream.context())?.increment(&stream, &mut data)?;
    drop(old);
    assert_eq!(stream.to_vec(&data)?, [1]);
    Ok(())
}

tests![
    a_launch_waits_for_writes_and_is_waited_for,
    declared_memory_is_ordered_and_kept,
    isolated launches_on_one_stream_make_no_event_calls,
    one_module_runs_on_two_streams_at_once,
    threads_share_a_kernel,
    queued_launches_keep_their_module,
    a_graph_keeps_its_module,
    isolated kernels_work_again_after_a_reset,
];
