//! Managed and virtual memory, processes and peers.
