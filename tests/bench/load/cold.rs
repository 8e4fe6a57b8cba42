//! A load from the disk, past the page cache.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuda_tensor::safetensors::{Checkpoint, LoadPlan};

use super::checkpoint::Written;
use super::engine::check;
use super::python::Python;
use crate::measure::{cpu_seconds, median, timed};
use crate::{Bench, Row, Unit};

const MOST_ROUNDS: usize = 3;
/// No round starts after this long. On a slow disk the first is long enough to be steady.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const PEER: &str = "fastsafetensors_direct";

pub(super) fn run(bench: &mut Bench, model: &Written, python: Option<&mut Python>) -> Result<()> {
    let path = model.path();
    let file = match open_uncached(path) {
        Ok(file) => file,
        Err(reason) => {
            bench.skip("load_cold", reason);
            return Ok(());
        }
    };
    let mut python = python.filter(|python| python.has(PEER));
    if python.is_none() {
        bench.skip("load_cold's peer", "it needs Python's fastsafetensors");
    }
    let [mut ours, mut our_cpu, mut disk, mut peer, mut peer_cpu] = [const { Vec::new() }; 5];
    let start = Instant::now();
    for _ in (0..MOST_ROUNDS).take_while(|_| start.elapsed() < TIME_LIMIT) {
        open_uncached(path)?;
        disk.push(timed(|| read_to_host(&file, model.bytes()))?);

        open_uncached(path)?;
        let mut tensors = Default::default();
        our_cpu.push(cpu_seconds(|| {
            ours.push(timed(|| {
                let checkpoint = Checkpoint::open(path)?;
                let mut plan = LoadPlan::new();
                plan.bypass_page_cache(true);
                for name in checkpoint.names() {
                    plan.add(checkpoint.part(name)?)?;
                }
                tensors = plan.run()?;
                Ok(cuda_tensor::synchronize()?)
            })?);
            Ok(0.0)
        })?);
        check(model, &tensors, |_, stored| stored.into())?;

        if let Some(python) = &mut python {
            open_uncached(path)?;
            let load = python.load(PEER, path)?;
            peer.push(load.seconds);
            peer_cpu.push(load.cpu_seconds);
        }
    }
    let of_peer = |samples| python.as_ref().map(|_| median(samples));
    let row = Row::new("load_cold", Unit::Rate(model.bytes()), median(ours)).peer(of_peer(peer));
    // A disk's rate varies by a few percent from one read to the next.
    bench.report(row.ceiling(median(disk)).reaches(0.95));
    let row = Row::new("load_cold/cpu", Unit::Less("s"), median(our_cpu));
    bench.report(row.peer(of_peer(peer_cpu)).at_most(2.0));
    Ok(())
}

/// Takes the file out of the page cache, and opens it for reads that go past that.
#[cfg(target_os = "linux")]
fn open_uncached(path: &Path) -> io::Result<File> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    let file = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECT)
        .open(path)?;
    file.sync_all()?;
    // SAFETY: the descriptor is open, and the call takes no pointer.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) } {
        0 => Ok(file),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// The disk's rate: many large reads at once, whose data goes nowhere.
#[cfg(target_os = "linux")]
fn read_to_host(file: &File, bytes: usize) -> Result<()> {
    use std::os::unix::fs::FileExt;
    const THREADS: usize = 16;
    const READ_BYTES: usize = 4 << 20;
    const PAGE: usize = 4096;

    let read_share = |thread: usize| {
        let mut memory = vec![0u8; READ_BYTES + PAGE];
        let start = memory.as_ptr().align_offset(PAGE);
        let aligned = &mut memory[start..start + READ_BYTES];
        let mut offsets = (thread * READ_BYTES..bytes).step_by(THREADS * READ_BYTES);
        offsets.try_for_each(|offset| file.read_at(aligned, offset as u64).map(drop))
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|n| scope.spawn(move || read_share(n))));
        threads
            .into_iter()
            .try_for_each(|thread| Ok(thread.join().expect("no panic")?))
    })
}

#[cfg(not(target_os = "linux"))]
fn open_uncached(_: &Path) -> io::Result<File> {
    Err(io::Error::other("it needs Linux"))
}

#[cfg(not(target_os = "linux"))]
fn read_to_host(_: &File, _: usize) -> Result<()> {
    unreachable!("the file cannot be opened")
}
