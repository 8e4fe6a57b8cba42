//! Loading modules, and finding their kernels.

use std::sync::Arc;

use cuda_driver::{
    Device, Error, Function, JitOptions, LoadCaching, LoadingMode, Module, Status, Version,
    driver_version,
};
use cuda_sys::Export;
use cuda_tests::kernels::PTX;
use cuda_tests::{
    Outcome, assert_err, calls, context, emulator, on_gpu, require_gpu, require_version, skip,
    stream, tests,
};

use super::{assert_refused, assert_status, features};

pub(super) const BROKEN: &str =
    ".version 7.4\n.target sm_50\n.address_size 64\n.entry broken() { nonsense";

fn broken_ptx_fails_with_the_compilers_log() -> Outcome {
    let context = context()?;
    let broken = Module::from_ptx(&context, BROKEN);
    let error = assert_err!(broken, Error::Compile { log, .. } if log.contains("syntax error"));
    assert_eq!(error.status(), Some(Status::InvalidPtx));
    // This is what `main` and `unwrap` print, so the log's lines must not be escaped.
    assert_eq!(format!("{error:?}"), error.to_string());
    assert_err!(Module::from_static_ptx(&context, BROKEN), Error::Compile { log, .. } if log.contains("syntax error"));
    for text in ["", "x", "this is not PTX", "\u{20ac}"] {
        assert_err!(Module::from_ptx(&context, text), Error::Compile { log, .. } if !log.is_empty());
    }
    Ok(())
}

fn ptx_newer_than_the_driver_names_both_versions() -> Outcome {
    let future = PTX.replacen(".version 7.4", ".version 99.1", 1);
    let error = assert_status(
        Module::from_ptx(&context()?, &future),
        Status::UnsupportedPtxVersion,
    );
    let (message, driver) = (error.to_string(), format!("CUDA {}", driver_version()?));
    assert!(
        message.contains("ISA 99.1") && message.contains(&driver),
        "{message}"
    );
    Ok(())
}

fn the_emulator_takes_a_later_toolkits_ptx_until_a_version_is_chosen() -> Outcome {
    if std::env::var_os("CUDA_EMULATOR_VERSION").is_some() {
        skip!("a version is chosen");
    }
    let context = context()?;
    let later = PTX.replacen(".version 7.4", ".version 9.5", 1);
    Module::from_ptx(&context, &later)?;
    emulator().set_driver_version(Version::new(13, 0));
    assert_status(
        Module::from_ptx(&context, &later),
        Status::UnsupportedPtxVersion,
    );
    Ok(())
}

fn safe_loading_takes_only_text() -> Outcome {
    let context = context()?;
    let before = calls(Export::cu_module_load_data_ex);
    assert_refused(
        Module::from_ptx(&context, "\x7fELF\x02\x01"),
        "binary image",
    );
    assert_refused(Module::from_ptx(&context, &format!("{PTX}\0{PTX}")), "NUL");
    assert_eq!(calls(Export::cu_module_load_data_ex), before);
    Module::from_ptx(&context, &format!("{PTX}\0"))?.function("test_add")?;
    Ok(())
}

fn an_unknown_kernel_is_not_found() -> Outcome {
    let module = Module::from_ptx(&context()?, PTX)?;
    let error = assert_status(module.function("nothing"), Status::NotFound);
    assert!(error.to_string().contains("kernel `nothing`"), "{error}");
    assert_refused(module.function("test_add\0x"), "NUL at byte 8");
    Ok(())
}

fn kernels_are_listed() -> Outcome {
    let functions = features::module(&context()?)?.functions()?;
    assert_eq!(functions.len(), features::KERNEL_COUNT);
    let job = functions
        .iter()
        .find(|function| function.name() == "features_job");
    assert_eq!(
        job.and_then(Function::parameters)
            .map(|found| found[0].size),
        Some(24)
    );
    Ok(())
}

fn the_oldest_driver_lists_kernels_and_loads_eagerly() -> Outcome {
    emulator().set_driver_version(Version::new(11, 4));
    assert_eq!(Module::loading_mode()?, LoadingMode::Eager);
    kernels_are_listed()
}

fn the_loading_mode_is_the_drivers() -> Outcome {
    require_version(12, 2)?;
    if std::env::var_os("CUDA_MODULE_LOADING").is_some() {
        skip!("CUDA_MODULE_LOADING overrides the default");
    }
    let default = if on_gpu() {
        LoadingMode::Lazy
    } else {
        LoadingMode::Eager
    };
    assert_eq!(Module::loading_mode()?, default);
    Ok(())
}

