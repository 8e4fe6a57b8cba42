//! Pinned and registered memory, futures, and the ODLA library.

mod futures;
#[cfg(target_os = "linux")]
mod odla;
mod pinned;
mod registered;
mod scoped;
