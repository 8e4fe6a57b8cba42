//! cuda-tensor: its operations, views and layout kernels.

mod casts;
mod kernels;
mod model;
mod views;
