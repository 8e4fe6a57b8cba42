//! NVIDIA's wheels, pinned by version, and by checksum if we generate files from them. Their
//! contents are proprietary and stay out of git.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::shell;

/// Together these give `nvidia/cu13/bin/nvcc`.
pub(crate) const NVCC: [&str; 4] = [
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-nvvm==13.0.88",
];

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

/// Installs wheels into a folder below `folder`, and returns it. If they were other wheels last
/// time, all of `folder` is removed first, with whatever was compiled there.
pub(crate) fn install(folder: &Path, wheels: &[&str]) -> Result<PathBuf> {
    let site = folder.join("site");
    let installed = site.join("requirements.txt");
    if fs::read_to_string(&installed).ok() != Some(wheels.join("\n")) {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        let mut pip = python("pip");
        pip.args(["install", "--quiet", "--no-compile"]);
        shell::run(pip.args(wheels).arg("--target").arg(&site))?;
        fs::write(installed, wheels.join("\n"))?;
    }
    Ok(site)
}

fn python(module: &str) -> Command {
    let mut command = Command::new(if cfg!(windows) { "python" } else { "python3" });
    command.args(["-m", module]);
    command
}
