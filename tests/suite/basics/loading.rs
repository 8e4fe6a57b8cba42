//! Machines on which CUDA is absent, odd or old.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::c_void;
use std::path::PathBuf;

use cuda_driver::{Device, Error, Recoverable, Status, Version};
use cuda_sys::{CUresult, Driver, Export, LoaderError};
use cuda_tests::*;

fn emulator_library() -> anyhow::Result<PathBuf> {
    let path =
        std::env::current_exe()?.with_file_name(format!("{DLL_PREFIX}cuda_emulator{DLL_SUFFIX}"));
    anyhow::ensure!(path.is_file(), "{path:?} was not built");
    Ok(path)
}

fn prints_the_driver() -> Outcome {
    let stream = stream()?;
    assert_eq!(stream.to_vec(&*stream.alloc_from_host(&[1u8, 2])?)?, [1, 2]);
    print!("{}", Driver::global()?.origin());
    Ok(())
}

fn driver_of_a_child(variable: &str, value: &std::path::Path) -> anyhow::Result<String> {
    let output = child_process("prints_the_driver")
        .env_remove("CUDA_DRIVER_LIBRARY")
        .env(variable, value)
        .output()?;
    anyhow::ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

fn a_driver_off_the_search_path_loads_by_its_path() -> Outcome {
    let library = emulator_library()?;
    assert_eq!(
        driver_of_a_child("CUDA_DRIVER_LIBRARY", &library)?,
        library.to_str().unwrap()
    );
    // SAFETY: it is the emulator.
    unsafe { Driver::from_path(&library) }?.install()?;
    assert_eq!(Device::new(0)?.name()?, "Emulated GPU");
    Ok(())
}

fn only_the_versioned_library_name_is_needed() -> Outcome {
    if !cfg!(target_os = "linux") {
        skip!("the name is Linux's");
    }
    let folder = tempfile::tempdir()?;
    std::fs::copy(emulator_library()?, folder.path().join("libcuda.so.1"))?;
    assert_eq!(
        driver_of_a_child("LD_LIBRARY_PATH", folder.path())?,
        "libcuda.so.1"
    );
    Ok(())
}

fn the_emulators_shared_library_exports_every_function() -> Outcome {
    // SAFETY: it is the emulator.
    let library = unsafe { Driver::from_path(emulator_library()?) }?;
    let missing = Export::all().filter(|&export| library.address(export).is_none());
    assert_eq!(missing.collect::<Vec<_>>(), []);
    Ok(())
}

/// If the emulator's Rust library defined this name too, the suite would not link, or would call
/// that one. It stands for the real driver in a program that links to it.
#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> u32 {
    12345
}

fn linking_the_emulator_leaves_the_drivers_names_to_the_program() -> Outcome {
    unsafe extern "C" {
        #[link_name = "cuInit"]
        safe fn linked_init(flags: u32) -> u32;
    }
    assert_eq!(linked_init(0), 12345);
    assert_eq!(emulator().calls(Export::cu_init), 0);
    Device::new(0)?;
    assert_eq!(emulator().calls(Export::cu_init), 1);
    Ok(())
}

fn fails_to_load_then_installs_the_emulator() -> Outcome {
    let error = assert_err!(
        Device::count(),
        Error::NoDriver(LoaderError::LibraryNotFound { .. })
    );
    // `main` and `unwrap` print `Debug`, of whichever type carries the error.
    let printed = [
        format!("{error:?}"),
        format!("{:?}", Driver::global().unwrap_err()),
        format!("{:?}", Recoverable::new(Device::count().unwrap_err(), ())),
        format!(
            "{:?}",
            Box::<dyn std::error::Error>::from(Device::count().unwrap_err())
        ),
    ];
    let error = error.to_string();
    assert_eq!(printed, [error.as_str(); 4]);
    assert!(
        error.contains("no-such-driver") && error.contains("install NVIDIA's driver"),
        "{error}"
    );
    cuda_emulator::install()?;
    assert_eq!(Device::count()?, 1);
    Ok(())
}

