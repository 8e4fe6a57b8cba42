//! Uploads and downloads of every size, each until it is complete. The job's row is the worst.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use cuda_tensor::Tensor;
use cuda_tests::{assert_same, random};
use serde_json::Value;

use super::Rivals;
use crate::measure::{interleave, timed_loop};
use crate::{Bench, Row, Unit};

/// A direction and size, and the seconds of one copy: ours and the peer's.
type Point = (String, f64, f64);

fn report(bench: &mut Bench, job: &str, points: Vec<Point>) -> Result<()> {
    ensure!(!points.is_empty(), "no points");
    let row = |(name, ours, peer): Point| {
        Row::new(name, Unit::Microseconds(1), ours)
            .peer(peer)
            .beats_peer(0.95)
    };
    bench.report_worst(job, points.into_iter().map(row).collect());
    Ok(())
}

pub(super) fn on_all_cores(bench: &mut Bench, rivals: &Rivals) -> Result<()> {
    let data = random::<u8>(4 << 30, 7);
    let mut out = vec![1; data.len()];
    let mut points = Vec::new();
    // Every doubling where the engine changes its path, and every second one elsewhere.
    let bits = (2..=32).filter(|bit| bit % 2 == 0 || (13..24).contains(bit));
    let mut sizes: Vec<usize> = bits.map(|bit| 1 << bit).collect();
    // The longest uploads that are staged through the cache are the weakest.
    sizes.push(24 << 10);
    sizes.sort_unstable();
    for bytes in sizes {
        points.extend(both_ways(rivals, &data[..bytes], &mut out[..bytes])?);
    }
    report(bench, "sweep", points)
}

fn both_ways(rivals: &Rivals, data: &[u8], out: &mut [u8]) -> Result<[Point; 2]> {
    let (bytes, stream) = (data.len(), &rivals.peer);
    let copies = ((8 << 20) / bytes).clamp(1, 100);
    let rounds = ((2 << 30) / bytes).clamp(1, 15);
    let (mut tensor, mut slice) = (
        Tensor::<u8>::zeros([bytes])?,
        stream.alloc_zeros::<u8>(bytes)?,
    );
    let up = interleave(
        rounds,
        [
            &mut || {
                timed_loop(copies, || {
                    Ok(tensor
                        .copy_from_host(data)
                        .and(cuda_tensor::synchronize())?)
                })
            },
            &mut || {
                timed_loop(copies, || {
                    Ok(stream
                        .memcpy_htod(data, &mut slice)
                        .and(stream.synchronize())?)
                })
            },
        ],
    )?;
    let out = std::cell::RefCell::new(out);
    let down = interleave(
        rounds,
        [
            &mut || timed_loop(copies, || Ok(tensor.copy_to_host(&mut out.borrow_mut())?)),
            &mut || {
                timed_loop(copies, || {
                    Ok(stream
                        .memcpy_dtoh(&slice, &mut **out.borrow_mut())
                        .and(stream.synchronize())?)
                })
            },
        ],
    )?;
    let out = out.into_inner();
    assert_same(out, data);
    out.fill(1);
    tensor.copy_to_host(out)?;
    assert_same(out, data);
    let point = |way, [ours, peer]: [f64; 2]| {
        (
            format!("{way}_{bytes}"),
            ours / copies as f64,
            peer / copies as f64,
        )
    };
    Ok([point("up", up), point("down", down)])
}

/// In a process of its own, since the engine counts the cores once.
pub(super) fn on_two_cores(bench: &mut Bench, _: &Rivals) -> Result<()> {
    let Some(cores) = first_two_cores() else {
        bench.skip("sweep_2_cores", "needs Linux, and two cores");
        return Ok(());
    };
    let file = tempfile::NamedTempFile::new()?;
    let mut confined = Command::new("taskset");
    confined
        .args(["--cpu-list", &cores])
        .arg(std::env::current_exe()?)
        .args(["sweep", "--json"])
        .arg(file.path());
    let output = confined.output().context("cannot start taskset")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let rows: Vec<Value> = serde_json::from_reader(file)?;
    let points = rows.iter().filter_map(|row| {
        let name = row["job"].as_str()?.strip_prefix("sweep/")?.to_owned();
        Some((
            name,
            row["ours"].as_f64()? / 1e6,
            row["peer"].as_f64()? / 1e6,
        ))
    });
    report(bench, "sweep_2_cores", points.collect())
}

fn first_two_cores() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let list = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let mut cores = list.trim().split(',').flat_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().unwrap_or(1)..=last.parse().unwrap_or(0u32)
    });
    Some(format!("{},{}", cores.next()?, cores.next()?))
}
