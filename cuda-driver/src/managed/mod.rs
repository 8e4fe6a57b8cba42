//! Memory that the driver moves between host and device.
