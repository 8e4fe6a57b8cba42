//! A model's folder as a checkpoint.

use cuda_tensor::safetensors::Checkpoint;
use cuda_tensor::{Error, Result};
use cuda_tests::*;

use super::{Folder, byte_vectors};

/// Opens a folder of these files, each with the content or the one tensor that is given, and lists
/// the checkpoint's tensors.
fn tensors_in(files: &[(&str, &str)]) -> Result<String> {
    let folder = Folder::new()?;
    folder.write("config.json", "{}")?;
    folder.write("._model.safetensors", "a note of macOS")?;
    for &(file, content) in files {
        match file.ends_with(".safetensors") {
            true => folder.write(file, byte_vectors(&[(content, "1")]))?,
            false => folder.write(file, content)?,
        };
    }
    let tensors = Checkpoint::open(folder.path(""))?.load_all()?;
    Ok(tensors.into_keys().collect())
}

const INDEX: &str = r#"{"weight_map": {"a": "part.safetensors"}}"#;
const FIRST: &str = "model-00001-of-00002.safetensors";
const SECOND: &str = "model-00002-of-00002.safetensors";

fn a_folder_gives_its_checkpoint() -> Outcome {
    let other = ("consolidated.safetensors", "z");
    for (files, expected) in [
        (&[other][..], "z"),
        (&[("model.safetensors", "a"), other], "a"),
        (
            &[
                ("model.safetensors.index.json", INDEX),
                ("part.safetensors", "a"),
                other,
            ],
            "a",
        ),
        (
            &[
                ("unet.safetensors.index.json", INDEX),
                ("part.safetensors", "a"),
            ],
            "a",
        ),
        (&[(FIRST, "a"), (SECOND, "b")], "ab"),
    ] {
        assert_eq!(tensors_in(files)?, expected);
    }
    Ok(())
}

fn a_folder_without_one_whole_checkpoint_names_its_fault() -> Outcome {
    for (files, cause) in [
        (&[("pytorch_model.bin", "")][..], "no .safetensors file"),
        (
            &[("a.safetensors", "a"), ("a.fp16.safetensors", "a")],
            "one of a.fp16.safetensors, a.safetensors",
        ),
        (
            &[
                ("a.safetensors.index.json", INDEX),
                ("b.safetensors.index.json", INDEX),
            ],
            "several",
        ),
        (&[(SECOND, "b")], "only 1 of the 2 shards"),
        (&[(FIRST, "a"), (SECOND, "a")], "`a` is given twice"),
    ] {
        let error = assert_err!(
            tensors_in(files),
            Error::InvalidFile { .. } | Error::Io { .. }
        );
        assert!(error.to_string().contains(cause), "{error} lacks {cause}");
    }
    Ok(())
}

tests![
    a_folder_gives_its_checkpoint,
    a_folder_without_one_whole_checkpoint_names_its_fault,
];
