//! Dense casts between all pairs of types, against a plain copy of as many bytes.

use anyhow::{Result, ensure};
use cuda_tensor::{DType, DynTensor, Tensor};

use super::arena::repeated;
use super::{REPEATS, Times};
use crate::Bench;
use crate::measure::interleave;

/// The bytes that each cast reads and writes.
const TRAFFIC: usize = 1 << 30;

/// The source repeats this many random numbers, which every type holds exactly.
const PERIOD: usize = 1_000_003;

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    if !bench.wants("casts") {
        return Ok(());
    }
    let stream = cuda_tensor::current_stream()?;
    let numbers = Vec::from_iter(
        cuda_tests::random::<u8>(PERIOD, 1)
            .iter()
            .map(|byte| byte % 8),
    );
    let period = Tensor::from_host(&numbers, [PERIOD])?;
    let plain_src = stream.alloc_from_host(&cuda_tests::random::<u8>(TRAFFIC / 2, 2))?;
    let mut plain_dst = stream.alloc::<u8>(TRAFFIC / 2)?;

    let types = || {
        DType::ALL
            .iter()
            .copied()
            .filter(|dtype| dtype.can_cast_to(DType::F32))
    };
    let mut all = Vec::new();
    for (from, to) in types().flat_map(|from| types().map(move |to| (from, to))) {
        if from == to {
            continue;
        }
        let periods = TRAFFIC / (from.size() + to.size()) / PERIOD;
        let src = period.broadcast([periods, PERIOD])?.as_dyn().cast(from)?;
        let mut dst = DynTensor::zeros(to, src.shape())?;
        let bytes = src.bytes() + dst.bytes();
        let mut plain_dst = plain_dst.slice_mut(..bytes / 2)?;
        let plain_src = plain_src.slice(..bytes / 2)?;
        let [ceiling, ours] = interleave(
            1,
            [
                &mut || {
                    repeated(&stream, REPEATS, || {
                        Ok(stream.copy(&mut plain_dst, &plain_src)?)
                    })
                },
                &mut || repeated(&stream, REPEATS, || Ok(dst.cast_from(&src)?)),
            ],
        )?;
        let largest = if from == DType::Bool || to == DType::Bool {
            1
        } else {
            u8::MAX
        };
        let found = dst
            .index_axis(0, periods - 1)?
            .cast(DType::U8)?
            .to_bytes()?;
        let is_right = found
            .into_iter()
            .eq(numbers.iter().map(|&number| number.min(largest)));
        ensure!(is_right, "the cast from {from} to {to} is wrong");
        let times = Times {
            bytes: bytes * REPEATS,
            ours,
            peer: None,
            ceiling,
        };
        all.push((from, to, times));
    }

    let times = Vec::from_iter(all.iter().map(|&(.., times)| times));
    bench.report(Times::mean("casts", &times).reaches(0.85));
    all.sort_by(|a, b| (a.2.ceiling / a.2.ours).total_cmp(&(b.2.ceiling / b.2.ours)));
    let is_fp8 = |dtype| matches!(dtype, DType::F8E4M3 | DType::F8E5M2);
    let slowest = |with_fp8| {
        all.iter()
            .find(|(from, to, _)| with_fp8 == (is_fp8(*from) || is_fp8(*to)))
    };
    if let Some((from, to, times)) = slowest(false) {
        bench.report(times.row(&format!("casts/worst/{from}_{to}")).reaches(0.7));
    }
    if let Some((from, to, times)) = slowest(true) {
        bench.report(times.row(&format!("casts/worst_fp8/{from}_{to}")));
    }
    Ok(())
}
