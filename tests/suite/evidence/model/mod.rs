//! Random programs on several threads, streams and devices, compared with plain vectors.
//!
//! The threads share the streams, and take turns at each of a few [`World`]s of buffers and graphs.
//! `CUDA_TEST_OPERATIONS` and `CUDA_TEST_SEED` set the length and the seed.

mod buffer;
mod streams;
mod world;

use std::sync::Mutex;
use std::thread;

use anyhow::Context;
use cuda_driver::Device;
use cuda_tests::*;
use fastrand::Rng;

use super::setting;
use streams::Streams;
use world::World;

const THREADS: u64 = 4;
const TURN: u64 = 10;

fn random_programs_agree_with_the_host_model() -> Outcome {
    if !on_gpu() {
        emulator().set_device_count(2);
    }
    let (operations, seed) = (
        setting("CUDA_TEST_OPERATIONS", 20_000)?,
        setting("CUDA_TEST_SEED", 1)?,
    );
    let streams = Streams::new()?;
    let worlds = [(); 3].map(|()| Mutex::new(World::default()));
    let run = |thread: u64| -> Outcome {
        let mut rng = Rng::with_seed(seed * THREADS + thread);
        for _ in 0..operations.div_ceil(THREADS * TURN) {
            let mut world = worlds[rng.usize(..worlds.len())]
                .lock()
                .ok()
                .context("another thread failed")?;
            (0..TURN).try_for_each(|_| world.step(&streams, &mut rng))?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS)
            .map(|thread| scope.spawn(move || run(thread)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().ok().context("a thread panicked")?)
    })?;

    let mut forgotten = 0;
    for world in worlds {
        forgotten += world.into_inner().unwrap().finish(&streams)?;
    }
    drop(streams);
    for device in Device::all()? {
        device.primary_context()?.trim()?;
    }
    if !on_gpu() {
        let leaks = emulator().leaks();
        assert_eq!(
            leaks
                .iter()
                .filter(|leak| leak.what == "device memory")
                .count(),
            forgotten
        );
        Device::all()?.into_iter().try_for_each(Device::reset)?;
        assert_eq!(emulator().leaks(), []);
    }
    Ok(())
}

tests![isolated random_programs_agree_with_the_host_model];
