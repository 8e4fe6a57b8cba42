//! Compiling CUDA C++ at run time.
//!
//! [`Module::compile`](crate::Module::compile) compiles and loads source code in one call. Use a
//! [`Program`] for options, headers of your own or templates.
//!
//! The compiler is NVIDIA's NVRTC, which comes with the toolkit and as the `nvidia-cuda-nvrtc`
//! wheel, not with the driver. It is loaded on first use: from `CUDA_NVRTC_LIBRARY` if that is set,
//! else from the system's search path, `CUDA_HOME`, `CUDA_PATH` or `/usr/local/cuda`, and else from
//! the wheels of the active Python environment. The toolkit's headers are found in the same places.
//!
//! ```no_run
//! use cuda_driver::Device;
//! use cuda_driver::nvrtc::Program;
//!
//! let source = "template <class T> __global__ void set(T* x) { x[threadIdx.x] = VALUE; }";
//! let context = Device::new(0)?.primary_context()?;
//! let compiled = Program::new(source)
//!     .define("VALUE", 7)
//!     .instantiate("set<float>")
//!     .compile(context.device())?;
//! let set = compiled.load(&context)?.function(compiled.symbol("set<float>")?)?;
//! # Ok::<(), cuda_driver::Error>(())
//! ```

#[macro_use]
mod compiler;
mod compiled;
mod headers;
mod program;
mod session;

pub use compiled::Compiled;
pub use compiler::version;
pub use program::Program;
