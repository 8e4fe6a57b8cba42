//! Capture, graphs and replay.
