//! Memory and events between processes.
