//! Sliced, cast and in-place loads.

use cuda_tensor::safetensors::{self, Checkpoint, LoadPlan};
use cuda_tensor::{DType, DynTensor, Error, Slice, Tensor, bf16, memory_status, s, set_device};
use cuda_tests::*;
use ndarray::{Array, Axis};

use super::{Folder, safetensors_file};

const MIB: usize = 1 << 20;

/// A checkpoint of tensors whose `f32` elements count up from 0.
fn counting(folder: &Folder, shapes: &[(&str, &[usize])]) -> anyhow::Result<Checkpoint> {
    let mut tensors = Vec::new();
    for &(name, shape) in shapes {
        let values = Vec::from_iter((0..shape.iter().product()).map(|n: usize| n as f32));
        tensors.push((name, Tensor::from_host(&values, shape)?));
    }
    safetensors::save(
        folder.path("a"),
        tensors.iter().map(|(name, tensor)| (name, tensor)),
    )?;
    Ok(Checkpoint::open(folder.path("a"))?)
}

fn random_slices_and_casts_agree_with_ndarray() -> Outcome {
    let folder = Folder::new()?;
    // The last has rows with gaps that are too long to be read whole.
    let shapes: [(_, &[usize]); 4] = [
        ("a", &[]),
        ("b", &[301]),
        ("c", &[5, 4, 7, 6]),
        ("d", &[3, 90, 400]),
    ];
    let checkpoint = counting(&folder, &shapes)?;
    let mut rng = fastrand::Rng::with_seed(1);
    for (name, shape) in shapes.into_iter().cycle().take(240) {
        let values = (0..shape.iter().product()).map(|n: usize| n as f32);
        let whole = Array::from_shape_vec(shape, values.collect())?;
        let mut model = whole.view();
        let mut part = checkpoint.part(name)?;
        for (axis, &len) in shape.iter().enumerate() {
            if rng.u8(..3) == 0 {
                continue;
            }
            let start = rng.usize(..len);
            let end = rng.usize(start..=len);
            let step = [1, 1, 1, 2, -1, -3][rng.usize(..6)];
            part = part.slice_axis(axis, Slice::from((start..end, step)))?;
            model.slice_axis_inplace(Axis(axis), ndarray::Slice::from(start..end).step_by(step));
        }
        let expected = Vec::from_iter(model.iter().copied());
        let loaded = part.load()?.into_typed::<f32>()?;
        assert_eq!(loaded.shape(), model.shape());
        assert_same(&loaded.to_vec()?, &expected);

        // Every second element of a longer tensor, backwards.
        let mut wide = Tensor::full([2 * expected.len()], -1i32)?;
        let dst = wide.slice_mut(s![..;-2])?.into_reshaped(model.shape())?;
        let mut plan = LoadPlan::new();
        plan.add_into(dst, part.cast(DType::I32)?)?;
        assert!(plan.run()?.is_empty());
        let interleaved = expected.iter().rev().flat_map(|&value| [-1, value as i32]);
        assert_same(&wide.to_vec()?, &Vec::from_iter(interleaved));
    }
    Ok(())
}

fn shards_of_three_weights_fill_one_fused_weight() -> Outcome {
    let folder = Folder::new()?;
    let checkpoint = counting(&folder, &[("q", &[2, 8]), ("k", &[2, 4]), ("v", &[2, 2])])?;
    let mut fused = Tensor::<bf16>::zeros([2, 7])?;
    let mut plan = LoadPlan::new();
    for (dst, name) in fused
        .split_mut(1, [4, 2, 1])?
        .into_iter()
        .zip(["q", "k", "v"])
    {
        plan.add_into(
            dst,
            checkpoint.part(name)?.shard(1, 1, 2)?.cast(DType::BF16)?,
        )?;
    }
    plan.add(checkpoint.part("q")?.reshape([2, 2, 4])?.shard(2, 0, 3)?)?;
    plan.bypass_page_cache(true);
    let mut reports = Vec::new();
    let tensors = plan.run_with_progress(|now| reports.push((now.done, now.total)))?;

    let expected = [4u8, 5, 6, 7, 2, 3, 1, 12, 13, 14, 15, 6, 7, 3];
    assert_eq!(fused.to_vec()?, expected.map(bf16::from));
    let blocks = tensors["q"].view::<f32>()?.to_vec()?;
    assert_eq!(blocks, [0.0, 1.0, 4.0, 5.0, 8.0, 9.0, 12.0, 13.0]);
    assert_eq!(reports, [(0, 88), (88, 88)]);
    Ok(())
}

