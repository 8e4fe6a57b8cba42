//! How many PTX instructions of threads the emulator executes in a second. Needs no GPU.

use anyhow::{Result, ensure};
use cuda_driver::{LaunchConfig, Module};

const RUNS: usize = 5;

/// A kernel, the side of its matrix, and the element at a row and a column of its result.
type Job = (&'static str, usize, fn(&[f32], usize, usize, usize) -> f32);

const JOBS: [Job; 4] = [
    ("elementwise", 1024, |x, n, row, column| {
        2.0 * x[row * n + column] + 1.0
    }),
    ("transpose", 512, |x, n, row, column| x[column * n + row]),
    ("softmax", 512, |x, n, row, column| {
        let group = &x[row * n + column / 256 * 256..][..256];
        x[row * n + column].exp() / group.iter().map(|value| value.exp()).sum::<f32>()
    }),
    ("product", 256, |x, n, row, column| {
        (0..n).map(|k| x[row * n + k] * x[k * n + column]).sum()
    }),
];

/// The emulator runs kernels on the thread that waits for them, so other load does not count.
fn processor_seconds() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn main() -> Result<()> {
    let emulator = cuda_emulator::install()?;
    let stream = cuda_tests::stream()?;
    let module = Module::from_ptx(stream.context(), include_str!("kernels.ptx"))?;
    println!("Millions a second, the best of {RUNS} runs. The targets are 200 and 50.");
    println!(
        "{:<12} {:>14} {:>14}",
        "kernel", "no race checks", "all checks"
    );
    for (name, side, expected) in JOBS {
        let kernel = module.function(name)?;
        let values = Vec::from_iter((0..side * side).map(|_| fastrand::f32()));
        let source = stream.alloc_from_host(&values)?;
        let mut target = stream.alloc_zeroed::<f32>(values.len())?;
        let config = LaunchConfig::for_elements_in_blocks(values.len(), 256);
        let mut rates = [0f64; 2];
        for run in 0..2 * RUNS {
            stream.synchronize()?;
            emulator.set_race_checks(run % 2 == 1);
            let before = emulator.executed_instructions();
            let start = processor_seconds();
            // SAFETY: both buffers are square matrices of this side.
            unsafe { stream.launch(&kernel, config, (&mut target, &source, side as i32)) }?;
            stream.synchronize()?;
            let millions = (emulator.executed_instructions() - before) as f64 / 1e6;
            rates[run % 2] = rates[run % 2].max(millions / (processor_seconds() - start));
        }
        for (index, found) in stream.to_vec(&target)?.iter().enumerate().step_by(97) {
            let wanted = expected(&values, side, index / side, index % side);
            ensure!((found - wanted).abs() <= 1e-4 * wanted, "{name} is wrong");
        }
        ensure!(emulator.take_violations().is_empty(), "{name} is accused");
        println!("{name:<12} {:>14.0} {:>14.0}", rates[0], rates[1]);
    }
    Ok(())
}
