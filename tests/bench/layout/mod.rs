//! Layout kernels, against PyTorch and a plain copy on the device. Rates count bytes read plus
//! bytes written.

mod cases;
mod torch;

use anyhow::{Result, bail, ensure};
use cuda_driver::{DeviceBuffer, Stream};
use cuda_tensor::{DType, Element, TensorView, TensorViewMut, bf16, f16, s};

use crate::measure::{interleave, timed};
use crate::{Bench, Row, Unit, raw};
use cases::{Case, MOST_BYTES};
use torch::Torch;

const RANDOM: &str = "permute_random";
const REPEATS: usize = 3;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    let mut fixed = cases::fixed();
    fixed.retain(|(name, ..)| match name.split_once('/') {
        Some((job, _)) => bench.jobs.is_empty() || bench.jobs.iter().any(|wanted| wanted == job),
        None => bench.wants(name),
    });
    let wants_random = bench.wants(RANDOM);
    if fixed.is_empty() && !wants_random {
        return Ok(());
    }
    let torch = Torch::start(MOST_BYTES)
        .inspect_err(|reason| bench.skip("layout/pytorch", format!("{reason:#}")));
    let mut arena = Arena::new(torch.ok())?;
    for (name, case, share) in fixed {
        let times = arena.measure(&case, 5)?;
        bench.report(times.row(name).reaches(share));
    }
    if wants_random {
        permute_random(bench, &mut arena)?;
    }
    Ok(())
}

fn permute_random(bench: &mut Bench, arena: &mut Arena) -> Result<()> {
    let mut all = Vec::new();
    for case in cases::random() {
        let times = arena.measure(&case, 3)?;
        let name = format!("{RANDOM}/{}{:?}{:?}", case.from, case.shape, case.axes);
        bench.report(times.row(&name.replace(' ', "")).beats_peer(0.9));
        all.push(times);
    }
    let mean_rate = |seconds: fn(&Times) -> Option<f64>| {
        let logarithm = |times: &Times| Some((times.bytes as f64 / seconds(times)? / 1e9).ln());
        Some((all.iter().map(logarithm).sum::<Option<f64>>()? / all.len() as f64).exp())
    };
    let ours = mean_rate(|times| Some(times.ours)).unwrap_or(f64::NAN);
    let row = Row::new(RANDOM, Unit::More("GB/s"), ours)
        .peer(mean_rate(|times| times.peer))
        .ceiling(mean_rate(|times| Some(times.ceiling)));
    bench.report(row.beats_peer(2.0));
    let speed = |times: &Times| times.peer.map_or(0.0, |peer| peer / times.ours);
    let worst = all.iter().min_by(|a, b| speed(a).total_cmp(&speed(b)));
    if let Some(worst) = worst.filter(|worst| worst.peer.is_some()) {
        bench.report(worst.row(&format!("{RANDOM}/worst")).beats_peer(0.9));
    }
    Ok(())
}

/// The seconds that each contestant takes for `bytes`.
struct Times {
    bytes: usize,
    ours: f64,
    peer: Option<f64>,
    ceiling: f64,
}

impl Times {
    fn row(&self, name: &str) -> Row {
        let row = Row::new(name, Unit::Rate(self.bytes), self.ours);
        row.peer(self.peer).ceiling(self.ceiling)
    }
}

/// The memory that all cases share.
struct Arena {
    stream: Stream,
    data: Vec<u8>,
    src: DeviceBuffer<u8>,
    dst: DeviceBuffer<u8>,
    torch: Option<Torch>,
}

impl Arena {
    fn new(torch: Option<Torch>) -> Result<Self> {
        let (stream, data) = (
            cuda_tensor::current_stream()?,
            cuda_tests::random(MOST_BYTES, 1),
        );
        Ok(Self {
            src: stream.alloc_from_host(&data)?,
            dst: stream.alloc(MOST_BYTES)?,
            stream,
            data,
            torch,
        })
    }

