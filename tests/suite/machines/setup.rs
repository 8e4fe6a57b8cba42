//! Broken containers and half-updated drivers, and the end of a thread.

use std::thread;

use cuda_driver::{Device, Error};
use cuda_sys::{CUresult, Export};
use cuda_tensor::Tensor;
use cuda_tests::{Outcome, assert_err, emulator, tests, total_calls};

fn the_statuses_of_a_broken_machine_come_with_advice() -> Outcome {
    for (code, advice) in [
        (46, "exclusive mode"),
        (802, "nvidia-fabricmanager"),
        (803, "reboot"),
        (804, "`compat` folder"),
        (999, "nvidia_uvm"),
    ] {
        emulator().fail_call(Some(Export::cu_init), 0, CUresult(code));
        let error = assert_err!(Device::new(0), Error::Driver { .. });
        assert_eq!(error.status().map(|status| status.as_raw().0), Some(code));
        assert!(error.to_string().contains(advice), "{error}");
    }
    Device::new(0)?.primary_context()?;
    Ok(())
}

/// The main thread's run after `main`, when the driver may be gone.
fn our_thread_local_destructors_make_no_driver_call() -> Outcome {
    let work = || -> cuda_driver::Result<usize> {
        let matrix = Tensor::from_host(&[1u8, 2, 3, 4], [2, 2])?;
        assert_eq!(
            matrix.transpose(0, 1)?.cast::<u32>()?.to_vec()?,
            [1, 3, 2, 4]
        );
        drop(matrix);
        Ok(total_calls())
    };
    // Joining a thread that is not scoped waits for its destructors too.
    let at_its_end = thread::spawn(work).join().expect("no panic")?;
    assert_eq!(total_calls(), at_its_end);
    Ok(())
}

tests![
    emulated the_statuses_of_a_broken_machine_come_with_advice,
    isolated our_thread_local_destructors_make_no_driver_call,
];
