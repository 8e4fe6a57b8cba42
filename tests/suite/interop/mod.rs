//! DLPack and other libraries.
