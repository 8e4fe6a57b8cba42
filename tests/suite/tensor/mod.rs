//! cuda-tensor: its operations, views and layout kernels.

mod bad_input;
mod casts;
mod devices;
mod display;
mod dynamic;
mod gather;
mod graphs;
mod joins;
mod kernel_views;
mod kernels;
mod lifetime;
mod model;
mod operations;
mod preload;
mod shapes;
mod streams;
mod views;
