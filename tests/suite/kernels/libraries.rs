//! Libraries and their kernels.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use cuda_driver::{
    CacheConfig, Context, Device, Error, JitOptions, KernelSetting, LaunchConfig, Library,
    LibraryKernel, Module, Status, Version,
};
use cuda_sys::{CUlibrary, CUresult, Export};
use cuda_tests::kernels::{self, PTX};
use cuda_tests::{
    Outcome, Stall, assert_err, calls, context, emulator, require_gpu, require_version, skip,
    stream, tests,
};

use super::modules::BROKEN;
use super::{assert_refused, assert_status, features};

fn library() -> anyhow::Result<Library> {
    require_version(12, 0)?;
    kernels::register();
    Ok(Library::from_ptx(&context()?, PTX)?)
}

/// Counts the libraries and modules that are unloaded from here on.
fn unloads(context: Arc<Context>) -> anyhow::Result<impl Fn() -> anyhow::Result<[usize; 2]>> {
    let read = || [Export::cu_library_unload, Export::cu_module_unload].map(calls);
    context.synchronize()?;
    let before = read();
    Ok(move || {
        context.synchronize()?;
        Ok([read()[0] - before[0], read()[1] - before[1]])
    })
}

fn an_owned_kernel_outlives_its_library() -> Outcome {
    let (stream, library) = (stream()?, library()?);
    let unloads = unloads(context()?)?;
    let increment = library.kernel("test_increment")?.function()?;
    drop(library);
    assert_eq!(unloads()?, [0, 0]);
    let mut data = stream.alloc_from_host(&[1u32, 2])?;
    // SAFETY: the buffer has two elements.
    unsafe { stream.launch(&increment, LaunchConfig::for_elements(2), (&mut data, 2u64)) }?;
    drop(increment);
    assert_eq!(stream.to_vec(&data)?, [2, 3]);
    assert_eq!(unloads()?, [1, 0]);
    Ok(())
}

fn a_module_keeps_its_library_and_is_not_unloaded_twice() -> Outcome {
    let library = library()?;
    let unloads = unloads(context()?)?;
    let module = library.module()?;
    assert_eq!(library.module()?.into_raw(), module.as_raw());
    drop(library);
    assert_eq!(unloads()?, [0, 0]);
    module.function("test_add")?;
    drop(module);
    assert_eq!(unloads()?, [1, 0]);
    Ok(())
}

fn drop_unloads_and_into_raw_does_not() -> Outcome {
    const fn raw_of(library: &Library) -> CUlibrary {
        library.as_raw()
    }
    let (library, context) = (library()?, context()?);
    let unloads = unloads(context.clone())?;
    let (raw, text) = (raw_of(&library), format!("{library:?}"));
    assert!(
        text.starts_with("Library") && text.contains(&format!("{raw:?}")),
        "{text}"
    );
    assert_eq!(library.into_raw(), raw);
    // SAFETY: the library is live and ours, and null is allowed.
    let library = unsafe {
        Library::borrow_raw(raw, context.clone())?.kernel("test_add")?;
        assert_refused(
            Library::from_raw(std::ptr::null_mut(), context.clone()),
            "null",
        );
        Library::from_raw(raw, context)?
    };
    assert_eq!(unloads()?, [0, 0]);
    let before = calls(Export::cu_library_unload);
    drop(library);
    assert_eq!(calls(Export::cu_library_unload), before + 1);
    Ok(())
}

fn dropping_code_never_waits_for_other_work() -> Outcome {
    let (stream, library) = (stream()?, library()?);
    let module = Module::from_ptx(stream.context(), PTX)?;
    let unloads = unloads(context()?)?;
    let read = || calls(Export::cu_library_unload) + calls(Export::cu_module_unload);
    let (stall, before) = (Stall::new(&stream)?, read());
    drop((library, module));
    assert_eq!(read(), before);
    assert!(!stream.is_complete()?);
    drop(stall);
    assert_eq!(unloads()?, [1, 1]);
    Ok(())
}

const UNIFIED: &str = "
.version 8.0
.target sm_90
.address_size 64
.visible .func .attribute(.unified(171, 205)) anywhere() { ret; }
.visible .entry locate(.param .u64 output) {
    .reg .b64 place, address;
    ld.param.u64 place, [output];
    mov.u64 address, anywhere;
    st.global.u64 [place], address;
    ret;
}";

