//! Tensors to and from files.
