//! Addresses and physical memory, managed apart.
