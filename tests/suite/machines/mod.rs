//! Machines with limits, with several GPUs, with drivers that spill, or with a broken setup.

mod limits;
mod peers;
mod pressure;
mod setup;

const MIB: usize = 1 << 20;
