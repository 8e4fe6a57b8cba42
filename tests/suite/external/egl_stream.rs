//! Frames from a producer to a consumer, through an EGL stream.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use cuda_driver::array::Format;
use cuda_driver::graphics::egl::{ColorFormat, Consumer, FrameFormat, FrameStorage, Producer};
use cuda_driver::region::Region;
use cuda_driver::{Error, Stream};
use cuda_tests::*;

use super::egl::Egl;

const SIZE: [usize; 2] = [96, 40];
const RGBA: FrameFormat = FrameFormat::new(SIZE, ColorFormat::ABGR, Format::U8X4);
const NV12: FrameFormat = FrameFormat::new(SIZE, ColorFormat::YUV420_SEMIPLANAR, Format::U8);
const I420: FrameFormat = FrameFormat::new(SIZE, ColorFormat::YUV420_PLANAR, Format::U8);
const SECOND: Option<Duration> = Some(Duration::from_secs(1));

fn egl_stream() -> Result<*mut c_void> {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    match on_gpu() {
        true => Egl::get()?.stream(),
        false => Ok(ptr::without_provenance_mut(
            NEXT.fetch_add(1, Ordering::Relaxed),
        )),
    }
}

fn connect(stream: &Stream, format: FrameFormat, frames: usize) -> Result<(Consumer, Producer)> {
    let (context, egl_stream) = (stream.context(), egl_stream()?);
    // SAFETY: the EGL stream is never destroyed, and frames are used only while both ends live.
    unsafe {
        let consumer = Consumer::connect(context, egl_stream)?;
        Ok((
            consumer,
            Producer::connect(context, egl_stream, format, frames)?,
        ))
    }
}

/// Sends more frames than the producer has. The planes after the first have texels of type `C`.
fn frames_arrive<L, C>(format: FrameFormat, planes: usize) -> Outcome
where
    L: cuda_driver::Pod + std::fmt::Debug,
    C: cuda_driver::Pod + std::fmt::Debug,
{
    let (sender, painter, receiver) = (stream()?, stream()?, stream()?);
    let (mut consumer, mut producer) = connect(&sender, format, 2)?;
    let color = match format.color {
        ColorFormat::YUV420_SEMIPLANAR => ColorFormat::YVU420_SEMIPLANAR,
        other => other,
    };
    for round in 0..5 {
        let first = random::<L>(96 * 40, round);
        let chroma = |plane: usize| random::<C>(48 * 20, 10 * round + plane as u64);
        let on_device = painter.alloc_from_host(&first)?;
        producer.present(&sender, |frame| {
            for plane in 1..planes {
                sender.copy_region(
                    frame.region_mut(plane)?,
                    Region::from_slice(&chroma(plane), [48, 20])?,
                )?;
            }
            painter.copy_region(frame.region_mut(0)?, on_device.region(SIZE)?)
        })?;
        consumer.with_frame(&receiver, SECOND, |frame| {
            let seen = frame.format();
            assert_eq!(
                ([seen.width, seen.height], seen.color, frame.plane_count()),
                (SIZE, color, planes)
            );
            assert_same(&receiver.region_to_vec(frame.region(0)?)?, &first);
            for plane in 1..planes {
                assert_same(
                    &receiver.region_to_vec(frame.region(plane)?)?,
                    &chroma(plane),
                );
            }
            anyhow::Ok(())
        })??;
    }
    Ok(())
}

fn packed_frames_arrive_as_arrays() -> Outcome {
    frames_arrive::<u32, u8>(RGBA, 1)
}

fn packed_frames_arrive_pitched() -> Outcome {
    frames_arrive::<u32, u8>(RGBA.with_storage(FrameStorage::Pitched), 1)
}

fn frames_of_two_planes_arrive_as_arrays() -> Outcome {
    frames_arrive::<u8, u16>(NV12, 2)
}

fn frames_of_two_planes_arrive_pitched() -> Outcome {
    frames_arrive::<u8, u16>(NV12.with_storage(FrameStorage::Pitched), 2)
}

fn frames_of_three_planes_arrive_pitched() -> Outcome {
    frames_arrive::<u8, u8>(I420.with_storage(FrameStorage::Pitched), 3)
}

fn both_ends_time_out_and_go_on() -> Outcome {
    let stream = stream()?;
    let (mut consumer, mut producer) = connect(&stream, RGBA, 1)?;
    let failure = producer.present(&stream, |frame| frame.region::<u32>(1).map(drop));
    assert_err!(failure, Error::OutOfBounds { len: 1, .. });
    let moment = Some(Duration::from_millis(5));
    assert_err!(
        consumer.with_frame(&stream, moment, |_| ()),
        Error::TimedOut
    );

    producer.present(&stream, |_| Ok(()))?;
    assert_err!(producer.present(&stream, |_| Ok(())), Error::TimedOut);
    let escaped = consumer.with_frame(&stream, SECOND, |frame| frame.array(0))??;
    assert_err!(
        stream.region_to_vec(escaped.region::<u32>()?),
        Error::InvalidArgument { .. }
    );
    Ok(producer.present(&stream, |_| Ok(()))?)
}

fn a_pitched_plane_is_bytes_and_no_array() -> Outcome {
    let stream = stream()?;
    let (_consumer, mut producer) = connect(&stream, I420.with_storage(FrameStorage::Pitched), 1)?;
    Ok(producer.present(&stream, |frame| {
        assert_err!(frame.array(0), Error::InvalidArgument { .. });
        assert_err!(frame.region::<u16>(1), Error::TypeMismatch { .. });
        assert_eq!(frame.as_bytes(0)?.1, 512);
        let (bytes, pitch) = frame.as_bytes_mut(2)?;
        assert_eq!((bytes.len(), pitch), (19 * 256 + 48, 256));
        stream.fill(bytes, 8)?;
        assert_eq!(stream.region_to_vec(frame.region::<u8>(2)?)?, [8; 48 * 20]);
        Ok(())
    })?)
}

fn impossible_frames_are_refused() -> Outcome {
    let context = context()?;
    let refused = [
        (RGBA, 0),
        (FrameFormat::new([0, 4], RGBA.color, RGBA.texel), 1),
        (FrameFormat::new([usize::MAX, 4], RGBA.color, RGBA.texel), 1),
        (FrameFormat::new([5, 4], NV12.color, NV12.texel), 1),
        (FrameFormat::new(SIZE, NV12.color, Format::U8X2), 1),
        (FrameFormat::new(SIZE, NV12.color, Format::NV12), 1),
    ];
    for (format, frames) in refused {
        // SAFETY: the emulator takes any handle.
        let producer = unsafe { Producer::connect(&context, egl_stream()?, format, frames) };
        assert_err!(producer, Error::InvalidArgument { .. });
    }
    Ok(())
}

fn a_producer_holds_off_a_reset() -> Outcome {
    let stream = stream()?;
    let (consumer, producer) = connect(&stream, RGBA, 1)?;
    drop(consumer);
    assert_err!(stream.device().reset(), Error::Busy { .. });
    drop(producer);
    Ok(stream.device().reset()?)
}

tests![
    emulated a_producer_holds_off_a_reset,
    packed_frames_arrive_as_arrays,
    packed_frames_arrive_pitched,
    frames_of_two_planes_arrive_as_arrays,
    frames_of_two_planes_arrive_pitched,
    frames_of_three_planes_arrive_pitched,
    both_ends_time_out_and_go_on,
    a_pitched_plane_is_bytes_and_no_array,
    emulated impossible_frames_are_refused,
];
