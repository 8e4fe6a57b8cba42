//! PyTorch in a process of its own, which times one case at a time on request.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};

use super::case::Case;

pub(super) struct Torch {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Torch {
    /// Starts `count` of them at once. The error says why there is no PyTorch.
    pub(super) fn start(count: usize) -> Result<Vec<Self>> {
        let mut all = (0..count)
            .map(|_| Self::spawn())
            .collect::<Result<Vec<_>>>()?;
        all.iter_mut()
            .try_for_each(|torch| torch.answer().map(drop))?;
        Ok(all)
    }

    fn spawn() -> Result<Self> {
        let mut process = Command::new("python3")
            .args(["-W", "ignore", "-c", include_str!("torch_peer.py")])
            // Several of these compile side by side, so none needs a pool of its own.
            .env("TORCHINDUCTOR_COMPILE_THREADS", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("python3 does not start")?;
        let answers = BufReader::new(process.stdout.take().context("no output")?);
        Ok(Self { process, answers })
    }

    /// The seconds of `repeats` runs, by one of the methods of `torch_peer.py`.
    pub(super) fn time(&mut self, method: &str, case: &Case, repeats: usize) -> Result<f64> {
        let mut input = self.process.stdin.as_ref().context("no input")?;
        writeln!(input, "{method} {repeats} {}", case.line)?;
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
