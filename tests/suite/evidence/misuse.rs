//! Unusual drop orders, and code of the user's that misbehaves.

use std::cell::Cell;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use cuda_driver::{Device, DeviceBuffer, Error, Stream};
use cuda_tensor::Tensor;
use cuda_tests::*;

struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic!("on purpose");
    }
}

/// A second buffer over `memory`, with a fill queued on it behind a stall.
fn busy_alias(
    memory: &DeviceBuffer<u8>,
    stream: &Stream,
    owner: impl Send + 'static,
) -> anyhow::Result<(DeviceBuffer<u8>, Stall)> {
    // SAFETY: the tests keep `memory`, and leave it alone, until the stream is done.
    let alias = unsafe { DeviceBuffer::from_foreign(memory.as_raw(), memory.len(), stream, owner) };
    let (mut alias, stall) = (alias?, Stall::new(stream)?);
    stream.fill(&mut alias, 1)?;
    Ok((alias, stall))
}

fn an_owner_that_panics_does_not_free_another_early() -> Outcome {
    let (first, second, owner) = (stream()?, stream()?, Arc::new(()));
    let (a, b) = (first.alloc::<u8>(8)?, second.alloc::<u8>(8)?);
    // SAFETY: `a` is kept, and left alone, until the stream is done.
    let panicking =
        unsafe { DeviceBuffer::<u8>::from_foreign(a.as_raw(), 8, &first, PanicsOnDrop) }?;
    let early = Stall::new(&first)?;
    let (in_use, late) = busy_alias(&b, &second, owner.clone())?;
    drop((panicking, in_use, early));
    first.synchronize()?;
    assert_eq!(Arc::strong_count(&owner), 2);
    drop(late);
    second.synchronize()?;
    assert_eq!(Arc::strong_count(&owner), 1);
    Ok(())
}

fn a_postponed_drop_that_panics_does_not_free_another_early() -> Outcome {
    let (first, second, owner) = (stream()?, stream()?, Arc::new(()));
    let memory = second.alloc::<u8>(8)?;
    // SAFETY: a default stream lives as long as its context.
    let panicking = unsafe { Stream::from_foreign(std::ptr::null_mut(), context()?, PanicsOnDrop) };
    let (sender, receiver) = mpsc::channel();
    first.launch_host_fn_once(move || drop((panicking, receiver.recv())))?;
    let (in_use, stall) = busy_alias(&memory, &second, owner.clone())?;
    sender.send(in_use)?;
    first.synchronize()?;
    assert_eq!(Arc::strong_count(&owner), 2);
    drop(stall);
    second.synchronize()?;
    assert_eq!(Arc::strong_count(&owner), 1);
    Ok(())
}

fn an_export_may_be_the_last_handle_of_its_context() -> Outcome {
    require_version(12, 5)?;
    let context = Device::new(0)?.create_context()?;
    let export = Stream::new(&context)?.alloc::<u8>(8)?.export_ptr(None)?;
    let (weak, (dropped, wait)) = (Arc::downgrade(&context), mpsc::channel());
    drop(context);
    thread::spawn(move || {
        drop(export);
        dropped.send(())
    });
    wait.recv_timeout(Duration::from_secs(10))?;
    assert_eq!(weak.strong_count(), 0);
    Ok(())
}

fn giving_up_a_borrowed_address_leaves_its_owner_accounted() -> Outcome {
    let stream = stream()?;
    let owner = stream.alloc::<u8>(4096)?;
    // SAFETY: the owner outlives it, and nothing uses the memory.
    unsafe { DeviceBuffer::<u8>::borrow_raw(owner.as_raw(), 4096, &stream) }?.into_raw()?;
    assert_eq!(stream.context().memory_status()?.allocated, 4096);
    Ok(())
}

fn more_chunks_than_the_host_can_hold_are_an_error() -> Outcome {
    let one = Tensor::<u8>::empty([1])?;
    let chunks = one.broadcast([1 << 62])?.chunk(0, usize::MAX);
    assert_err!(chunks, Error::OutOfHostMemory { .. });
    Ok(())
}

fn a_shape_that_changes_cannot_reach_past_cudarcs_slice() -> Outcome {
    struct Growing(Cell<bool>);
    impl AsRef<[usize]> for Growing {
        fn as_ref(&self) -> &[usize] {
            if self.0.replace(true) {
                &[1 << 30]
            } else {
                &[4]
            }
        }
    }
    require_gpu("cudarc loads the system's driver")?;
    let theirs = cudarc::driver::CudaContext::new(0)?.default_stream();
    let tensor = Tensor::from_cudarc(theirs.alloc_zeros::<u8>(4)?, Growing(Cell::new(false)))?;
    assert_eq!(tensor.shape(), [4]);
    drop(tensor);
    Ok(context()?.synchronize()?)
}

tests![
    emulated an_owner_that_panics_does_not_free_another_early,
    emulated a_postponed_drop_that_panics_does_not_free_another_early,
    isolated an_export_may_be_the_last_handle_of_its_context,
    emulated giving_up_a_borrowed_address_leaves_its_owner_accounted,
    more_chunks_than_the_host_can_hold_are_an_error,
    a_shape_that_changes_cannot_reach_past_cudarcs_slice,
];
