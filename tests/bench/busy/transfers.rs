//! Copies of slices as a server makes them: beside other copies, and from memory that is cold.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;
use cuda_tests::{assert_same, random};

use super::{GIB, KIB, Library, MIB, Ours, Peer};
use crate::measure::{beside, interleave, median, p99, timed_loop};
use crate::{Bench, Row, Unit};

#[derive(Clone, Copy, Debug)]
enum Way {
    Up,
    Down,
}

/// A buffer with a stream of its own.
struct Target<L: Library> {
    stream: L::Stream,
    buffer: L::Buffer,
}

impl<L: Library> Target<L> {
    fn new(library: &L, data: &[u8]) -> Result<Self> {
        let stream = library.stream()?;
        let mut buffer = L::alloc(&stream, data.len())?;
        L::upload(&stream, &mut buffer, data)?;
        L::synchronize(&stream)?;
        Ok(Self { stream, buffer })
    }

    /// Returns when the copy is complete.
    fn copy(&mut self, way: Way, host: &mut [u8]) -> Result<()> {
        match way {
            Way::Up => {
                L::upload(&self.stream, &mut self.buffer, host).and(L::synchronize(&self.stream))
            }
            Way::Down => L::download(&self.stream, host, &self.buffer),
        }
    }

    fn check(&mut self, data: &[u8]) -> Result<()> {
        let mut found = vec![0; data.len()];
        self.copy(Way::Down, &mut found)?;
        assert_same(&found, data);
        Ok(())
    }
}

const PAIRS: [(Way, Way); 4] = [
    (Way::Up, Way::Up),
    (Way::Up, Way::Down),
    (Way::Down, Way::Up),
    (Way::Down, Way::Down),
];

pub(super) fn fairness(bench: &mut Bench, ours: &Ours, peer: &Peer) -> Result<()> {
    let mut large = random::<u8>(GIB, 22);
    let ours = small_beside_large(ours, &mut large)?;
    let peer = small_beside_large(peer, &mut large)?;
    let rows = |suffix: &str, summary: fn(Vec<f64>) -> f64| {
        let row = |(index, (small, large)): (usize, &(Way, Way))| {
            let name = format!("{small:?}_by_{large:?}{suffix}").to_lowercase();
            let row = Row::new(name, Unit::Microseconds(1), summary(ours[index].clone()));
            row.peer(summary(peer[index].clone())).at_most(1000.0)
        };
        PAIRS.iter().enumerate().map(row).collect::<Vec<_>>()
    };
    bench.report_worst("fairness", [rows("_p99", p99), rows("", median)].concat());
    Ok(())
}

/// For each of [`PAIRS`], the times of 512 KiB copies while another thread makes large ones.
fn small_beside_large<L: Library>(library: &L, large: &mut [u8]) -> Result<Vec<Vec<f64>>> {
    let data = random::<u8>(512 * KIB, 23);
    let mut small = data.clone();
    let mut large_target = Target::new(library, large)?;
    let mut small_target = Target::new(library, &small)?;
    let times = PAIRS.iter().map(|&(small_way, large_way)| {
        small_target.copy(small_way, &mut small)?;
        let busy = || large_target.copy(large_way, large);
        beside(Duration::from_millis(350), busy, || {
            small_target.copy(small_way, &mut small)
        })
    });
    let times = times.collect();
    small_target.check(&data)?;
    times
}

/// Hands out each part of a block in turn. The block is far larger than the processor's cache, so
/// a part has left the cache before its next turn.
struct ColdMemory {
    block: Vec<u8>,
    used: usize,
}

impl ColdMemory {
    fn next(&mut self, bytes: usize) -> &mut [u8] {
        if self.used + bytes > self.block.len() {
            self.used = 0;
        }
        self.used += bytes;
        &mut self.block[self.used - bytes..self.used]
    }
}

pub(super) fn mid_size(bench: &mut Bench, ours: &Ours, peer: &Peer) -> Result<()> {
    let cold = RefCell::new(ColdMemory {
        block: random(2 * GIB, 24),
        used: 0,
    });
    let mut rows = Vec::new();
    for kibibytes in [1024, 1500, 2048, 3000, 4096, 7000, 16_384, 40_000, 65_536] {
        let bytes = kibibytes * KIB;
        let copies = (16 * MIB).div_ceil(bytes);
        let data = random::<u8>(bytes, 25);
        let mut our_target = Target::new(ours, &data)?;
        let mut peer_target = Target::new(peer, &data)?;
        our_target.check(&data)?;
        for way in [Way::Up, Way::Down] {
            let [our_time, peer_time] = interleave(
                7,
                [
                    &mut || {
                        timed_loop(copies, || {
                            our_target.copy(way, cold.borrow_mut().next(bytes))
                        })
                    },
                    &mut || {
                        timed_loop(copies, || {
                            peer_target.copy(way, cold.borrow_mut().next(bytes))
                        })
                    },
                ],
            )?;
            let name = format!("{way:?}_{bytes}").to_lowercase();
            rows.push(
                Row::new(name, Unit::Microseconds(copies), our_time)
                    .peer(peer_time)
                    .beats_peer(1.1),
            );
        }
    }
    bench.report_worst("mid_size", rows);
    Ok(())
}
