//! Batches whose copies one kernel makes.

use cuda_driver::region::{CopyBatch, Layout};
use cuda_driver::{BufferRef, Error, Stream};
use cuda_sys::{CUresult, Export};
use cuda_tests::{Outcome, assert_err, assert_same, calls, emulator, random, stream, tests};
use fastrand::Rng;

/// Copies runs of these lengths to shuffled places, with gaps of `gap` bytes on both sides.
/// `submit` runs the batch, and the result is the number of kernels that it launched.
fn scatter(
    stream: &Stream,
    dst: &mut BufferRef<u8>,
    src: &mut BufferRef<u8>,
    lens: &[usize],
    gap: usize,
    submit: impl FnOnce(&CopyBatch) -> Outcome,
) -> anyhow::Result<usize> {
    let data = random::<u8>(src.len(), 1);
    let mut expected = vec![0; dst.len()];
    stream.copy_from_host(src, &data)?;
    stream.fill(dst, 0)?;
    let mut from = 0;
    let mut runs = Vec::from_iter(lens.iter().map(|len| {
        from += gap + len;
        from - len..from
    }));
    Rng::with_seed(1).shuffle(&mut runs);
    let mut batch = CopyBatch::new();
    let mut end = 0;
    for run in runs {
        let start = end + gap;
        end = start + run.len();
        expected[start..end].copy_from_slice(&data[run.clone()]);
        batch.push(&mut dst.slice_mut(start..end)?, &src.slice(run)?)?;
    }
    let before = calls(Export::cu_launch_kernel);
    submit(&batch)?;
    let launches = calls(Export::cu_launch_kernel) - before;
    assert_same(&stream.to_vec(dst)?, &expected);
    Ok(launches)
}

fn scatter_on_device(lens: &[usize], gap: usize) -> anyhow::Result<usize> {
    let stream = stream()?;
    let bytes = lens.iter().map(|len| len + gap).sum();
    let mut dst = stream.alloc(bytes)?;
    let mut src = stream.alloc(bytes)?;
    scatter(&stream, &mut dst, &mut src, lens, gap, |batch| {
        Ok(stream.copy_batch(batch)?)
    })
}

fn copies_of_any_number_and_alignment_take_one_launch() -> Outcome {
    let mut rng = Rng::with_seed(1);
    for (count, unit) in [(2, 16), (127, 4), (128, 2), (300, 1)] {
        let lens = Vec::from_iter((0..count).map(|_| unit * rng.usize(..80)));
        assert_eq!(scatter_on_device(&lens, unit)?, 1);
    }
    Ok(())
}

fn a_long_copy_among_short_ones_is_shared_out() -> Outcome {
    let mut lens = vec![48; 100];
    lens[7] = 600_000;
    assert_eq!(scatter_on_device(&lens, 16)?, 1);
    assert_eq!(scatter_on_device(&[100_000, 70_004], 4)?, 1);
    Ok(())
}

fn large_copies_are_left_to_the_driver() -> Outcome {
    assert_eq!(scatter_on_device(&[3 << 20, 3 << 20], 1)?, 0);
    assert_eq!(scatter_on_device(&[5, 3 << 20, 7], 1)?, 1);
    Ok(())
}

fn pages_go_to_and_from_pinned_memory_in_one_launch() -> Outcome {
    let stream = stream()?;
    let mut device = stream.alloc(200 * 256)?;
    let mut pinned = stream.context().alloc_pinned(device.len())?;
    let submit = |batch: &CopyBatch| Ok(stream.copy_batch(batch)?);
    assert_eq!(
        scatter(&stream, &mut device, &mut pinned, &[256; 200], 0, submit)?,
        1
    );
    assert_eq!(
        scatter(&stream, &mut pinned, &mut device, &[256; 200], 0, submit)?,
        1
    );
    Ok(())
}