fn shards_cover_an_axis_that_does_not_divide() -> Outcome {
    let folder = Folder::new()?;
    let checkpoint = counting(&folder, &[("w", &[5])])?;
    for count in 1..8 {
        let mut joined = Vec::new();
        for index in 0..count {
            let shard = checkpoint.part("w")?.shard(0, index, count)?.load()?;
            assert!([5 / count, 5usize.div_ceil(count)].contains(&shard.len()));
            joined.extend(shard.view::<f32>()?.to_vec()?);
        }
        assert_eq!(joined, [0.0, 1.0, 2.0, 3.0, 4.0]);
    }
    Ok(())
}

fn packed_columns_are_sliced_in_whole_elements() -> Outcome {
    let folder = Folder::new()?;
    let packed = DynTensor::from_bytes(DType::F6E3M2X4, &Vec::from_iter(0..18), [2, 3])?;
    safetensors::save(folder.path("a"), [("w", &packed)])?;
    let checkpoint = Checkpoint::open(folder.path("a"))?;
    assert_eq!(
        checkpoint.entry("w").map(|entry| entry.shape()),
        Some(&[2, 12][..])
    );
    let part = checkpoint.part("w")?.slice(s![..;-1, ..;2])?;
    assert_eq!(
        part.load()?.to_bytes()?,
        [9, 10, 11, 15, 16, 17, 0, 1, 2, 6, 7, 8]
    );
    Ok(())
}

fn a_mistake_names_its_tensor() -> Outcome {
    let folder = Folder::new()?;
    let checkpoint = counting(&folder, &[("w", &[2, 3])])?;
    let part = checkpoint.part("w")?;
    let mut other_shape = Tensor::<f32>::zeros([3, 2])?;
    let mut other_type = Tensor::<bf16>::zeros([2, 3])?;
    let mut plan = LoadPlan::new();
    plan.add(part.clone())?;
    for (result, cause) in [
        (part.slice(s![2]).map(drop), "outside axis 0"),
        (part.shard(2, 0, 1).map(drop), "no axis 2"),
        (part.shard(0, 0, 0).map(drop), "no shard 0"),
        (part.reshape([4]).map(drop), "[4]"),
        (part.cast(DType::C64).map(drop), "no cast from f32 to c64"),
        (plan.add(part.clone()), "given twice"),
        (
            plan.add_into(&mut other_shape, part.clone()),
            "destination is f32 [3, 2]",
        ),
        (
            plan.add_into(&mut other_type, part.clone()),
            "destination is bf16 [2, 3]",
        ),
    ] {
        let message = assert_err!(result, Error::InvalidArgument { .. }).to_string();
        assert!(
            message.contains("`w`") && message.contains(cause),
            "{message}"
        );
    }
    Ok(())
}

fn the_bytes_of_an_unknown_type_are_not_cast() -> Outcome {
    let folder = Folder::new()?;
    let header = r#"{"w":{"dtype":"Q3_K","shape":[8],"data_offsets":[0,3]}}"#;
    let checkpoint = Checkpoint::open(folder.write("a", safetensors_file(header, b"123"))?)?;
    let part = checkpoint.part("w")?.slice(s![1..])?;
    let error = assert_err!(part.cast(DType::BF16), Error::InvalidArgument { .. });
    let message = error.to_string();
    assert!(
        message.contains("`w`") && message.contains("no cast from Q3_K to bf16"),
        "{message}"
    );
    assert_eq!(part.cast(part.dtype())?.load()?.to_bytes()?, b"23");
    Ok(())
}

