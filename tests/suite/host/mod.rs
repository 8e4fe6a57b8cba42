//! Pinned and registered memory, futures, and the ODLA library.

mod futures;
mod pinned;
mod registered;
mod scoped;
