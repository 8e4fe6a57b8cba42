//! Loading safetensors files.

use std::collections::BTreeMap;

use cuda_sys::Export;
use cuda_tensor::safetensors::{self, Checkpoint};
use cuda_tensor::*;
use cuda_tests::*;

use super::{Folder, byte_vectors, safetensors_file};

const MIB: usize = 1 << 20;

fn counts_up<T: Element>(tensors: &BTreeMap<String, DynTensor>, from: fn(u8) -> T) -> Outcome {
    let tensor = tensors[T::DTYPE.name()].view::<T>()?;
    assert_eq!(tensor.shape(), [2, 3]);
    assert_eq!(tensor.to_vec()?, [0, 1, 2, 3, 4, 5].map(from));
    Ok(())
}

fn a_file_from_python_gives_every_type() -> Outcome {
    let folder = Folder::new()?;
    let path = folder.write("a", include_bytes!("fixtures/all_types.safetensors"))?;
    let checkpoint = Checkpoint::open(path)?;
    assert_eq!(checkpoint.metadata()["format"], "np");
    let tensors = checkpoint.load_all()?;
    assert_eq!(tensors.len(), 17);
    macro_rules! check {
        ($($type:ty),*) => { $(counts_up(&tensors, |n| n as $type)?;)* };
    }
    check!(u16, u32, u64, i8, i16, i32, i64, f32, f64);
    counts_up(&tensors, |n| n)?;
    counts_up(&tensors, Bool)?;
    counts_up(&tensors, f16::from)?;
    counts_up(&tensors, bf16::from)?;
    counts_up(&tensors, |n| F8E4M3::from_f32(n.into()))?;
    counts_up(&tensors, |n| F8E5M2::from_f32(n.into()))?;
    let scalar = tensors["größe.権重"].view::<f32>()?;
    assert_eq!((scalar.rank(), scalar.to_vec()?), (0, vec![2.5]));
    assert_eq!(tensors["empty"].shape(), [0, 3]);
    Ok(())
}

fn any_padding_and_order_gives_the_right_values() -> Outcome {
    // The wide tensor comes first in the header and last in the data, at an odd offset.
    let header = r#"{"wide":{"dtype":"U32","shape":[2],"data_offsets":[3,11]},"__metadata__":null,
        "caf\u00e9":{"data_offsets":[0,3],"shape":[3],"dtype":"U8"}}"#;
    let folder = Folder::new()?;
    // 0x17b starts the file with a brace, and 0x280 with a pickle's signature.
    let lengths = (0..9)
        .map(|extra| header.len() + extra)
        .chain([0x17b, 0x280, 3 * MIB]);
    for (len, filler) in lengths.zip([" ", "\n", "\0"].into_iter().cycle()) {
        let padded = header.to_owned() + &filler.repeat(len - header.len());
        let file = safetensors_file(&padded, &[7, 8, 9, 1, 0, 0, 0, 2, 1, 0, 0]);
        let tensors = safetensors::load(folder.write("a", file)?)?;
        assert_eq!(tensors["café"].to_bytes()?, [7, 8, 9]);
        assert_eq!(tensors["wide"].view::<u32>()?.to_vec()?, [1, 258]);
    }
    Ok(())
}

fn a_file_without_tensors_loads() -> Outcome {
    let folder = Folder::new()?;
    assert!(safetensors::load(folder.write("a", safetensors_file("{}", &[]))?)?.is_empty());
    Ok(())
}

