//! The library under load: several streams and threads at once, and sizes that change.

mod allocation;
mod growth;
mod idle_memory;
mod library;
mod overlap;
mod trace;
mod transfers;
mod waiting;

use anyhow::Result;

use crate::Bench;
use library::{Library, Ours, Peer};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    type Job = fn(&mut Bench, &Ours, &Peer) -> Result<()>;
    let jobs: [(&str, Job); 13] = [
        ("overlap", overlap::overlap),
        ("side_read", waiting::side_read),
        ("shared_weights", waiting::shared_weights),
        ("paged_cache", waiting::paged_cache),
        ("fairness", transfers::fairness),
        ("mid_size", transfers::mid_size),
        ("changing_sizes", allocation::changing_sizes),
        ("full_card", allocation::full_card),
        ("workset", allocation::workset),
        ("trace", trace::trace),
        ("janitor", idle_memory::janitor),
        ("handoff", idle_memory::handoff),
        ("growth", growth::growth),
    ];
    for (name, job) in jobs {
        if bench.wants(name) {
            let ours = Ours::new()?;
            let peer = Peer::new()?;
            ours.give_back()?;
            job(bench, &ours, &peer)?;
            ours.give_back()?;
            peer.give_back()?;
        }
    }
    Ok(())
}
