//! Linking units of device code at run time.

use cuda_driver::nvrtc::{self, Program};
use cuda_driver::{Error, LaunchConfig, Linker, Module};
use cuda_tests::{Outcome, assert_err, context, skip, stream, tests};

const KERNEL: &str = r#"
    extern __device__ int transform(int);
    extern __device__ int offset;
    static __device__ __noinline__ int helper(int x) { return x + offset; }
    extern "C" __global__ void apply(int* x) { x[threadIdx.x] = helper(transform(x[threadIdx.x])); }"#;
const PLUGIN: &str = r#"
    __device__ int offset = 100;
    static __device__ __noinline__ int helper(int x) { return x * x; }
    __device__ int transform(int x) { return helper(x); }
    extern "C" __global__ void describe() {}"#;

const HEADING: &str = ".version 7.4\n.target sm_50\n.address_size 64\n";
const CALLER: &str = "
    .extern .func missing();
    .visible .entry kernel()
    {
        call.uni missing, ();
        ret;
    }";
const CALLEE: &str = "
    .visible .func missing()
    {
        ret;
    }";

fn two_nvrtc_units_call_each_other() -> Outcome {
    match nvrtc::version() {
        Err(error) => skip!("{error}"),
        // The emulator links PTX alone, so its driver must be as new as the compiler.
        Ok(version) if !cuda_tests::on_gpu() => {
            cuda_tests::require_version(version.major(), version.minor())?;
        }
        Ok(_) => {}
    }
    let stream = stream()?;
    let context = stream.context();
    let compile = |source| {
        let program = Program::new(source).option("--relocatable-device-code=true");
        program.compile(context.device())
    };
    let kernel = compile(KERNEL)?;
    let plugin = compile(PLUGIN)?;
    let check = |module: Module| -> Outcome {
        let mut values = stream.alloc_from_host(&[1, 2, 3])?;
        let apply = module.function("apply")?;
        // SAFETY: each of the three threads touches its own element.
        unsafe { stream.launch(&apply, LaunchConfig::new(1, 3), (&mut values,)) }?;
        assert_eq!(stream.to_vec(&values)?, [101, 104, 109]);
        Ok(())
    };
    let linker = Linker::new().compiled("kernel", &kernel);
    let linked = linker.clone().compiled("plugin", &plugin).link(context)?;
    check(linked.load(context)?)?;
    // SAFETY: the driver's linker wrote it.
    check(unsafe { Module::from_image(context, linked.cubin()) }?)?;
    if let Some(cubin) = plugin.cubin().filter(|_| cuda_tests::on_gpu()) {
        // SAFETY: NVRTC wrote it.
        let with_cubin = unsafe { linker.image("plugin", cubin) };
        let module = with_cubin.link(context)?.load(context)?;
        // An old driver cannot list the cubin's kernel, and the list must not leave it out.
        match module.functions() {
            Ok(functions) => assert!(functions.iter().any(|it| it.name() == "describe")),
            Err(error) => assert!(cuda_tests::require_version(12, 4).is_err(), "{error}"),
        }
        check(module)?;
    }
    Ok(())
}

fn the_linker_names_what_is_missing_or_broken() -> Outcome {
    let context = context()?;
    let caller = format!("{HEADING}{CALLER}");
    let callee = format!("{HEADING}{CALLEE}");
    let alone = Linker::new().ptx("caller", &caller);
    let whole = alone.clone().ptx("callee", &callee);
    whole.link(&context)?.load(&context)?.function("kernel")?;

    let says = |linker: Linker<'_>, words: &str| {
        assert_err!(linker.link(&context), Error::Compile { log, .. } if log.contains(words));
    };
    says(alone.clone(), "'missing'");
    says(whole.ptx("again", &callee), "'missing'");
    says(alone.ptx("garbled", "this is no PTX"), "in `garbled`");
    super::assert_refused(Linker::new().link(&context), "no units");
    // SAFETY: it is refused before the driver sees it.
    let unknown = unsafe { Linker::new().image("notes", b"neither code nor a library") };
    super::assert_refused(unknown.link(&context), "in `notes`");
    Ok(())
}

tests![
    two_nvrtc_units_call_each_other,
    the_linker_names_what_is_missing_or_broken
];
