//! Managed memory, pools, virtual memory, processes and peers.
