//! What most tests start from.

use std::sync::Arc;

use cuda_driver::{Context, Device, Pod, Result, Stream, Version, attribute};

/// The primary context of device 0.
pub fn context() -> Result<Arc<Context>> {
    Device::new(0)?.primary_context()
}

/// A new stream of [`context`].
pub fn stream() -> Result<Stream> {
    Stream::new(&context()?)
}

/// Elements of random bits, the same for the same seed.
pub fn random<T: Pod>(len: usize, seed: u64) -> Vec<T> {
    let mut elements = bytemuck::zeroed_vec(len);
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut elements);
    // Beyond a block of prime length the bytes repeat, which no chunk size lines up with.
    let mut filled = bytes.len().min(1_000_003);
    fastrand::Rng::with_seed(seed).fill(&mut bytes[..filled]);
    while filled < bytes.len() {
        let step = filled.min(bytes.len() - filled);
        bytes.copy_within(..step, filled);
        filled += step;
    }
    elements
}

/// Asserts that two slices have the same bytes, and names the first element that differs.
#[track_caller]
pub fn assert_same<T: Pod + std::fmt::Debug>(found: &[T], expected: &[T]) {
    assert_eq!(found.len(), expected.len(), "the lengths differ");
    if bytemuck::cast_slice::<T, u8>(found) != bytemuck::cast_slice::<T, u8>(expected) {
        let differs = |&index: &usize| {
            bytemuck::bytes_of(&found[index]) != bytemuck::bytes_of(&expected[index])
        };
        let index = (0..found.len()).find(differs).expect("the bytes differ");
        panic!(
            "element {index} of {} is {:?}, not {:?}",
            found.len(),
            found[index],
            expected[index]
        );
    }
}

/// Skips the test on a driver older than `major.minor`: `require_version(12, 4)?`.
pub fn require_version(major: u32, minor: u32) -> crate::Outcome {
    let (needed, found) = (Version::new(major, minor), cuda_driver::driver_version()?);
    if found < needed {
        crate::skip!("needs CUDA {needed}, and the driver is {found}");
    }
    Ok(())
}

/// Skips the test on the emulator: `require_gpu("runs real PTX")?`.
pub fn require_gpu(reason: &str) -> crate::Outcome {
    if !crate::on_gpu() {
        crate::skip!("needs a GPU: {reason}");
    }
    Ok(())
}

/// Skips the test if the allocator's cache is off, as it is under compute-sanitizer.
pub fn require_cache() -> crate::Outcome {
    if std::env::var_os("CUDA_DRIVER_NO_CACHE").is_some() {
        crate::skip!("the allocator's cache is switched off");
    }
    Ok(())
}

/// Skips the test under compute-sanitizer: `require_no_sanitizer("faults on purpose")?`.
pub fn require_no_sanitizer(reason: &str) -> crate::Outcome {
    if std::env::var_os("CUDA_TEST_SANITIZER").is_some() {
        crate::skip!("not under compute-sanitizer: {reason}");
    }
    Ok(())
}

/// Skips the test on a device without stream-ordered pools.
pub fn require_pools() -> crate::Outcome {
    if !Device::new(0)?.attribute(attribute::MEMORY_POOLS_SUPPORTED)? {
        crate::skip!("the device has no memory pools");
    }
    Ok(())
}

/// Skips the test on a device without virtual memory.
pub fn require_virtual_memory() -> crate::Outcome {
    if !Device::new(0)?.attribute(attribute::VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)? {
        crate::skip!("the device has no virtual memory");
    }
    Ok(())
}

/// Skips the test on a real driver before CUDA 11.7, where they need an option of the kernel module.
pub fn require_stream_memory_operations() -> crate::Outcome {
    if crate::on_gpu() {
        require_version(11, 7)?;
    }
    Ok(())
}
