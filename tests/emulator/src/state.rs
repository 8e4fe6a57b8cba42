//! The driver's whole state, behind one lock.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use cuda_sys::{CUresult, Export};

use crate::context::Contexts;
use crate::memory::Space;
use crate::objects::Objects;
use crate::report::Violation;
use crate::schedule::Schedule;
use crate::settings::Settings;

/// The result of an entry point, or of a part of one.
pub(crate) type Answer<T = ()> = Result<T, CUresult>;

pub(crate) const INVALID_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;
pub(crate) const NOT_SUPPORTED: CUresult = CUresult::CUDA_ERROR_NOT_SUPPORTED;

#[derive(Default)]
pub(crate) struct State {
    pub(crate) settings: Settings,
    pub(crate) initialised: bool,
    /// As on hardware, a fault lasts until the process ends.
    pub(crate) fault: Option<CUresult>,
    pub(crate) contexts: Contexts,
    pub(crate) objects: Objects,
    pub(crate) schedule: Schedule,
    pub(crate) space: Space,
    pub(crate) violations: Vec<Violation>,
    pub(crate) calls: HashMap<Export, usize>,
    pub(crate) successes: HashMap<Export, usize>,
    areas: HashMap<TypeId, Box<dyn Any>>,
}

// SAFETY: its raw pointers are handles and memory that any thread may use, under the one lock.
unsafe impl Send for State {}

pub(crate) fn lock() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    /// The state of one area of the driver, made on first use.
    pub(crate) fn area<T: Any + Default>(&mut self) -> &mut T {
        let area = self.areas.entry(TypeId::of::<T>());
        let area = area.or_insert_with(|| Box::new(T::default()));
        area.downcast_mut().expect("keyed by its type")
    }
}

/// One call of an entry point. It holds the lock, except while it pauses.
pub(crate) struct Call {
    pub(crate) export: Export,
    state: Option<MutexGuard<'static, State>>,
}

impl Call {
    pub(crate) fn new(export: Export) -> Self {
        let state = Some(lock());
        Self { export, state }
    }

    /// Lets other threads in for a moment. Anything may have changed afterwards.
    pub(crate) fn pause(&mut self) {
        self.state = None;
        thread::sleep(Duration::from_micros(200));
        self.state = Some(lock());
    }
}

impl Deref for Call {
    type Target = State;

    fn deref(&self) -> &State {
        self.state.as_ref().expect("locked outside `pause`")
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("locked outside `pause`")
    }
}

pub(crate) fn ensure(condition: bool, otherwise: CUresult) -> Answer {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Writes an output parameter.
///
/// # Safety
/// `output` is null, or valid for the write.
pub(crate) unsafe fn put<T>(output: *mut T, value: T) -> Answer {
    ensure(!output.is_null(), INVALID_VALUE)?;
    // SAFETY: the caller's promise.
    unsafe { output.write(value) };
    Ok(())
}
