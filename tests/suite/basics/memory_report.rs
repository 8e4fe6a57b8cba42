//! A user can explain where the memory is.

use std::thread;

use cuda_driver::Error;
use cuda_tests::*;

use super::MIB;

fn the_peak_is_exact_across_streams_and_threads_and_can_be_reset() -> Outcome {
    let (context, first, second) = (context()?, stream()?, stream()?);
    let weights = first.alloc::<u8>(8 * MIB)?;
    for _ in 0..3 {
        drop(first.alloc::<u8>(4 * MIB)?);
        drop(second.alloc::<u8>(2 * MIB)?);
    }
    assert_eq!(context.peak_allocated()?, 12 * MIB);
    // Both come from the cache, and are live together for the first time.
    let both = (first.alloc::<u8>(4 * MIB)?, second.alloc::<u8>(2 * MIB)?);
    thread::spawn(|| drop(both)).join().unwrap();
    assert_eq!(context.peak_allocated()?, 14 * MIB);

    context.reset_peak_allocated()?;
    assert_eq!(context.peak_allocated()?, weights.bytes());
    drop(second.alloc::<u8>(2 * MIB)?);
    assert_eq!(context.peak_allocated()?, 10 * MIB);
    Ok(())
}

fn live_blocks_name_their_size_stream_and_holder() -> Outcome {
    let (context, first, second) = (context()?, stream()?, stream()?);
    let (large, small) = (first.alloc::<u8>(8 * MIB)?, second.alloc::<u8>(MIB)?);
    drop(second.alloc::<u8>(16 * MIB)?);
    let (graph, ()) = second.capture(|stream| stream.alloc_zeroed::<u8>(2 * MIB).map(drop))?;

    let blocks = context.live_blocks()?;
    let found: Vec<_> = blocks
        .iter()
        .map(|block| (block.bytes, block.stream.as_ref(), block.is_held_by_graphs))
        .collect();
    assert_eq!(
        found,
        [
            (8 * MIB, Some(&first), false),
            (2 * MIB, Some(&second), true),
            (MIB, Some(&second), false)
        ]
    );
    assert_eq!(
        [blocks[0].address, blocks[2].address],
        [large.as_raw(), small.as_raw()]
    );
    let status = context.memory_status()?;
    assert_eq!(
        (status.allocated, status.held_by_graphs),
        (11 * MIB, 2 * MIB)
    );

    drop(graph);
    let status = context.memory_status()?;
    assert_eq!((status.allocated, status.held_by_graphs), (9 * MIB, 0));
    Ok(())
}

fn out_of_memory_says_how_much_is_live() -> Outcome {
    let stream = stream()?;
    let _live = stream.alloc::<u8>(6 * MIB)?;
    let refused = stream.alloc::<u8>(stream.device().total_memory()?);
    let error = assert_err!(refused, Error::OutOfMemory { allocated, .. } if *allocated == 6 * MIB);
    assert!(error.to_string().contains("6291456 allocated"), "{error}");
    Ok(())
}

tests![
    isolated the_peak_is_exact_across_streams_and_threads_and_can_be_reset,
    isolated live_blocks_name_their_size_stream_and_holder,
    isolated out_of_memory_says_how_much_is_live,
];
