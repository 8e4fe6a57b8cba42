//! The manual, so that its code is compiled and run as doctests.