fn a_graph_carries_a_long_batch() -> Outcome {
    let stream = stream()?;
    let mut dst = stream.alloc(300 * 8)?;
    let mut src = stream.alloc(300 * 8)?;
    let launches = scatter(&stream, &mut dst, &mut src, &[4; 300], 4, |batch| {
        let (graph, ()) = stream.capture(|stream| stream.copy_batch(batch))?;
        Ok(stream.launch_graph(&graph.instantiate()?)?)
    })?;
    assert_eq!(launches, 3);
    Ok(())
}

fn the_driver_makes_the_copies_if_it_refuses_the_kernel() -> Outcome {
    let refusal = CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED;
    emulator().fail_call(Some(Export::cu_module_load_data), 0, refusal);
    assert_eq!(scatter_on_device(&[8, 9, 10], 1)?, 0);
    Ok(())
}

/// Rows of bytes in one buffer.
struct Rows {
    start: usize,
    pitch: usize,
}

impl Rows {
    fn bytes(&self, [width, height]: [usize; 2]) -> Vec<usize> {
        let starts = (0..height).map(|row| self.start + row * self.pitch);
        starts.flat_map(|start| start..start + width).collect()
    }
}

/// Within one buffer, so that any copy may meet any other.
fn a_batch_is_refused_exactly_if_a_copy_writes_what_another_uses() -> Outcome {
    let stream = stream()?;
    let mut rng = Rng::with_seed(1);
    let mut refusals = 0;
    for round in 0..400 {
        let len = [300, 300, 20_000][round % 3];
        let data = random::<u8>(len, round as u64);
        let mut buffer = stream.alloc_from_host(&data)?;
        // SAFETY: only batches use the two together, and those order their own copies.
        let alias = unsafe { buffer.second_handle() }?;
        let mut expected = data.clone();
        let mut batch = CopyBatch::new();
        let mut written = Vec::new();
        let mut read = Vec::new();
        let most_rows = rng.usize(1..4);
        while batch.len() < 3 {
            let extent = [rng.usize(1..12), rng.usize(1..=most_rows)];
            let [to, from] = [(); 2].map(|()| Rows {
                start: rng.usize(..200) + rng.usize(..2) * (len - 300),
                pitch: [32, 32, 32, 40][rng.usize(..4)],
            });
            let mut pairs = to.bytes(extent).into_iter().zip(from.bytes(extent));
            if pairs
                .clone()
                .any(|(byte, _)| from.bytes(extent).contains(&byte))
            {
                continue;
            }
            pairs
                .by_ref()
                .for_each(|(to, from)| expected[to] = data[from]);
            written.extend(to.bytes(extent));
            read.extend(from.bytes(extent));
            let layout = |rows: &Rows| Layout::new(extent).with_pitch(rows.pitch);
            batch.push_region(
                buffer.slice_mut(to.start..)?.region_mut(layout(&to))?,
                alias.slice(from.start..)?.region(layout(&from))?,
            )?;
        }
        let is_shared = |(index, byte)| written[..index].contains(byte) || read.contains(byte);
        if written.iter().enumerate().any(is_shared) {
            assert_err!(stream.copy_batch(&batch), Error::InvalidArgument { .. });
            expected = data;
            refusals += 1;
        } else {
            stream.copy_batch(&batch)?;
        }
        assert_same(&stream.to_vec(&buffer)?, &expected);
    }
    assert!((50..350).contains(&refusals), "{refusals} were refused");
    Ok(())
}

tests![
    isolated copies_of_any_number_and_alignment_take_one_launch,
    isolated a_long_copy_among_short_ones_is_shared_out,
    isolated large_copies_are_left_to_the_driver,
    isolated pages_go_to_and_from_pinned_memory_in_one_launch,
    isolated a_graph_carries_a_long_batch,
    emulated the_driver_makes_the_copies_if_it_refuses_the_kernel,
    a_batch_is_refused_exactly_if_a_copy_writes_what_another_uses,
];
