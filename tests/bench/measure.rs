//! Timing.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Does one round of work, and gives the seconds that count.
pub(crate) type Contestant<'a> = &'a mut dyn FnMut() -> Result<f64>;

/// The seconds that `work` takes. Its result is dropped after the clock has stopped.
pub(crate) fn timed<R>(work: impl FnOnce() -> Result<R>) -> Result<f64> {
    let start = Instant::now();
    let result = work()?;
    let seconds = start.elapsed().as_secs_f64();
    drop(std::hint::black_box(result));
    Ok(seconds)
}

/// As [`timed`], for `count` runs of `work` together.
pub(crate) fn timed_loop(count: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    timed(|| (0..count).try_for_each(|_| work()))
}

/// The median of each contestant over `rounds`, after one round of warming up. They take turns,
/// because the machine's speed drifts.
pub(crate) fn interleave<const N: usize>(
    rounds: usize,
    mut contestants: [Contestant<'_>; N],
) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..=rounds {
        for (contestant, samples) in contestants.iter_mut().zip(&mut samples) {
            let seconds = contestant()?;
            samples.extend((round != 0).then_some(seconds));
        }
    }
    Ok(samples.map(median))
}

pub(crate) fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub(crate) fn p99(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() * 99 / 100]
}

/// Times `probe` about every millisecond, while another thread repeats `busy` for `duration`.
pub(crate) fn beside(
    duration: Duration,
    mut busy: impl FnMut() -> Result<()> + Send,
    mut probe: impl FnMut() -> Result<()>,
) -> Result<Vec<f64>> {
    let start = Instant::now();
    thread::scope(|scope| {
        let other = scope.spawn(move || {
            while start.elapsed() < duration {
                busy()?;
            }
            anyhow::Ok(())
        });
        let mut samples = Vec::new();
        while samples.is_empty() || !other.is_finished() {
            thread::sleep(Duration::from_millis(1));
            samples.push(timed(&mut probe)?);
        }
        other.join().expect("no panic").map(|()| samples)
    })
}

/// The CPU seconds that all threads of the process spend during `work`. NaN where unknown.
pub(crate) fn cpu_seconds(work: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let before = cpu_clock();
    work()?;
    Ok(cpu_clock() - before)
}

#[cfg(unix)]
fn cpu_clock() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

#[cfg(not(unix))]
fn cpu_clock() -> f64 {
    f64::NAN
}
