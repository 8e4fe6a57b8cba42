//! The emulator notices what it claims to notice. Mistakes are planted with raw calls.

use cuda_driver::Event;
use cuda_emulator::ViolationKind;
use cuda_sys::CUresult;
use cuda_tests::*;

use super::{raw, raw_status};

fn kinds() -> Vec<ViolationKind> {
    emulator()
        .take_violations()
        .iter()
        .map(|violation| violation.kind)
        .collect()
}

fn a_planted_race_is_reported_and_its_cure_is_not() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let (buffer, event) = (first.alloc::<u8>(64)?, Event::new(&context()?)?);
    for (second_offset, ordered, expected) in [
        (16, false, &[ViolationKind::Race][..]),
        (16, true, &[]),
        (32, false, &[]),
    ] {
        context()?.synchronize()?;
        // SAFETY: both ranges lie in the buffer; on the emulator a race harms nothing.
        unsafe {
            raw!(cu_memset_d8_async(buffer.as_raw(), 1, 32, first.as_raw()));
            if ordered {
                first.record(&event).and(second.wait(&event))?;
            }
            raw!(cu_memset_d8_async(
                buffer.as_raw() + second_offset,
                2,
                32,
                second.as_raw()
            ));
        }
        assert_eq!(kinds(), expected);
    }
    Ok(context()?.synchronize()?)
}

fn a_planted_use_after_free_is_reported() -> Outcome {
    let (stream, mut address) = (stream()?, 0);
    // SAFETY: the emulator refuses the access.
    unsafe {
        raw!(cu_mem_alloc(&mut address, 64));
        raw!(cu_mem_free(address));
        assert_eq!(
            raw_status!(cu_memset_d8_async(address, 0, 8, stream.as_raw())),
            CUresult::CUDA_ERROR_INVALID_VALUE
        );
    }
    assert_eq!(kinds(), [ViolationKind::UseAfterFree]);
    Ok(())
}

fn a_free_that_overtakes_queued_work_is_reported() -> Outcome {
    let (owner, other) = (stream()?, stream()?);
    let address = owner.alloc::<u8>(64)?.into_raw()?;
    // SAFETY: the emulator turns the late access into a fault.
    unsafe {
        raw!(cu_memset_d8_async(address, 0, 64, other.as_raw()));
        raw!(cu_mem_free_async(address, owner.as_raw()));
    }
    owner.synchronize()?;
    assert_err!(other.synchronize(), cuda_driver::Error::Fault { .. });
    assert_eq!(kinds(), [ViolationKind::UseAfterFree]);
    Ok(())
}

fn a_planted_overrun_is_reported() -> Outcome {
    let (stream, mut address) = (stream()?, 0);
    // SAFETY: the emulator refuses the access.
    unsafe {
        raw!(cu_mem_alloc(&mut address, 64));
        assert_ne!(
            raw_status!(cu_memset_d8_async(address + 1, 0, 64, stream.as_raw())),
            CUresult::CUDA_SUCCESS
        );
        raw!(cu_mem_free(address));
    }
    assert_eq!(kinds(), [ViolationKind::OutOfBounds]);
    Ok(())
}

fn a_wrong_context_and_a_leak_are_reported() -> Outcome {
    let (stream, mut address) = (stream()?, 0);
    // SAFETY: the emulator refuses the fill.
    unsafe {
        raw!(cu_mem_alloc(&mut address, 64));
        let status =
            stream
                .device()
                .create_context()?
                .with_current(|| -> anyhow::Result<_> {
                    Ok(raw_status!(cu_memset_d8_async(
                        address,
                        0,
                        64,
                        stream.as_raw()
                    )))
                })??;
        assert_eq!(status, CUresult::CUDA_ERROR_INVALID_CONTEXT);
    }
    assert_eq!(kinds(), [ViolationKind::WrongContext]);
    assert!(
        emulator()
            .leaks()
            .iter()
            .any(|leak| (leak.what, leak.bytes) == ("device memory", 64))
    );
    allow_leaks();
    Ok(())
}

fn new_memory_is_poisoned_and_work_runs_late() -> Outcome {
    let stream = stream()?;
    assert_eq!(stream.to_vec(&*stream.alloc::<u8>(2)?)?, [0xA5; 2]);
    let mut pinned = context()?.alloc_pinned::<u8>(1)?;
    stream.fill(&mut pinned, 7)?;
    // SAFETY: pinned memory has one address on both sides, and no emulated work is running.
    let early = unsafe { (pinned.as_raw() as *const u8).read_volatile() };
    assert_eq!(early, 0);
    assert_eq!(*pinned.read()?, [7]);
    Ok(())
}

fn what_is_not_modelled_is_not_supported() -> Outcome {
    context()?;
    let mut reference = std::ptr::null_mut();
    // SAFETY: the only pointer is the output.
    let status = unsafe { raw_status!(cu_tex_ref_create(&mut reference)) };
    assert_eq!(status, CUresult::CUDA_ERROR_NOT_SUPPORTED);
    Ok(())
}

/// Going through the live blocks or handles for each allocation would outlast the test's time-out.
fn many_allocations_are_counted_exactly() -> Outcome {
    const COUNT: usize = 100_000;
    context()?.make_current()?;
    let free_bytes = || -> anyhow::Result<usize> {
        let mut free = 0;
        // SAFETY: both outputs are valid.
        unsafe { raw!(cu_mem_get_info(&mut free, &mut 0)) };
        Ok(free)
    };
    let before = free_bytes()?;
    let mut live = vec![(0, std::ptr::null_mut()); COUNT];
    // SAFETY: the outputs are valid, and each is released once.
    unsafe {
        for (address, event) in &mut live {
            raw!(cu_mem_alloc(address, 24));
            raw!(cu_event_create(event, 0));
        }
        assert_eq!(before - free_bytes()?, COUNT * 24);
        for (address, event) in live {
            raw!(cu_mem_free(address));
            raw!(cu_event_destroy(event));
        }
    }
    assert_eq!(free_bytes()?, before);
    Ok(())
}

tests![
    emulated a_planted_race_is_reported_and_its_cure_is_not,
    emulated a_planted_use_after_free_is_reported,
    emulated a_free_that_overtakes_queued_work_is_reported,
    emulated a_planted_overrun_is_reported,
    emulated a_wrong_context_and_a_leak_are_reported,
    emulated new_memory_is_poisoned_and_work_runs_late,
    emulated many_allocations_are_counted_exactly,
    emulated what_is_not_modelled_is_not_supported,
];
