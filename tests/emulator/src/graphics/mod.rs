//! Resources of graphics APIs.
