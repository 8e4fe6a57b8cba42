//! Graphs: capture, explicit nodes, instantiation and replay.

mod capture;
mod capture_rules;
mod conditional;
mod definition;
mod edit;
mod exec;
mod memory;
mod nodes;
mod replay;
mod structure;
mod user_object;

pub(crate) use capture::CapturedEvent;
pub(crate) use definition::Action;
pub(crate) use nodes::Parameters;
