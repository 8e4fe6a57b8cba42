//! The limits that clusters put on a process.

use std::time::Duration;

use cuda_driver::Stream;
use cuda_sys::{CUresult, Export};
use cuda_tests::*;

use super::MIB;

/// Leaves the process `more` addresses than it has now, as `ulimit -v` does.
#[cfg(target_os = "linux")]
fn limit_addresses(more: u64) -> Outcome {
    let statm = std::fs::read_to_string("/proc/self/statm")?;
    let pages: u64 = statm.split(' ').next().unwrap_or_default().parse()?;
    // SAFETY: neither call follows a pointer, other than to the initialised limit.
    unsafe {
        let bytes = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + more;
        let limit = libc::rlimit {
            rlim_cur: bytes,
            rlim_max: bytes,
        };
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &limit), 0);
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn allocation_works_without_addresses_for_a_pool() -> Outcome {
    require_no_sanitizer("it needs addresses of its own")?;
    let stream = stream()?;
    if on_gpu() {
        limit_addresses(stream.device().total_memory()? as u64 / 2)?;
    } else {
        let refusal = CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        emulator().fail_call(Some(Export::cu_mem_pool_create), 0, refusal);
    }
    let allocate = |stream: &Stream, len| -> Outcome {
        assert_eq!(
            stream.to_vec(&stream.alloc_zeroed::<u8>(len)?.slice(..4)?)?,
            [0; 4]
        );
        Ok(())
    };
    allocate(&stream, MIB)?;
    let streams = calls(Export::cu_stream_create);
    (2..10).try_for_each(|mebibytes| allocate(&stream, mebibytes * MIB))?;
    assert_eq!(calls(Export::cu_stream_create), streams);
    assert_eq!(calls(Export::cu_mem_alloc_from_pool_async), 0);
    Ok(())
}

fn awaits_with_no_thread_to_spare() -> Outcome {
    assert!(std::thread::Builder::new().spawn(|| ()).is_err());
    let stream = stream()?;
    let signal = cuda_driver::stream_ops::Signal::new(stream.context(), 0u32)?;
    stream.wait_signal(&signal, cuda_driver::stream_ops::Condition::AtLeast(1))?;
    let mut completion = stream.completion();
    let mut polls = 0;
    pollster::block_on(std::future::poll_fn(|task| {
        polls += 1;
        signal.store((polls > 3).into())?;
        std::thread::sleep(Duration::from_millis(1));
        std::pin::Pin::new(&mut completion).poll(task)
    }))?;
    assert!(polls > 3);
    Ok(())
}

fn a_future_ends_where_no_thread_can_be_started() -> Outcome {
    require_version(11, 7)?;
    let mut child = child_process("awaits_with_no_thread_to_spare");
    let output = child
        .env("RUST_MIN_STACK", (1u64 << 60).to_string())
        .output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(())
}

fn without_pinned_memory_exports_are_still_released() -> Outcome {
    for calls_before in 0..100 {
        let refusal = CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        emulator().fail_call(Some(Export::cu_mem_host_alloc), calls_before, refusal);
    }
    let stream = stream()?;
    drop(stream.alloc_zeroed::<u8>(MIB)?.export_ptr(None)?);
    capture_as_another_library(&stream, || Ok(stream.context().trim()?))?;
    let status = stream.context().memory_status()?;
    assert_eq!((status.allocated, status.cached), (0, 0));
    emulator().cancel_failures();
    Ok(())
}

/// As in a container that has the driver's library and not its compiler's.
fn without_the_drivers_compiler_every_fill_still_works() -> Outcome {
    for calls_before in 0..100 {
        let refusal = CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
        emulator().fail_call(Some(Export::cu_module_load_data), calls_before, refusal);
    }
    let stream = stream()?;
    stream.context().preload()?;
    let mut doubles = stream.alloc_zeroed::<f64>(1000)?;
    stream.fill(&mut doubles.slice_mut(1..999)?, 0.1)?;
    let mut expected = vec![0.0; 1000];
    expected[1..999].fill(0.1);
    assert_same(&stream.to_vec(&doubles)?, &expected);
    let mut pixels = stream.context().alloc_pinned::<[u8; 3]>(7)?;
    stream.fill(&mut pixels, [1, 2, 3])?;
    assert_eq!(*pixels.read()?, [[1, 2, 3]; 7]);
    assert_eq!(calls(Export::cu_launch_kernel), 0);
    emulator().cancel_failures();
    Ok(())
}

#[cfg(target_os = "linux")]
tests![isolated allocation_works_without_addresses_for_a_pool];
tests![
    child awaits_with_no_thread_to_spare,
    a_future_ends_where_no_thread_can_be_started,
    emulated without_pinned_memory_exports_are_still_released,
    emulated without_the_drivers_compiler_every_fill_still_works,
];
