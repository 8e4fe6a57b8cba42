//! Pinned and registered memory, futures and the ODLA library.
