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

fn an_unsupported_tensor_does_not_bar_the_others() -> Outcome {
    let header = r#"{"z":{"dtype":"C64","shape":[1],"data_offsets":[0,8]},
        "x":{"dtype":"U8","shape":[1],"data_offsets":[8,9]}}"#;
    let folder = Folder::new()?;
    let checkpoint = Checkpoint::open(folder.write("a", safetensors_file(header, b"12345678x"))?)?;
    assert_eq!(checkpoint.entry("z").map(|entry| entry.dtype()), Some(None));
    assert_err!(checkpoint.load_all(), Error::InvalidFile { .. });
    assert_eq!(checkpoint.load("x")?.to_bytes()?, b"x");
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
    assert_eq!(done, [0, 64 * MIB, 65 * MIB + 1, total]);
    for (name, bytes) in &tensors {
        assert_same(&loaded[*name].to_bytes()?, bytes);
    }
    Ok(())
}

fn many_small_tensors_cross_the_bus_together() -> Outcome {
    let tensors: Vec<_> = (0..500)
        .map(|n| (format!("t{n}"), random::<u8>(n % 97, n as u64)))
        .collect();
    let folder = Folder::new()?;
    let path = folder.write("a", byte_vectors(&tensors))?;
    let before = calls(Export::cu_memcpy_htod_async);
    let loaded = safetensors::load(path)?;
    assert_eq!(calls(Export::cu_memcpy_htod_async) - before, 1);
    for (name, bytes) in &tensors {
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

fn a_file_cut_short_after_opening_is_an_error() -> Outcome {
    let folder = Folder::new()?;
    let path = folder.write("a", byte_vectors(&[("a", [1; 100])]))?;
    let checkpoint = Checkpoint::open(&path)?;
    std::fs::File::options()
        .write(true)
        .open(&path)?
        .set_len(90)?;
    assert_err!(checkpoint.load_all(), Error::Io { path: Some(named), .. } if *named == path);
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
    an_unsupported_tensor_does_not_bar_the_others,
    progress_rises_to_the_total_within_a_large_tensor,
    emulated many_small_tensors_cross_the_bus_together,
    emulated a_checkpoint_that_only_just_fits_loads_and_a_larger_one_leaves_nothing,
    emulated tensors_go_to_the_current_device,
    a_file_cut_short_after_opening_is_an_error,
    isolated host_memory_does_not_grow_with_the_file,
];
