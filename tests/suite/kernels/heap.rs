//! In a program on one stream, a launch allocates nothing on the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use cuda_driver::{Argument, LaunchAttribute, LaunchConfig, Result};
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, require_gpu, require_version, stream, tests};

use super::features;

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How often this thread allocates in a hundred runs, after one in which streams are first noted.
pub(crate) fn allocations(mut work: impl FnMut() -> Result<()>) -> Result<usize> {
    work()?;
    let before = ALLOCATIONS.get();
    (0..100).try_for_each(|_| work())?;
    Ok(ALLOCATIONS.get() - before)
}

fn launches_allocate_nothing(blocks: u32) -> Outcome {
    require_version(11, 8)?;
    let boxing = || {
        drop(black_box(Box::new(1)));
        Ok(())
    };
    assert_eq!(allocations(boxing)?, 100);
    let stream = stream()?;
    let (add, module) = (
        Kernels::load(stream.context())?.add,
        features::module(stream.context())?,
    );
    let (count, _global) = (
        module.function("features_count")?,
        module.global("counter")?,
    );
    let (a, mut sum) = (stream.alloc_zeroed::<f32>(1)?, stream.alloc::<f32>(1)?);
    let many: Vec<_> = (0..70)
        .map(|_| stream.alloc::<u8>(1))
        .collect::<Result<_>>()?;
    let many: Vec<_> = many.iter().map(|buffer| Argument::reads(buffer)).collect();
    let (config, priority) = (LaunchConfig::new(blocks, 1), [LaunchAttribute::Priority(0)]);
    // SAFETY: the kernels touch one element of each buffer, or their global.
    let launches = || unsafe {
        stream.launch(&add, config, (&mut sum, &a, &a, 1u64))?;
        stream.launch(&add, config.cooperative(), (&mut sum, &a, &a, 1u64))?;
        stream.launch_with(&add, config, &priority, (&mut sum, &a, &a, 1u64))?;
        stream.launch(&count, config, &many)
    };
    assert_eq!(allocations(launches)?, 0);
    Ok(stream.synchronize()?)
}

/// An empty grid takes the whole way up to the driver's launch.
fn checking_and_ordering_a_launch_allocate_nothing() -> Outcome {
    launches_allocate_nothing(0)
}

fn a_launch_allocates_nothing() -> Outcome {
    require_gpu("the emulator's own launch allocates")?;
    launches_allocate_nothing(1)
}

tests![
    isolated checking_and_ordering_a_launch_allocate_nothing,
    isolated a_launch_allocates_nothing,
];