fn chosen_tensors_load_alone() -> Outcome {
    let folder = Folder::new()?;
    let file = byte_vectors(&[
        ("d", "1"),
        ("c", "22"),
        ("e", ""),
        ("b", "333"),
        ("a", "4444"),
    ]);
    let checkpoint = Checkpoint::open(folder.write("a", file)?)?;
    assert!(checkpoint.names().eq(["a", "b", "c", "d", "e"]));
    let entry = checkpoint.entry("b").expect("it is in the file");
    assert_eq!(
        (entry.dtype(), entry.shape(), entry.bytes()),
        (Some(DType::U8), &[3][..], 3)
    );

    let chosen = checkpoint.load_many(["a", "d", "e", "c", "a"])?;
    let found: Result<Vec<_>> = chosen.values().map(DynTensor::to_bytes).collect();
    assert_eq!(found?, ["4444", "22", "1", ""].map(str::as_bytes));
    assert_eq!(checkpoint.load("b")?.to_bytes()?, b"333");
    let error = assert_err!(checkpoint.load("f"), Error::InvalidArgument { .. });
    assert!(error.to_string().ends_with("has no tensor `f`"), "{error}");
    Ok(())
}

fn rare_types_from_python_arrive() -> Outcome {
    let folder = Folder::new()?;
    let file = include_bytes!("fixtures/rare_types.safetensors");
    let tensors = safetensors::load(folder.write("a", file)?)?;
    for (name, tensor) in &tensors {
        assert_eq!(
            (tensor.dtype().name(), tensor.shape()),
            (&name[..], &[2, 3][..])
        );
    }
    assert_eq!(
        tensors["c64"].index_axis(0, 1)?.to_string(),
        "[3-3i, 4-4i, 5-5i]"
    );
    assert_eq!(
        tensors["f8e8m0"].to_bytes()?,
        [127, 128, 129, 130, 131, 132]
    );
    assert_eq!(tensors["f8e4m3fnuz"].to_bytes()?, [0, 64, 72, 76, 80, 82]);
    assert_eq!(tensors["f8e5m2fnuz"].to_bytes()?, [0, 64, 68, 70, 72, 73]);
    Ok(())
}

fn packed_and_unknown_types_arrive_as_their_bytes() -> Outcome {
    let folder = Folder::new()?;
    for (stored, stored_shape, dtype, shape) in [
        ("F4", [2, 6], DType::F4E2M1X2, &[2, 3][..]),
        ("F4", [4, 3], DType::F4E2M1X2, &[6]),
        ("F6_E2M3", [2, 4], DType::F6E2M3X4, &[2, 1]),
        ("F6_E3M2", [4, 2], DType::F6E3M2X4, &[2]),
        ("Q3_K", [5, 9], DType::U8, &[6]),
    ] {
        let header = format!(
            r#"{{"z":{{"dtype":"{stored}","shape":{stored_shape:?},"data_offsets":[1,7]}},
                "x":{{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}}}"#
        );
        let path = folder.write("a", safetensors_file(&header, b"x123456"))?;
        let checkpoint = Checkpoint::open(&path)?;
        let entry = checkpoint.entry("z").expect("it is in the file");
        assert_eq!(
            (entry.stored_type(), entry.shape()),
            (stored, &stored_shape[..])
        );
        assert_eq!(entry.dtype(), Some(dtype).filter(|_| stored != "Q3_K"));
        assert_eq!(
            (entry.file(), entry.offset()),
            (&*path, header.len() as u64 + 9)
        );

        let tensors = checkpoint.load_all()?;
        assert_eq!((tensors["z"].dtype(), tensors["z"].shape()), (dtype, shape));
        assert_eq!(
            [tensors["x"].to_bytes()?, tensors["z"].to_bytes()?].concat(),
            b"x123456"
        );
    }
    Ok(())
}

fn progress_rises_to_the_total_within_a_large_tensor() -> Outcome {
    let tensors = [
        ("a", random::<u8>(65 * MIB + 1, 1)),
        ("b", random(70_001, 2)),
        ("c", random(5, 3)),
    ];
    let folder = Folder::new()?;
    let checkpoint = Checkpoint::open(folder.write("a", byte_vectors(&tensors))?)?;
    let mut reports = Vec::new();
    let loaded = checkpoint.load_with_progress(checkpoint.names(), |now| reports.push(now))?;
    let total = 65 * MIB + 70_007;
    assert!(reports.iter().all(|report| report.total == total as u64));
    let done: Vec<_> = reports.iter().map(|report| report.done as usize).collect();
    assert!(done.is_sorted_by(|before, after| before < after && after - before <= 64 * MIB));
    assert_eq!((done[0], done[done.len() - 1]), (0, total));
    for (name, bytes) in &tensors {
        assert_same(&loaded[*name].to_bytes()?, bytes);
    }
    Ok(())
}

