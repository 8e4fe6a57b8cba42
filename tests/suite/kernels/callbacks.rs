//! Closures that streams run on the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use cuda_driver::{Error, Event};
use cuda_sys::{CUresult, Export};
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, assert_err, calls, emulator, require_no_sanitizer, stream, tests};

const PATIENCE: Duration = Duration::from_secs(10);

fn callbacks_run_in_order_and_are_dropped() -> Outcome {
    let stream = stream()?;
    let (kernels, spun) = (
        Kernels::load(stream.context())?,
        Event::new(stream.context())?,
    );
    let (first, received) = channel();
    let second = first.clone();
    kernels.spin(&stream, Duration::from_millis(20))?;
    stream.record(&spun)?;
    stream.launch_host_fn(move || first.send(String::from("first")).expect("received"))?;
    let moved = String::from("second");
    stream.launch_host_fn_once(move || second.send(moved).expect("received"))?;
    assert_eq!(received.recv_timeout(PATIENCE)?, "first");
    assert!(spun.is_complete()?);
    assert_eq!(received.recv_timeout(PATIENCE)?, "second");
    assert_eq!(
        received.recv_timeout(PATIENCE),
        Err(RecvTimeoutError::Disconnected)
    );
    Ok(stream.synchronize()?)
}

fn inside_a_callback_calls_fail_and_drops_wait() -> Outcome {
    let stream = stream()?;
    let kernels = Kernels::load(stream.context())?;
    stream.context().synchronize()?;
    let ((sender, answers), unloads) = (channel(), calls(Export::cu_module_unload));
    let (inner, buffer) = (stream.clone(), stream.alloc::<u8>(1 << 20)?);
    stream.launch_host_fn_once(move || {
        let answers = [kernels.spin(&inner, Duration::ZERO), inner.synchronize()];
        drop((kernels, buffer));
        sender.send(answers).expect("received");
    })?;
    for answer in answers.recv_timeout(PATIENCE)? {
        assert_err!(answer, Error::InCallback);
    }
    assert_eq!(calls(Export::cu_module_unload), unloads);
    stream.context().synchronize()?;
    assert_eq!(calls(Export::cu_module_unload), unloads + 1);
    Ok(())
}

fn a_panic_in_a_callback_is_caught() -> Outcome {
    let stream = stream()?;
    let (sender, received) = channel();
    // Unlike `panic!`, this prints nothing.
    stream.launch_host_fn(|| std::panic::resume_unwind(Box::new("on purpose")))?;
    stream.launch_host_fn(move || sender.send(1).expect("received"))?;
    stream.synchronize()?;
    assert_eq!(received.try_recv()?, 1);
    Ok(())
}

fn a_captured_callback_runs_at_each_replay_and_dies_with_the_graph() -> Outcome {
    let stream = stream()?;
    let seen = Arc::new(AtomicUsize::new(0));
    let (shared, mut runs) = (seen.clone(), 0);
    let callback = move || {
        runs += 1;
        shared.store(runs, Ordering::SeqCst);
        if runs == 2 {
            std::panic::resume_unwind(Box::new("on purpose"));
        }
    };
    let graph = stream
        .capture(|stream| stream.launch_host_fn(callback))?
        .0
        .instantiate()?;
    stream.context().synchronize()?;
    assert_eq!(seen.load(Ordering::SeqCst), 0);
    (0..5).try_for_each(|_| stream.launch_graph(&graph))?;
    drop(graph);
    stream.context().synchronize()?;
    assert_eq!(
        (seen.load(Ordering::SeqCst), Arc::strong_count(&seen)),
        (5, 1)
    );
    Ok(())
}

fn a_callback_that_is_never_replayed_is_dropped() -> Outcome {
    let stream = stream()?;
    let (sender, received) = channel::<()>();
    let refused = sender.clone();
    stream.capture(|stream| {
        let once = stream.launch_host_fn_once(move || refused.send(()).expect("received"));
        assert_err!(once, Error::Capturing { .. });
        stream.launch_host_fn(move || sender.send(()).expect("received"))
    })?;
    stream.context().synchronize()?;
    assert_eq!(
        received.recv_timeout(PATIENCE),
        Err(RecvTimeoutError::Disconnected)
    );
    Ok(())
}

fn a_callback_that_cannot_be_queued_is_dropped() -> Outcome {
    let stream = stream()?;
    let (sender, received) = channel::<()>();
    emulator().fail_call(
        Some(Export::cu_stream_add_callback),
        0,
        CUresult::CUDA_ERROR_UNKNOWN,
    );
    assert_err!(
        stream.launch_host_fn(move || sender.send(()).expect("received")),
        Error::Driver { .. }
    );
    assert_eq!(
        received.recv_timeout(PATIENCE),
        Err(RecvTimeoutError::Disconnected)
    );
    Ok(())
}

fn after_a_fault_a_callbacks_waiter_wakes() -> Outcome {
    require_no_sanitizer("faults on purpose")?;
    let stream = stream()?;
    let kernels = Kernels::load(stream.context())?;
    let (sender, received) = channel::<()>();
    kernels.spin(&stream, Duration::from_millis(100))?;
    kernels.trap(&stream)?;
    stream.launch_host_fn(move || sender.send(()).expect("received"))?;
    assert_eq!(
        received.recv_timeout(PATIENCE),
        Err(RecvTimeoutError::Disconnected)
    );
    assert_err!(stream.synchronize(), Error::Fault { .. });
    Ok(())
}

tests![
    callbacks_run_in_order_and_are_dropped,
    inside_a_callback_calls_fail_and_drops_wait,
    a_panic_in_a_callback_is_caught,
    a_captured_callback_runs_at_each_replay_and_dies_with_the_graph,
    a_callback_that_is_never_replayed_is_dropped,
    emulated a_callback_that_cannot_be_queued_is_dropped,
    isolated after_a_fault_a_callbacks_waiter_wakes,
];
