//! Files that a release saved, which every later version must load. They are never made again.

use cuda_tensor::safetensors::Checkpoint;
use cuda_tensor::{DType, DynTensor, npy};
use cuda_tests::*;

use super::Folder;

macro_rules! npy_files {
    ($($name:literal),*) => {
        [$(($name, &include_bytes!(concat!("fixtures/saved_by_0.3.0/", $name, ".npy"))[..])),*]
    };
}

/// Each tensor is named after its type, apart from a scalar and an empty one.
fn assert_as_saved(name: &str, tensor: &DynTensor) -> Outcome {
    let pattern = |byte: fn(usize) -> usize| {
        let indices = 0..6 * tensor.dtype().size();
        indices.map(|index| byte(index) as u8).collect()
    };
    let (dtype, shape, bytes): (_, &[usize], Vec<u8>) = match name {
        "scalar" => (DType::I32.name(), &[], 7i32.to_le_bytes().into()),
        "empty" => (DType::I32.name(), &[3, 0], Vec::new()),
        "bool" => (name, &[2, 3], pattern(|index| index % 2)),
        _ => (name, &[2, 3], pattern(|index| index * 7 + 3)),
    };
    assert_eq!((tensor.dtype().name(), tensor.shape()), (dtype, shape));
    assert_eq!(tensor.to_bytes()?, bytes, "{name}");
    Ok(())
}

fn a_checkpoint_of_the_first_release_loads_whole() -> Outcome {
    let folder = Folder::new()?;
    let file = include_bytes!("fixtures/saved_by_0.3.0/all.safetensors");
    let checkpoint = Checkpoint::open(folder.write("all.safetensors", file)?)?;
    assert_eq!(checkpoint.metadata()["format"], "pt");
    assert_eq!(checkpoint.metadata()["note"], "größe \"1\"\n");
    let tensors = checkpoint.load_all()?;
    assert_eq!(tensors.len(), 17);
    tensors
        .iter()
        .try_for_each(|(name, tensor)| assert_as_saved(name, tensor))
}

fn arrays_of_the_first_release_load_whole() -> Outcome {
    let folder = Folder::new()?;
    for (name, file) in npy_files!(
        "bool", "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f16", "f32", "f64",
        "scalar", "empty"
    ) {
        assert_as_saved(name, &npy::load(folder.write("a.npy", file)?)?)?;
    }
    Ok(())
}

tests![
    a_checkpoint_of_the_first_release_loads_whole,
    arrays_of_the_first_release_load_whole,
];
