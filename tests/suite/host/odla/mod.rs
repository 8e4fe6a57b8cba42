//! The ODLA library, used by a C program.

use std::ffi::{OsStr, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, ptr};

use anyhow::{Result, ensure};
use cuda_odla::{Status, odla_AllocateDeviceMemory, odla_CopyMemory, odla_FreeDeviceMemory};
use cuda_sys::Export;
use cuda_tests::*;

const SOURCES: [(&str, &str); 3] = [
    ("program.c", include_str!("program.c")),
    (
        "ODLA/odla.h",
        include_str!("../../../../cuda-driver/odla/include/ODLA/odla.h"),
    ),
    (
        "ODLA/odla_memory.h",
        include_str!("../../../../cuda-driver/odla/include/ODLA/odla_memory.h"),
    ),
];

/// Cargo and the bundle both put the libraries beside the suite.
fn beside_suite(name: &str) -> Result<PathBuf> {
    let path = env::current_exe()?.with_file_name(name);
    if !path.exists() {
        skip!("{} was not built", path.display());
    }
    Ok(path)
}

/// Succeeds if the command does, and prints nothing: the emulator prints each violation.
fn run_quietly(command: &mut Command) -> Outcome {
    let output = command.output()?;
    let printed = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && printed.is_empty(),
        "{command:?}: {}\n{printed}",
        output.status
    );
    Ok(())
}

fn compile(folder: &Path, libraries: &[&OsStr]) -> Result<PathBuf> {
    if Command::new("cc").arg("--version").output().is_err() {
        skip!("there is no C compiler `cc`");
    }
    fs::create_dir(folder.join("ODLA"))?;
    for (name, text) in SOURCES {
        fs::write(folder.join(name), text)?;
    }
    let options = "-std=c99 -Wall -Wextra -Wpedantic -Werror -pthread -I. -o program program.c";
    run_quietly(
        Command::new("cc")
            .current_dir(folder)
            .args(options.split(' '))
            .args(libraries),
    )?;
    Ok(folder.join("program"))
}

fn compile_shared(folder: &Path) -> Result<Command> {
    let mut libraries = beside_suite("libcuda_odla.so")?;
    libraries.pop();
    let mut command = Command::new(compile(
        folder,
        &["-L".as_ref(), libraries.as_ref(), "-lcuda_odla".as_ref()],
    )?);
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let search = [libraries].into_iter().chain(env::split_paths(&inherited));
    command.env("LD_LIBRARY_PATH", env::join_paths(search)?);
    Ok(command)
}

fn run_on_this_driver(mut program: Command) -> Outcome {
    if !on_gpu() {
        program.env("CUDA_DRIVER_LIBRARY", beside_suite("libcuda_emulator.so")?);
    }
    run_quietly(&mut program)
}

fn a_c_program_uses_the_shared_library() -> Outcome {
    let folder = tempfile::tempdir()?;
    run_on_this_driver(compile_shared(folder.path())?)
}

fn a_c_program_uses_the_static_library() -> Outcome {
    let (folder, library) = (tempfile::tempdir()?, beside_suite("libcuda_odla.a")?);
    let libraries = [library.as_ref(), "-ldl".as_ref(), "-lm".as_ref()];
    run_on_this_driver(Command::new(compile(folder.path(), &libraries)?))
}

fn a_c_program_is_told_that_the_driver_or_the_device_is_missing() -> Outcome {
    let folder = tempfile::tempdir()?;
    let mut program = compile_shared(folder.path())?;
    program.env("CUDA_DRIVER_LIBRARY", folder.path().join("absent.so"));
    run_quietly(program.arg((Status::DlError as i32).to_string()))?;

    let folder = tempfile::tempdir()?;
    let mut program = compile_shared(folder.path())?;
    program.env("CUDA_DRIVER_LIBRARY", beside_suite("libcuda_emulator.so")?);
    run_quietly(
        program
            .env("CUDA_EMULATOR_DEVICES", "0")
            .arg((Status::Failure as i32).to_string()),
    )
}

fn large_copies_go_through_the_transfer_engine() -> Outcome {
    if cuda_driver::transfer_threads() < 2 {
        skip!("the transfer engine needs two threads");
    }
    let data = random::<u8>(16 << 20, 1);
    let (mut device, mut back) = (ptr::null_mut(), vec![0u8; data.len()]);
    let chunks = || [Export::cu_memcpy_htod_async, Export::cu_memcpy_dtoh_async].map(calls);
    let before = chunks();
    // SAFETY: the vectors are as long as the copies.
    let statuses = unsafe {
        [
            odla_AllocateDeviceMemory(&mut device, data.len()),
            odla_CopyMemory(device, data.as_ptr().cast(), data.len(), 1),
            odla_CopyMemory(back.as_mut_ptr().cast(), device, data.len(), 2),
            odla_FreeDeviceMemory(device),
        ]
    };
    assert_eq!(statuses, [Status::Success; 4]);
    assert_same(&back, &data);
    assert!(chunks()[0] > before[0] + 1 && chunks()[1] > before[1] + 1);
    Ok(())
}

fn another_librarys_device_memory_is_copied_within_its_bounds() -> Outcome {
    let stream = stream()?;
    let buffer = stream.context().alloc_pitched::<u8>([512, 1])?.into_bytes();
    let (device, data) = (buffer.as_raw() as *mut c_void, random::<u8>(513, 2));
    // SAFETY: the buffer is idle, and the vector is as long as either copy.
    unsafe {
        assert_eq!(
            odla_CopyMemory(device, data.as_ptr().cast(), 512, 1),
            Status::Success
        );
        assert_eq!(
            odla_CopyMemory(device, data.as_ptr().cast(), 513, 1),
            Status::InvalidParam
        );
        assert_eq!(odla_FreeDeviceMemory(device), Status::InvalidParam);
    }
    assert_same(&stream.to_vec(&buffer)?, &data[..512]);
    Ok(())
}

tests![
    a_c_program_uses_the_shared_library,
    a_c_program_uses_the_static_library,
    emulated a_c_program_is_told_that_the_driver_or_the_device_is_missing,
    large_copies_go_through_the_transfer_engine,
    another_librarys_device_memory_is_copied_within_its_bounds,
];