fn a_unified_function_has_the_address_that_kernels_see() -> Outcome {
    cuda_tests::require_version(12, 0)?;
    require_gpu("the emulator runs no machine code")?;
    let (stream, folder) = (stream()?, tempfile::tempdir()?);
    if stream.device().compute_capability()? != (9, 0) {
        skip!("the function is compiled for compute capability 9.0");
    }
    // What a host linker gives nvlink: a version, the size and entry count of the function table
    // and of the data table, and the function's id and offset.
    let index = [
        u64::from_le_bytes(*b"\x7fUFTINDX"),
        1,
        128,
        1,
        0,
        0,
        171,
        205,
        0,
    ];
    fs::write(folder.path().join("index"), bytemuck::bytes_of(&index))?;
    fs::write(folder.path().join("in.ptx"), UNIFIED)?;
    let steps = [
        ("ptxas", "-c in.ptx -o in.o"),
        ("nvlink", "in.o --uidx-file index -o out.cubin"),
    ];
    for (tool, arguments) in steps {
        let mut command = Command::new(tool);
        command
            .arg("-arch=sm_90")
            .args(arguments.split(' '))
            .current_dir(&folder);
        let Ok(status) = command.status() else {
            skip!("needs {tool}");
        };
        assert!(status.success(), "{command:?} gave {status}");
    }
    // SAFETY: nvlink wrote it.
    let library = unsafe { Library::from_file(stream.context(), folder.path().join("out.cubin")) }?;
    let (locate, mut seen) = (
        library.kernel("locate")?.function()?,
        stream.alloc::<usize>(1)?,
    );
    // SAFETY: the kernel writes one element.
    unsafe { stream.launch(&locate, LaunchConfig::new(1, 1), (&mut seen,)) }?;
    assert_eq!(
        stream.to_vec(&seen)?,
        [library.unified_function("anywhere")?.addr()]
    );
    Ok(())
}

fn kernels_are_counted_and_listed() -> Outcome {
    require_version(12, 0)?;
    let options = JitOptions::new().optimization_level(1);
    let library = Library::from_ptx_with(&context()?, features::ptx(), &options)?;
    assert_eq!(library.kernel_count()?, features::KERNEL_COUNT);
    let kernels = library.kernels()?;
    assert_eq!(kernels.len(), features::KERNEL_COUNT);
    for kernel in kernels {
        assert_eq!(library.kernel(kernel.name())?.as_raw(), kernel.as_raw());
        assert_eq!(
            Some(&*kernel.parameters()?),
            kernel.function()?.parameters()
        );
    }
    let layout = library.kernel("features_widths")?.parameters()?;
    let layout: Vec<_> = layout
        .iter()
        .map(|found| (found.offset, found.size))
        .collect();
    assert_eq!(
        layout,
        [
            (0, 1),
            (8, 8),
            (16, 2),
            (20, 4),
            (24, 8),
            (32, 1),
            (40, 8),
            (48, 4)
        ]
    );
    Ok(())
}

fn the_first_driver_with_libraries_lists_kernels() -> Outcome {
    emulator().set_driver_version(Version::new(12, 0));
    kernels_are_counted_and_listed()
}

fn a_driver_without_libraries_says_so() -> Outcome {
    emulator().set_driver_version(Version::new(11, 8));
    let loaded = Library::from_ptx(&context()?, PTX);
    assert_err!(loaded, Error::DriverTooOld { needed, .. } if *needed == Version::new(12, 0));
    Ok(())
}

fn a_kernels_settings_reach_its_function() -> Outcome {
    let library = library()?;
    let kernel = library.kernel("test_add")?;
    kernel.set_cache_config(CacheConfig::PreferShared)?;
    kernel.set_attribute(KernelSetting::MaxDynamicSharedMemory(1000))?;
    assert_eq!(kernel.attributes()?.max_dynamic_shared_memory, 1000);
    assert_eq!(kernel.attributes()?, kernel.function()?.attributes()?);
    Ok(())
}

