//! Resetting a device while handles to it exist.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{ptr, thread};

use cuda_driver::{Device, Error, Event};
use cuda_tests::*;

use super::{MIB, raw};

fn reset_gives_the_memory_back_and_old_handles_answer() -> Outcome {
    let free = || context()?.memory_status().map(|status| status.free);
    let (before, old, stream) = (free()?, context()?, stream()?);
    let (mut live, pinned) = (stream.alloc::<u64>(64 * MIB)?, old.alloc_pinned::<u8>(8)?);
    let (event, freed) = (Event::new(&old)?, stream.alloc::<u8>(1)?);
    stream.fill(&mut live, 0x0102_0304_0506_0708)?;
    drop(stream.alloc_from_host(&random::<u8>(8 * MIB, 1))?);
    old.device().reset()?;
    if !on_gpu() {
        assert_eq!(emulator().leaks(), []);
    }

    assert!(old.is_reset() && !old.device().is_primary_context_active()?);
    assert_err!(stream.alloc::<u8>(8 * MIB), Error::DeviceReset);
    assert_err!(stream.synchronize(), Error::DeviceReset);
    assert_err!(event.synchronize(), Error::DeviceReset);
    assert_err!(pinned.read(), Error::DeviceReset);
    assert_err!(freed.free(), Error::DeviceReset);
    assert!(
        free()? + 16 * MIB >= before,
        "{} of {before} bytes are free",
        free()?
    );

    let new = cuda_tests::stream()?;
    let mut fresh = new.alloc::<u64>(live.len())?;
    assert_err!(new.fill(&mut live, 0), Error::DeviceReset);
    assert_err!(new.copy(&mut fresh, &live), Error::DeviceReset);
    new.fill(&mut fresh, 0x0102_0304_0506_0708)?;
    drop((live, pinned, event, stream, old));
    assert_eq!(new.to_vec(&*fresh.slice(..2)?)?, [0x0102_0304_0506_0708; 2]);
    Ok(())
}

fn reset_is_busy_during_guards_and_scopes() -> Outcome {
    let (device, stream) = (Device::new(0)?, stream()?);
    let (buffer, pinned) = (
        stream.alloc_from_host(&[3u8])?,
        context()?.alloc_pinned::<u8>(1)?,
    );
    let guard = pinned.read()?;
    assert_err!(device.reset(), Error::Busy { .. });
    drop(guard);
    assert_err!(
        buffer.with_ptr(&stream, |_| device.reset())?,
        Error::Busy { .. }
    );
    assert_eq!(stream.to_vec(&buffer)?, [3]);
    Ok(device.reset()?)
}

fn reset_refuses_while_another_library_holds_the_context() -> Outcome {
    let (device, mut theirs) = (Device::new(0)?, ptr::null_mut());
    // SAFETY: the only pointer is the output.
    unsafe { raw!(cu_device_primary_ctx_retain(&mut theirs, device.as_raw())) };
    assert_err!(device.reset(), Error::Busy { .. });
    let stream = stream()?;
    let buffer = stream.alloc_from_host(&[3u8])?;
    assert_err!(device.reset(), Error::Busy { reason } if reason.contains("another library"));
    assert_eq!(stream.to_vec(&buffer)?, [3]);
    // SAFETY: the other library has nothing in the context, and owns the retain above.
    unsafe {
        device.force_reset()?;
        assert_err!(stream.to_vec(&buffer), Error::DeviceReset);
        raw!(cu_device_primary_ctx_release(device.as_raw()));
    }
    let stream = cuda_tests::stream()?;
    assert_eq!(stream.to_vec(&*stream.alloc_from_host(&[4u8])?)?, [4]);
    Ok(())
}

fn reset_races_with_work_on_other_threads() -> Outcome {
    let (device, done) = (Device::new(0)?, AtomicBool::new(false));
    let round = |seed: u8| -> cuda_driver::Result<()> {
        let stream = context()?.shared_stream()?;
        let buffer = stream.alloc_from_host(&[seed; 100])?;
        thread::sleep(std::time::Duration::from_micros(200));
        assert_eq!(stream.to_vec(&buffer)?, [seed; 100]);
        Ok(())
    };
    thread::scope(|scope| {
        let workers = [0, 1, 2].map(|seed| {
            let (done, round) = (&done, &round);
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    let outcome = round(seed);
                    assert!(
                        matches!(outcome, Ok(()) | Err(Error::DeviceReset)),
                        "{outcome:?}"
                    );
                }
            })
        });
        let resets = std::iter::repeat_with(|| {
            thread::sleep(std::time::Duration::from_millis(5));
            device.reset()
        });
        let decided = resets.filter(|outcome| !matches!(outcome, Err(Error::Busy { .. })));
        let outcome = decided
            .take(if on_gpu() { 2 } else { 30 })
            .collect::<Result<(), _>>();
        done.store(true, Ordering::Relaxed);
        // Unlike the scope, a join also waits until the thread has freed its cached blocks.
        for worker in workers {
            worker.join().unwrap();
        }
        Ok(outcome?)
    })
}

tests![
    isolated reset_gives_the_memory_back_and_old_handles_answer,
    isolated reset_is_busy_during_guards_and_scopes,
    isolated reset_refuses_while_another_library_holds_the_context,
    isolated reset_races_with_work_on_other_threads,
];