fn no_driver_is_an_error_that_says_what_was_tried() -> Outcome {
    let mut child = child_process("fails_to_load_then_installs_the_emulator");
    assert!(
        child
            .env("CUDA_DRIVER_LIBRARY", "no-such-driver")
            .status()?
            .success()
    );
    Ok(())
}

fn the_stub_library_is_named_as_such() -> Outcome {
    extern "C" fn stub() -> CUresult {
        CUresult::CUDA_ERROR_STUB_LIBRARY
    }
    // SAFETY: like the toolkit's stub it ignores its arguments, which the C calling convention allows.
    unsafe { Driver::from_resolver("a stub", |_| stub as *mut c_void) }.install()?;
    let error = assert_err!(Device::new(0), Error::StubDriver);
    assert!(error.to_string().contains("stubs"), "{error}");
    assert_err!(
        cuda_emulator::install(),
        LoaderError::AlreadyInstalled { .. }
    );
    Ok(())
}

fn no_device_is_an_error_of_its_own() -> Outcome {
    emulator().set_device_count(0);
    let error = assert_err!(Device::new(0), Error::NoDevice);
    assert!(
        error.to_string().contains("CUDA_VISIBLE_DEVICES"),
        "{error}"
    );
    Ok(())
}

fn a_device_that_does_not_exist_is_named_with_the_count() -> Outcome {
    let devices = Device::count()?;
    for asked in [devices, usize::MAX] {
        assert_err!(Device::new(asked), Error::NoSuchDevice { ordinal, count } if (*ordinal, *count) == (asked, devices));
    }
    Ok(())
}

fn a_missing_export_fails_only_the_call_that_needs_it() -> Outcome {
    emulator().hide(Export::cu_stream_create_with_priority);
    let error = assert_err!(
        cuda_driver::Stream::with_priority(&context()?, -1),
        Error::DriverTooOld { .. }
    );
    assert!(
        error
            .to_string()
            .contains("cuStreamCreateWithPriority needs CUDA 5.5"),
        "{error}"
    );
    Ok(stream()?.synchronize()?)
}

fn a_driver_before_11_4_is_refused() -> Outcome {
    emulator().set_driver_version(Version::new(11, 2));
    let error = assert_err!(Device::new(0), Error::DriverTooOld { .. }).to_string();
    assert!(error.contains("11.4") && error.contains("11.2"), "{error}");
    Ok(())
}

fn an_unknown_status_is_an_ordinary_error_with_its_number() -> Outcome {
    let stream = stream()?;
    emulator().fail_call(Some(Export::cu_stream_synchronize), 0, CUresult(54_321));
    let error = assert_err!(stream.synchronize(), Error::Driver { .. });
    assert_eq!(error.status(), Some(Status::from_raw(CUresult(54_321))));
    assert!(error.to_string().contains("54321"), "{error}");
    Ok(stream.synchronize()?)
}

fn an_unknown_enum_value_is_an_ordinary_error_with_its_number() -> Outcome {
    let mode = cuda_driver::attribute::COMPUTE_MODE;
    emulator().set_attribute(mode.as_raw(), 77);
    let error = assert_err!(Device::new(0)?.attribute(mode), Error::Unsupported { .. });
    assert!(error.to_string().contains("77"), "{error}");
    Ok(())
}

tests![
    child prints_the_driver,
    bare a_driver_off_the_search_path_loads_by_its_path,
    bare only_the_versioned_library_name_is_needed,
    bare the_emulators_shared_library_exports_every_function,
    emulated linking_the_emulator_leaves_the_drivers_names_to_the_program,
    child fails_to_load_then_installs_the_emulator,
    bare no_driver_is_an_error_that_says_what_was_tried,
    bare the_stub_library_is_named_as_such,
    emulated no_device_is_an_error_of_its_own,
    a_device_that_does_not_exist_is_named_with_the_count,
    emulated a_missing_export_fails_only_the_call_that_needs_it,
    emulated a_driver_before_11_4_is_refused,
    emulated an_unknown_status_is_an_ordinary_error_with_its_number,
    emulated an_unknown_enum_value_is_an_ordinary_error_with_its_number,
];
