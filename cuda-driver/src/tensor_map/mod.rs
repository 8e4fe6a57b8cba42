//! Descriptors for the tensor memory accelerator.
