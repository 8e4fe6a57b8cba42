//! `cuda_emulator::isolated`, used from ordinary tests that share a program.

use std::mem;
use std::sync::OnceLock;

use cuda_driver::{Error, Event, Module};
use cuda_emulator::{ViolationKind, isolated};
use cuda_sys::Driver;
use cuda_tensor::{Tensor, capture, current_stream};
use cuda_tests::kernels::{Kernels, PTX};
use cuda_tests::{assert_err, context, stream};

#[test]
fn caches_are_no_leaks() {
    isolated(|_| {
        let large = vec![7u8; 8 << 20];
        assert_eq!(Tensor::from_host(&large, [large.len()])?.to_vec()?, large);
        let matrix = Tensor::from_host(&[1u16, 2, 3, 4], [2, 2])?;
        let (graph, output) = capture(|| matrix.transpose(0, 1)?.cast::<f32>())?;
        stream()?.launch_graph(&graph.instantiate()?)?;
        assert_eq!(output.to_vec()?, [1.0, 3.0, 2.0, 4.0]);
        let mut pinned = context()?.alloc_pinned::<f64>(3)?;
        Ok(current_stream()?.fill(&mut pinned, 0.1)?)
    });
}

#[test]
fn each_call_has_its_own_driver() {
    isolated(|emulator| {
        emulator.set_device_count(3);
        let stream = stream()?;
        Kernels::load(stream.context())?.trap(&stream)?;
        assert_err!(stream.synchronize(), Error::Fault { .. });
        emulator.take_violations();
        Ok(())
    });
    isolated(|_| {
        assert_ne!(cuda_driver::Device::all()?.len(), 3);
        Ok(stream()?.synchronize()?)
    });
}

#[test]
#[should_panic = "the second call"]
fn a_later_call_runs_too() {
    isolated(|_| Ok(()));
    isolated(|_| panic!("the second call"));
}

#[test]
#[should_panic = "the test returned an error: there is no device 9"]
fn an_error_fails() {
    isolated(|_| Ok(cuda_tensor::set_device(9)?));
}

fn free_twice() -> Result<(), Box<dyn std::error::Error>> {
    let address = stream()?.alloc::<u8>(8)?.into_raw()?;
    let free = Driver::global()?.cu_mem_free()?;
    // SAFETY: the emulator refuses the second free.
    context()?.with_current(|| unsafe { [free(address), free(address)] })?;
    Ok(())
}

#[test]
#[should_panic = "UseAfterFree"]
fn a_violation_fails() {
    isolated(|_| free_twice());
}

#[test]
fn a_violation_that_the_test_takes_is_excused() {
    isolated(|emulator| {
        free_twice()?;
        assert_eq!(
            emulator.take_violations()[0].kind,
            ViolationKind::UseAfterFree
        );
        Ok(())
    });
}

#[test]
#[should_panic = "the isolated test failed"]
fn a_fault_that_nobody_waited_for_fails() {
    isolated(|emulator| {
        emulator.allow_leaks(|_| true);
        let stream = stream()?;
        let kernels = Kernels::load(stream.context())?;
        kernels.trap(&stream)?;
        mem::forget((stream, kernels));
        Ok(())
    });
}

#[test]
#[should_panic = "leaked device memory (1, "]
fn a_forgotten_tensor_fails() {
    isolated(|_| {
        drop(Tensor::<f32>::zeros([100])?);
        mem::forget(Tensor::<f32>::zeros([1000])?);
        Ok(())
    });
}

#[test]
#[should_panic = "the test leaked event (1)\n"]
fn a_raw_handle_that_is_not_destroyed_fails_and_is_named_alone() {
    isolated(|_| {
        Tensor::from_host(&[1u8], [1])?;
        Event::new(&context()?)?.into_raw()?;
        Ok(())
    });
}

#[test]
fn a_module_in_a_static_can_be_excused() {
    static MODULE: OnceLock<Module> = OnceLock::new();
    isolated(|emulator| {
        emulator.allow_leaks(|leak| leak.what != "device memory");
        MODULE.set(Module::from_ptx(&context()?, PTX)?).unwrap();
        Tensor::<f32>::zeros([1000])?;
        Ok(())
    });
}

#[test]
#[should_panic = "did not run to its end"]
fn a_call_that_cannot_be_reached_again_does_not_pass() {
    let result = std::thread::spawn(|| isolated(|_| Ok(()))).join();
    std::panic::resume_unwind(result.unwrap_err());
}
