//! Lets go of the primary contexts, so that the emulator can see what a test has leaked.

use std::mem;

use super::primary::PRIMARIES;
use crate::base::sync::lock;

/// A context that the user no longer holds then releases all that it keeps for itself.
///
/// # Safety
/// The process starts no more work with CUDA: a later reset would not know of these contexts.
pub(super) unsafe fn release_primaries() {
    let primaries = mem::take(&mut *lock(&PRIMARIES));
    for context in primaries.into_values() {
        // It fails only after a fault, which the emulator knows of.
        let _ = context.trim();
        context.shared_stream.clear();
    }
}
