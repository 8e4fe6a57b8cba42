//! Launches: one kernel again and again, and a decode loop with a temporary for each kernel.

mod rivals;

use anyhow::{Result, ensure};
use cuda_driver::{DeviceBuffer, Function, LaunchConfig, Stream};
use cuda_tests::kernels::Kernels;

use crate::measure::{interleave, timed, timed_loop};
use crate::{Bench, Row, Unit};
use rivals::{Bare, Peer};

const LEN: usize = 1024;
const LAUNCHES: usize = 1000;
const LAYERS: usize = 200;
const ROUNDS: usize = 41;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    if bench.wants("launch") {
        launch(bench)?;
    }
    if bench.wants("decode") {
        decode(bench)?;
    }
    Ok(())
}

/// Small whole numbers, whose sums are exact in any order.
fn vectors(count: usize) -> Vec<Vec<f32>> {
    let vector = |seed| {
        cuda_tests::random::<u8>(LEN, seed)
            .into_iter()
            .map(f32::from)
            .collect()
    };
    (0..count as u64).map(vector).collect()
}

fn ensure_sum(who: &str, found: &[f32], terms: &[Vec<f32>]) -> Result<()> {
    let sum = |index| terms.iter().map(|term| term[index]).sum::<f32>();
    ensure!(
        found.iter().copied().eq((0..LEN).map(sum)),
        "{who} computed a wrong sum"
    );
    Ok(())
}

/// A created stream, the kernel, and the inputs on the device.
struct Ours {
    stream: Stream,
    add: Function,
    terms: Vec<DeviceBuffer<f32>>,
}

impl Ours {
    fn new(terms: &[Vec<f32>]) -> Result<Self> {
        let stream = cuda_tests::stream()?;
        let upload = |term: &Vec<f32>| stream.alloc_from_host(term);
        Ok(Self {
            add: Kernels::load(stream.context())?.add,
            terms: terms.iter().map(upload).collect::<Result<_, _>>()?,
            stream,
        })
    }

    fn add(
        &self,
        sum: &mut DeviceBuffer<f32>,
        a: &DeviceBuffer<f32>,
        b: &DeviceBuffer<f32>,
    ) -> Result<()> {
        let config = LaunchConfig::for_elements(LEN);
        // SAFETY: each buffer has `LEN` elements.
        Ok(unsafe { self.stream.launch(&self.add, config, (sum, a, b, LEN)) }?)
    }

    fn launches(&self, sum: &mut DeviceBuffer<f32>) -> Result<()> {
        (0..LAUNCHES).try_for_each(|_| self.add(sum, &self.terms[0], &self.terms[1]))?;
        Ok(self.stream.synchronize()?)
    }

    /// An empty grid takes the whole way of a launch, but for `cuLaunchKernel`.
    fn checks(&self, sum: &mut DeviceBuffer<f32>) -> Result<()> {
        let (config, terms) = (LaunchConfig::for_elements(0), &self.terms);
        // SAFETY: no thread runs.
        Ok(unsafe {
            self.stream
                .launch(&self.add, config, (sum, &terms[0], &terms[1], LEN))
        }?)
    }

    fn decode(&self) -> Result<DeviceBuffer<f32>> {
        let mut state = self.stream.alloc(LEN)?;
        self.add(&mut state, &self.terms[0], &self.terms[1])?;
        for weights in &self.terms[2..] {
            let mut next = self.stream.alloc(LEN)?;
            self.add(&mut next, &state, weights)?;
            state = next;
        }
        self.stream.synchronize()?;
        Ok(state)
    }
}

fn launch(bench: &mut Bench) -> Result<()> {
    let terms = vectors(2);
    let (ours, peer, bare) = (
        Ours::new(&terms)?,
        Peer::new(&terms, true)?,
        Bare::new(&terms)?,
    );
    let (mut our_sum, mut peer_sum) = (ours.stream.alloc(LEN)?, peer.alloc()?);
    let [our_time, peer_time, bare_time] = interleave(
        ROUNDS,
        [
            &mut || timed(|| ours.launches(&mut our_sum)),
            &mut || timed(|| peer.launches(&mut peer_sum)),
            &mut || timed(|| bare.launches()),
        ],
    )?;
    ensure_sum("ours", &ours.stream.to_vec(&our_sum)?, &terms)?;
    ensure_sum("cudarc", &peer.to_vec(&peer_sum)?, &terms)?;
    ensure_sum("the raw calls", &bare.result()?, &terms)?;
    let row = Row::new("launch", Unit::Microseconds(LAUNCHES), our_time);
    bench.report(
        row.peer(peer_time)
            .beats_peer(1.4)
            .ceiling(bare_time)
            .reaches(1.0 / 1.05),
    );
    let mut checks = || timed_loop(LAUNCHES, || ours.checks(&mut our_sum));
    let [checks_time] = interleave(ROUNDS, [&mut checks])?;
    bench.report(Row::new(
        "launch/without_the_driver",
        Unit::Nanoseconds(LAUNCHES),
        checks_time,
    ));
    Ok(())
}

fn decode(bench: &mut Bench) -> Result<()> {
    let terms = vectors(LAYERS + 1);
    let (ours, bare) = (Ours::new(&terms)?, Bare::new(&terms)?);
    let (peer, untracked) = (Peer::new(&terms, true)?, Peer::new(&terms, false)?);
    let [our_time, peer_time, untracked_time, bare_time] = interleave(
        ROUNDS,
        [
            &mut || timed(|| ours.decode()),
            &mut || timed(|| peer.decode()),
            &mut || timed(|| untracked.decode()),
            &mut || timed(|| bare.decode()),
        ],
    )?;
    ensure_sum("ours", &ours.stream.to_vec(&ours.decode()?)?, &terms)?;
    for peer in [&peer, &untracked] {
        ensure_sum("cudarc", &peer.to_vec(&peer.decode()?)?, &terms)?;
    }
    ensure_sum("the raw calls", &bare.result()?, &terms)?;
    let row = |job| Row::new(job, Unit::Microseconds(1), our_time);
    bench.report(
        row("decode")
            .peer(peer_time)
            .beats_peer(1.6)
            .ceiling(bare_time),
    );
    bench.report(
        row("decode/untracked_peer")
            .peer(untracked_time)
            .beats_peer(1.0),
    );
    Ok(())
}
