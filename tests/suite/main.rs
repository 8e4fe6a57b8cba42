//! One suite for the GPU and the emulator.

mod basics;
mod evidence;
mod external;
mod files;
mod graphs;
mod host;
mod interop;
mod kernels;
mod machines;
mod platform;
mod ptx;
mod regions;
mod sharing;
mod tensor;

fn main() -> std::process::ExitCode {
    cuda_tests::harness::main()
}
