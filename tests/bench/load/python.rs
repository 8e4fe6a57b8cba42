//! The peer: a Python process that loads a file whenever it is asked to.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Load;
use crate::Bench;

pub(super) struct Python {
    child: Child,
    /// The names of those in `peer.py` that are installed.
    loaders: String,
}

impl Python {
    /// Starts it, or reports that the peers are skipped.
    pub(super) fn start_for(bench: &Bench) -> Option<Self> {
        let skip = |reason: &_| bench.skip("load's peers", reason);
        Self::start().inspect_err(skip).ok()
    }

    fn start() -> Result<Self> {
        let child = Command::new("python3")
            .args(["-c", include_str!("peer.py")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut python = Self {
            child: child.context("python3 does not start")?,
            loaders: String::new(),
        };
        python.loaders = python.answer()?;
        ensure!(
            python.has("plain"),
            "python3 lacks safetensors, or PyTorch with CUDA"
        );
        Ok(python)
    }

    pub(super) fn has(&self, loader: &str) -> bool {
        self.loaders.split_whitespace().any(|name| name == loader)
    }

    pub(super) fn load(&mut self, loader: &str, path: &Path) -> Result<Load> {
        let requests = self.child.stdin.as_mut().context("the input is a pipe")?;
        writeln!(requests, "{loader} {}", path.display())?;
        Load::parse(&self.answer()?).with_context(|| format!("Python's loader `{loader}` failed"))
    }

    /// It writes one line for each request, so the reader's buffer loses nothing.
    fn answer(&mut self) -> Result<String> {
        let answers = self.child.stdout.as_mut().context("the output is a pipe")?;
        let mut line = String::new();
        BufReader::new(answers).read_line(&mut line)?;
        Ok(line)
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        // Waiting closes its input, at whose end it exits.
        let _ = self.child.wait();
    }
}
