//! Idle memory follows what is live, and never makes a call fail.

use std::sync::mpsc;
use std::thread;

use cuda_driver::stream_ops::Signal;
use cuda_driver::{Context, DeviceBuffer, Result, Stream};
use cuda_sys::{CUresult, Export};
use cuda_tests::kernels::Kernels;
use cuda_tests::*;

use super::MIB;

fn reserved(context: &Context) -> Result<usize> {
    let status = context.memory_status()?;
    Ok(status.allocated + status.cached)
}

/// The temporaries of a model's step, for some number of tokens.
fn step(stream: &Stream, bytes: usize) -> Result<()> {
    let shares = [1, 3, 1, 4, 1].map(|share| stream.alloc::<u8>(bytes / 10 * share));
    shares.into_iter().collect::<Result<Vec<_>>>()?;
    stream.synchronize()
}

fn idle_memory_follows_the_live_peak() -> Outcome {
    require_pools()?;
    let (context, stream) = (context()?, stream()?);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        step(&stream, rng.usize(MIB..200 * MIB))?;
    }
    let (peak, reserved) = (context.peak_allocated()?, reserved(&context)?);
    // The emulator's pool reuses a block only once its free has run, so it fills its threshold.
    let most = if on_gpu() {
        peak * 5 / 4 + 64 * MIB
    } else {
        peak * 3 / 2 + 128 * MIB
    };
    assert!(reserved <= most, "{reserved} bytes for a peak of {peak}");
    Ok(())
}

fn a_steady_working_set_of_most_of_the_card_makes_no_driver_call() -> Outcome {
    require_cache()?;
    emulator().set_device_memory(512 * MIB);
    let stream = stream()?;
    step(&stream, 400 * MIB)?;
    let allocator_calls = || {
        [
            Export::cu_mem_alloc_from_pool_async,
            Export::cu_mem_alloc,
            Export::cu_mem_free_async,
        ]
        .map(calls)
    };
    let before = allocator_calls();
    (0..20).try_for_each(|_| step(&stream, 400 * MIB))?;
    assert_eq!(allocator_calls(), before);
    Ok(())
}

fn a_nearly_full_card_refuses_no_thread() -> Outcome {
    const THREADS: usize = 8;
    emulator().set_device_memory(256 * MIB);
    let work = |seed| {
        let (stream, mut rng) = (stream()?, fastrand::Rng::with_seed(seed));
        (0..100).try_for_each(|_| step(&stream, rng.usize(MIB..26 * MIB)))
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS as u64)
            .map(|seed| scope.spawn(move || work(seed)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })?;
    Ok(())
}

fn a_block_on_a_held_stream_holds_up_no_other_free() -> Outcome {
    cuda_tests::require_pools()?;
    let context = context()?;
    let (slow, producer, consumer) = (stream()?, stream()?, stream()?);
    let mut small = producer.alloc::<u8>(1024)?;
    let _held = Held::new(&slow)?;
    slow.fill(&mut small, 1)?;
    drop(small);
    for _ in 0..100 {
        let mut frame = producer.alloc::<u8>(8 * MIB)?;
        consumer.fill(&mut *frame.slice_mut(..1)?, 1)?;
        drop(frame);
        finishes(&consumer)?;
    }
    assert!(
        reserved(&context)? <= 96 * MIB,
        "{:?}",
        context.memory_status()?
    );
    Ok(())
}

fn a_consumer_thread_hoards_nothing() -> Outcome {
    let (context, stream) = (context()?, stream()?);
    let (sender, receiver) = mpsc::sync_channel::<DeviceBuffer<u8>>(2);
    let consumer = thread::spawn(move || receiver.into_iter().count());
    for _ in 0..200 {
        sender.send(stream.alloc(8 * MIB)?)?;
    }
    assert!(
        reserved(&context)? <= 96 * MIB,
        "{:?}",
        context.memory_status()?
    );
    drop(sender);
    assert_eq!(consumer.join().unwrap(), 200);
    Ok(())
}

