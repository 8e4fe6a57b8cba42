//! Modules, libraries, launches and host callbacks.

mod launch;