fn a_raw_kernel_is_checked_against_its_library() -> Outcome {
    require_version(12, 5)?;
    let (library, other) = (library()?, library()?);
    let raw = library.kernel("test_scale")?.as_raw();
    // SAFETY: the kernel is live.
    unsafe {
        assert_eq!(
            LibraryKernel::borrow_raw(raw, &library)?.name(),
            "test_scale"
        );
        assert_refused(LibraryKernel::borrow_raw(raw, &other), "another library");
    }
    Ok(())
}

fn unknown_and_malformed_names_are_errors() -> Outcome {
    let library = library()?;
    type Lookup<'a> = &'a dyn Fn(&str) -> cuda_driver::Result<()>;
    let lookups: [Lookup; 4] = [
        &|name| library.kernel(name).map(drop),
        &|name| library.global(name).map(drop),
        &|name| library.managed(name).map(drop),
        &|name| library.unified_function(name).map(drop),
    ];
    for look_up in lookups {
        let error = assert_status(look_up("nothing"), Status::NotFound);
        assert!(error.to_string().contains("`nothing`"), "{error}");
        assert_refused(look_up("test_add\0"), "NUL");
    }
    Ok(())
}

fn a_null_handle_from_the_driver_is_an_error() -> Outcome {
    require_version(12, 4)?;
    let (library, context) = (library()?, context()?);
    let lookups: [(Export, &dyn Fn() -> cuda_driver::Result<()>); 8] = [
        (Export::cu_library_load_data, &|| {
            Library::from_ptx(&context, PTX).map(drop)
        }),
        (Export::cu_library_get_kernel, &|| {
            library.kernel("test_add").map(drop)
        }),
        (Export::cu_library_enumerate_kernels, &|| {
            library.kernels().map(drop)
        }),
        (Export::cu_kernel_get_function, &|| {
            library.kernel("test_add")?.function().map(drop)
        }),
        (Export::cu_library_get_module, &|| {
            library.module().map(drop)
        }),
        (Export::cu_library_get_global, &|| {
            library.global("x").map(drop)
        }),
        (Export::cu_library_get_managed, &|| {
            library.managed("x").map(drop)
        }),
        (Export::cu_library_get_unified_function, &|| {
            library.unified_function("x").map(drop)
        }),
    ];
    for (export, look_up) in lookups {
        // The call then reports success, and writes nothing.
        emulator().fail_call(Some(export), 0, CUresult::CUDA_SUCCESS);
        assert_refused(look_up(), "null");
    }
    Ok(())
}

fn broken_ptx_fails_at_once_with_the_log() -> Outcome {
    require_version(12, 0)?;
    let context = context()?;
    let (unloads, loads) = (
        unloads(context.clone())?,
        calls(Export::cu_library_load_data),
    );
    assert_err!(Library::from_ptx(&context, BROKEN), Error::Compile { log, .. } if log.contains("syntax error"));
    assert_err!(
        Library::from_ptx(&context, "garbage"),
        Error::Compile { .. }
    );
    assert_eq!(unloads()?, [calls(Export::cu_library_load_data) - loads, 0]);
    Ok(())
}

fn a_reset_unloads_libraries_once() -> Outcome {
    let library = library()?;
    let (function, before) = (
        library.kernel("test_add")?.function()?,
        calls(Export::cu_library_unload),
    );
    Device::new(0)?.reset()?;
    assert_eq!(calls(Export::cu_library_unload), before + 1);
    assert_err!(library.kernel("test_add"), Error::DeviceReset);
    assert_err!(library.kernel_count(), Error::DeviceReset);
    drop((library, function));
    assert_eq!(calls(Export::cu_library_unload), before + 1);
    an_owned_kernel_outlives_its_library()
}

tests![
    an_owned_kernel_outlives_its_library,
    a_module_keeps_its_library_and_is_not_unloaded_twice,
    drop_unloads_and_into_raw_does_not,
    a_unified_function_has_the_address_that_kernels_see,
    dropping_code_never_waits_for_other_work,
    kernels_are_counted_and_listed,
    emulated the_first_driver_with_libraries_lists_kernels,
    emulated a_driver_without_libraries_says_so,
    a_kernels_settings_reach_its_function,
    a_raw_kernel_is_checked_against_its_library,
    unknown_and_malformed_names_are_errors,
    emulated a_null_handle_from_the_driver_is_an_error,
    broken_ptx_fails_at_once_with_the_log,
    isolated a_reset_unloads_libraries_once,
];