fn the_blocks_of_an_ended_thread_serve_the_next() -> Outcome {
    let (context, stream) = (context()?, stream()?);
    for _ in 0..24 {
        thread::scope(|scope| scope.spawn(|| step(&stream, 40 * MIB)).join().unwrap())?;
    }
    assert!(
        reserved(&context)? <= 160 * MIB,
        "{:?}",
        context.memory_status()?
    );
    Ok(())
}

fn every_call_that_runs_out_of_memory_gets_the_cache() -> Outcome {
    require_cache()?;
    let (context, stream) = (context()?, stream()?);
    let cases: [(Export, &dyn Fn() -> Result<()>); 4] = [
        (Export::cu_stream_create, &|| {
            Stream::new(&context).map(drop)
        }),
        (Export::cu_event_create, &|| {
            cuda_driver::Event::new(&context).map(drop)
        }),
        (Export::cu_module_load_data_ex, &|| {
            Kernels::load(&context).map(drop)
        }),
        (Export::cu_graph_instantiate_with_flags, &|| {
            cuda_driver::graph::Graph::new(&context)?
                .instantiate()
                .map(drop)
        }),
    ];
    for (export, call) in cases {
        drop(stream.alloc::<u8>(64 * MIB)?);
        emulator().fail_call(Some(export), 0, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        call()?;
        assert_eq!(emulator().cancel_failures(), 0, "{export} was not called");
        assert_eq!(context.memory_status()?.cached, 0, "{export}");
    }
    Ok(())
}

fn a_drop_queues_nothing_on_any_stream() -> Outcome {
    require_cache()?;
    let (owner, other) = (stream()?, stream()?);
    let (own, mut shared) = (owner.alloc::<u8>(MIB)?, owner.alloc::<u8>(MIB)?);
    let borrowed = Stream::legacy(owner.context()).alloc::<u8>(MIB)?;
    other.fill(&mut shared, 0)?;
    let queued = || {
        [
            Export::cu_mem_free_async,
            Export::cu_event_record,
            Export::cu_stream_wait_event,
        ]
        .map(calls)
    };
    let before = queued();
    drop((own, shared, borrowed));
    assert_eq!(queued(), before);
    Ok(())
}

fn allocating_asks_about_few_of_many_streams() -> Outcome {
    let streams = (0..500).map(|_| stream()).collect::<Result<Vec<_>>>()?;
    for pair in streams.windows(2) {
        pair[1].fill(&mut *pair[0].alloc::<u8>(100)?, 0)?;
        drop(pair[0].alloc::<u8>(5000)?);
    }
    let before = total_calls();
    let _blocks = (0..100)
        .map(|_| streams[0].alloc::<u8>(70_000))
        .collect::<Result<Vec<_>>>()?;
    let per_block = (total_calls() - before) / 100;
    assert!(per_block < 60, "{per_block} driver calls for each block");
    Ok(())
}

fn dropped_signals_do_not_pile_up() -> Outcome {
    cuda_tests::require_stream_memory_operations()?;
    let stream = stream()?;
    for round in 0..2000u32 {
        let signal = Signal::new(stream.context(), 0)?;
        assert_eq!(signal.load()?, 0);
        stream.signal(&signal, round + 1)?;
        drop(signal);
        if round % 16 == 0 {
            stream.synchronize()?;
        }
    }
    assert_eq!(calls(Export::cu_mem_host_register), 1);
    Ok(())
}

tests![
    isolated idle_memory_follows_the_live_peak,
    emulated a_steady_working_set_of_most_of_the_card_makes_no_driver_call,
    emulated a_nearly_full_card_refuses_no_thread,
    isolated a_block_on_a_held_stream_holds_up_no_other_free,
    isolated a_consumer_thread_hoards_nothing,
    isolated the_blocks_of_an_ended_thread_serve_the_next,
    emulated every_call_that_runs_out_of_memory_gets_the_cache,
    emulated a_drop_queues_nothing_on_any_stream,
    emulated allocating_asks_about_few_of_many_streams,
    isolated dropped_signals_do_not_pile_up,
];
