//! No call depends on, or disturbs, the thread's current context.

use std::ptr;

use cuda_driver::{Context, Device, Error, Stream};
use cuda_sys::CUcontext;
use cuda_tests::*;

use super::{MIB, raw};

fn current() -> anyhow::Result<CUcontext> {
    let mut context = ptr::null_mut();
    // SAFETY: the only pointer is the output.
    unsafe { raw!(cu_ctx_get_current(&mut context)) };
    Ok(context)
}

fn use_every_path(stream: &Stream) -> Outcome {
    for len in [10, 100_000, MIB] {
        let mut buffer = stream.alloc_from_host(&random::<u64>(len, 1))?;
        stream.fill(&mut buffer, 0x0102_0304_0506_0708)?;
        assert!(
            stream
                .to_vec(&buffer)?
                .iter()
                .all(|&value| value == 0x0102_0304_0506_0708)
        );
    }
    drop(stream.context().alloc_pinned::<u8>(10)?);
    Ok(())
}

fn another_librarys_context_and_memory_are_untouched() -> Outcome {
    let (device, mut theirs, mut address, mut read) =
        (Device::new(0)?, ptr::null_mut(), 0, [0u8; 4]);
    // SAFETY: the other library's own context and memory, used within their sizes.
    unsafe {
        raw!(cu_ctx_create(&mut theirs, 0, device.as_raw()));
        raw!(cu_mem_alloc(&mut address, 4));
        raw!(cu_memset_d8_async(address, 7, 4, ptr::null_mut()));
        use_every_path(&stream()?)?;
        use_every_path(&Context::borrow_raw(theirs)?.shared_stream()?)?;
        device.reset()?;
        assert_eq!(current()?, theirs);
        raw!(cu_memcpy_dtoh_async(
            read.as_mut_ptr().cast(),
            address,
            4,
            ptr::null_mut()
        ));
        raw!(cu_mem_free(address));
    }
    assert_eq!(read, [7; 4]);
    if !on_gpu() {
        assert_eq!(emulator().leaks(), []);
    }
    // SAFETY: nothing uses it any more.
    unsafe { raw!(cu_ctx_destroy(theirs)) };
    Ok(())
}

fn an_own_context_never_stays_current_and_ends_with_its_last_handle() -> Outcome {
    let context = Device::new(0)?.create_context()?;
    let (stream, weak) = (
        context.shared_stream()?,
        std::sync::Arc::downgrade(&context),
    );
    assert!(!context.is_primary() && stream == context.shared_stream()?);
    use_every_path(&stream)?;
    assert!(current()?.is_null());
    assert_eq!(context.with_current(current)??, context.as_raw());
    let buffer = stream.alloc_zeroed::<u8>(9)?;
    drop((context, stream));
    assert!(weak.upgrade().is_some());
    std::thread::spawn(move || drop(buffer)).join().unwrap();
    assert!(weak.upgrade().is_none());
    if !on_gpu() {
        assert_eq!(emulator().leaks(), []);
    }
    Ok(())
}

fn the_raw_primary_context_is_the_primary_context() -> Outcome {
    let primary = context()?;
    // SAFETY: it lives until a reset.
    assert_eq!(unsafe { Context::borrow_raw(primary.as_raw()) }?, primary);
    assert!(matches!(
        primary.into_raw().unwrap_err().error(),
        Error::Busy { .. }
    ));
    let raw = Device::new(0)?.create_context()?.into_raw()?;
    // SAFETY: it was just given up.
    assert_eq!(unsafe { Context::from_raw(raw) }?.as_raw(), raw);
    Ok(())
}

fn memory_of_another_device_is_copied_and_not_filled() -> Outcome {
    emulator().set_device_count(2);
    let (near, far) = (
        stream()?,
        Device::new(1)?.primary_context()?.shared_stream()?,
    );
    let (source, mut target) = (near.alloc_from_host(&[1u8, 2])?, far.alloc(2)?);
    assert_err!(
        near.fill(&mut target, 0),
        Error::Unreachable {
            stream: 0,
            memory: 1
        }
    );
    far.copy(&mut target, &source)?;
    // The copy is still queued on the other device, and the reset must wait for it.
    near.device().reset()?;
    assert_eq!(far.to_vec(&target)?, [1, 2]);
    Ok(())
}

tests![
    isolated another_librarys_context_and_memory_are_untouched,
    an_own_context_never_stays_current_and_ends_with_its_last_handle,
    the_raw_primary_context_is_the_primary_context,
    emulated memory_of_another_device_is_copied_and_not_filled,
];
