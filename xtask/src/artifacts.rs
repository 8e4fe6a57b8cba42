//! Builds tests, and finds the files that cargo made.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell;

/// Cargo's messages about what it has built.
pub(crate) struct Artifacts(Vec<Value>);

impl Artifacts {
    /// Runs a `cargo test` command as far as building.
    pub(crate) fn of_tests(cargo: &mut Command) -> Result<Self> {
        let flags = ["--no-run", "--message-format=json-render-diagnostics"];
        let output = shell::output(cargo.args(flags))?;
        let messages: Result<_, _> = output.lines().map(str::parse).collect();
        Ok(Self(messages?))
    }

    pub(crate) fn of_suite() -> Result<Self> {
        Self::of_tests(shell::cargo().args(["test", "--workspace", "--test", "suite"]))
    }

    /// The file of a target whose name ends with `ending`.
    pub(crate) fn file(&self, target: &str, ending: &str) -> Result<PathBuf> {
        let of_target = self.0.iter().filter(|m| m["target"]["name"] == target);
        let mut files = of_target.flat_map(|m| m["filenames"].as_array()).flatten();
        let found = files.find_map(|file| file.as_str().filter(|name| name.ends_with(ending)));
        let found = found.with_context(|| format!("cargo did not build {target}"))?;
        Ok(found.into())
    }
}
