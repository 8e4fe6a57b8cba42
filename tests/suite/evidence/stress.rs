//! The whole card, many threads, and long copies. `CUDA_TEST_SECONDS` lengthens the soak.

use std::thread;
use std::time::{Duration, Instant};

use cuda_driver::Error;
use cuda_tensor::{Tensor, memory_status, trim, with_stream};
use cuda_tests::*;
use fastrand::Rng;

use super::setting;

const MIB: usize = 1 << 20;

fn a_card_full_of_small_blocks_gives_one_huge_block() -> Outcome {
    require_cache()?;
    if !on_gpu() {
        emulator().set_device_memory(256 * MIB);
    }
    let (free, mut blocks) = (memory_status()?.free, Vec::new());
    let full = loop {
        match Tensor::<u8>::empty([MIB + blocks.len() % 3 * MIB / 2]) {
            Ok(block) => blocks.push(block),
            Err(error) => break error,
        }
    };
    assert!(matches!(full, Error::OutOfMemory { .. }), "{full}");
    // Without a pool the driver rounds each block up to whole MiB, which loses a tenth.
    let tenths = if cuda_tests::require_pools().is_ok() {
        9
    } else {
        8
    };
    assert!(memory_status()?.allocated > free / 10 * tenths);
    drop(blocks);
    let huge = Tensor::full([free / 100 * 98], 7u8)?;
    let tail = huge.storage().slice(huge.len() - 3..)?;
    assert_eq!(huge.stream()?.to_vec(&tail)?, [7; 3]);
    Ok(())
}

fn resident_bytes() -> anyhow::Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .unwrap_or_default();
    Ok(line.trim().trim_end_matches(" kB").parse::<usize>()? << 10)
}

/// A thread's data, and the room that it comes back into.
type Vectors = [Vec<u32>; 2];

/// Each thread has a new stream and allocates, fills, transposes and copies both ways.
fn work_on_threads(vectors: &mut [Vectors], duration: Duration, seed: u64) -> Outcome {
    let end = Instant::now() + duration;
    let work = |[data, out]: &mut Vectors, seed| -> Outcome {
        let mut rng = Rng::with_seed(seed);
        with_stream(&stream()?, || {
            while Instant::now() < end {
                let side = 1 + rng.usize(..1700) / (1 << rng.usize(..8));
                let (data, out) = (&data[..side * side], &mut out[..side * side]);
                let tensor = Tensor::from_host(data, [side, side])?;
                let mut turned = Tensor::full([side, side], 1)?;
                turned.copy_from(&*tensor.transpose(0, 1)?)?;
                turned.transpose(0, 1)?.copy_to_host(out)?;
                assert_same(out, data);
            }
            Ok(())
        })
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (seed * 16..)
            .zip(vectors)
            .map(|(seed, own)| scope.spawn(move || work(own, seed)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

fn sixteen_threads_leave_host_and_device_memory_flat() -> Outcome {
    require_gpu("the emulator keeps device memory on the host")?;
    require_no_sanitizer("measures the process's memory")?;
    if !cfg!(target_os = "linux") {
        skip!("reads the resident memory from /proc");
    }
    let phase = Duration::from_secs(setting("CUDA_TEST_SECONDS", 2)?) / 4;
    // Made once: the C library would keep those of each phase, and they would count as growth.
    let pair = |index| [index, index + 16].map(|seed| random(3 * MIB, seed));
    let mut vectors: Vec<Vectors> = (0..16).map(pair).collect();
    let mut after_phase = Vec::new();
    for seed in 0..4 {
        work_on_threads(&mut vectors, phase, seed)?;
        trim()?;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: only gives the C library's free memory back, so that it does not count.
        unsafe {
            libc::malloc_trim(0)
        };
        after_phase.push((resident_bytes()?, memory_status()?));
    }
    let ((first_host, first_device), (last_host, last_device)) = (after_phase[1], after_phase[3]);
    assert!(last_host <= first_host + 64 * MIB, "{after_phase:?}");
    assert!(
        last_device.allocated == 0 && last_device.used <= first_device.used + 8 * MIB,
        "{after_phase:?}"
    );
    Ok(())
}

tests![
    isolated a_card_full_of_small_blocks_gives_one_huge_block,
    isolated sixteen_threads_leave_host_and_device_memory_flat,
];
