//! Compiles a kernel template at run time, launches it, and checks the result. Needs NVRTC.

use std::error::Error;
use std::process::ExitCode;

use cuda_driver::nvrtc::{self, Program};
use cuda_driver::{Device, LaunchConfig, Stream};

const SOURCE: &str = "
template <class T>
__global__ void axpy(T* y, const T* x, T a, size_t len) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) y[i] += a * x[i];
}";
const KERNEL: &str = "axpy<float>";
const LEN: usize = 1_000_000;

fn run() -> Result<(), Box<dyn Error>> {
    let context = Device::new(0)?.primary_context()?;
    let stream = Stream::new(&context)?;

    let compiled = Program::new(SOURCE)
        .instantiate(KERNEL)
        .compile(context.device())?;
    let axpy = compiled
        .load(&context)?
        .function(compiled.symbol(KERNEL)?)?;
    println!(
        "NVRTC {} compiled {KERNEL} to {} registers a thread",
        nvrtc::version()?,
        axpy.attributes()?.registers
    );

    let host: Vec<f32> = (0..LEN).map(|index| index as f32).collect();
    let x = stream.alloc_from_host(&host)?;
    let mut y = stream.alloc_from_host(&host)?;
    let config = LaunchConfig::for_elements_in_blocks(LEN, axpy.best_block_size(0)?.threads);

    // SAFETY: this is refused before anything runs, because `2.0` is an `f64`.
    match unsafe { stream.launch(&axpy, config, (&mut y, &x, 2.0, LEN)) } {
        Err(refusal) => println!("a wrong argument is refused: {refusal}"),
        Ok(()) => return Err("a wrong argument was accepted".into()),
    }
    // SAFETY: the kernel touches `LEN` elements of each buffer, and writes only `y`.
    unsafe { stream.launch(&axpy, config, (&mut y, &x, 2.0f32, LEN)) }?;

    if !stream
        .to_vec(&y)?
        .into_iter()
        .eq(host.iter().map(|x| 3.0 * x))
    {
        return Err("the result is wrong".into());
    }
    println!("all {LEN} results are right");
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
