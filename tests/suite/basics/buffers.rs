//! Views, fills, and buffers to and from raw addresses.

use std::fmt::Debug;
use std::sync::Arc;

use cuda_driver::{DeviceBuffer, Error, MemoryKind, Pod};
use cuda_tests::*;

use super::raw;

fn fills_at_every_offset<T: Pod + Debug>() -> Outcome {
    let (stream, value) = (stream()?, random::<T>(1, 1)[0]);
    for (skip, len) in [(0, 1), (1, 2), (3, 1000), (0, 70_001), (7, 0)] {
        let mut expected = random::<T>(skip + len + 2, 2);
        let mut buffer = stream.alloc_from_host(&expected)?;
        stream.fill(&mut buffer.slice_mut(skip..skip + len)?, value)?;
        expected[skip..skip + len].fill(value);
        assert_same(&stream.to_vec(&buffer)?, &expected);
    }
    Ok(())
}

fn a_fill_writes_elements_of_any_size_and_nothing_else() -> Outcome {
    fills_at_every_offset::<u8>()?;
    fills_at_every_offset::<u16>()?;
    fills_at_every_offset::<f32>()?;
    fills_at_every_offset::<u64>()?;
    fills_at_every_offset::<u128>()?;
    fills_at_every_offset::<[u8; 3]>()?;
    fills_at_every_offset::<[u32; 10]>()
}

fn a_fill_at_an_odd_address_keeps_its_phase() -> Outcome {
    let stream = stream()?;
    let mut bytes = stream.alloc_zeroed::<u8>(43)?;
    stream.fill(
        &mut *bytes.slice_mut(1..41)?.reinterpret_mut()?,
        [1u8, 2, 3, 4],
    )?;
    assert_eq!(
        stream.to_vec(&bytes)?,
        [vec![0], [1, 2, 3, 4].repeat(10), vec![0, 0]].concat()
    );
    Ok(())
}

fn zero_lengths_work_everywhere() -> Outcome {
    let stream = stream()?;
    let (mut device, mut pinned) = (stream.alloc::<u64>(0)?, context()?.alloc_pinned::<u64>(0)?);
    stream.fill(&mut device, 0x0102_0304_0506_0708)?;
    stream.copy(&mut pinned, &device)?;
    stream.copy(&mut device, &pinned)?;
    assert!(pinned.write()?.is_empty() && stream.to_vec(&device)?.is_empty());
    let mut units = stream.alloc_from_host(&[(); 5])?;
    stream.fill(&mut units, ())?;
    assert_eq!(stream.to_vec(&units)?.len(), 5);
    Ok(device.free()?)
}

fn a_view_is_checked_against_its_buffer() -> Outcome {
    let stream = stream()?;
    let mut buffer = stream.alloc_from_host(&[0u16, 1, 2, 3, 4])?;
    assert_eq!(stream.to_vec(&*buffer.slice(1..)?.slice(1..=2)?)?, [2, 3]);
    assert_err!(buffer.slice(2..6), Error::OutOfBounds { range, len: 5 } if *range == (2..6));
    assert_err!(buffer.slice(..=usize::MAX), Error::OutOfBounds { .. });
    assert_err!(buffer.slice(6..), Error::OutOfBounds { .. });
    assert_err!(buffer.split_at_mut(6), Error::OutOfBounds { .. });
    assert_err!(buffer.reinterpret::<u32>(), Error::InvalidArgument { .. });
    assert_err!(
        buffer.slice(1..)?.reinterpret::<u32>(),
        Error::InvalidArgument { .. }
    );
    assert_eq!(
        stream.to_vec(&*buffer.slice(2..4)?.reinterpret::<u32>()?)?,
        [0x3_0002]
    );
    let (_, buffer) = buffer.into_reinterpreted::<u32>().unwrap_err().into_parts();
    assert_eq!(
        stream.to_vec(&*buffer.into_reinterpreted::<u8>()?)?[..4],
        [0, 0, 1, 0]
    );
    Ok(())
}

fn one_copy_serves_every_pair_of_kinds() -> Outcome {
    let (context, stream, data) = (context()?, stream()?, random::<u32>(5000, 3));
    let (mut first, mut second) = (
        context.alloc_pinned::<u32>(5000)?,
        context.alloc_pinned(5000)?,
    );
    let (mut near, mut far) = (stream.alloc(5000)?, stream.alloc(5000)?);
    assert_eq!(
        (first.kind(), near.kind()),
        (MemoryKind::Pinned, MemoryKind::Device)
    );
    assert_eq!(*first.read()?, [0; 5000]);
    first.write()?.copy_from_slice(&data);
    stream.copy(&mut second, &first)?;
    stream.copy(&mut near, &second)?;
    stream.fill(&mut first, 0)?;
    stream.copy(&mut far, &near)?;
    stream.copy(&mut first, &far)?;
    assert_same(&first.read()?, &data);
    assert_err!(near.read(), Error::InvalidArgument { .. });
    Ok(())
}

fn a_buffer_survives_the_trip_through_its_address() -> Outcome {
    let stream = stream()?;
    let address = stream.alloc_from_host(&[5u32, 6])?.into_raw()?;
    // SAFETY: the address is that of two elements that nothing else owns, used by one at a time.
    unsafe {
        assert_err!(
            DeviceBuffer::<u32>::borrow_raw(address + 1, 1, &stream),
            Error::InvalidArgument { .. }
        );
        assert_eq!(
            stream.to_vec(&*DeviceBuffer::<u32>::borrow_raw(address + 4, 1, &stream)?)?,
            [6]
        );
        assert_eq!(
            stream.to_vec(&*DeviceBuffer::<u32>::from_raw(address, 2, &stream)?)?,
            [5, 6]
        );
    }
    Ok(context()?.synchronize()?)
}

fn a_foreign_owner_outlives_the_work_on_its_memory() -> Outcome {
    let (stream, owner, mut address) = (stream()?, Arc::new(()), 0);
    // SAFETY: the memory is freed only after the owner has been dropped.
    let mut buffer = unsafe {
        raw!(cu_mem_alloc(&mut address, 64));
        DeviceBuffer::<u8>::from_foreign(address, 64, &stream, owner.clone())?
    };
    let stall = Stall::new(&stream)?;
    stream.fill(&mut buffer, 1)?;
    drop(buffer);
    assert_eq!(Arc::strong_count(&owner), 2);
    drop(stall);
    stream.synchronize()?;
    assert_eq!(Arc::strong_count(&owner), 1);
    // SAFETY: nothing uses it any more.
    unsafe { raw!(cu_mem_free(address)) };
    Ok(())
}

tests![
    a_fill_writes_elements_of_any_size_and_nothing_else,
    a_fill_at_an_odd_address_keeps_its_phase,
    zero_lengths_work_everywhere,
    a_view_is_checked_against_its_buffer,
    one_copy_serves_every_pair_of_kinds,
    a_buffer_survives_the_trip_through_its_address,
    a_foreign_owner_outlives_the_work_on_its_memory,
];
