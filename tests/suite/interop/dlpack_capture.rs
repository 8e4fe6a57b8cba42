//! DLPack while the other library captures.

use std::thread;

use cuda_driver::{Event, Stream};
use cuda_sys::{CUresult, Driver};
use cuda_tensor::dlpack::{ConsumerStream, Import, stream_number};
use cuda_tensor::{Error, Tensor, current_stream, memory_status, synchronize, with_stream};
use cuda_tests::*;

const MIB: usize = 1 << 20;

/// What a producer's `__dlpack__` does with the consumer's stream number.
fn make_it_wait(producer: &Stream, consumer: i64) -> Outcome {
    let driver = Driver::global()?;
    let event = Event::new(producer.context())?;
    // SAFETY: the event and both streams are alive.
    let statuses = unsafe {
        [
            driver.cu_event_record()?(event.as_raw(), producer.as_raw()),
            driver.cu_stream_wait_event()?(consumer as _, event.as_raw(), 0),
        ]
    };
    assert_eq!(statuses, [CUresult::CUDA_SUCCESS; 2]);
    Ok(())
}

fn a_deleter_leaves_another_librarys_capture_whole() -> Outcome {
    let capturing = stream()?;
    let context = context()?;
    let consumers = [capturing.clone(), stream()?, Stream::legacy(&context)];
    // Enough of them that the next allocation waits for the device, still during the capture.
    let export = |consumer| Ok(Tensor::<u8>::empty([100 * MIB])?.into_dlpack(consumer)?);
    let exports = consumers
        .iter()
        .map(export)
        .collect::<anyhow::Result<Vec<_>>>()?;
    capture_as_another_library(&capturing, || {
        drop(exports);
        thread::spawn(|| Tensor::<u8>::zeros([3 * MIB]).map(drop))
            .join()
            .unwrap()?;
        Ok(())
    })?;
    Ok(())
}

fn exports_within_a_capture_are_reused_within_it() -> Outcome {
    require_cache()?;
    let theirs = stream()?;
    let input = Tensor::full([MIB], 3u8)?;
    synchronize()?;
    let (graph, output) = capture_as_another_library(&theirs, || {
        // SAFETY: the stream outlives the exports.
        let consumer = unsafe { ConsumerStream::from_number(Some(stream_number(&theirs))) }?;
        for _layer in 0..16 {
            let result = with_stream(&theirs, || input.try_clone())?;
            drop(result.into_dlpack(consumer.clone())?);
        }
        Ok(with_stream(&theirs, || input.try_clone())?)
    })?;
    assert_eq!(memory_status()?.allocated, 2 * MIB);
    current_stream()?.launch_graph(&graph.instantiate()?)?;
    assert_same(&output.to_vec()?, &vec![3; MIB]);
    drop((graph, input, output));
    wait_until_graphs_hold_nothing()
}

fn an_import_that_draws_the_shared_stream_in_swallows_no_other_threads_work() -> Outcome {
    let theirs = stream()?;
    let ours = current_stream()?;
    let source = Tensor::from_host(&[1i32, 2], [2])?;
    let managed = source.to_dlpack(ConsumerStream::LEGACY)?.into_versioned();
    let mut unrelated = Tensor::<u8>::zeros([4])?;
    synchronize()?;
    let mut fill_on_another_thread = || {
        let filled = thread::scope(|scope| scope.spawn(|| unrelated.fill(7)).join().unwrap());
        assert_err!(filled, Error::Capturing { .. });
    };
    let (graph, copy) = capture_as_another_library(&theirs, || {
        make_it_wait(&theirs, stream_number(&ours))?;
        fill_on_another_thread();
        // SAFETY: it is consumed once, and the producer was given the stream's number.
        let import = unsafe { Import::from_versioned(managed, &ours) }?;
        fill_on_another_thread();
        let copy = import.to_tensor()?;
        // This joins our stream back into the capture.
        drop(copy.to_dlpack(&theirs)?);
        Ok(copy)
    })?;
    ours.launch_graph(&graph.instantiate()?)?;
    assert_eq!(copy.view::<i32>()?.to_vec()?, [1, 2]);
    assert_eq!(unrelated.to_vec()?, [0; 4]);
    drop((graph, copy, source));
    wait_until_graphs_hold_nothing()
}

tests![
    isolated a_deleter_leaves_another_librarys_capture_whole,
    isolated exports_within_a_capture_are_reused_within_it,
    isolated an_import_that_draws_the_shared_stream_in_swallows_no_other_threads_work,
];
