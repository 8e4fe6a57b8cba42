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

fn a_shard_is_opened_once_however_the_index_spells_it() -> Outcome {
    let folder = with_shards()?;
    let index = INDEX.replacen("one.", ".//./one.", 1);
    let checkpoint = Checkpoint::open(folder.write("index.json", index)?)?;
    let file = |name| checkpoint.entry(name).expect("it is listed").file();
    assert!(std::ptr::eq(file("a"), file("c")));
    assert_eq!(checkpoint.load("a")?.to_bytes()?, b"1");
    Ok(())
}

fn an_index_loads_as_editors_save_it() -> Outcome {
    let folder = with_shards()?;
    let text = format!("\u{feff}\r\n{}\r\n", INDEX.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    for index in [
        text.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        let tensors = safetensors::load(folder.write("index", index)?)?;
        assert_eq!(tensors["c"].to_bytes()?, b"333");
    }
    let latin1 = folder.write(
        "index",
        b"{\"weight_map\": {\"\xe9\": \"one.safetensors\"}}",
    )?;
    assert_err!(Checkpoint::open(latin1), Error::InvalidFile { reason, .. } if reason.contains("UTF-8"));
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
        (
            r#"{"weight_map": {"a": "one.safetensors", "a": "two.safetensors"}}"#,
            "`a` is given twice",
        ),
        ("", "the file is empty"),
        ("```json\n{}\n```", "the index is malformed"),
        ("// a comment\n{}", "the index is malformed"),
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
    a_shard_is_opened_once_however_the_index_spells_it,
    an_index_loads_as_editors_save_it,
    links_into_a_download_cache_load,
    a_bad_index_names_its_fault,
];
