//! Sharded checkpoints.

use cuda_tensor::Error;
use cuda_tensor::safetensors::{self, Checkpoint};
use cuda_tests::*;

use super::{Folder, byte_vectors};

const INDEX: &str = r#"{
  "metadata": {"total_size": 6},
  "weight_map": {"a": "one.safetensors", "b": "two.safetensors", "c": "one.safetensors"}
}"#;

fn with_shards() -> std::io::Result<Folder> {
    let folder = Folder::new()?;
    folder.write("one.safetensors", byte_vectors(&[("c", "333"), ("a", "1")]))?;
    folder.write(
        "two.safetensors",
        byte_vectors(&[("a", "not listed"), ("b", "22")]),
    )?;
    Ok(folder)
}

fn each_tensor_comes_from_the_shard_that_the_index_names() -> Outcome {
    let folder = with_shards()?;
    let tensors = safetensors::load(folder.write("index.json", INDEX)?)?;
    let found: Result<Vec<_>, _> = tensors.values().map(|tensor| tensor.to_bytes()).collect();
    assert_eq!(found?, ["1", "22", "333"].map(str::as_bytes));
    Ok(())
}

fn links_into_a_download_cache_load() -> Outcome {
    #[cfg(not(unix))]
    skip!("makes symbolic links");
    #[cfg(unix)]
    {
        let (blobs, snapshot) = (with_shards()?, Folder::new()?);
        blobs.write("index.json", INDEX)?;
        for (n, name) in ["index.json", "one.safetensors", "two.safetensors"]
            .iter()
            .enumerate()
        {
            let blob = blobs.path(&format!("blob{n}"));
            std::fs::rename(blobs.path(name), &blob)?;
            std::os::unix::fs::symlink(blob, snapshot.path(name))?;
        }
        assert_eq!(
            safetensors::load(snapshot.path("index.json"))?["b"].to_bytes()?,
            b"22"
        );
        Ok(())
    }
}

fn a_bad_index_names_its_fault() -> Outcome {
    let folder = with_shards()?;
    folder.write("cut.safetensors", &byte_vectors(&[("a", "1")])[..20])?;
    for (index, cause) in [
        (
            r#"{"weight_map": {"z": "one.safetensors"}}"#,
            "`z` is not in its shard",
        ),
        (
            r#"{"weight_map": {"a": "gone.safetensors"}}"#,
            "gone.safetensors: ",
        ),
        (
            r#"{"weight_map": {"a": "cut.safetensors"}}"#,
            "cut.safetensors: the file is truncated",
        ),
        (
            r#"{"weight_map": {"a": "../one.safetensors"}}"#,
            "not a file in the index's folder",
        ),
        (
            r#"{"weight_map": {"a": "/one.safetensors"}}"#,
            "not a file in the index's folder",
        ),
        (r#"{"weight_map": {"a": 1}}"#, "no file for the tensor `a`"),
        (r#"{"hidden_size": 384}"#, "no `weight_map`"),
        (&INDEX[..50], "the index is malformed"),
    ] {
        let opened = Checkpoint::open(folder.write("index.json", index)?);
        let error = assert_err!(opened, Error::InvalidFile { .. } | Error::Io { .. });
        assert!(error.to_string().contains(cause), "{error} lacks {cause}");
    }
    Ok(())
}

tests![
    each_tensor_comes_from_the_shard_that_the_index_names,
    links_into_a_download_cache_load,
    a_bad_index_names_its_fault,
];
