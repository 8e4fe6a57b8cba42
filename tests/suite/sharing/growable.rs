//! The buffer that grows in place.

use cuda_driver::virtual_memory::GrowableBuffer;
use cuda_driver::{Error, LaunchConfig};
use cuda_sys::Export;
use cuda_tests::kernels::Kernels;
use cuda_tests::{
    Outcome, Stall, assert_err, assert_same, calls, context, emulator, random, stream, tests,
};

use super::{MIB, page};

fn it_agrees_with_a_vec_and_never_moves() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let (streams, mut rng) = ([stream()?, stream()?], fastrand::Rng::with_seed(5));
    let (mut buffer, mut model) = (
        GrowableBuffer::<[u8; 3]>::new(&context()?, 1 << 36)?,
        Vec::new(),
    );
    let address = buffer.as_raw();
    for step in 0..30 {
        let (stream, data) = (
            &streams[rng.usize(..2)],
            random::<[u8; 3]>(rng.usize(..500_000), step),
        );
        match rng.u8(..4) {
            0 => {
                let (len, value) = (rng.usize(..model.len() + 500_000), [step as u8, 1, 2]);
                buffer.resize(stream, len, value)?;
                buffer.shrink_to_fit()?;
                model.resize(len, value);
                continue;
            }
            1 => buffer.extend(stream, &stream.alloc_from_host(&data)?)?,
            _ => buffer.extend_from_host(stream, &data)?,
        }
        model.extend(data);
    }
    assert!(buffer.bytes() > 2 * page(buffer.context())? && buffer.capacity() >= buffer.len());
    assert_same(&streams[0].to_vec(&buffer)?, &model);
    assert_eq!(buffer.as_raw(), address);
    Ok(())
}

fn growing_neither_copies_nor_waits() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let stream = stream()?;
    let mut buffer = GrowableBuffer::<u32>::new(stream.context(), 1 << 30)?;
    let stall = Stall::new(&stream)?;
    buffer.resize(&stream, 10, 1)?;
    let copies = || {
        Export::all()
            .filter(|export| export.name().starts_with("cuMemcpy"))
            .map(calls)
            .sum::<usize>()
    };
    let before = copies();
    buffer.resize(&stream, MIB, 2)?;
    assert!(copies() == before && !stream.is_complete()?);
    drop(stall);
    assert_eq!(stream.to_vec(&buffer.slice(9..11)?)?, [1, 2]);
    Ok(())
}

fn a_graph_goes_on_working_while_it_grows() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let stream = stream()?;
    let kernels = Kernels::load(stream.context())?;
    let mut buffer = GrowableBuffer::<u32>::new(stream.context(), 1 << 30)?;
    buffer.resize(&stream, 2, 0)?;
    // SAFETY: it touches two elements.
    let launch = |stream: &_| unsafe {
        cuda_driver::Stream::launch(
            stream,
            &kernels.increment,
            LaunchConfig::for_elements(2),
            (&mut buffer, 2usize),
        )
    };
    let replay = stream.capture(launch)?.0.instantiate()?;
    stream.launch_graph(&replay)?;
    buffer.resize(&stream, MIB, 7)?;
    stream.launch_graph(&replay)?;
    assert_eq!(stream.to_vec(&buffer.slice(..3)?)?, [2, 2, 7]);
    buffer.truncate(0);
    assert_err!(buffer.shrink_to_fit(), Error::Busy { .. });
    Ok(())
}

fn it_stops_at_its_greatest_length() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let stream = stream()?;
    let mut buffer = GrowableBuffer::<u64>::new(stream.context(), 3)?;
    buffer.extend_from_host(&stream, &[1, 2])?;
    assert_err!(
        buffer.extend_from_host(&stream, &[3, 4]),
        Error::OutOfBounds { len: 3, .. }
    );
    assert_err!(buffer.grow(usize::MAX), Error::OutOfBounds { .. });
    assert_eq!(
        (stream.to_vec(&buffer)?, buffer.capacity(), buffer.max_len()),
        (vec![1, 2], 3, 3)
    );
    assert_err!(
        GrowableBuffer::<u64>::new(stream.context(), usize::MAX),
        Error::SizeOverflow { .. }
    );
    assert_eq!(
        GrowableBuffer::<u64>::new(stream.context(), 0)?
            .grow(0)?
            .len(),
        0
    );
    assert_eq!(
        GrowableBuffer::<()>::new(stream.context(), 9)?
            .grow(9)?
            .len(),
        9
    );
    Ok(())
}

fn the_memory_status_follows_it() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let context = context()?;
    let allocated = || context.memory_status().map(|status| status.allocated);
    let (before, mut buffer) = (allocated()?, GrowableBuffer::<u8>::new(&context, 1 << 40)?);
    assert_eq!(allocated()?, before);
    buffer.grow(70 * MIB)?;
    assert_eq!(allocated()?, before + 70 * MIB);
    buffer.truncate(1);
    buffer.shrink_to_fit()?;
    assert_eq!(
        (allocated()?, buffer.capacity()),
        (before + 64 * MIB, 64 * MIB)
    );
    drop(buffer);
    assert_eq!(allocated()?, before);
    Ok(())
}

fn a_growth_that_does_not_fit_changes_nothing() -> Outcome {
    emulator().set_device_memory(100 * MIB);
    let stream = stream()?;
    let mut buffer = GrowableBuffer::<u8>::new(stream.context(), 1 << 30)?;
    buffer.resize(&stream, 20 * MIB, 1)?;
    assert_err!(buffer.grow(90 * MIB), Error::OutOfMemory { requested, free, .. } if (*requested, *free) == (90 * MIB, 80 * MIB));
    assert_eq!((buffer.len(), buffer.capacity()), (20 * MIB, 20 * MIB));

    // The cache makes way for it.
    drop(stream.alloc::<u8>(10 * MIB)?);
    assert_eq!(buffer.grow(80 * MIB)?.len(), 80 * MIB);
    Ok(())
}

tests![
    it_agrees_with_a_vec_and_never_moves,
    growing_neither_copies_nor_waits,
    a_graph_goes_on_working_while_it_grows,
    it_stops_at_its_greatest_length,
    the_memory_status_follows_it,
    emulated a_growth_that_does_not_fit_changes_nothing,
];
