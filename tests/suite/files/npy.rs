//! Loading `.npy` files.

use cuda_tensor::{DType, npy};
use cuda_tests::*;

use super::{Folder, npy_file, npy_header};

fn files_from_numpy_give_the_same_row_major_values() -> Outcome {
    let folder = Folder::new()?;
    for file in [
        &include_bytes!("fixtures/v1.npy")[..],
        include_bytes!("fixtures/v2_fortran.npy"),
        include_bytes!("fixtures/v3_big_endian.npy"),
    ] {
        let tensor = npy::load(folder.write("a", file)?)?.into_typed::<i32>()?;
        assert_eq!(
            (tensor.shape(), tensor.strides()),
            (&[2, 3, 4][..], &[12, 4, 1][..])
        );
        assert_eq!(tensor.to_vec()?, Vec::from_iter(0..24));
    }
    Ok(())
}

fn big_endian_fortran_arrays_of_every_width_are_converted() -> Outcome {
    let (folder, rows, columns) = (Folder::new()?, 37, 131);
    for (code, dtype) in [
        (">u1", DType::U8),
        (">f2", DType::F16),
        (">f4", DType::F32),
        (">i8", DType::I64),
    ] {
        let size = dtype.size();
        let data = random::<u8>(rows * columns * size, 1);
        let file = npy_file(&npy_header(code, true, "(37, 131)"), &data);
        let tensor = npy::load(folder.write("a", file)?)?;
        let element = |n: usize| &data[(n % columns * rows + n / columns) * size..][..size];
        let expected = (0..rows * columns).flat_map(|n| element(n).iter().rev().copied());
        assert_eq!(tensor.dtype(), dtype);
        assert_same(&tensor.to_bytes()?, &expected.collect::<Vec<_>>());
    }
    Ok(())
}

fn scalars_and_empty_arrays_load() -> Outcome {
    let folder = Folder::new()?;
    for fortran in [false, true] {
        let scalar = npy_file(&npy_header(">u2", fortran, "()"), &[1, 2]);
        let scalar = npy::load(folder.write("a", scalar)?)?;
        assert_eq!((scalar.rank(), scalar.to_bytes()?), (0, vec![2, 1]));
        let empty = npy_file(&npy_header(">f8", fortran, "(3, 0, 2)"), &[]);
        assert_eq!(npy::load(folder.write("a", empty)?)?.shape(), [3, 0, 2]);
    }
    Ok(())
}

fn headers_of_other_writers_load() -> Outcome {
    let folder = Folder::new()?;
    for header in [
        npy_header("|b1", false, "(1L, 3L)"),
        npy_header("<b1", false, "(1,3,)") + &" ".repeat(100_000),
        r#"{"shape":(1,3),"fortran_order":False,"descr":"|b1"}"#.into(),
        "{'descr': (('b1', ()), 1), 'fortran_order': False, 'shape': (1 L, 3)}".into(),
        npy_header("?", false, "((+1), 0x3)") + "# a comment (with [brackets\n",
        "{u'descr': 'bo' \"ol\", # the type\r\n'fortran_order': (False), \\\n'shape': (0_0,), \
         '''shape''': (0b1,\t0o3)}"
            .into(),
        r"{'descr': '\x7c\142\u0031', r'fortran_order': False, 'shape': (1, 3)}".into(),
    ] {
        // A second array may follow the first.
        let tensor = npy::load(folder.write("a", npy_file(&header, b"\x01\0\x01\x93NUMPY"))?)?;
        assert_eq!((tensor.dtype(), tensor.shape()), (DType::Bool, &[1, 3][..]));
        assert_eq!(tensor.to_bytes()?, [1, 0, 1]);
    }
    Ok(())
}

fn every_spelling_of_a_type_loads() -> Outcome {
    let folder = Folder::new()?;
    let data = Vec::from_iter(0..16);
    for (dtype, spellings) in [
        (
            DType::F32,
            &[
                "=f4", "|f4", "f4", "f", "<f", "float32", "single", "()f4", "<1f4", "(1, 1)f4",
            ][..],
        ),
        (DType::F64, &["d", "float", "=f8"]),
        (DType::I8, &["b", "i1", ">i1", "int8"]),
        (DType::U16, &["H", "=u2", "uint16"]),
        (DType::I64, &["q", "int64", "int"]),
        (DType::C64, &["<c8", "F", "complex64"]),
        (DType::C128, &["<c16", "D", "complex"]),
    ] {
        for descr in spellings {
            let file = npy_file(&npy_header(descr, false, "(1,)"), &data);
            let tensor = npy::load(folder.write("a", file)?)?;
            assert_eq!(tensor.dtype(), dtype, "{descr}");
            assert_eq!(tensor.to_bytes()?, data[..dtype.size()], "{descr}");
        }
    }
    Ok(())
}

fn a_type_without_a_dtype_loads_as_its_bytes() -> Outcome {
    let folder = Folder::new()?;
    let data = Vec::from_iter(0..64);
    for (descr, size) in [
        ("<V2", 2),
        ("<f1", 1),
        ("|S3", 3),
        (">U2", 8),
        ("<M8[ns]", 8),
        ("<f16", 16),
        ("|S0", 0),
    ] {
        let file = npy_file(&npy_header(descr, false, "(2, 2)"), &data);
        let tensor = npy::load(folder.write("a", file)?)?;
        assert_eq!(
            (tensor.dtype(), tensor.shape()),
            (DType::U8, &[2, 2 * size][..])
        );
        assert_eq!(tensor.to_bytes()?, data[..4 * size], "{descr}");
    }
    Ok(())
}

fn progress_starts_at_zero_and_ends_at_the_total() -> Outcome {
    let (folder, mut reports) = (Folder::new()?, Vec::new());
    let path = folder.write("a", include_bytes!("fixtures/v1.npy"))?;
    npy::load_with_progress(path, |now| reports.push((now.done, now.total)))?;
    assert_eq!(reports, [(0, 96), (96, 96)]);
    Ok(())
}

tests![
    files_from_numpy_give_the_same_row_major_values,
    big_endian_fortran_arrays_of_every_width_are_converted,
    scalars_and_empty_arrays_load,
    headers_of_other_writers_load,
    every_spelling_of_a_type_loads,
    a_type_without_a_dtype_loads_as_its_bytes,
    progress_starts_at_zero_and_ends_at_the_total,
];
