//! Modules, libraries, functions and launches.
