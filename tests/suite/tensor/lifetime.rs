//! The cache, reset, and the end of threads and of the process.

use std::cell::RefCell;
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use cuda_tensor::{Error, Result, Tensor, current_stream, memory_status, reset_device, trim};
use cuda_tests::{Outcome, assert_err, child_process, require_cache, tests};

/// Uses the allocator, the transfer engine, the fill kernel and two layout modules.
fn work() -> Result<()> {
    let mut tensor = Tensor::full([2, 2], 1i64 << 40)?;
    tensor.index_axis_mut(1, 0)?.copy_from_host(&[1, 2])?;
    assert_eq!(
        tensor.transpose(0, 1)?.cast::<i32>()?.into_vec()?,
        [1, 2, 0, 0]
    );
    Ok(())
}

fn a_dropped_model_shows_as_cached_until_a_trim() -> Outcome {
    require_cache()?;
    const MODEL: usize = 64 << 20;
    let layers = (0..8).map(|_| Tensor::<u8>::zeros([MODEL / 8]));
    let model = layers.collect::<Result<Vec<_>>>()?;
    let loaded = memory_status()?;
    assert_eq!(
        (loaded.allocated, loaded.used + loaded.free),
        (MODEL, loaded.total)
    );
    drop(model);
    let dropped = memory_status()?;
    assert!(
        dropped.allocated == 0 && dropped.cached >= MODEL,
        "{dropped:?}"
    );
    trim()?;
    let trimmed = memory_status()?;
    assert_eq!((trimmed.allocated, trimmed.cached), (0, 0));
    // A GPU's free memory also moves with other processes.
    assert!(
        cuda_tests::on_gpu() || trimmed.free >= dropped.free + MODEL,
        "{trimmed:?}"
    );
    Ok(())
}

fn after_a_reset_every_thread_works_and_old_tensors_fail() -> Outcome {
    let ((to_worker, resets), (to_main, results)) = (mpsc::channel(), mpsc::channel());
    let worker = thread::spawn(move || {
        resets
            .iter()
            .try_for_each(|()| to_main.send(work()).map_err(drop))
    });
    let work_on_both = || -> Outcome {
        to_worker.send(())?;
        results.recv_timeout(Duration::from_secs(60))??;
        Ok(work()?)
    };
    work_on_both()?;
    let (mut old, stream) = (Tensor::full([2, 2], 1u8)?, current_stream()?);
    assert_err!(
        old.with_ptr(&stream, |_| reset_device())?,
        Error::Busy { .. }
    );
    reset_device()?;
    work_on_both()?;

    let mut new = Tensor::full([2, 2], 2u8)?;
    let check = |old: &mut Tensor<u8>, new: &mut Tensor<u8>| -> Outcome {
        assert_err!(old.fill(0), Error::DeviceReset);
        assert_err!(old.flip_mut(0)?.fill(0), Error::DeviceReset);
        assert_err!(old.try_clone(), Error::DeviceReset);
        assert_err!(old.copy_from(new), Error::DeviceReset);
        assert_err!(new.copy_from(old), Error::DeviceReset);
        assert_err!(new.copy_from(&*old.flip(0)?), Error::DeviceReset);
        assert_err!(old.to_vec(), Error::DeviceReset);
        Ok(())
    };
    check(&mut old, &mut new)?;
    cuda_tensor::with_stream(&current_stream()?, || check(&mut old, &mut new))?;
    assert_eq!(old.info().shape, [2, 2]);
    assert!(old.to_string().contains("reset"));
    assert_err!(old.free(), Error::DeviceReset);
    assert_eq!(new.to_vec()?, [2; 4]);
    drop(to_worker);
    assert_eq!(worker.join().expect("no panic"), Ok(()));
    Ok(())
}

struct WorksWhenDropped(mpsc::Sender<Result<()>>);

impl Drop for WorksWhenDropped {
    fn drop(&mut self) {
        self.0.send(work()).expect("the test is waiting");
    }
}

fn tensors_work_while_a_threads_locals_drop() -> Outcome {
    thread_local! {
        static EARLY: RefCell<Option<WorksWhenDropped>> = const { RefCell::new(None) };
        static LATE: RefCell<Option<WorksWhenDropped>> = const { RefCell::new(None) };
    }
    let (sender, results) = mpsc::channel();
    // One of the two drops after the crate's own, whichever the platform's order.
    let thread = thread::spawn(move || {
        EARLY.set(Some(WorksWhenDropped(sender.clone())));
        sender.send(work()).expect("the test is waiting");
        LATE.set(Some(WorksWhenDropped(sender)));
    });
    for _ in 0..3 {
        results.recv_timeout(Duration::from_secs(60))??;
    }
    thread.join().expect("no panic");
    Ok(())
}

fn leaves_tensors_for_the_exit() -> Outcome {
    static GLOBAL: OnceLock<Tensor<u8>> = OnceLock::new();
    thread_local!(static LOCAL: RefCell<Option<Tensor<u8>>> = const { RefCell::new(None) });
    LOCAL.set(None);
    let tensor = Tensor::zeros([64, 64])?;
    LOCAL.set(Some(tensor.transpose(0, 1)?.contiguous()?));
    GLOBAL.get_or_init(|| tensor);
    Ok(())
}

fn tensors_in_statics_and_thread_locals_let_the_process_exit_quietly() -> Outcome {
    let output = child_process("leaves_tensors_for_the_exit").output()?;
    let is_quiet = output.stdout.is_empty() && output.stderr.is_empty();
    assert!(output.status.success() && is_quiet, "{output:?}");
    Ok(())
}

tests![
    isolated a_dropped_model_shows_as_cached_until_a_trim,
    isolated after_a_reset_every_thread_works_and_old_tensors_fail,
    tensors_work_while_a_threads_locals_drop,
    child leaves_tensors_for_the_exit,
    tensors_in_statics_and_thread_locals_let_the_process_exit_quietly,
];