fn the_compiler_follows_its_options() -> Outcome {
    require_gpu("the emulator has no compiler")?;
    let context = context()?;
    // A text that the driver's cache has not seen.
    let ptx = format!(
        "{}\n.global .u32 unique_{};",
        features::ptx(),
        fastrand::u64(..)
    );
    let options = JitOptions::new()
        .optimization_level(9)
        .max_registers(32)
        .line_info(true)
        .debug_info(false)
        .load_caching(LoadCaching::AllLevels)
        .verbose(true);
    let module = Module::from_ptx_with(&context, &ptx, &options)?;
    assert!(module.log().contains("registers"), "{:?}", module.log());
    let options = JitOptions::new()
        .min_threads_per_block(1024)
        .load_caching(LoadCaching::L2Only);
    let found = Module::from_ptx_with(&context, &ptx, &options)?
        .function("features_job")?
        .attributes()?;
    assert_eq!(found.max_threads_per_block, 1024);
    Ok(())
}

fn a_module_goes_to_raw_and_back() -> Outcome {
    let context = context()?;
    context.synchronize()?;
    let before = calls(Export::cu_module_unload);
    let unloads = || {
        context
            .synchronize()
            .map(|()| calls(Export::cu_module_unload) - before)
    };
    let raw = Module::from_ptx(&context, PTX)?.into_raw();
    // SAFETY: the module is live and ours, and null is allowed.
    unsafe {
        Module::borrow_raw(raw, context.clone())?.function("test_add")?;
        assert_eq!(unloads()?, 0);
        assert_eq!(Module::from_raw(raw, context.clone())?.as_raw(), raw);
        assert_refused(
            Module::from_raw(std::ptr::null_mut(), context.clone()),
            "null",
        );
    }
    assert_eq!(unloads()?, 1);
    Ok(())
}

fn a_raw_function_is_checked_against_its_module() -> Outcome {
    require_version(12, 3)?;
    let context = context()?;
    let (module, other) = (
        Module::from_ptx(&context, PTX)?,
        Module::from_ptx(&context, PTX)?,
    );
    let raw = module.function("test_scale")?.as_raw();
    // SAFETY: the function is live.
    unsafe {
        assert_eq!(Function::borrow_raw(raw, &module)?.name(), "test_scale");
        assert_refused(Function::borrow_raw(raw, &other), "another module");
    }
    Ok(())
}

fn a_static_module_is_loaded_once() -> Outcome {
    let (stream, ptx) = (stream()?, features::ptx());
    let raw = Module::from_static_ptx(stream.context(), ptx)?.as_raw();
    let before = calls(Export::cu_module_load_data);
    let module = Module::from_static_ptx(stream.context(), ptx)?;
    assert_eq!(
        (module.as_raw(), calls(Export::cu_module_load_data)),
        (raw, before)
    );
    assert_eq!(module.function("features_job")?.name(), "features_job");
    assert_refused(module.global("counter"), "from_ptx");
    // Only the context's end unloads it.
    stream.device().reset()?;
    Ok(())
}

fn a_static_module_does_not_keep_its_context() -> Outcome {
    let context = Device::new(0)?.create_context()?;
    Module::from_static_ptx(&context, PTX)?.function("test_add")?;
    let weak = Arc::downgrade(&context);
    drop(context);
    assert!(weak.upgrade().is_none());
    assert_eq!(emulator().leaks(), []);
    Ok(())
}

fn an_unknown_name_lists_the_kernels_and_points_out_a_mangled_one() -> Outcome {
    let names = (0..20)
        .map(|index| format!("kernel_{index:02}"))
        .chain(["_Z5scalev".into()]);
    let entries: String = names
        .map(|name| format!(".visible .entry {name}() {{ ret; }}\n"))
        .collect();
    let ptx = format!(".version 7.4\n.target sm_50\n.address_size 64\n{entries}");
    let check = |look_up: &dyn Fn(&str) -> Option<Error>| {
        let mistyped = look_up("kernel_19x").unwrap().to_string();
        assert!(
            mistyped.contains("there are: `kernel_19`, `kernel_10`"),
            "{mistyped}"
        );
        assert!(
            mistyped.contains("and 9 more") && !mistyped.contains("extern"),
            "{mistyped}"
        );
        let mangled = look_up("scale").unwrap().to_string();
        assert!(
            mangled.contains("there are: `_Z5scalev`") && mangled.contains("extern \"C\""),
            "{mangled}"
        );
    };
    let module = Module::from_ptx(&context()?, &ptx)?;
    check(&|name| module.function(name).err());
    cuda_tests::require_version(12, 0)?;
    let library = cuda_driver::Library::from_ptx(&context()?, &ptx)?;
    check(&|name| library.kernel(name).err());
    Ok(())
}

tests![
    an_unknown_name_lists_the_kernels_and_points_out_a_mangled_one,
    broken_ptx_fails_with_the_compilers_log,
    ptx_newer_than_the_driver_names_both_versions,
    emulated the_emulator_takes_a_later_toolkits_ptx_until_a_version_is_chosen,
    safe_loading_takes_only_text,
    an_unknown_kernel_is_not_found,
    kernels_are_listed,
    emulated the_oldest_driver_lists_kernels_and_loads_eagerly,
    the_loading_mode_is_the_drivers,
    the_compiler_follows_its_options,
    a_module_goes_to_raw_and_back,
    a_raw_function_is_checked_against_its_module,
    emulated a_static_module_is_loaded_once,
    emulated a_static_module_does_not_keep_its_context,
];
