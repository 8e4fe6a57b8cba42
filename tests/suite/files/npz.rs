//! Loading `.npz` files.

use cuda_tensor::npz::{self, Archive};
use cuda_tensor::{DType, Error, memory_status};
use cuda_tests::*;

use super::Folder;

const STORED: &[u8] = include_bytes!("fixtures/stored.npz");
const COMPRESSED: &[u8] = include_bytes!("fixtures/compressed.npz");
const WITH_PICKLE: &[u8] = include_bytes!("fixtures/with_pickle.npz");

/// The file with every `from` replaced by `to`, which has the same length.
fn replaced(file: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut edited = file.to_vec();
    for at in (0..file.len()).filter(|&at| file[at..].starts_with(from)) {
        edited[at..at + to.len()].copy_from_slice(to);
    }
    edited
}

fn stored_and_compressed_archives_give_the_same_arrays() -> Outcome {
    let folder = Folder::new()?;
    for file in [STORED, COMPRESSED] {
        let arrays = npz::load(folder.write("a", file)?)?;
        assert!(
            arrays
                .keys()
                .eq(["größe/phase", "matrix", "words", "zeros"])
        );
        assert_eq!(arrays["matrix"].shape(), [2, 3]);
        assert_eq!(
            arrays["matrix"].view::<i16>()?.to_vec()?,
            [0, 1, 2, 3, 4, 5]
        );
        let phase = &arrays["größe/phase"];
        assert_eq!(
            (phase.dtype(), &phase.to_string()[..]),
            (DType::C128, "[1-2i]")
        );
        assert_eq!(arrays["words"].to_bytes()?, b"abcdefg\0");
        assert_eq!(arrays["zeros"].to_bytes()?, [0; 1000]);
    }
    Ok(())
}

fn a_pickle_does_not_bar_the_other_arrays() -> Outcome {
    let folder = Folder::new()?;
    let archive = Archive::open(folder.write("a", WITH_PICKLE)?)?;
    let error = assert_err!(archive.load("a"), Error::InvalidFile { .. });
    assert!(
        error
            .to_string()
            .contains("`a`: the array holds Python objects"),
        "{error}"
    );
    assert_eq!(archive.load("b")?.to_bytes()?, [7]);
    assert_err!(archive.load("d"), Error::InvalidArgument { .. });
    Ok(())
}

fn a_bad_archive_names_its_fault() -> Outcome {
    let folder = Folder::new()?;
    for (file, cause) in [
        (
            replaced(WITH_PICKLE, b"c.npy", b"b.npy"),
            "`b` is given twice",
        ),
        (replaced(WITH_PICKLE, b".npy", b".pkl"), "PyTorch pickle"),
        (
            replaced(STORED, b"abef", b"abcd"),
            "`words`: the data is damaged",
        ),
        (
            replaced(STORED, b"(1000,)", b"(100, )"),
            "`zeros`: 900 bytes follow its elements",
        ),
        (STORED[..STORED.len() - 30].to_vec(), "truncated"),
        (
            include_bytes!("fixtures/v1.npy").to_vec(),
            "is an .npy file",
        ),
        (Vec::new(), "empty"),
    ] {
        let error = assert_err!(
            npz::load(folder.write("a", file)?),
            Error::InvalidFile { .. }
        );
        assert!(error.to_string().contains(cause), "{error} lacks {cause}");
    }
    Ok(())
}

fn a_changed_byte_is_refused_or_changes_no_array() -> Outcome {
    let folder = Folder::new()?;
    let right = npz::load(folder.write("a", COMPRESSED)?)?;
    for index in 0..COMPRESSED.len() {
        let mut file = COMPRESSED.to_vec();
        file[index] ^= 0x41;
        match npz::load(folder.write("a", file)?) {
            Ok(arrays) => {
                for (name, array) in arrays.iter().filter(|(name, _)| right.contains_key(*name)) {
                    assert_eq!(array.to_bytes()?, right[name].to_bytes()?, "byte {index}");
                }
            }
            Err(error) => assert!(matches!(error, Error::InvalidFile { .. }), "{error:?}"),
        }
    }
    drop(right);
    assert_eq!(memory_status()?.allocated, 0);
    Ok(())
}

tests![
    stored_and_compressed_archives_give_the_same_arrays,
    a_pickle_does_not_bar_the_other_arrays,
    a_bad_archive_names_its_fault,
    emulated a_changed_byte_is_refused_or_changes_no_array,
];
