//! Settings, stream memory operations, green contexts, tensor maps and diagnostics.
