//! Capture, explicit graphs and replay.
