//! PyTorch in a process of its own, which times one case at a time on request.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::cases::Case;

pub(super) struct Torch {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Torch {
    /// Starts it with buffers of `bytes`. The error says why there is no PyTorch.
    pub(super) fn start(bytes: usize) -> Result<Self> {
        let mut process = Command::new("python3")
            .args(["-c", include_str!("torch_peer.py"), &bytes.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("python3 does not start")?;
        let answers = BufReader::new(process.stdout.take().context("no output")?);
        let mut torch = Self { process, answers };
        torch.answer()?;
        Ok(torch)
    }

    pub(super) fn time(&mut self, case: &Case, repeats: usize) -> Result<f64> {
        let request = json!({
            "from": case.from.name(),
            "to": case.to.name(),
            "shape": case.shape,
            "axes": case.axes,
            "cropped": case.cropped,
            "repeats": repeats,
        });
        writeln!(
            self.process.stdin.as_ref().context("no input")?,
            "{request}"
        )?;
        Ok(self.answer()?.trim().parse()?)
    }

    fn answer(&mut self) -> Result<String> {
        let mut text = String::new();
        if self.answers.read_line(&mut text)? == 0 {
            let errors = self.process.stderr.as_mut().context("no errors")?;
            errors.read_to_string(&mut text)?;
            bail!("{}", text.lines().last().unwrap_or("Python has ended"));
        }
        Ok(text)
    }
}

impl Drop for Torch {
    /// Waiting closes its input, which ends it, so that its memory is free for the next job.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
