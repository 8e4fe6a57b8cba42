//! Streams 4K camera frames through a kernel on the GPU and back, in a ring of pinned buffers.
//!
//! One stream uploads, one runs the kernel and one downloads, so all three are busy at once.
//! Nothing is allocated per frame, and no event is written by hand: the buffers order the work.
//!
//! `cargo run --release --example pipeline [FRAMES]`

use std::error::Error;
use std::time::Instant;

use cuda_driver::{Device, DeviceBuffer, LaunchConfig, Module, PinnedBuffer, Stream};

const WIDTH: usize = 3840;
const HEIGHT: usize = 2160;
/// One slot goes up, one is in the kernel, one comes down, and the host works on the fourth.
const SLOTS: usize = 4;

/// RGBA, a byte each.
type Pixel = u32;
/// The bits that the kernel inverts: all but alpha.
const COLORS: Pixel = 0x00ff_ffff;

struct Slot {
    captured: PinnedBuffer<Pixel>,
    on_device: DeviceBuffer<Pixel>,
    processed: PinnedBuffer<Pixel>,
}

/// Stands in for a camera, whose own DMA would write the frame: it stamps the number on each row.
fn capture(frame: usize, pixels: &mut [Pixel]) {
    for row in pixels.chunks_exact_mut(WIDTH) {
        row[0] = frame as Pixel;
    }
}

/// Stands in for an encoder or a display: it checks that the kernel has inverted those stamps.
fn consume(frame: usize, pixels: &[Pixel]) -> Result<(), String> {
    let mut rows = pixels.chunks_exact(WIDTH);
    match rows.position(|row| row[0] != frame as Pixel ^ COLORS) {
        Some(row) => Err(format!("row {row} of frame {frame} is wrong")),
        None => Ok(()),
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let frames: usize = match std::env::args().nth(1) {
        Some(count) => count
            .parse()
            .map_err(|_| format!("`{count}` is not a number of frames"))?,
        None => 240,
    };
    let context = Device::new(0)?.primary_context()?;
    let invert =
        Module::from_ptx(&context, include_str!("pipeline.ptx"))?.function("pipeline_invert")?;
    let up = Stream::new(&context)?;
    let compute = Stream::new(&context)?;
    let down = Stream::new(&context)?;
    let mut ring = Vec::new();
    for _ in 0..SLOTS {
        ring.push(Slot {
            captured: context.alloc_pinned(WIDTH * HEIGHT)?,
            on_device: up.alloc(WIDTH * HEIGHT)?,
            processed: context.alloc_pinned(WIDTH * HEIGHT)?,
        });
    }

    let start = Instant::now();
    for frame in 0..frames.saturating_add(SLOTS) {
        let slot = &mut ring[frame % SLOTS];
        if let Some(finished) = frame.checked_sub(SLOTS) {
            // Waits for this slot's download alone, while the other slots' copies go on.
            consume(finished, &slot.processed.read()?)?;
        }
        if frame < frames {
            capture(frame, &mut slot.captured.write()?);
            up.copy(&mut slot.on_device, &slot.captured)?;
            let pixels = slot.on_device.len();
            let config = LaunchConfig::for_elements(pixels);
            // SAFETY: the kernel reads and writes `pixels` elements of its buffer.
            unsafe { compute.launch(&invert, config, (&mut slot.on_device, pixels)) }?;
            down.copy(&mut slot.processed, &slot.on_device)?;
        }
    }

    let rate = frames as f64 / start.elapsed().as_secs_f64();
    let gigabytes = rate * ring[0].on_device.bytes() as f64 / 1e9;
    println!(
        "{frames} frames of {WIDTH}x{HEIGHT}: {rate:.0} frames/s, {gigabytes:.1} GB/s each way"
    );
    Ok(())
}

fn main() -> std::process::ExitCode {
    match run() {
        Ok(()) => std::process::ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("pipeline: {error}");
            std::process::ExitCode::FAILURE
        }
    }
}
