//! Tensors and their views.
