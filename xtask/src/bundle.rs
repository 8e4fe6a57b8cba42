//! Writes `dist/`: the suite, the benchmark and the examples, for a GPU machine without Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::shell;

/// So that it and the source together are a small upload.
const MOST_BYTES: u64 = 60 << 20;

pub(crate) fn run() -> Result<()> {
    let messages = shell::output(
        shell::cargo()
            .args([
                "build",
                "--release",
                "--workspace",
                "--exclude",
                "xtask",
                "--all-features",
            ])
            .args(["--lib", "--bins", "--examples", "--test", "suite"])
            .arg("--message-format=json-render-diagnostics"),
    )?;
    let root = shell::workspace_root();
    let dist = root.join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    for message in messages.lines() {
        for (built, name) in products(&serde_json::from_str(message)?).unwrap_or_default() {
            let bundled = dist.join(name);
            shell::copy(&built, &bundled)?;
            shell::run(Command::new("strip").arg(&bundled))?;
        }
    }
    // Python imports the extension's library as it is, so this needs no maturin.
    let extension = dist.join("examples/torch_extension.abi3.so");
    bundle_package("torch_extension", "libtorch_extension.so", &extension)?;
    bundle_package("gpt2", "gpt2", &dist.join("examples/gpt2"))?;
    shell::copy(&root.join("xtask/bundle/run"), &dist.join("run"))?;
    for script in shell::files_under(&root.join("tests/interop")) {
        shell::copy(
            &script,
            &dist.join(script.strip_prefix(root.join("tests"))?),
        )?;
    }

    let sizes = shell::files_under(&dist)
        .into_iter()
        .map(|file| Ok(file.metadata()?.len()));
    let bytes = sizes.sum::<Result<u64>>()?;
    println!(
        "bundle: {:.1} MiB in dist/",
        bytes as f64 / f64::from(1 << 20)
    );
    ensure!(bytes < MOST_BYTES, "the bundle must stay under 60 MiB");
    Ok(())
}

/// Builds an example that is a package outside the workspace, and copies the file that it makes.
fn bundle_package(example: &str, file: &str, bundled: &Path) -> Result<()> {
    let target = shell::workspace_root().join("target");
    shell::run(
        shell::cargo()
            .args(["build", "--release", "--manifest-path"])
            .arg(format!("cuda-tensor/examples/{example}/Cargo.toml"))
            .arg("--target-dir")
            .arg(&target),
    )?;
    shell::copy(&target.join("release").join(file), bundled)?;
    shell::run(Command::new("strip").arg(bundled))
}

/// The programs and shared libraries that a message of cargo's announces, with their places in `dist/`.
fn products(message: &Value) -> Option<Vec<(PathBuf, PathBuf)>> {
    let (target, package) = (&message["target"], message["package_id"].as_str()?);
    let folder = Path::new(match target["kind"][0].as_str()? {
        "custom-build" | "proc-macro" => return None,
        _ if !package.starts_with("path+") => return None,
        "example" => "examples",
        _ => "bin",
    });
    if let Some(program) = message["executable"].as_str() {
        return Some(vec![(
            program.into(),
            folder.join(target["name"].as_str()?),
        )]);
    }
    let files = message["filenames"]
        .as_array()?
        .iter()
        .filter_map(|file| file.as_str().map(Path::new));
    let libraries = files.filter(|file| file.extension() == Some("so".as_ref()));
    libraries
        .map(|file| Some((file.to_owned(), folder.join(file.file_name()?))))
        .collect()
}
