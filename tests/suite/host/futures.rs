//! Awaiting streams and events, and waiting with a time-out.

use std::future::IntoFuture;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use cuda_driver::{Completion, Device, Error, Event, Result};
use cuda_tests::kernels::Kernels;
use cuda_tests::*;

const MOMENT: Duration = Duration::from_millis(20);
const AGES: Duration = Duration::from_secs(8);

struct Signal(mpsc::Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

fn poll(future: &mut Completion, waker: &Waker) -> Poll<Result<()>> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

/// Polls a future that must be pending, and gives the channel on which it is woken.
fn start(future: &mut Completion) -> mpsc::Receiver<()> {
    let (sender, receiver) = mpsc::channel();
    let state = poll(future, &Arc::new(Signal(sender)).into());
    assert!(state.is_pending(), "{state:?}");
    receiver
}

fn finish(mut future: Completion, woken: &mpsc::Receiver<()>) -> Result<()> {
    woken
        .recv_timeout(AGES)
        .expect("the future was never woken");
    match poll(&mut future, Waker::noop()) {
        Poll::Ready(result) => result,
        Poll::Pending => panic!("the future was woken, and is still pending"),
    }
}

fn streams_and_events_are_awaited_under_an_executor() -> Outcome {
    let stream = stream()?;
    let (kernels, event) = (
        Kernels::load(stream.context())?,
        Event::new(stream.context())?,
    );
    let mut host = stream.context().alloc_pinned::<u32>(4)?;
    let first = host.as_host_ptr().expect("it is pinned");
    pollster::block_on(async {
        (&event).await?;
        kernels.spin(&stream, MOMENT)?;
        kernels.increment(&stream, &mut host)?;
        (&stream).await?;
        // SAFETY: the work is over. A guard would wait, and so hide a future that ends early.
        assert_eq!(unsafe { first.read() }, 1);

        kernels.spin(&stream, MOMENT)?;
        kernels.increment(&stream, &mut host)?;
        stream.record(&event)?;
        (&event).await?;
        // SAFETY: as above.
        assert_eq!(unsafe { first.read() }, 2);
        Ok(())
    })
}

fn only_the_latest_waker_is_woken_and_only_when_the_work_ends() -> Outcome {
    let stream = stream()?;
    let stall = Stall::new(&stream)?;
    let mut future = stream.into_future();
    let (stale, woken) = (start(&mut future), start(&mut future));
    assert!(woken.recv_timeout(MOMENT).is_err(), "woken too early");
    drop(stall);
    // Another thread may finish it.
    std::thread::spawn(move || finish(future, &woken))
        .join()
        .expect("no panic")?;
    assert!(stale.try_recv().is_err());
    Ok(())
}

fn other_work_does_not_delay_a_future() -> Outcome {
    let (stream, other) = (stream()?, stream()?);
    let first = Stall::new(&stream)?;
    let mut early = stream.completion();
    let _later = [Stall::new(&stream)?, Stall::new(&other)?];
    let mut stuck = other.completion();
    let (never, woken) = (start(&mut stuck), start(&mut early));
    drop(first);
    finish(early, &woken)?;
    assert!(never.try_recv().is_err());
    Ok(())
}

fn a_future_may_be_dropped_or_outlive_its_stream() -> Outcome {
    require_no_sanitizer("it waits for a stream that is destroyed")?;
    let stream = stream()?;
    let stall = Stall::new(&stream)?;
    let (mut dropped, mut kept) = (stream.completion(), stream.completion());
    let (abandoned, woken) = (start(&mut dropped), start(&mut kept));
    drop((dropped, stream));
    assert_eq!(
        abandoned.recv_timeout(AGES),
        Err(mpsc::RecvTimeoutError::Disconnected)
    );
    drop(stall);
    Ok(finish(kept, &woken)?)
}

fn a_waker_that_panics_strands_no_other() -> Outcome {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            std::panic::resume_unwind(Box::new("on purpose"));
        }
    }
    let stream = stream()?;
    let stall = Stall::new(&stream)?;
    let (mut bad, mut good) = (stream.completion(), stream.completion());
    assert!(poll(&mut bad, &Arc::new(Panics).into()).is_pending());
    let woken = start(&mut good);
    drop(stall);
    Ok(finish(good, &woken)?)
}

