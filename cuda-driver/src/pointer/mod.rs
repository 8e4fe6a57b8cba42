//! What the driver knows about an address.