fn one_plan_fills_two_devices_from_two_checkpoints() -> Outcome {
    emulator().set_device_count(2);
    let folders = [Folder::new()?, Folder::new()?];
    let first = counting(&folders[0], &[("w", &[4])])?;
    let second = counting(&folders[1], &[("x", &[6])])?;
    set_device(1)?;
    let mut far = Tensor::<u8>::zeros([2, 2])?;
    set_device(0)?;
    let mut plan = LoadPlan::new();
    let (head, tail) = far.split_at_mut(0, 1)?;
    plan.add_into(
        head,
        first
            .part("w")?
            .reshape([1, 4])?
            .shard(1, 1, 2)?
            .cast(DType::U8)?,
    )?;
    plan.add_into(
        tail,
        second
            .part("x")?
            .reshape([3, 2])?
            .slice(s![2..])?
            .cast(DType::U8)?,
    )?;
    plan.add(second.part("x")?.slice(s![..2])?.cast(DType::U8)?)?;
    let near = &plan.run()?["x"];
    assert_eq!((near.device(), near.to_bytes()?), (0, vec![0, 1]));
    assert_eq!(far.to_vec()?, [2, 3, 4, 5]);
    Ok(())
}

fn a_cast_works_in_the_memory_that_is_left() -> Outcome {
    emulator().set_device_memory(128 * MIB);
    let folder = Folder::new()?;
    let data = random::<u64>(5 * MIB, 1);
    safetensors::save(
        folder.path("a"),
        [("w", &Tensor::from_host(&data, [data.len()])?)],
    )?;
    let checkpoint = Checkpoint::open(folder.path("a"))?;
    let mut result = Tensor::<u32>::empty([data.len()])?;
    cuda_tensor::trim()?;
    let ballast = Tensor::<u8>::empty([memory_status()?.free - 16 * MIB])?;

    let mut plan = LoadPlan::new();
    plan.add_into(&mut result, checkpoint.part("w")?.cast(DType::U32)?)?;
    plan.run()?;
    drop(ballast);
    assert_same(
        &result.to_vec()?,
        &Vec::from_iter(data.iter().map(|&value| value as u32)),
    );
    Ok(())
}

fn a_large_cast_takes_under_256_mib_beside_its_result() -> Outcome {
    require_gpu("is slow on the CPU")?;
    let folder = Folder::new()?;
    let data = random::<u32>(150 * MIB, 1);
    safetensors::save(
        folder.path("a"),
        [("w", &Tensor::from_host(&data, [150, MIB])?)],
    )?;
    let checkpoint = Checkpoint::open(folder.path("a"))?;
    let mut result = Tensor::<u16>::empty([MIB, 150])?;
    cuda_tensor::trim()?;
    let held = || memory_status().map(|status| status.allocated + status.cached);
    let before = held()?;

    let mut plan = LoadPlan::new();
    plan.add_into(
        result.transpose_mut(0, 1)?,
        checkpoint.part("w")?.cast(DType::U16)?,
    )?;
    let mut peak = 0;
    plan.run_with_progress(|_| peak = peak.max(held().expect("the device works")))?;
    assert!(peak - before < 256 * MIB, "{} MiB", (peak - before) / MIB);
    let expected = Vec::from_iter(data.iter().map(|&value| value as u16));
    assert_same(&result.transpose(0, 1)?.to_vec()?, &expected);
    Ok(())
}

tests![
    random_slices_and_casts_agree_with_ndarray,
    shards_of_three_weights_fill_one_fused_weight,
    shards_cover_an_axis_that_does_not_divide,
    packed_columns_are_sliced_in_whole_elements,
    a_mistake_names_its_tensor,
    the_bytes_of_an_unknown_type_are_not_cast,
    emulated one_plan_fills_two_devices_from_two_checkpoints,
    emulated a_cast_works_in_the_memory_that_is_left,
    isolated a_large_cast_takes_under_256_mib_beside_its_result,
];
