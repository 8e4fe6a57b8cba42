//! Files that cannot be loaded.

use std::path::Path;

use cuda_tensor::{Error, Result, npy, safetensors};
use cuda_tests::*;

use super::{Folder, byte_vectors, npy_file, npy_header, safetensors_file};

type Load = fn(&Path) -> Result<()>;

const SAFETENSORS: Load = |path| safetensors::load(path).map(drop);
const NPY: Load = |path| npy::load(path).map(drop);
const ARRAY: &[u8] = include_bytes!("fixtures/v1.npy");

/// The file is refused in one short line that names it and the cause, without a call to the driver.
#[track_caller]
fn assert_refused(load: Load, contents: &[u8], cause: &str) -> Outcome {
    let folder = Folder::new()?;
    let (path, before) = (folder.write("file", contents)?, total_calls());
    let error = assert_err!(load(&path), Error::InvalidFile { path: named, .. } if *named == path);
    assert_eq!(total_calls(), before);
    let message = error.to_string();
    assert!(message.len() < 2000, "{} bytes", message.len());
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    assert_eq!(message.lines().count(), 1, "{message:?}");
    Ok(())
}

fn files_of_other_kinds_are_named() -> Outcome {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90868376\n";
    for load in [SAFETENSORS, NPY] {
        assert_refused(load, pointer, "Git LFS pointer")?;
        assert_refused(load, b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", "pickle")?;
        assert_refused(load, b"\x80\x04\x95\x05\0\0\0\0\0\0\0}\x94.", "pickle")?;
        assert_refused(load, b"PK\x03\x04\0\0\0\0\0\0archive/data.pkl", "pickle")?;
        assert_refused(load, b"<!DOCTYPE html><html>", "web page")?;
        assert_refused(load, b"", "empty")?;
        assert_refused(load, b"\xef\xbb\xbfwords", "byte order mark")?;
        assert_refused(load, b"just some words\n", "is not a")?;
    }
    assert_refused(SAFETENSORS, ARRAY, "is an .npy file")
}

fn a_file_cut_anywhere_is_truncated() -> Outcome {
    let checkpoint = byte_vectors(&[("a", "123"), ("b", "45")]);
    for (load, whole, from) in [(SAFETENSORS, &checkpoint[..], 1), (NPY, ARRAY, 6)] {
        (from..whole.len()).try_for_each(|len| assert_refused(load, &whole[..len], "truncated"))?;
    }
    Ok(())
}

fn a_header_past_the_limit_is_not_read() -> Outcome {
    for len in [safetensors::MAX_HEADER_BYTES + 1, u64::MAX] {
        let file = [&len.to_le_bytes()[..], b"{}"].concat();
        assert_refused(SAFETENSORS, &file, "past the limit of 100000000")?;
    }
    assert_refused(
        NPY,
        b"\x93NUMPY\x02\0\xff\xff\xff\xff{",
        "past the limit of 1048576",
    )
}

fn bad_safetensors_headers_name_their_fault() -> Outcome {
    let one = |dtype: &str, shape: &str, offsets: &str| {
        format!(r#"{{"a\nb":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{offsets}}}}}"#)
    };
    let many_axes = format!("{:?}", [1; 10_000]);
    for (header, bytes, cause) in [
        (one("U8", &many_axes, "[0,1]"), 1, "has 10000 axes"),
        (
            one("U8", &format!("{:?}", "é".repeat(10_000)), "[0,1]"),
            1,
            "expected a sequence",
        ),
        (one("U8", "[1,1,1,1,1,1,1,1,1]", "[0,1]"), 1, "axes"),
        (one("U8", "[4294967296,4294967296]", "[0,0]"), 0, "overflow"),
        (
            one("U8", "[0,18446744073709551615]", "[0,0]"),
            0,
            "overflow",
        ),
        (one("U8", "[-1]", "[0,1]"), 1, "malformed at `a b`"),
        (one("F4", "[3]", "[0,2]"), 2, "takes 1.5 bytes"),
        (one("Q4", "[8]", "[0,8]"), 7, "for the tensor `a b`"),
        (
            one("U8", "[1]", "[0,1]").replace("}}", "},") + &one("U8", "[1]", "[1,2]")[1..],
            2,
            "`a b` is given twice",
        ),
        (
            r#"{"__metadata__":{},"__metadata__":{}}"#.into(),
            0,
            "given twice",
        ),
        ("\u{feff}{}".into(), 0, "byte order mark"),
        (one("F32", "[3]", "[0,8]"), 8, "`a b`: invalid shape"),
        (one("U8", "[4]", "[4,8]"), 8, "`a b`: invalid offset"),
        (one("U8", "[4]", "[0,4]"), 9, "5 bytes follow"),
        ("{} x".into(), 0, "more than padding"),
        ("   ".into(), 0, "header is empty"),
        (format!(r#"{{"a":{}"#, "[".repeat(100_000)), 0, "malformed"),
    ] {
        assert_refused(
            SAFETENSORS,
            &safetensors_file(&header, &vec![0; bytes]),
            cause,
        )?;
    }
    Ok(())
}

fn bad_npy_headers_name_their_fault() -> Outcome {
    assert_refused(NPY, include_bytes!("fixtures/objects.npy"), "pickle")?;
    assert_refused(NPY, include_bytes!("fixtures/structured.npy"), "structured")?;
    assert_refused(NPY, b"\x93NUMPY\x04\0\0\0\0\0", "version 4.0")?;
    let nested = "(".repeat(2000) + &")".repeat(2000);
    let many_axes = format!("({})", "1,".repeat(10_000));
    for (descr, shape, cause) in [
        ("<f3", "(1,)", "'<f3' is not an element type"),
        ("<f4,<i2", "(1,)", "structured"),
        ("<f4", "(1)", "not a shape"),
        ("what", "(1,)", "malformed"),
        ("<f4", "(-1,)", "not a shape"),
        ("<f4", "(1,1,1,1,1,1,1,1,1)", "axes"),
        ("<f4", "(4294967296, 4294967296)", "overflows"),
        ("<f4", "(4611686018427387904,)", "overflows"),
        ("<f4", "(1000000000000,)", "truncated"),
        ("<f4", "[4294967296, 4294967296], 'x': (1,)", "malformed"),
        ("<f4", &nested, "malformed"),
        ("<f4", &many_axes, "has 10000 axes"),
    ] {
        assert_refused(
            NPY,
            &npy_file(&npy_header(descr, false, shape), &[0; 16]),
            cause,
        )?;
    }
    Ok(())
}

fn no_changed_byte_of_a_header_panics() -> Outcome {
    let (folder, checkpoint) = (Folder::new()?, byte_vectors(&[("a", "123"), ("b", "45")]));
    for (load, whole) in [(SAFETENSORS, &checkpoint[..]), (NPY, &ARRAY[..80])] {
        for (index, byte) in (0..whole.len()).flat_map(|n| b"\0\xff9(['-".map(|byte| (n, byte))) {
            let mut file = [
                whole,
                if whole == checkpoint {
                    &[]
                } else {
                    &ARRAY[80..]
                },
            ]
            .concat();
            file[index] = byte;
            let loaded = load(&folder.write("file", file)?);
            assert!(
                matches!(loaded, Ok(()) | Err(Error::InvalidFile { .. })),
                "{loaded:?}"
            );
        }
    }
    Ok(())
}

fn a_missing_file_or_a_folder_is_named() -> Outcome {
    let folder = Folder::new()?;
    for load in [SAFETENSORS, NPY] {
        for path in [folder.path("missing"), folder.path("")] {
            assert_err!(load(&path), Error::Io { path: Some(named), .. } if *named == path);
        }
    }
    Ok(())
}

tests![
    files_of_other_kinds_are_named,
    a_file_cut_anywhere_is_truncated,
    a_header_past_the_limit_is_not_read,
    bad_safetensors_headers_name_their_fault,
    bad_npy_headers_name_their_fault,
    no_changed_byte_of_a_header_panics,
    a_missing_file_or_a_folder_is_named,
];
