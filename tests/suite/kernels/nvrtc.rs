//! The run-time compiler.

use std::{env, fs};

use cuda_driver::nvrtc::{self, Program};
use cuda_driver::{Error, LaunchConfig, Module};
use cuda_tests::{Outcome, assert_err, context, kernels, skip, stream, tests};

use super::assert_refused;
use super::images::{assert_every_truncation_is_refused, assert_increments};

const INCREMENT: &str = r#"extern "C" __global__ void test_increment(unsigned* data, size_t len) {
    if (threadIdx.x < len) data[threadIdx.x] += 1;
}"#;

fn require_compiler() -> Outcome {
    match nvrtc::version() {
        // A driver refuses the PTX of a newer compiler.
        Ok(compiler) => cuda_tests::require_version(compiler.major(), compiler.minor())?,
        Err(error) => skip!("{error}"),
    }
    kernels::register();
    Ok(())
}

fn source_is_compiled_for_the_device_and_runs() -> Outcome {
    require_compiler()?;
    let context = context()?;
    let increment = Module::compile(&context, INCREMENT)?.function("test_increment")?;
    assert_eq!(
        increment.attributes()?.binary_architecture,
        context.device().compute_capability()?
    );
    assert_increments(&increment)
}

fn the_default_architecture_is_the_devices() -> Outcome {
    require_compiler()?;
    let device = context()?.device();
    let (major, minor) = device.compute_capability()?;
    let compiled = Program::new(INCREMENT).compile(device)?;
    let Some(cubin) = compiled.cubin() else {
        skip!("the device is newer than the compiler");
    };
    assert!(
        compiled
            .ptx()
            .contains(&format!(".target sm_{major}{minor}"))
    );
    assert_every_truncation_is_refused(cubin)
}

fn code_for_another_architecture_loads_from_its_ptx() -> Outcome {
    require_compiler()?;
    let context = context()?;
    if context.device().compute_capability()? < (8, 0) {
        skip!("the device is not newer than the architecture");
    }
    for (architecture, has_cubin) in [("sm_75", true), ("compute_75", false)] {
        let compiled = Program::new(INCREMENT).compile_for(architecture)?;
        assert_eq!(compiled.cubin().is_some(), has_cubin);
        assert_increments(&compiled.load(&context)?.function("test_increment")?)?;
    }
    Ok(())
}

fn templates_headers_and_macros_work() -> Outcome {
    require_compiler()?;
    let (stream, folder) = (stream()?, tempfile::tempdir()?);
    fs::write(folder.path().join("disk.h"), "#define ON_DISK 100")?;
    let source = "#include <disk.h>\n#include \"memory.h\"
        template <class T> __global__ void set(T* x) { *x = ON_DISK + IN_MEMORY + DEFINED; }";
    let compiled = Program::new(source)
        .include_path(folder.path())
        .header("memory.h", "#define IN_MEMORY 20")
        .define("DEFINED", 3.5)
        .option("--use_fast_math")
        .instantiate("set<double>")
        .compile(stream.device())?;
    let set = compiled
        .load(stream.context())?
        .function(compiled.symbol("set<double>")?)?;
    let mut x = stream.alloc::<f64>(1)?;
    // SAFETY: the kernel writes one element.
    unsafe { stream.launch(&set, LaunchConfig::new(1, 1), (&mut x,)) }?;
    assert_eq!(stream.to_vec(&x)?, [123.5]);
    assert_refused(compiled.symbol("set<float>"), "instantiate");
    Ok(())
}

fn errors_and_warnings_have_the_log() -> Outcome {
    require_compiler()?;
    let compile = |program: Program| program.file_name("mine.cu").compile_for("compute_75");
    let broken = compile(Program::new("\n__global__ void k() { missing = 1; }"));
    assert_err!(broken, Error::Compile { log, .. } if log.contains("mine.cu(2)") && log.contains("missing"));
    let unknown = compile(Program::new(INCREMENT).option("--no-such-option"));
    assert_err!(unknown, Error::Compile { log, .. } if log.contains("no-such-option"));
    assert_err!(
        compile(Program::new(INCREMENT).instantiate("nothing<int>")),
        Error::Compile { .. }
    );
    assert_refused(compile(Program::new("a\0b")), "NUL");
    assert_refused(
        compile(Program::new(INCREMENT).option("-arch=sm_80")),
        "compile_for",
    );
    let warned = compile(Program::new("__global__ void k() { int idle; }").instantiate("k"))?;
    assert!(warned.log().contains("idle"), "{:?}", warned.log());
    assert_eq!(warned.symbol("k")?, "_Z1kv");
    Ok(())
}

fn a_missing_compiler_says_what_to_do() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("libnvrtc.so");
    // SAFETY: the test has its process to itself, and has started no thread.
    unsafe { env::set_var("CUDA_NVRTC_LIBRARY", &path) };
    let error = assert_err!(
        Program::new(INCREMENT).compile_for("compute_75"),
        Error::NoCompiler(_)
    );
    let message = error.to_string();
    assert!(
        message.contains("CUDA_NVRTC_LIBRARY") && message.contains(&*path.to_string_lossy()),
        "{message}"
    );
    Ok(())
}

tests![
    source_is_compiled_for_the_device_and_runs,
    the_default_architecture_is_the_devices,
    code_for_another_architecture_loads_from_its_ptx,
    templates_headers_and_macros_work,
    errors_and_warnings_have_the_log,
    emulated a_missing_compiler_says_what_to_do,
];
