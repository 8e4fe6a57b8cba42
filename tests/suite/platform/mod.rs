//! Context and stream settings, green contexts, tensor maps and diagnostics.
