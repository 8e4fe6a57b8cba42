//! The workspace's folders, and running other programs.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};

/// Read when the task runs, so that a binary from a moved or copied `target` works on this checkout.
pub(crate) fn workspace_root() -> &'static Path {
    static XTASK: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = std::env::var_os("CARGO_MANIFEST_DIR");
        folder.map_or(env!("CARGO_MANIFEST_DIR").into(), PathBuf::from)
    });
    XTASK.parent().expect("xtask lies in the workspace")
}

/// Where tasks keep downloads and scratch files.
pub(crate) fn scratch_dir() -> PathBuf {
    workspace_root().join("target/xtask")
}

/// Runs `command` with `input` on its standard input, and returns what it prints.
pub(crate) fn output_with_input(command: &mut Command, input: &str) -> Result<String> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot start {command:?}"))?;
    let mut stdin = child.stdin.take().expect("stdin is piped");
    stdin.write_all(input.as_bytes())?;
    drop(stdin);
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{command:?}: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs `command` and returns what it prints.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    output_with_input(command, "")
}

/// The cargo that started this task, in the workspace's root.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(workspace_root());
    cargo
}

/// Every file below `folder`, if that exists.
pub(crate) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// Copies a file, and makes its folder.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    std::fs::create_dir_all(to.parent().context("a file has a folder")?)?;
    std::fs::copy(from, to)
        .with_context(|| format!("cannot copy {from:?}"))
        .map(drop)
}

/// Runs `command`, which prints to our output.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?}: {status}");
    Ok(())
}

/// A copy of the tracked files under the scratch folder, for a task that edits them.
pub(crate) fn scratch_copy(name: &str) -> Result<PathBuf> {
    let (root, copied) = (workspace_root(), scratch_dir().join(name));
    for file in output(Command::new("git").arg("ls-files").current_dir(root))?.lines() {
        // Unchanged files keep their times, so that they are not built again.
        if fs::read(copied.join(file)).ok() != fs::read(root.join(file)).ok() {
            copy(&root.join(file), &copied.join(file))?;
        }
    }
    Ok(copied)
}
