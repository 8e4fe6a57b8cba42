//! The generated table.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, Mutex};

use cuda_sys::*;
use cuda_tests::*;

extern "C" fn answers_42(_: u32) -> CUresult {
    CUresult(42)
}

fn an_export_is_resolved_once_by_its_exact_name() -> Outcome {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    // SAFETY: the one function that it gives has the signature of `cuInit`.
    let driver = unsafe {
        Driver::from_resolver("a test", move |name| {
            log.lock().unwrap().push(name.to_str().unwrap().to_owned());
            if name == c"cuInit" {
                answers_42 as *mut c_void
            } else {
                ptr::null_mut()
            }
        })
    };
    assert!(asked.lock().unwrap().is_empty());
    for _ in 0..2 {
        // SAFETY: takes no pointers.
        assert_eq!(unsafe { driver.cu_init()?(0) }, CUresult(42));
        assert_eq!(
            driver.cu_ctx_create().err(),
            Some(LoaderError::MissingExport(Export::cu_ctx_create))
        );
        assert!(driver.cu_ctx_create_v4().is_err());
    }
    assert_eq!(
        *asked.lock().unwrap(),
        ["cuInit", "cuCtxCreate_v2", "cuCtxCreate_v4"]
    );
    Ok(())
}

fn the_table_is_the_ledger() -> Outcome {
    let ledger = include_str!("../../../xtask/bindgen/accessors.tsv")
        .lines()
        .skip(1);
    let rows: Vec<Vec<_>> = ledger.map(|line| line.split('\t').collect()).collect();
    assert_eq!(rows.len(), Export::all().len());
    for (row, export) in rows.iter().zip(Export::all()) {
        assert_eq!((export.accessor(), export.name()), (row[0], row[2]));
    }
    Ok(())
}

fn the_driver_has_every_export_of_its_version() -> Outcome {
    require_gpu("checks the table's names and versions against a real library")?;
    let (driver, version) = (Driver::global()?, cuda_driver::driver_version()?);
    let other_system = |name: &str| match cfg!(windows) {
        true => name.contains("EGL") || name.contains("VDPAU"),
        // Only Tegra's driver has the last.
        false => name.contains("D3D") || name.contains("WGL") || name.ends_with("FromEGLSync"),
    };
    let expected =
        Export::all().filter(|export| export.since() <= version && !other_system(export.name()));
    let missing: Vec<_> = expected
        .filter(|&export| driver.address(export).is_none())
        .collect();
    assert_eq!(missing, []);
    Ok(())
}

fn what_bindgen_alone_loses_is_there() -> Outcome {
    assert_eq!(
        (
            CU_STREAM_LEGACY.addr(),
            CU_STREAM_PER_THREAD.addr(),
            CU_DEVICE_CPU
        ),
        (1, 2, -1)
    );
    assert_eq!(align_of::<CUtensorMap>(), 128);
    assert_eq!(CUresult(34).name(), Some("CUDA_ERROR_STUB_LIBRARY"));
    assert_eq!(CUresult(123_456).name(), None);
    Ok(())
}

tests![
    bare an_export_is_resolved_once_by_its_exact_name,
    bare the_table_is_the_ledger,
    the_driver_has_every_export_of_its_version,
    bare what_bindgen_alone_loses_is_there,
];
