//! What the suite and the benchmark share.
