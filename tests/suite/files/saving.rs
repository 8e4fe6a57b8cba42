//! Saving, in both formats.

use std::fs;

use cuda_sys::{CUresult, Export};
use cuda_tensor::safetensors::{self, Checkpoint};
use cuda_tensor::{AnyTensor, DType, DynTensor, Error, Tensor, TensorView, npy};
use cuda_tests::*;

use super::{Folder, safetensors_file};

fn every_type_and_size_makes_the_round_trip() -> Outcome {
    let folder = Folder::new()?;
    let shapes: [&[usize]; 5] = [&[3, 5, 2], &[0, 2], &[7], &[], &[700, 1001]];
    for (&dtype, shape) in DType::ALL.iter().zip(shapes.into_iter().cycle()) {
        let bytes = random::<u8>(shape.iter().product::<usize>() * dtype.size(), 1);
        let tensor = DynTensor::from_bytes(dtype, &bytes, shape)?;
        let mut loaded = Vec::new();
        let saved = safetensors::save(folder.path("a"), [("名", &tensor)]);
        if dtype == DType::C128 {
            assert_err!(saved, Error::InvalidArgument { .. });
        } else {
            saved?;
            loaded.push(Checkpoint::open(folder.path("a"))?.load("名")?);
        }
        let saved = npy::save(folder.path("a"), &tensor);
        let is_narrow_float =
            ["bf16", "f8", "f6e", "f4"].map(|name| dtype.name().starts_with(name));
        if is_narrow_float.contains(&true) {
            assert_err!(saved, Error::InvalidArgument { .. });
        } else {
            loaded.push(saved.and_then(|()| npy::load(folder.path("a")))?);
        }
        for loaded in loaded {
            assert_eq!(loaded.info(), tensor.info());
            assert_same(&loaded.to_bytes()?, &bytes);
        }
    }
    Ok(())
}

fn a_checkpoint_has_exactly_the_formats_bytes() -> Outcome {
    let (folder, buffer) = (Folder::new()?, stream()?.alloc_from_host(&[1u16, 2, 3, 4])?);
    let bytes = Tensor::from_host(&[9u8], [])?;
    let tail = TensorView::from_strided_buffer(&buffer, [2], [1], 2)?;
    let transposed = TensorView::from_strided_buffer(&buffer, [2, 2], [1, 2], 0)?;
    let tensors: [(_, &dyn AnyTensor); 3] = [("a", &bytes), ("c", &tail), ("b", &transposed)];
    safetensors::save_with_metadata(folder.path("a"), tensors, [("format", "pt")])?;
    let header = concat!(
        r#"{"__metadata__":{"format":"pt"},"a":{"data_offsets":[12,13],"dtype":"U8","shape":[]},"#,
        r#""b":{"data_offsets":[0,8],"dtype":"U16","shape":[2,2]},"#,
        r#""c":{"data_offsets":[8,12],"dtype":"U16","shape":[2]}}"#,
    );
    let padded = format!("{header:0$}", header.len().next_multiple_of(8));
    let expected = safetensors_file(&padded, &[1, 0, 3, 0, 2, 0, 4, 0, 3, 0, 4, 0, 9]);
    assert_eq!(fs::read(folder.path("a"))?, expected);
    Ok(())
}

fn an_array_has_exactly_the_bytes_that_numpy_writes() -> Outcome {
    let folder = Folder::new()?;
    let cube = Tensor::from_host(&Vec::from_iter(0..24i32), [2, 3, 4])?;
    npy::save(folder.path("a"), &cube)?;
    assert_eq!(
        fs::read(folder.path("a"))?,
        include_bytes!("fixtures/v1.npy")
    );
    Ok(())
}

fn a_view_is_saved_without_room_for_a_copy() -> Outcome {
    const LEN: usize = 48 << 20;
    emulator().set_device_memory(2 * LEN);
    let folder = Folder::new()?;
    let data = random::<u64>(LEN / 8, 1);
    let tensor = Tensor::from_host(&data, [3, LEN / 24])?;
    let _ballast = Tensor::<u8>::empty([LEN / 4])?;
    npy::save(folder.path("a"), &tensor.flip(0)?)?;
    let saved = fs::read(folder.path("a"))?;
    let expected = data.rchunks(LEN / 24).collect::<Vec<_>>().concat();
    assert_same(&saved[saved.len() - LEN..], bytemuck::cast_slice(&expected));
    Ok(())
}

