//! Access to another device's memory.
