//! Green contexts: a part of a device's multiprocessors.