fn bad_names_leave_the_old_file_whole() -> Outcome {
    let (folder, tensor) = (Folder::new()?, Tensor::<u8>::zeros([1])?);
    let path = folder.write("a", "old")?;
    for names in [["a", "a"], ["a", "__metadata__"]] {
        let saved = safetensors::save(&path, names.map(|name| (name, &tensor)));
        assert_err!(saved, Error::InvalidArgument { .. });
    }
    assert_eq!(fs::read(path)?, b"old");
    Ok(())
}

fn a_failure_half_way_leaves_the_old_file_whole() -> Outcome {
    let (folder, tensor) = (Folder::new()?, Tensor::<u8>::zeros([100])?);
    let path = folder.write("a", "old")?;
    let download = Some(Export::cu_memcpy_dtoh_async);
    emulator().fail_call(download, 1, CUresult::CUDA_ERROR_INVALID_VALUE);
    assert_err!(
        safetensors::save(&path, [("a", &tensor), ("b", &tensor)]),
        Error::Driver { .. }
    );
    emulator().fail_call(download, 0, CUresult::CUDA_ERROR_INVALID_VALUE);
    assert_err!(npy::save(&path, &tensor), Error::Driver { .. });
    assert_eq!(
        (fs::read(path)?, folder.file_count()?),
        (b"old".to_vec(), 1)
    );
    Ok(())
}

fn a_folder_or_a_missing_one_is_an_error() -> Outcome {
    let (folder, tensor) = (Folder::new()?, Tensor::<u8>::zeros([1])?);
    for path in [folder.path(""), folder.path("missing/a")] {
        assert_err!(npy::save(&path, &tensor), Error::Io { path: Some(named), .. } if *named == path);
    }
    assert_eq!(folder.file_count()?, 0);
    Ok(())
}

fn an_open_checkpoint_survives_being_saved_over() -> Outcome {
    let folder = Folder::new()?;
    safetensors::save(folder.path("a"), [("a", &Tensor::full([2], 1u8)?)])?;
    let old = Checkpoint::open(folder.path("a"))?;
    safetensors::save(folder.path("a"), [("a", &Tensor::full([2], 2u8)?)])?;
    assert_eq!(old.load("a")?.to_bytes()?, [1, 1]);
    Ok(())
}

fn links_and_permissions_are_kept() -> Outcome {
    #[cfg(not(unix))]
    skip!("uses Unix permissions");
    #[cfg(unix)]
    {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let (folder, tensor) = (Folder::new()?, Tensor::full([2], 5u8)?);
        let mode = |name| fs::metadata(folder.path(name)).map(|file| file.permissions().mode());
        folder.write("ordinary", "")?;
        symlink("target", folder.path("link"))?;
        npy::save(folder.path("link"), &tensor)?;
        assert_eq!(mode("target")?, mode("ordinary")?);

        fs::set_permissions(folder.path("target"), fs::Permissions::from_mode(0o640))?;
        npy::save(folder.path("link"), &tensor)?;
        assert_eq!(mode("target")? & 0o777, 0o640);
        assert!(folder.path("link").is_symlink());
        assert_eq!(npy::load(folder.path("link"))?.to_bytes()?, [5, 5]);
        Ok(())
    }
}

tests![
    every_type_and_size_makes_the_round_trip,
    a_checkpoint_has_exactly_the_formats_bytes,
    an_array_has_exactly_the_bytes_that_numpy_writes,
    emulated a_view_is_saved_without_room_for_a_copy,
    bad_names_leave_the_old_file_whole,
    emulated a_failure_half_way_leaves_the_old_file_whole,
    a_folder_or_a_missing_one_is_an_error,
    an_open_checkpoint_survives_being_saved_over,
    links_and_permissions_are_kept,
];