fn a_fault_ends_futures_and_timed_waits() -> Outcome {
    require_no_sanitizer("faults on purpose")?;
    let stream = stream()?;
    let (kernels, event) = (
        Kernels::load(stream.context())?,
        Event::new(stream.context())?,
    );
    let stall = Stall::new(&stream)?;
    kernels.trap(&stream)?;
    stream.record(&event)?;
    let (mut of_stream, mut of_event) = (stream.completion(), event.completion());
    let woken = [start(&mut of_stream), start(&mut of_event)];
    drop(stall);
    assert_err!(finish(of_stream, &woken[0]), Error::Fault { .. });
    assert_err!(finish(of_event, &woken[1]), Error::Fault { .. });
    assert_err!(pollster::block_on(stream.completion()), Error::Fault { .. });
    assert_err!(stream.synchronize_timeout(AGES), Error::Fault { .. });
    Ok(())
}

fn waits_time_out_and_can_be_repeated() -> Outcome {
    let stream = stream()?;
    let event = Event::new(stream.context())?;
    stream.synchronize_timeout(Duration::ZERO)?;
    event.synchronize_timeout(Duration::ZERO)?;

    let stall = Stall::new(&stream)?;
    stream.record(&event)?;
    let start = Instant::now();
    assert_err!(stream.synchronize_timeout(MOMENT), Error::TimedOut);
    assert_err!(event.synchronize_timeout(MOMENT), Error::TimedOut);
    assert_err!(event.synchronize_timeout(Duration::ZERO), Error::TimedOut);
    assert!(start.elapsed() >= 2 * MOMENT);
    drop(stall);
    event.synchronize_timeout(Duration::MAX)?;
    stream.synchronize_timeout(Duration::MAX)?;
    assert!(event.is_complete()?);
    Ok(())
}

fn a_capture_cannot_be_awaited_and_survives_the_attempt() -> Outcome {
    let stream = stream()?;
    let mut buffer = stream.alloc::<u8>(4)?;
    let (graph, ()) = stream.capture(|captured| {
        assert_err!(
            pollster::block_on(captured.completion()),
            Error::Capturing { .. }
        );
        assert_err!(
            captured.synchronize_timeout(MOMENT),
            Error::Capturing { .. }
        );
        pollster::block_on(stream.completion())?;
        captured.fill(&mut buffer, 1)
    })?;
    stream.launch_graph(&graph.instantiate()?)?;
    assert_eq!(stream.to_vec(&buffer)?, [1; 4]);
    Ok(())
}

fn a_reset_completes_older_futures_and_refuses_new_ones() -> Outcome {
    let stream = stream()?;
    let event = Event::new(stream.context())?;
    let older = [stream.completion(), event.completion()];
    Device::new(0)?.reset()?;
    older.into_iter().try_for_each(pollster::block_on)?;
    assert_err!(pollster::block_on(stream.completion()), Error::DeviceReset);
    assert_err!(pollster::block_on(event.completion()), Error::DeviceReset);
    Ok(())
}

tests![
    streams_and_events_are_awaited_under_an_executor,
    only_the_latest_waker_is_woken_and_only_when_the_work_ends,
    other_work_does_not_delay_a_future,
    a_future_may_be_dropped_or_outlive_its_stream,
    a_waker_that_panics_strands_no_other,
    isolated a_fault_ends_futures_and_timed_waits,
    waits_time_out_and_can_be_repeated,
    a_capture_cannot_be_awaited_and_survives_the_attempt,
    emulated a_reset_completes_older_futures_and_refuses_new_ones,
];
