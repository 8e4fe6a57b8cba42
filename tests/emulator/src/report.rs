//! What the emulator holds against its caller.

use std::fmt;

use cuda_sys::CUresult;

use crate::state::State;

/// The kinds of mistake that the emulator notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ViolationKind {
    /// Two accesses, one of them a write, that nothing orders.
    Race,
    /// An access outside every allocation.
    OutOfBounds,
    /// An access to freed memory, or a second free.
    UseAfterFree,
    /// No context is current, or one that the resource does not belong to.
    WrongContext,
    /// A handle that was destroyed, or never existed.
    InvalidHandle,
    /// Another rule of the driver was broken.
    Misuse,
    /// A kernel's access at an address that is not a multiple of its size.
    Misaligned,
    /// A kernel read shared or local memory that nothing had written.
    Uninitialized,
    /// Threads that must meet at a barrier, a shuffle or a vote did not.
    DivergentBarrier,
    /// A kernel ran past the [step limit](crate::Emulator::set_step_limit).
    StepLimit,
    /// A kernel was refused, because it has an instruction that the emulator does not run.
    UnsupportedInstruction,
}

/// A mistake that hardware might have let pass. Each is also printed to the standard error.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// What kind of mistake it is.
    pub kind: ViolationKind,
    /// The calls and addresses involved.
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

/// Something that was created and has not been released.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leak {
    /// What it is, such as "device memory", "pinned memory" or "stream".
    pub what: &'static str,
    /// Its size, or 0 if it is not memory.
    pub bytes: usize,
}

impl State {
    /// Records a violation, and gives the status with which a driver would refuse it.
    pub(crate) fn violation(
        &mut self,
        kind: ViolationKind,
        message: impl Into<String>,
    ) -> CUresult {
        let violation = Violation {
            kind,
            message: message.into(),
        };
        eprintln!("cuda-emulator: {violation}");
        self.violations.push(violation);
        match kind {
            ViolationKind::WrongContext => CUresult::CUDA_ERROR_INVALID_CONTEXT,
            ViolationKind::InvalidHandle => CUresult::CUDA_ERROR_INVALID_HANDLE,
            _ => CUresult::CUDA_ERROR_INVALID_VALUE,
        }
    }
}
