//! How fast this machine moves data between a `Vec` and the GPU.

use std::io::Write;
use std::time::{Duration, Instant};

use cuda_tensor::{Tensor, synchronize};

use crate::Result;

const ELEMENTS: u32 = 64 << 20;
const ROUNDS: usize = 5;

pub(crate) fn measure(out: &mut impl Write) -> Result {
    let data: Vec<u32> = (0..ELEMENTS).map(|i| i.wrapping_mul(0x9e37_79b9)).collect();
    let mut back = vec![0; data.len()];
    let mut tensor = Tensor::from_host(&data, [data.len()])?;
    let mut copy = tensor.empty_like()?;
    let bytes = tensor.bytes() as u64;

    writeln!(
        out,
        "\nTransfer rates, median of {ROUNDS} copies of {} MiB:",
        bytes >> 20
    )?;
    let mut show = |name, time| writeln!(out, "  {name:<18}{}", rate(bytes, time));
    show("host to device", median(|| tensor.copy_from_host(&data))?)?;
    show("device to device", median(|| copy.copy_from(&tensor))?)?;
    show("device to host", median(|| copy.copy_to_host(&mut back))?)?;
    if back != data {
        return Err("the data changed on its way to the device and back".into());
    }
    Ok(())
}

fn median(mut copy: impl FnMut() -> cuda_tensor::Result<()>) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        copy()?;
        synchronize()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[ROUNDS / 2])
}

pub(crate) fn rate(bytes: u64, time: Duration) -> String {
    format!("{:.1} GB/s", bytes as f64 / time.as_nanos().max(1) as f64)
}
