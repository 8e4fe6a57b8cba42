//! Drops at awkward times: after a fault, at exit, and in a forked child.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use cuda_driver::{DeviceBuffer, Error, Event, Stream};
use cuda_tests::*;

use super::MIB;

fn after_a_fault_everything_drops_during_a_panic() -> Outcome {
    require_no_sanitizer("faults on purpose")?;
    let (context, stream) = (context()?, stream()?);
    let held = (
        stream.alloc_zeroed::<u8>(MIB)?,
        context.alloc_pinned::<u8>(8)?,
        Event::new(&context)?,
    );
    // SAFETY: a lie that only makes the fill kernel fault: nothing is mapped at this address.
    let mut wild = unsafe { DeviceBuffer::<u64>::borrow_raw(0x1000, 512, &stream) }?;
    stream.fill(&mut wild, 0x0102_0304_0506_0708)?;
    let error = assert_err!(stream.synchronize(), Error::Fault { .. });
    assert!(error.to_string().contains("must restart"), "{error}");
    assert_err!(stream.to_vec(&held.0), Error::Fault { .. });
    assert_err!(context.device().reset(), Error::Fault { .. });
    let unwound = catch_unwind(AssertUnwindSafe(move || {
        let _everything = (held, wild, stream, context);
        std::panic::resume_unwind(Box::new("planted"))
    }));
    assert!(unwound.is_err());
    if !on_gpu() {
        assert_eq!(emulator().take_violations().len(), 1);
    }
    Ok(())
}

fn exits_with_handles_everywhere() -> Outcome {
    type Handles = Vec<(Stream, DeviceBuffer<u8>)>;
    static STATIC: Mutex<Handles> = Mutex::new(Vec::new());
    thread_local!(static LOCAL: RefCell<Handles> = const { RefCell::new(Vec::new()) });
    let handles = || {
        stream().and_then(|stream| Ok((stream.clone(), stream.alloc_from_host(&vec![1; 4 * MIB])?)))
    };
    // Touched first, so that it is destroyed after the library's own thread-locals.
    LOCAL.with_borrow(|_| ());
    STATIC.lock().unwrap().push(handles()?);
    let local = handles()?;
    drop(local.0.alloc::<u8>(MIB)?);
    LOCAL.with_borrow_mut(|handles| handles.push(local));
    Ok(())
}

fn handles_in_statics_and_thread_locals_exit_quietly() -> Outcome {
    let output = child_process("exits_with_handles_everywhere").output()?;
    assert!(
        output.status.success() && output.stdout.is_empty() && output.stderr.is_empty(),
        "{output:?}"
    );
    Ok(())
}

#[cfg(unix)]
fn a_forked_child_gets_an_error_and_the_parent_is_intact() -> Outcome {
    require_no_sanitizer("forks")?;
    let stream = stream()?;
    let buffer = stream.alloc_from_host(&[1u8, 2])?;
    drop(stream.alloc::<u8>(MIB)?);
    // SAFETY: the child only makes the calls under test, and leaves without running exit handlers.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            let results = [
                stream.alloc::<u8>(MIB).map(drop),
                stream.to_vec(&buffer).map(drop),
                context().map(drop),
            ];
            drop((buffer, stream));
            libc::_exit(
                results
                    .iter()
                    .any(|result| !matches!(result, Err(Error::Forked)))
                    .into(),
            );
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    assert_eq!(stream.to_vec(&buffer)?, [1, 2]);
    Ok(())
}

tests![
    isolated after_a_fault_everything_drops_during_a_panic,
    child exits_with_handles_everywhere,
    handles_in_statics_and_thread_locals_exit_quietly,
];
#[cfg(unix)]
tests![isolated a_forked_child_gets_an_error_and_the_parent_is_intact];
