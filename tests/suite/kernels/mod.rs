//! Modules, libraries and launches.