fn scattered_tensors_do_not_each_wait_for_the_stream() -> Outcome {
    let tensors: Vec<_> = (0..500)
        .map(|n| (format!("t{n}"), random::<u8>(n % 97, n as u64)))
        .collect();
    let folder = Folder::new()?;
    let path = folder.write("a", byte_vectors(&tensors))?;
    let chosen = tensors.iter().step_by(2);
    let checkpoint = Checkpoint::open(path)?;
    let before = calls(Export::cu_stream_synchronize);
    let loaded = checkpoint.load_many(chosen.clone().map(|(name, _)| name))?;
    assert!(calls(Export::cu_stream_synchronize) - before <= 2);
    for (name, bytes) in chosen {
        assert_same(&loaded[name].to_bytes()?, bytes);
    }
    Ok(())
}

fn a_checkpoint_that_only_just_fits_loads_and_a_larger_one_leaves_nothing() -> Outcome {
    emulator().set_device_memory(96 * MIB);
    let tensors =
        ["a", "b", "c", "d"].map(|name| (name, random::<u8>(32 * MIB, name.as_bytes()[0].into())));
    let folder = Folder::new()?;
    let checkpoint = Checkpoint::open(folder.write("a", byte_vectors(&tensors))?)?;
    assert_err!(checkpoint.load_all(), Error::OutOfMemory { .. });
    assert_eq!(memory_status()?.allocated, 0);
    assert_same(
        &checkpoint.load_many(["a", "b"])?["b"].to_bytes()?,
        &tensors[1].1,
    );
    Ok(())
}

fn tensors_go_to_the_current_device() -> Outcome {
    emulator().set_device_count(2);
    let folder = Folder::new()?;
    let path = folder.write("a", byte_vectors(&[("a", "1"), ("b", "2")]))?;
    set_device(1)?;
    let tensors = safetensors::load(&path)?;
    assert!(tensors.values().all(|tensor| tensor.device() == 1));
    set_device(0)?;
    safetensors::save(&path, &tensors)?;
    assert_eq!(safetensors::load(path)?["b"].to_bytes()?, b"2");
    Ok(())
}

/// On a GPU only, because the emulator's device memory is host memory.
fn host_memory_does_not_grow_with_the_file() -> Outcome {
    require_gpu("measures host memory")?;
    require_no_sanitizer("measures host memory")?;
    let kib = |field: &str| -> Option<usize> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        status
            .split_once(field)?
            .1
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    let (folder, tensor) = (Folder::new()?, Tensor::full([384 * MIB], 7u8)?);
    synchronize()?;
    let (Some(before), Some(_)) = (kib("VmRSS:"), kib("VmHWM:")) else {
        skip!("the system does not report peak memory");
    };
    safetensors::save(folder.path("a"), [("a", &tensor)])?;
    assert_eq!(safetensors::load(folder.path("a"))?["a"].bytes(), 384 * MIB);
    let grown = kib("VmHWM:").expect("it was there before") - before;
    assert!(grown < 128 << 10, "host memory grew by {grown} KiB");
    Ok(())
}

tests![
    a_file_from_python_gives_every_type,
    any_padding_and_order_gives_the_right_values,
    a_file_without_tensors_loads,
    chosen_tensors_load_alone,
    rare_types_from_python_arrive,
    packed_and_unknown_types_arrive_as_their_bytes,
    progress_rises_to_the_total_within_a_large_tensor,
    emulated scattered_tensors_do_not_each_wait_for_the_stream,
    emulated a_checkpoint_that_only_just_fits_loads_and_a_larger_one_leaves_nothing,
    emulated tensors_go_to_the_current_device,
    isolated host_memory_does_not_grow_with_the_file,
];
