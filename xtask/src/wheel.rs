//! NVIDIA's wheels, pinned by version and checksum. Their contents are proprietary and stay out of git.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::shell;

pub(crate) struct Wheel {
    pub(crate) requirement: &'static str,
    pub(crate) platform: &'static str,
    pub(crate) sha256: &'static str,
}

impl Wheel {
    /// The folder of the unpacked wheel, which is downloaded on first use.
    pub(crate) fn unpacked(&self) -> Result<PathBuf> {
        let unpacked = shell::scratch_dir().join("wheels").join(self.sha256);
        if unpacked.is_dir() {
            return Ok(unpacked);
        }
        let download = unpacked.with_extension("download");
        if download.exists() {
            fs::remove_dir_all(&download)?;
        }
        // pip, because it knows the user's mirrors and proxies.
        shell::output(
            python("pip")
                .args(["download", "--quiet", "--no-deps", "--only-binary=:all:"])
                .args(["--platform", self.platform, self.requirement, "--dest"])
                .arg(&download),
        )
        .with_context(|| format!("cannot fetch {} (needs pip)", self.requirement))?;
        let file = fs::read_dir(&download)?.next();
        let file = file.context("pip downloaded nothing")??.path();
        let found = format!("{:x}", Sha256::digest(fs::read(&file)?));
        ensure!(
            found == self.sha256,
            "{} has SHA-256 {found}, not the pinned {}",
            self.requirement,
            self.sha256
        );
        let contents = download.join("contents");
        shell::output(python("zipfile").arg("-e").arg(&file).arg(&contents))?;
        fs::rename(contents, &unpacked)?;
        fs::remove_dir_all(download)?;
        Ok(unpacked)
    }
}

fn python(module: &str) -> Command {
    let mut command = Command::new(if cfg!(windows) { "python" } else { "python3" });
    command.args(["-m", module]);
    command
}
