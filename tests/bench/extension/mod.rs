//! A call from Python into the example of the `pyo3` feature, against `torch.mul`.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{Bench, Row, Unit};

const JOB: &str = "torch_call";
const MOST_TIMES_THE_PEER: f64 = 1.5;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    if !bench.wants(JOB) {
        return Ok(());
    }
    // Where the bundle has the extension. Python also finds one that is installed.
    let examples = std::env::current_exe()?.with_file_name("../examples");
    let python = |script| {
        let mut python = Command::new("python3");
        if examples.is_dir() {
            python.current_dir(&examples);
        }
        python.args(["-B", "-c", script]).output()
    };
    let find =
        "from importlib.util import find_spec as f; assert f('torch') and f('torch_extension')";
    if !python(find).is_ok_and(|found| found.status.success()) {
        bench.skip(
            JOB,
            "needs a python3 with PyTorch and the example torch_extension",
        );
        return Ok(());
    }
    let output = python(include_str!("time_calls.py"))?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let text = String::from_utf8(output.stdout)?;
    let row = |(name, line): (&str, &str)| {
        let (ours, peer) = line.split_once(' ').context("a line has two times")?;
        let row = Row::new(name, Unit::Microseconds(1), ours.parse()?);
        Ok(row
            .peer(peer.parse::<f64>()?)
            .beats_peer(1.0 / MOST_TIMES_THE_PEER))
    };
    let rows = ["default_stream", "side_stream"]
        .into_iter()
        .zip(text.lines());
    bench.report_worst(JOB, rows.map(row).collect::<Result<_>>()?);
    Ok(())
}
