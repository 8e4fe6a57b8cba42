//! Stream-ordered memory pools.
