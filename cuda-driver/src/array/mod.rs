//! Arrays: opaque memory in the layout of the texture units.
