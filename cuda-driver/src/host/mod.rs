//! Registered host memory, and waiting without blocking.
