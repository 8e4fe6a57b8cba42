//! The ODLA memory API as a C library.
