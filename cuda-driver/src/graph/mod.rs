//! Graphs: work that is recorded once and replayed.
