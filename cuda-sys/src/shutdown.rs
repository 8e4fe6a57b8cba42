//! Lets the emulator tell a test's leaks from what the layers above keep for the whole process.
//!
//! It is here because this is the one crate that they all depend on. It is not for other users.

use std::sync::{Mutex, PoisonError};

static HOOKS: Mutex<Vec<unsafe fn()>> = Mutex::new(Vec::new());

/// Adds a function that releases what its crate keeps. It may rely on the promise of [`run`].
pub fn register(hook: unsafe fn()) {
    let mut hooks = HOOKS.lock().unwrap_or_else(PoisonError::into_inner);
    if !hooks.iter().any(|&known| std::ptr::fn_addr_eq(known, hook)) {
        hooks.push(hook);
    }
}

/// Runs the registered functions, the latest first.
///
/// # Safety
/// The process starts no more work with CUDA.
pub unsafe fn run() {
    let hooks = std::mem::take(&mut *HOOKS.lock().unwrap_or_else(PoisonError::into_inner));
    // SAFETY: the caller's promise.
    hooks.into_iter().rev().for_each(|hook| unsafe { hook() });
}
