//! The user's code that the library runs may panic, and may call back in.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use cuda_driver::{Device, DeviceBuffer, Result, Stream};
use cuda_tests::*;

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// A buffer whose owner is dropped by a later call, since work on it is still queued.
fn drop_with_queued_work(stream: &Stream, on_drop: impl FnMut() + Send + 'static) -> Result<()> {
    let memory = stream.alloc::<u8>(4)?;
    // SAFETY: the owner keeps the memory, and nothing else uses it.
    let mut buffer = unsafe {
        DeviceBuffer::<u8>::from_foreign(memory.as_raw(), 4, stream, (OnDrop(on_drop), memory))
    }?;
    stream.fill(&mut buffer, 1)
}

static MESSAGES: AtomicUsize = AtomicUsize::new(0);

struct Logger(fn());

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, _: &log::Record<'_>) {
        MESSAGES.fetch_add(1, Ordering::SeqCst);
        self.0();
    }

    fn flush(&self) {}
}

fn install(logger: &'static Logger) {
    log::set_logger(logger).unwrap();
    log::set_max_level(log::LevelFilter::Error);
}

fn a_logger_may_panic_in_a_callback() -> Outcome {
    install(&Logger(|| panic!("planted in the logger")));
    let stream = stream()?;
    stream.launch_host_fn(|| panic!("planted in the callback"))?;
    assert_eq!(stream.to_vec(&*stream.alloc_from_host(&[1u8])?)?, [1]);
    assert_eq!(MESSAGES.load(Ordering::SeqCst), 1);
    Ok(())
}

fn a_logger_may_call_back_in() -> Outcome {
    static WORKED: AtomicUsize = AtomicUsize::new(0);
    install(&Logger(|| {
        let worked = stream().and_then(|stream| stream.context().trim());
        WORKED.fetch_add(worked.is_ok().into(), Ordering::SeqCst);
    }));
    let stream = stream()?;
    drop_with_queued_work(&stream, || panic!("planted in the owner"))?;
    stream.context().synchronize()?;
    assert_eq!(WORKED.load(Ordering::SeqCst), 1);
    Ok(())
}

fn owners_may_panic_during_a_reset() -> Outcome {
    install(&Logger(|| ()));
    let old = stream()?;
    for _ in 0..3 {
        drop_with_queued_work(&old, || panic!("planted in the owner"))?;
    }
    Device::new(0)?.reset()?;
    assert_eq!(MESSAGES.load(Ordering::SeqCst), 3);
    let stream = stream()?;
    assert_eq!(stream.to_vec(&*stream.alloc_from_host(&[1u8])?)?, [1]);
    Ok(())
}

fn an_owner_may_capture_allocate_and_wait_when_it_drops() -> Outcome {
    let releases: [fn(&Stream) -> Result<()>; 4] = [
        Stream::synchronize,
        |stream| stream.context().synchronize(),
        |stream| stream.context().trim(),
        |stream| stream.device().reset(),
    ];
    for release in releases {
        let (sender, outcome) = mpsc::channel();
        let call_back_in = move || {
            let work = || {
                let stream = stream()?;
                let (graph, buffer) = stream.capture(|stream| stream.alloc_zeroed::<u8>(2))?;
                stream.launch_graph(&graph.instantiate()?)?;
                stream.context().synchronize()?;
                stream.to_vec(&buffer)
            };
            sender.send(work()).unwrap();
        };
        let stream = stream()?;
        drop_with_queued_work(&stream, call_back_in)?;
        release(&stream)?;
        assert_eq!(outcome.try_recv()??, [0, 0]);
    }
    Ok(())
}

fn the_owner_of_registered_memory_may_capture_when_it_drops() -> Outcome {
    struct Owner([u8; 8], mpsc::Sender<Result<()>>);
    impl AsMut<[u8]> for Owner {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    impl Drop for Owner {
        fn drop(&mut self) {
            let captured = stream().and_then(|stream| stream.capture(|_| Ok(())));
            self.1.send(captured.map(drop)).unwrap();
        }
    }
    let (context, (sender, outcome)) = (context()?, mpsc::channel());
    drop(
        context
            .register(Owner([0; 8], sender))
            .map_err(cuda_driver::Error::from)?,
    );
    context.synchronize()?;
    Ok(outcome.try_recv()??)
}

tests![
    isolated a_logger_may_panic_in_a_callback,
    isolated a_logger_may_call_back_in,
    isolated owners_may_panic_during_a_reset,
    isolated an_owner_may_capture_allocate_and_wait_when_it_drops,
    isolated the_owner_of_registered_memory_may_capture_when_it_drops,
];
