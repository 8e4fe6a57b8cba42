//! Orders streams by the memory that they use.
//!
//! Each allocation has a [`Record`] of the work that is outstanding on it. All work is queued
//! through `Stream::submit` or `Stream::submit_and_wait`, which consult and update those records.

mod access_list;
mod claim;
mod keep;
mod marker;
mod record;
mod submit;
mod usage;
mod visits;

pub(crate) use access_list::AccessList;
pub(crate) use claim::{Claim, Claimant};
pub(crate) use marker::{Marker, SpareEvents};
pub(crate) use record::Record;
pub(crate) use usage::{Access, Usage};
pub(crate) use visits::Visits;
