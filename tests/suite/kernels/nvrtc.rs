//! The run-time compiler.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use cuda_driver::nvrtc::{self, Program};
use cuda_driver::{Error, LaunchConfig, Module, Version};
use cuda_sys::CUdevice_attribute;
use cuda_tensor::{Tensor, f16};
use cuda_tests::{Outcome, assert_err, child_process, context, skip, stream, tests};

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

fn the_toolkits_headers_and_the_tensor_header_are_found() -> Outcome {
    require_compiler()?;
    let source = r#"
        #include <cstddef>
        #include <cstdint>
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        #include <cuda_tensor.cuh>
        extern "C" __global__ void halve(cuda_tensor::View<__half, 1> x, std::int64_t at) {
            static_assert(sizeof(uint16_t) == 2 && INT32_MIN < 0 && UINT64_MAX + 1 == 0, "");
            x(at) = __float2half(__half2float(x(at)) / 2);
        }"#;
    let halve = match cuda_tensor::compile(source) {
        Err(error) if error.to_string().contains("pip install") => skip!("no toolkit headers"),
        compiled => compiled?.function("halve")?,
    };
    let mut x = Tensor::from_host(&[4.0, 6.0].map(f16::from_f32), [2])?;
    // SAFETY: the kernel touches the second element.
    unsafe { stream()?.launch(&halve, LaunchConfig::new(1, 1), (x.kernel_view_mut(), 1i64)) }?;
    assert_eq!(x.to_vec()?, [4.0, 3.0].map(f16::from_f32));
    Ok(())
}

fn the_users_own_standard_header_wins() -> Outcome {
    require_compiler()?;
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("stdint.h"), "#error the file on disk")?;
    let program = Program::new("#include <stdint.h>\ntypedef uint8_t byte;");
    program.compile_for("compute_75")?;
    let program = program.option(format!("-I{}", folder.path().display()));
    assert_err!(program.compile_for("compute_75"), Error::Compile { log, .. } if log.contains("on disk"));
    Ok(())
}

fn a_missing_header_says_where_to_get_it() -> Outcome {
    require_compiler()?;
    for (header, advice) in [
        ("cuda_absent.h", "pip install 'nvidia-cuda-runtime"),
        ("cuda/absent", "pip install 'nvidia-cuda-cccl"),
        ("mine.h", "Program::include_path"),
    ] {
        let compiled = Program::new(format!("#include <{header}>")).compile_for("compute_75");
        assert_err!(compiled, Error::Compile { log, .. } if log.contains(advice));
    }
    Ok(())
}

fn code_for_a_device_has_line_numbers() -> Outcome {
    require_compiler()?;
    let device = context()?.device();
    let program = Program::new(INCREMENT).file_name("mine.cu");
    for program in [program.clone(), program.option("-lineinfo")] {
        let compiled = program.compile(device)?;
        assert!(compiled.ptx().contains("mine.cu") && compiled.ptx().contains(".loc"));
    }
    Ok(())
}

/// Stands for NVRTC 13, which has dropped the cards before compute capability 7.5.
const NEWER_COMPILER: &str = "
    int nvrtcVersion(int* major, int* minor) { *major = 13; *minor = 0; return 0; }
    int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }
    int nvrtcGetSupportedArchs(int* known) { *known = 75; return 0; }";

fn compiles_for_pascal_with_the_older_wheel() -> Outcome {
    let emulator = cuda_emulator::install()?;
    emulator.set_driver_version(Version::new(13, 0));
    emulator.set_attribute(
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        6,
    );
    assert_eq!(nvrtc::version()?.major(), 13);
    let program = Program::new("#include <cuda_fp16.h>\n__global__ void k() { FROM_THE_WHEEL; }");
    assert!(
        program
            .compile(context()?.device())?
            .ptx()
            .contains(".target sm_60")
    );
    assert_err!(program.compile_for("sm_20"), Error::Unsupported { what } if what.contains("2.0"));
    Ok(())
}

fn an_old_card_gets_the_older_of_two_wheels() -> Outcome {
    let is_old = nvrtc::version().is_ok_and(|version| version.major() < 13);
    let Some(library) = env::var_os("CUDA_NVRTC_LIBRARY").filter(|_| is_old) else {
        skip!("needs CUDA_NVRTC_LIBRARY to name NVRTC 11 or 12");
    };
    if Path::new("/usr/local/cuda").exists() {
        skip!("the system's toolkit would be chosen");
    }
    let real = fs::canonicalize(library)?.with_file_name("");
    let environment = tempfile::tempdir()?;
    let wheels = environment
        .path()
        .join("lib/python3.12/site-packages/nvidia");
    for folder in ["cu13/lib", "cuda_nvrtc", "cuda_runtime/include"] {
        fs::create_dir_all(wheels.join(folder))?;
    }
    std::os::unix::fs::symlink(real, wheels.join("cuda_nvrtc/lib"))?;
    fs::write(
        wheels.join("cuda_runtime/include/cuda_fp16.h"),
        "#define FROM_THE_WHEEL",
    )?;
    fs::write(wheels.join("newer.c"), NEWER_COMPILER)?;
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-o", "cu13/lib/libnvrtc.so.13", "newer.c"]);
    let Ok(built) = cc.current_dir(&wheels).status() else {
        skip!("there is no C compiler `cc`");
    };
    assert!(built.success());

    let mut child = child_process("compiles_for_pascal_with_the_older_wheel");
    for variable in [
        "CUDA_NVRTC_LIBRARY",
        "CUDA_HOME",
        "CUDA_PATH",
        "LD_LIBRARY_PATH",
    ] {
        child.env_remove(variable);
    }
    child.env("VIRTUAL_ENV", environment.path());
    assert!(child.status()?.success());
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
    the_toolkits_headers_and_the_tensor_header_are_found,
    the_users_own_standard_header_wins,
    a_missing_header_says_where_to_get_it,
    code_for_a_device_has_line_numbers,
    child compiles_for_pascal_with_the_older_wheel,
    bare an_old_card_gets_the_older_of_two_wheels,
    emulated a_missing_compiler_says_what_to_do,
];
