//! Checkpoints and arrays on disk.
