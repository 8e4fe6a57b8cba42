//! The emulator's interpreter of PTX. What a GPU can run too is run on it too.

mod conformance;
mod mistakes;
mod outside;
mod programs;
mod refusals;
