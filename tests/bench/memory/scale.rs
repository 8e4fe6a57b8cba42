//! Ten times the size should take ten times as long. The ceiling is our own rate at 1 GiB.

use anyhow::Result;
use cuda_tensor::Tensor;
use cuda_tests::{assert_same, random};

use super::{GIB, Rivals};
use crate::measure::{interleave, timed};
use crate::{Bench, Row, Unit};

const JOBS: [(&str, usize); 5] = [
    ("upload", 1),
    ("download", 1),
    ("fill", 1),
    ("copy", 2),
    ("transpose", 2),
];

pub(super) fn scale(bench: &mut Bench, _: &Rivals) -> Result<()> {
    let data = random::<u32>(10 * GIB / 4, 8);
    let (small, large) = (seconds(&data[..GIB / 4])?, seconds(&data)?);
    for (index, (job, passes)) in JOBS.into_iter().enumerate() {
        let row = Row::new(
            format!("scale/{job}"),
            Unit::Rate(passes * 10 * GIB),
            large[index],
        );
        bench.report(row.ceiling(small[index] * 10.0).reaches(0.8));
    }
    Ok(())
}

/// In the order of `JOBS`.
fn seconds(data: &[u32]) -> Result<[f64; 5]> {
    let (rows, columns) = (1 << 14, data.len() >> 14);
    let mut tensor = Tensor::empty([rows, columns])?;
    let (mut other, mut turned) = (tensor.empty_like()?, Tensor::empty([columns, rows])?);
    let mut out = vec![0; data.len()];
    let median = |work: &mut dyn FnMut() -> cuda_tensor::Result<()>| {
        interleave(
            3,
            [&mut || timed(|| Ok(work().and(cuda_tensor::synchronize())?))],
        )
        .map(|[time]| time)
    };
    let upload = median(&mut || tensor.copy_from_host(data))?;
    let fill = median(&mut || other.fill(0x0102_0304))?;
    let transpose = median(&mut || turned.copy_from(&*tensor.transpose(0, 1)?))?;
    tensor.copy_from(&*turned.transpose(0, 1)?)?;
    let copy = median(&mut || other.copy_from(&tensor))?;
    let download = median(&mut || other.copy_to_host(&mut out))?;
    assert_same(&out, data);
    Ok([upload, download, fill, copy, transpose])
}
