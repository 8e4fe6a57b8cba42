//! Writes and waits that a stream performs itself.
