//! Random boxes in random memory, against a model on the host. Gaps must stay untouched.

use std::fmt::Debug;
use std::sync::Arc;

use cuda_driver::region::CopyBatch;
use cuda_driver::{Context, Error, Pod, Stream};
use cuda_tests::{Outcome, context, stream, tests};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::model::{ALL_KINDS, Kind, Modelled, Placement, extents, placements};

type Verdict = Result<(), TestCaseError>;

fn for_all<S: Strategy<Value: Debug>>(
    cases: u32,
    inputs: S,
    test: impl Fn(S::Value) -> Verdict,
) -> Outcome {
    let config = Config {
        cases,
        max_shrink_iters: 200,
        failure_persistence: None,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    runner
        .run(&inputs, test)
        .map_err(|failure| anyhow::anyhow!("{failure}"))
}

/// The sizes of elements: those of memsets, those of arrays, and one of neither.
fn sizes() -> impl Strategy<Value = usize> {
    prop::sample::select(&[1, 2, 3, 4, 8, 16][..])
}

macro_rules! with_size {
    ($size:expr, $test:ident($($argument:expr),*)) => {
        match $size {
            1 => $test::<u8>($($argument),*),
            2 => $test::<u16>($($argument),*),
            3 => $test::<[u8; 3]>($($argument),*),
            4 => $test::<u32>($($argument),*),
            8 => $test::<u64>($($argument),*),
            _ => $test::<[u32; 4]>($($argument),*),
        }
    };
}

fn copy<T: Pod>(
    stream: &Stream,
    homes: [&Arc<Context>; 2],
    [to, from]: [Placement; 2],
    extent: [usize; 3],
    batched: bool,
) -> Verdict {
    let mut dst = Modelled::<T>::new(homes[0], to, extent, 1)?;
    let src = Modelled::<T>::new(homes[1], from, extent, 2)?;
    dst.with_region_mut(|dst| {
        src.with_region(|src| {
            let (dst, src) = (dst.crop(to.offset, extent)?, src.crop(from.offset, extent)?);
            if !batched {
                return stream.copy_region(dst, src);
            }
            let mut batch = CopyBatch::new();
            batch.push_region(dst, src)?;
            stream.copy_batch(&batch)
        })
    })?;
    dst.expect(to.offset, extent, src.expected(from.offset, extent));
    dst.check().and(src.check())
}

fn copies_on(stream: &Stream, kinds: &'static [Kind], batched: bool) -> Outcome {
    let inputs = (sizes(), [placements(kinds), placements(kinds)], extents());
    for_all(400, inputs, |(size, sides, extent)| {
        with_size!(
            size,
            copy(stream, [stream.context(); 2], sides, extent, batched)
        )
    })
}

fn copies_match_the_model() -> Outcome {
    copies_on(&stream()?, ALL_KINDS, false)
}

fn copies_on_the_legacy_stream_match_the_model() -> Outcome {
    copies_on(&Stream::legacy(&context()?), ALL_KINDS, false)
}

fn batched_copies_match_the_model() -> Outcome {
    copies_on(&stream()?, &ALL_KINDS[1..], true)
}

fn copies_between_contexts_match_the_model() -> Outcome {
    let ours = context()?;
    let contexts = [ours.device().create_context()?, ours.clone()];
    let streams = [stream()?, Stream::legacy(&ours)];
    let kinds = &[Kind::Device, Kind::Pitched, Kind::Array, Kind::LayeredArray];
    let choices = [0..2usize, 0..2usize, 0..2usize];
    let inputs = (
        sizes(),
        [placements(kinds), placements(kinds)],
        extents(),
        choices,
    );
    for_all(100, inputs, |(size, sides, extent, [to, from, on])| {
        with_size!(
            size,
            copy(
                &streams[on],
                [&contexts[to], &contexts[from]],
                sides,
                extent,
                false
            )
        )
    })
}

fn fill<T: Pod>(stream: &Stream, place: Placement, extent: [usize; 3], pattern: &[u8]) -> Verdict {
    let bytes: Vec<u8> = pattern
        .iter()
        .copied()
        .cycle()
        .take(size_of::<T>())
        .collect();
    let value: T = bytemuck::pod_read_unaligned(&bytes);
    let mut dst = Modelled::<T>::new(stream.context(), place, extent, 3)?;
    dst.with_region_mut(|dst| stream.fill_region(dst.crop(place.offset, extent)?, value))?;
    dst.expect(place.offset, extent, std::iter::repeat(value));
    dst.check()
}

fn fills_match_the_model() -> Outcome {
    let streams = [stream()?, Stream::legacy(&context()?)];
    let patterns = sizes().prop_flat_map(|len| prop::collection::vec(any::<u8>(), len));
    let inputs = (
        sizes(),
        placements(ALL_KINDS),
        extents(),
        patterns,
        0..2usize,
    );
    for_all(600, inputs, |(size, place, extent, pattern, on)| {
        with_size!(size, fill(&streams[on], place, extent, &pattern))
    })
}

fn shift<T: Pod>(
    stream: &Stream,
    place: Placement,
    [to, from]: [[usize; 3]; 2],
    extent: [usize; 3],
) -> Verdict {
    let room = [0, 1, 2].map(|axis| to[axis].max(from[axis]) + extent[axis]);
    let mut memory = Modelled::<T>::new(stream.context(), place, room, 4)?;
    let result = memory.with_region_mut(|all| stream.copy_region_within(all, to, from, extent));
    if (0..3).all(|axis| to[axis].abs_diff(from[axis]) < extent[axis]) {
        prop_assert!(
            matches!(result, Err(Error::InvalidArgument { .. })),
            "{result:?}"
        );
    } else {
        result?;
        memory.expect(to, extent, memory.expected(from, extent));
    }
    memory.check()
}

fn copies_within_one_memory_are_refused_exactly_if_they_overlap() -> Outcome {
    let stream = stream()?;
    let offsets = || [0..6usize, 0..4usize, 0..3usize];
    let inputs = (
        sizes(),
        placements(ALL_KINDS),
        [offsets(), offsets()],
        [1..7usize, 1..5usize, 1..4usize],
    );
    for_all(400, inputs, |(size, place, offsets, extent)| {
        with_size!(size, shift(&stream, place, offsets, extent))
    })
}

/// Boxes of different layouts over one buffer, whose conflicts are found by listing their bytes.
fn a_batch_is_refused_exactly_if_its_copies_depend_on_each_other() -> Outcome {
    use cuda_driver::region::Layout;
    let stream = stream()?;
    let source = stream.alloc_from_host(&[1u8; 64])?;
    let boxes = (
        0..120usize,
        [1..4usize, 1..4usize, 1..3usize],
        0..6usize,
        0..3usize,
        any::<bool>(),
    );
    for_all(500, prop::collection::vec(boxes, 2..5), |boxes| {
        let mut shared = stream.alloc_zeroed::<u8>(256)?;
        let (mut batch, mut reads, mut writes) = (CopyBatch::new(), [0u8; 256], [0u8; 256]);
        for (start, extent, padding, more_rows, is_written) in boxes {
            let (pitch, rows) = (extent[0] + padding, extent[1] + more_rows);
            let layout = Layout::new(extent).with_pitch(pitch).with_slice_rows(rows);
            if is_written {
                batch.push_region(
                    shared.slice_mut(start..)?.region_mut(layout)?,
                    source.region(extent)?,
                )?;
            } else {
                batch.push_region(
                    stream.alloc(64)?.region_mut(extent)?,
                    shared.slice(start..)?.region(layout)?,
                )?;
            }
            for [x, y, z] in super::positions(extent) {
                let uses = if is_written { &mut writes } else { &mut reads };
                uses[start + (z * rows + y) * pitch + x] += 1;
            }
        }
        let conflicts = (0..256).any(|byte| writes[byte] != 0 && writes[byte] + reads[byte] > 1);
        let result = stream.copy_batch(&batch);
        prop_assert_eq!(result.is_err(), conflicts, "{:?}", result);
        prop_assert_eq!(
            stream.to_vec(&shared)?,
            if conflicts { [0; 256] } else { writes }
        );
        Ok(())
    })
}

tests![
    copies_match_the_model,
    copies_on_the_legacy_stream_match_the_model,
    batched_copies_match_the_model,
    copies_between_contexts_match_the_model,
    fills_match_the_model,
    copies_within_one_memory_are_refused_exactly_if_they_overlap,
    a_batch_is_refused_exactly_if_its_copies_depend_on_each_other,
];
