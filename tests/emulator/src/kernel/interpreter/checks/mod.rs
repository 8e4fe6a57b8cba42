//! The checks within one kernel. Races between kernels are found by [`crate::memory`].
//!
//! Each access leaves a stamp in [`shadow`] memory, with its thread and the time. Time advances
//! only where threads synchronize, and [`order`] says whether a thread has synchronized with a
//! stamp. So a race is found whichever of its two accesses happens to run first.

pub(super) mod order;
pub(super) mod shadow;
