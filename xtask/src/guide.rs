//! Follows docs/guide.md in an empty folder, as its reader would.
//!
//! | A block of | Is |
//! |---|---|
//! | `console` | Commands after `$`, and lines that their output must have. `…` stands for any text |
//! | `diff` | A change to the file that its first line names |
//! | `sh` | Passed over: it installs a compiler, and this task brings pinned ones |
//! | Anything else | The file that its first line names, or more of it after ", continued" |

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::artifacts::Artifacts;
use crate::{ptx, shell, wheel};

pub(crate) fn run() -> Result<()> {
    let root = shell::workspace_root();
    let page = fs::read_to_string(root.join("docs/guide.md"))?;
    let page = page.replace("path/to/checkout", &root.to_string_lossy());
    // Cargo would take a folder inside the checkout for a part of its workspace.
    let scratch = tempfile::tempdir()?;
    let mut reader = Reader {
        folder: scratch.path().to_owned(),
        emulator: Artifacts::of_suite()?.file("cuda_emulator", ".so")?,
        nvcc: wheel::install(&shell::scratch_dir().join("guide"), &wheel::NVCC)?
            .join("nvidia/cu13/bin"),
        nvrtc: ptx::nvrtc_library()?,
    };
    for block in page.split("\n```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').context("a block is empty")?;
        let followed = match language {
            "sh" => Ok(()),
            "console" => reader.type_commands(text),
            "diff" => reader.change_file(text),
            _ => reader.write_file(text),
        };
        followed.with_context(|| format!("in this block of the guide:\n{text}"))?;
    }
    println!("guide: every step gave the output that the page shows");
    Ok(())
}

struct Reader {
    folder: PathBuf,
    emulator: PathBuf,
    /// The folder that has the program.
    nvcc: PathBuf,
    nvrtc: PathBuf,
}

impl Reader {
    /// The file that the comment on a block's first line names.
    fn file_of(&self, text: &str) -> Result<PathBuf> {
        let name = text.split([' ', ',', '\n']).nth(1);
        Ok(self.folder.join(name.context("it names no file")?))
    }

    fn write_file(&self, text: &str) -> Result<()> {
        let file = self.file_of(text)?;
        let earlier = match text.contains(", continued\n") {
            true => fs::read_to_string(&file)?,
            false => String::new(),
        };
        Ok(fs::write(file, format!("{earlier}{text}\n"))?)
    }

    fn change_file(&self, diff: &str) -> Result<()> {
        let side = |sign| Vec::from_iter(diff.lines().filter_map(|line| line.strip_prefix(sign)));
        let (old, new) = (side('-').join("\n"), side('+').join("\n"));
        let file = self.file_of(diff)?;
        let text = fs::read_to_string(&file)?;
        ensure!(text.matches(&old).count() == 1, "it must apply just once");
        Ok(fs::write(file, text.replace(&old, &new))?)
    }

    fn type_commands(&mut self, text: &str) -> Result<()> {
        for step in text.split("$ ").skip(1) {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            match command.strip_prefix("cd ") {
                Some(folder) => self.folder.push(folder),
                None => self.check(command, shown)?,
            }
        }
        Ok(())
    }

    fn check(&self, command: &str, shown: &str) -> Result<()> {
        // The emulator plays the GPU of `cargo run`. Tests must find it by themselves.
        let has_gpu = command == "cargo run" && !shown.contains("no CUDA driver");
        let driver = if has_gpu {
            &self.emulator
        } else {
            &self.folder.join("no-driver")
        };
        let path = env::var_os("PATH").unwrap_or_default();
        let path = [self.nvcc.clone()]
            .into_iter()
            .chain(env::split_paths(&path));
        let done = Command::new("timeout")
            .args(["600", "sh", "-c", &format!("{command} 2>&1")])
            .current_dir(&self.folder)
            .env(
                "CARGO_TARGET_DIR",
                shell::scratch_dir().join("guide/target"),
            )
            .env("CARGO_TERM_COLOR", "never")
            .env("CUDA_DRIVER_LIBRARY", driver)
            .env("CUDA_NVRTC_LIBRARY", &self.nvrtc)
            .env("PATH", env::join_paths(path)?)
            .output()?;
        let output = String::from_utf8_lossy(&done.stdout);
        let should_fail = shown.starts_with("Error:") || shown.contains("FAILED");
        ensure!(
            done.status.success() != should_fail,
            "{}:\n{output}",
            done.status
        );
        ensure!(!output.contains("warning"), "there is a warning:\n{output}");
        for pattern in shown.lines() {
            let is_printed = output.lines().any(|line| matches(pattern, line));
            ensure!(is_printed, "no line is {pattern:?}:\n{output}");
        }
        Ok(())
    }
}

fn matches(pattern: &str, line: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else {
        return pattern == line;
    };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len()).any(|skip| line.get(skip..).is_some_and(|end| matches(rest, end)))
    })
}
