//! Adopted memory and borrowed streams.

use cuda_driver::Stream;
use cuda_tensor::{Error, Tensor, with_stream};
use cuda_tests::*;

use super::Releases;

fn a_borrowed_stream_survives_its_borrower() -> Outcome {
    let theirs = stream()?;
    // SAFETY: `theirs` outlives the borrower.
    let borrowed = unsafe { Stream::borrow_raw(theirs.as_raw(), context()?) };
    let tensor = with_stream(&borrowed, || Tensor::full([5], 3u16))?;
    drop(borrowed);
    assert_eq!(with_stream(&theirs, || tensor.into_vec())?, [3; 5]);
    Ok(())
}

fn adopted_memory_is_used_in_place_and_its_owner_outlives_our_work() -> Outcome {
    let (stream, releases) = (stream()?, Releases::default());
    let theirs = stream.alloc_from_host(&[1u32, 2, 3, 4])?;
    // SAFETY: `theirs` outlives the tensor, and is used on the same stream.
    let mut ours = unsafe {
        Tensor::<u32>::from_foreign(theirs.as_raw() + 4, [2], &stream, releases.owner())
    }?;
    assert_eq!(ours.to_vec()?, [2, 3]);
    let stall = Stall::new(&stream)?;
    with_stream(&stream, || ours.fill(0))?;
    drop(ours);
    assert_eq!(releases.count(), 0);
    drop(stall);
    stream.synchronize()?;
    assert_eq!(
        (releases.count(), stream.to_vec(&theirs)?),
        (1, vec![1, 0, 0, 4])
    );
    Ok(())
}

fn impossible_memory_is_refused_and_its_owner_dropped() -> Outcome {
    let (stream, releases) = (stream()?, Releases::default());
    let cases = [
        (0, 1),
        (4098, 1),
        (4096, 0),
        (4096, -1000),
        (4096, isize::MAX),
        (u64::MAX - 3, 1),
    ];
    for (address, stride) in cases {
        // SAFETY: each is refused before it is used.
        let adopted = unsafe {
            Tensor::<f32>::from_foreign_strided(address, [3], [stride], &stream, releases.owner())
        };
        assert_err!(adopted, Error::InvalidArgument { .. });
    }
    assert_eq!(releases.count(), cases.len());
    Ok(())
}

tests![
    a_borrowed_stream_survives_its_borrower,
    adopted_memory_is_used_in_place_and_its_owner_outlives_our_work,
    impossible_memory_is_refused_and_its_owner_dropped,
];
