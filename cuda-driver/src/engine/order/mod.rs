//! Orders streams by the resources that their work uses.
//!
//! A stream numbers its operations, and each resource has a [`History`] of the operations that may
//! still be using it. A new operation looks there for those that it conflicts with, makes its stream
//! wait for them, and enters itself. All work is queued through `Stream::submit` or
//! `Stream::submit_and_wait`, which do this.
//!
//! Two things keep a wait exact. A stream's [`Progress`] knows which of its operations have
//! finished, so that nothing waits for those. And while a stream is likely to exchange data with
//! another, it records an event after each operation, so that a wait ends with that operation and
//! not with whatever was queued since.
//!
//! The histories are locked only to read and change them, never across a driver call, which may
//! block. `docs/internals.md` has a worked example.

mod access;
mod backlog;
mod claim;
mod history;
mod history_lock;
mod marker;
mod peer_work;
mod progress;
mod replay;
mod submit;
mod turn;

pub(crate) use access::{Access, Accesses, Usage};
pub(crate) use backlog::Backlog;
pub(crate) use claim::{Claim, Claimant, Refusal};
pub(crate) use history::History;
pub(crate) use history_lock::{HistoryCell, HistoryLock};
pub(crate) use marker::{Marker, SpareEvents};
pub(crate) use peer_work::PeerWork;
pub(crate) use progress::{Progress, Use};
pub(crate) use replay::Replay;
pub(crate) use turn::Counted;
