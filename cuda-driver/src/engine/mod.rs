//! The core: contexts, streams, their ordering, the allocator and the state of captures.
//!
//! These are the only modules that may depend on each other. `docs/internals.md` explains them.

// A type's page lists its methods in the order of the modules, so the basic ones come first.
pub(crate) mod event;

pub(crate) mod stream;

pub(crate) mod allocator;
pub(crate) mod capture;
pub(crate) mod context;
pub(crate) mod order;
pub(crate) mod resource;
