//! The ring of the `pipeline` example, against raw copies that run both ways and wait for nothing.

use anyhow::{Context, Result, ensure};
use cuda_driver::{DeviceBuffer, PinnedBuffer, Stream};
use cuda_tests::{assert_same, random};

use crate::measure::{interleave, timed};
use crate::{Bench, Row, Unit, raw};

const PIXELS: usize = 3840 * 2160;
const FRAME_BYTES: usize = PIXELS * size_of::<u32>();
const SLOTS: usize = 4;
const FRAMES: usize = 96;

struct Slot {
    captured: PinnedBuffer<u32>,
    on_device: DeviceBuffer<u32>,
    processed: PinnedBuffer<u32>,
}

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    let context = cuda_tests::context()?;
    let (up, down) = (Stream::new(&context)?, Stream::new(&context)?);
    let (mut ring, mut addresses) = (Vec::new(), Vec::new());
    for seed in 0..SLOTS as u64 {
        let slot = Slot {
            captured: context.alloc_pinned_from_host(&random(PIXELS, seed))?,
            on_device: up.alloc(PIXELS)?,
            processed: context.alloc_pinned(PIXELS)?,
        };
        let hosts = slot
            .captured
            .as_host_ptr()
            .zip(slot.processed.as_host_ptr());
        addresses.push((
            slot.on_device.as_raw(),
            hosts.context("pinned memory has a host pointer")?,
        ));
        ring.push(slot);
    }
    stream_frames(&mut ring, &up, &down)?;
    for slot in &ring {
        assert_same(&slot.processed.read()?, &slot.captured.read()?);
    }

    let raw_streams = [Stream::new(&context)?, Stream::new(&context)?];
    let [raw_up, raw_down] = raw_streams.each_ref().map(Stream::as_raw);
    // SAFETY: all buffers hold a frame, and our own work on them is over. The bytes that the two
    // streams race for are never looked at.
    let raw_copies = || unsafe {
        for frame in 0..FRAMES {
            let (device, (captured, _)) = addresses[frame % SLOTS];
            raw!(cu_memcpy_htod_async(
                device,
                captured.cast(),
                FRAME_BYTES,
                raw_up
            ))?;
            let (device, (_, processed)) = addresses[(frame + SLOTS - 1) % SLOTS];
            raw!(cu_memcpy_dtoh_async(
                processed.cast(),
                device,
                FRAME_BYTES,
                raw_down
            ))?;
        }
        raw!(cu_stream_synchronize(raw_up))?;
        raw!(cu_stream_synchronize(raw_down))
    };
    let [ours, raw] = interleave(
        5,
        [
            &mut || timed(|| stream_frames(&mut ring, &up, &down)),
            &mut || timed(raw_copies),
        ],
    )?;
    let both_ways = Unit::Rate(2 * FRAMES * FRAME_BYTES);
    bench.report(
        Row::new("pipeline", both_ways, ours)
            .ceiling(raw)
            .reaches(0.9),
    );
    Ok(())
}

/// Stamps each frame's first and last pixel, and checks them when the frame is back.
fn stream_frames(ring: &mut [Slot], up: &Stream, down: &Stream) -> Result<()> {
    for frame in 0..FRAMES + SLOTS {
        let slot = &mut ring[frame % SLOTS];
        if let Some(finished) = frame.checked_sub(SLOTS) {
            let pixels = slot.processed.read()?;
            let stamps = [pixels[0], pixels[PIXELS - 1]];
            ensure!(
                stamps == [finished as u32; 2],
                "frame {finished} came back as {stamps:?}"
            );
        }
        if frame < FRAMES {
            let mut pixels = slot.captured.write()?;
            (pixels[0], pixels[PIXELS - 1]) = (frame as u32, frame as u32);
            drop(pixels);
            up.copy(&mut slot.on_device, &slot.captured)?;
            down.copy(&mut slot.processed, &slot.on_device)?;
        }
    }
    Ok(())
}
