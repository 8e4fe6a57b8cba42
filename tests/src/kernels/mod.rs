//! Small kernels for tests and benchmarks, with their host functions for the emulator.
