//! One address that writes to several devices.
