//! External memory and graphics interop.
