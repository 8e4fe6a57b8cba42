//! Files that change after they were opened.

use std::fs::{self, File};
use std::path::Path;

use cuda_tensor::safetensors::{Checkpoint, LoadPlan};
use cuda_tensor::{Error, Tensor, npz};
use cuda_tests::*;

use super::{Folder, byte_vectors};

#[track_caller]
fn assert_changed<T>(result: Result<T, Error>, path: &Path) {
    let error = assert_err!(result, Error::Io { path: Some(named), .. } if named == path);
    assert!(error.to_string().contains("has changed"), "{error}");
}

fn a_file_that_is_overwritten_in_place_is_an_error() -> Outcome {
    let folder = Folder::new()?;
    let old = byte_vectors(&[("w", "1111")]);
    for new in [
        byte_vectors(&[("a longer header", "0"), ("w", "2222")]),
        // Only the file's time shows this one.
        byte_vectors(&[("w", "2222")]),
        old[..old.len() - 1].to_vec(),
    ] {
        let path = folder.write("a", &old)?;
        let checkpoint = Checkpoint::open(&path)?;
        fs::write(&path, new)?;
        assert_changed(checkpoint.load("w"), &path);

        let mut existing = Tensor::full([4], 9u8)?;
        let mut plan = LoadPlan::new();
        plan.add_into(&mut existing, checkpoint.part("w")?)?;
        assert_changed(plan.run(), &path);
        assert_eq!(existing.to_vec()?, [9; 4]);
    }
    Ok(())
}

fn a_write_that_restores_the_time_is_an_error() -> Outcome {
    if cfg!(not(unix)) {
        skip!("needs the time of the last change");
    }
    let folder = Folder::new()?;
    let path = folder.write("a", byte_vectors(&[("w", [1; 5000])]))?;
    let checkpoint = Checkpoint::open(&path)?;
    let time = fs::metadata(&path)?.modified()?;
    let mut contents = fs::read(&path)?;
    contents.pop();
    contents.push(2);
    fs::write(&path, contents)?;
    File::options()
        .write(true)
        .open(&path)?
        .set_modified(time)?;
    assert_changed(checkpoint.load("w"), &path);
    Ok(())
}

fn a_write_during_a_load_is_an_error() -> Outcome {
    let folder = Folder::new()?;
    let path = folder.write("a", byte_vectors(&[("w", "1")]))?;
    let checkpoint = Checkpoint::open(&path)?;
    let overwrite = |_| fs::write(&path, byte_vectors(&[("w", "2")])).expect("it is writable");
    assert_changed(checkpoint.load_with_progress(["w"], overwrite), &path);
    Ok(())
}

fn an_archive_that_is_overwritten_is_an_error() -> Outcome {
    let folder = Folder::new()?;
    let path = folder.write("a", include_bytes!("fixtures/stored.npz"))?;
    let archive = npz::Archive::open(&path)?;
    fs::write(&path, include_bytes!("fixtures/compressed.npz"))?;
    assert_changed(archive.load("zeros"), &path);
    Ok(())
}

fn a_file_that_is_linked_renamed_or_removed_still_loads() -> Outcome {
    let folder = Folder::new()?;
    let path = folder.write("a", byte_vectors(&[("w", "1")]))?;
    let checkpoint = Checkpoint::open(&path)?;
    fs::hard_link(&path, folder.path("link"))?;
    assert_eq!(checkpoint.load("w")?.to_bytes()?, b"1");
    fs::remove_file(&path)?;
    assert_eq!(checkpoint.load("w")?.to_bytes()?, b"1");
    fs::rename(folder.path("link"), folder.path("moved"))?;
    assert_eq!(checkpoint.load("w")?.to_bytes()?, b"1");
    Ok(())
}

tests![
    a_file_that_is_overwritten_in_place_is_an_error,
    a_write_that_restores_the_time_is_an_error,
    a_write_during_a_load_is_an_error,
    an_archive_that_is_overwritten_is_an_error,
    a_file_that_is_linked_renamed_or_removed_still_loads,
];
