//! Binary images and files.

use std::fs;
use std::process::Command;

use cuda_driver::{Error, Function, LaunchConfig, Library, Module, Status};
use cuda_sys::Export;
use cuda_tests::kernels::{self, PTX};
use cuda_tests::{
    Outcome, assert_err, calls, context, require_gpu, require_version, skip, stream, tests,
};
use fastrand::Rng;

use super::{assert_refused, assert_status};

fn put(image: &mut [u8], offset: usize, width: usize, value: u64) {
    image[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
}

fn get(image: &[u8], offset: usize, width: usize) -> u128 {
    let bytes = image[offset..][..width].iter().rev();
    bytes.fold(0, |value, &byte| value << 8 | u128::from(byte))
}

/// A header, 32 bytes of code, three sections and one segment.
fn skeleton_cubin() -> Vec<u8> {
    let mut image = vec![0; 344];
    image[..6].copy_from_slice(b"\x7fELF\x02\x01");
    let header = [
        (32, 8, 288),
        (40, 8, 96),
        (54, 2, 56),
        (56, 2, 1),
        (58, 2, 64),
        (60, 2, 3),
    ];
    let code = [(164, 4, 1), (184, 8, 64), (192, 8, 32)];
    let huge_without_bytes = [(228, 4, 8), (248, 8, 96), (256, 8, 1 << 30)];
    let segment = [(296, 8, 64), (320, 8, 32)];
    for (offset, width, value) in [&header[..], &code, &huge_without_bytes, &segment].concat() {
        put(&mut image, offset, width, value);
    }
    image
}

/// A header, and two entries of 64 and 16 bytes each.
fn skeleton_fatbin() -> Vec<u8> {
    let mut image = vec![0; 176];
    let header = [(0, 4, 0xBA55_ED50), (4, 2, 1), (6, 2, 16), (8, 8, 160)];
    let entries = [(20, 4, 64), (24, 8, 16), (100, 4, 64), (104, 8, 16)];
    for (offset, width, value) in [header, entries].concat() {
        put(&mut image, offset, width, value);
    }
    image
}

pub(super) fn assert_every_truncation_is_refused(image: &[u8]) -> Outcome {
    let context = context()?;
    let loads = || calls(Export::cu_module_load_data_ex) + calls(Export::cu_library_load_data);
    let before = loads();
    for len in 0..image.len() {
        // SAFETY: the beginning of an image is allowed.
        unsafe {
            let words = if len < 4 { "not a cubin" } else { "truncated" };
            assert_refused(Module::from_image(&context, &image[..len]), words);
            assert_refused(Library::from_image(&context, &image[..len]), words);
        }
    }
    assert_eq!(loads(), before);
    Ok(())
}

fn a_truncated_image_never_reaches_the_driver() -> Outcome {
    for image in [skeleton_cubin(), skeleton_fatbin()] {
        assert_every_truncation_is_refused(&image)?;
        // SAFETY: the emulator reads no binary image.
        assert_status(
            unsafe { Module::from_image(&context()?, &image) },
            Status::NotSupported,
        );
    }
    Ok(())
}

/// What a driver relies on, for images whose tables have stayed where the skeletons have them.
fn stays_in_bounds(image: &[u8]) -> bool {
    let (field, len) = (
        |offset, width| get(image, offset, width),
        image.len() as u128,
    );
    if image[0] != 0x7f {
        let end = field(6, 2) + field(8, 8);
        return end <= len
            && (field(6, 2) != 16 || end == 16 || 16 + field(20, 4) + field(24, 8) <= end);
    }
    let table_fits =
        |start, count, row| field(count, 2) == 0 || field(start, 8) + field(count, 2) * row <= len;
    let has_code = field(40, 8) == 96 && field(60, 2) >= 2 && field(164, 4) == 1;
    let has_segment = field(32, 8) == 288 && field(56, 2) >= 1;
    table_fits(32, 56, 56)
        && table_fits(40, 60, 64)
        && (!has_code || field(184, 8) + field(192, 8) <= len)
        && (!has_segment || field(296, 8) + field(320, 8) <= len)
}

fn a_damaged_image_passes_only_if_it_stays_in_bounds() -> Outcome {
    let (context, mut rng) = (context()?, Rng::with_seed(2));
    for original in [skeleton_cubin(), skeleton_fatbin()] {
        let (mut passed, mut refused) = (0, 0);
        for _ in 0..5000 {
            let mut image = original.clone();
            for _ in 0..rng.u8(1..4) {
                let (width, near) = (1 << rng.u32(..4), rng.u64(..400));
                let value = [0, near, u64::MAX - near, 1 << 63, rng.u64(..)][rng.usize(..5)];
                let offset = rng.usize(4..=image.len() - width).next_multiple_of(width);
                put(&mut image, offset, width, value);
            }
            // SAFETY: the emulator reads no binary image.
            match unsafe { Module::from_image(&context, &image) } {
                Err(Error::InvalidArgument { .. }) => refused += 1,
                _ if stays_in_bounds(&image) => passed += 1,
                _ => panic!("{image:?} reached the driver"),
            }
        }
        assert!(
            passed > 200 && refused > 200,
            "{passed} passed and {refused} refused"
        );
    }
    Ok(())
}

pub(super) fn assert_increments(increment: &Function) -> Outcome {
    let stream = stream()?;
    let mut data = stream.alloc_from_host(&[41u32])?;
    // SAFETY: the buffer has one element.
    unsafe { stream.launch(increment, LaunchConfig::new(1, 1), (&mut data, 1u64)) }?;
    assert_eq!(stream.to_vec(&data)?, [42]);
    Ok(())
}

fn files_are_loaded_and_named_in_errors() -> Outcome {
    require_version(12, 0)?;
    kernels::register();
    let (context, folder) = (context()?, tempfile::tempdir()?);
    let [good, cut, missing] =
        ["good.ptx", "cut.cubin", "missing"].map(|name| folder.path().join(name));
    fs::write(&good, PTX)?;
    fs::write(&cut, &skeleton_cubin()[..100])?;
    // SAFETY: one is PTX, and the others never reach the driver.
    unsafe {
        assert_increments(&Module::from_file(&context, &good)?.function("test_increment")?)?;
        assert_increments(
            &Library::from_file(&context, &good)?
                .kernel("test_increment")?
                .function()?,
        )?;
        assert_err!(Module::from_file(&context, &cut), Error::InvalidFile { path, .. } if *path == cut);
        assert_err!(Library::from_file(&context, &missing), Error::Io { path: Some(path), .. } if *path == missing);
        assert_refused(Module::from_image(&context, &[0xff; 100]), "not a cubin");
    }
    Ok(())
}

fn nvccs_cubins_and_fatbins_load_only_when_whole() -> Outcome {
    require_gpu("the emulator runs no machine code")?;
    require_version(12, 0)?;
    let (context, folder) = (context()?, tempfile::tempdir()?);
    let (major, minor) = context.device().compute_capability()?;
    let (source, output) = (folder.path().join("in.ptx"), folder.path().join("out"));
    fs::write(&source, PTX)?;
    for kind in ["--cubin", "--fatbin"] {
        let mut nvcc = Command::new("nvcc");
        nvcc.args([kind, &format!("-arch=sm_{major}{minor}"), "-o"])
            .args([&output, &source]);
        let Ok(status) = nvcc.status() else {
            skip!("needs nvcc");
        };
        assert!(status.success(), "{nvcc:?} gave {status}");
        // One byte in, so that the image is misaligned.
        let image = [&[0][..], &fs::read(&output)?].concat();
        // SAFETY: nvcc wrote it.
        unsafe {
            assert_increments(
                &Module::from_image(&context, &image[1..])?.function("test_increment")?,
            )?;
            assert_increments(
                &Library::from_image(&context, &image[1..])?
                    .kernel("test_increment")?
                    .function()?,
            )?;
        }
        assert_every_truncation_is_refused(&image[1..])?;
    }
    Ok(())
}

tests![
    emulated a_truncated_image_never_reaches_the_driver,
    emulated a_damaged_image_passes_only_if_it_stays_in_bounds,
    files_are_loaded_and_named_in_errors,
    nvccs_cubins_and_fatbins_load_only_when_whole,
];
