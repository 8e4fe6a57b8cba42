//! The manual, so that its code is compiled as doctests. A snippet with a `main` is also run.
//!
//! The guide is a whole crate, which `cargo xtask guide` builds and runs.

macro_rules! pages {
    ($($name:ident),* $(,)?) => {$(
        #[doc = include_str!(concat!("../../docs/", stringify!($name), ".md"))]
        mod $name {}
    )*};
}

#[doc = include_str!("../../README.md")]
mod readme {}

pages!(
    architecture,
    bindings,
    files,
    graphs,
    internals,
    interop,
    kernels,
    memory,
    migrating,
    odla,
    platform,
    regions,
    safety,
    sharing,
    tensors,
    testing,
);

// Its snippets pass file descriptors.
#[cfg(unix)]
pages!(graphics);