    fn measure(&mut self, case: &Case, rounds: usize) -> Result<Times> {
        match (case.from, case.to) {
            (DType::U8, DType::U8) => self.measure_as(case, rounds, |value: u8| value),
            (DType::F16, DType::F16) => self.measure_as(case, rounds, |value: f16| value),
            (DType::BF16, DType::BF16) => self.measure_as(case, rounds, |value: bf16| value),
            (DType::F32, DType::F32) => self.measure_as(case, rounds, |value: f32| value),
            (DType::F32, DType::BF16) => self.measure_as(case, rounds, bf16::from_f32),
            (from, to) => bail!("no case casts {from} to {to}"),
        }
    }

    fn measure_as<T: Element, U: Element>(
        &mut self,
        case: &Case,
        rounds: usize,
        convert: fn(T) -> U,
    ) -> Result<Times> {
        let (stream, to, from) = (&self.stream, self.dst.as_raw(), self.src.as_raw());
        let src = self
            .src
            .reinterpret::<T>()?
            .into_slice(..case.shape.iter().product::<usize>())?;
        let mut src = TensorView::from_buffer(&src, &case.shape)?;
        if case.cropped {
            src = src.slice(s![1..-1, 1..-1])?;
        }
        let src = src.permute(&case.axes)?;
        let mut dst = self.dst.reinterpret_mut::<U>()?.into_slice(..src.len())?;
        let mut dst = TensorViewMut::from_buffer(&mut dst, src.shape())?;

        let repeated = |work: &mut dyn FnMut() -> Result<()>| {
            // The first run after PyTorch's turn pays for the switch between processes.
            work()?;
            stream.synchronize()?;
            timed(|| {
                (0..REPEATS).try_for_each(|_| work())?;
                Ok(stream.synchronize()?)
            })
        };
        // SAFETY: both buffers hold half of any case's traffic, and all their work is on this stream.
        let mut plain_copy = || unsafe {
            raw!(cu_memcpy_dtod_async(
                to,
                from,
                case.traffic() / 2,
                stream.as_raw()
            ))
        };
        let torch = &mut self.torch;
        // Ours goes last, so that it must overwrite what the plain copy left.
        let [ceiling, peer, ours] = interleave(
            rounds,
            [
                &mut || {
                    stream
                        .context()
                        .with_current(|| repeated(&mut plain_copy))?
                },
                &mut || {
                    torch
                        .as_mut()
                        .map_or(Ok(0.0), |torch| torch.time(case, REPEATS))
                },
                &mut || repeated(&mut || Ok(dst.cast_from(&src)?)),
            ],
        )?;
        check(&self.data, &src, &dst.view(), convert)?;
        Ok(Times {
            bytes: case.traffic() * REPEATS,
            ours,
            peer: self.torch.is_some().then_some(peer),
            ceiling,
        })
    }
}

/// Compares windows of the result, both ends among them, with the host's copy of the source.
fn check<T: Element, U: Element>(
    data: &[u8],
    src: &TensorView<'_, T>,
    dst: &TensorView<'_, U>,
    convert: fn(T) -> U,
) -> Result<()> {
    const WINDOW: usize = 5000;
    let flat = dst.reshape([dst.len()])?;
    for start in (0..=16).map(|part| (flat.len() - WINDOW) * part / 16) {
        for (index, found) in (start..).zip(flat.slice(s![start..start + WINDOW])?.to_vec()?) {
            let (mut rest, mut position) = (index, src.offset());
            for (len, &stride) in src.shape().iter().zip(src.strides()).rev() {
                position += rest % len * stride as usize;
                rest /= len;
            }
            let element = &data[position * size_of::<T>()..][..size_of::<T>()];
            let expected = convert(bytemuck::pod_read_unaligned(element));
            let is_right = bytemuck::bytes_of(&found) == bytemuck::bytes_of(&expected);
            ensure!(
                is_right,
                "element {index} of {src:?} is {found}, not {expected}"
            );
        }
    }
    Ok(())
}
