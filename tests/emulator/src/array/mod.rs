//! Arrays, textures and surfaces, and the copies of boxes.

mod batch;
mod copy;
mod create;
mod format;
mod one_row;
mod region;
mod sparse;
mod texels;
mod texture;
