//! Draws the README's chart from the benchmark's JSON.

use std::fs;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::generated::{GeneratedFile, write_or_check};
use crate::shell;

const RESULTS: &str = "docs/benchmark.json";

/// The job, its label and its peer.
const BARS: [(&str, &str, &str); 9] = [
    ("alloc", "Allocate and free 1 MiB", "cudarc"),
    ("download_new", "Download 1 GiB, new Vec", "cudarc"),
    ("upload", "Upload 1 GiB", "cudarc"),
    ("step", "64 MiB zeros, free, synchronize", "cudarc"),
    ("download", "Download 1 GiB, existing slice", "cudarc"),
    ("launch", "Launch a kernel", "cudarc"),
    ("load_best", "Load a 4 GiB checkpoint", "safetensors"),
    ("transpose_f16", "Transpose f16", "PyTorch"),
    ("permute_random", "50 random permutations", "PyTorch"),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Fail if the checked-in chart differs, and write nothing.
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let rows: Vec<Value> =
        serde_json::from_slice(&fs::read(shell::workspace_root().join(RESULTS))?)?;
    let speedups =
        BARS.map(|(job, ..)| speedup(&rows, job).with_context(|| format!("{RESULTS} lacks {job}")));
    let speedups = speedups.into_iter().collect::<Result<Vec<_>>>()?;
    let chart = GeneratedFile {
        path: "docs/benchmark.svg".into(),
        text: draw(&speedups),
    };
    write_or_check("chart", &[chart], options.check)
}

fn speedup(rows: &[Value], job: &str) -> Option<f64> {
    let row = rows.iter().find(|row| row["job"] == job)?;
    let ratio = row["ours"].as_f64()? / row["peer"].as_f64()?;
    Some(if row["unit"] == "GB/s" {
        ratio
    } else {
        ratio.recip()
    })
}

fn draw(speedups: &[f64]) -> String {
    const LEFT: f64 = 225.0;
    let scale = 370.0 / speedups.iter().copied().fold(1.0, f64::max);
    let (bottom, peer) = (40 + 28 * BARS.len(), LEFT + scale);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"720\" height=\"{}\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         <text x=\"12\" y=\"22\" font-weight=\"bold\">Times as fast as the peer, on one H100</text>\n",
        bottom + 26
    );
    for (index, ((_, label, rival), speedup)) in BARS.iter().zip(speedups).enumerate() {
        let (top, width) = (40 + 28 * index, speedup * scale);
        svg += &format!(
            "<text x=\"{}\" y=\"{line}\" text-anchor=\"end\">{label}</text>\n\
             <rect x=\"{LEFT}\" y=\"{top}\" width=\"{width:.1}\" height=\"20\" fill=\"#2f7d4f\"/>\n\
             <text x=\"{:.1}\" y=\"{line}\">{speedup:.1}× {rival}</text>\n",
            LEFT - 8.0,
            LEFT + width + 6.0,
            line = top + 15,
        );
    }
    svg + &format!(
        "<path d=\"M{peer:.1} 34V{bottom}\" stroke=\"#222\" stroke-dasharray=\"3\"/>\n\
         <text x=\"{peer:.1}\" y=\"{}\" text-anchor=\"middle\">1× (the peer)</text>\n</svg>\n",
        bottom + 16
    )
}
