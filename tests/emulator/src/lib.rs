//! A CUDA driver that runs on the CPU and checks its caller.
