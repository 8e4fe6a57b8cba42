//! The peer: a Python process that loads a file whenever it is asked to.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Load;

pub(super) struct Python(Child);

impl Python {
    pub(super) fn start() -> Result<Self> {
        let child = Command::new("python3")
            .args(["-c", include_str!("peer.py")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut python = Self(child.context("python3 does not start")?);
        ensure!(
            python.answer()? == "ready\n",
            "python3 lacks safetensors, or PyTorch with CUDA"
        );
        Ok(python)
    }

    pub(super) fn load(&mut self, path: &Path) -> Result<Load> {
        let requests = self.0.stdin.as_mut().context("the input is a pipe")?;
        writeln!(requests, "{}", path.display())?;
        Load::parse(&self.answer()?).context("Python's safetensors failed")
    }

    /// It writes one line for each request, so the reader's buffer loses nothing.
    fn answer(&mut self) -> Result<String> {
        let answers = self.0.stdout.as_mut().context("the output is a pipe")?;
        let mut line = String::new();
        BufReader::new(answers).read_line(&mut line)?;
        Ok(line)
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        // Waiting closes its input, at whose end it exits.
        let _ = self.0.wait();
    }
}
