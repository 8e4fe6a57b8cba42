//! Shows that the suite tests the kernels that the crates ship.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::artifacts::Artifacts;
use crate::shell;

const BARRIER: &str = "\tbar.sync";
/// As long as the barrier, so that it can replace it in a built program.
const COMMENT: &str = "\t// .sync";

/// Each PTX file of the crates, with its text.
fn shipped() -> Result<Vec<(PathBuf, String)>> {
    let folders = ["cuda-driver/src", "cuda-tensor/src"];
    let files = folders.map(|folder| shell::files_under(&shell::workspace_root().join(folder)));
    let ptx = files.into_iter().flatten();
    ptx.filter(|file| file.extension() == Some("ptx".as_ref()))
        .map(|file| Ok((file.clone(), fs::read_to_string(file)?)))
        .collect()
}

/// Fails unless each shipped kernel is among those that passing tests have run.
pub(crate) fn ensure_all_ran(ran: &BTreeSet<String>) -> Result<()> {
    let files = shipped()?;
    let entries = files
        .iter()
        .flat_map(|(_, ptx)| ptx.split(".entry ").skip(1));
    let names: Vec<_> = entries
        .filter_map(|entry| entry.split('(').next())
        .collect();
    let missed = Vec::from_iter(names.iter().filter(|&&name| !ran.contains(name)));
    ensure!(!names.is_empty(), "no shipped kernel was found");
    ensure!(
        missed.is_empty(),
        "no test runs these kernels on the emulator: {missed:?}"
    );
    println!("coverage: tests run all {} shipped kernels", names.len());
    Ok(())
}

/// Takes the barriers out of each file in turn, and checks that the emulator then reports a race.
/// The PTX is changed within a copy of the suite's program, which spares a build for each file.
pub(crate) fn remove_barriers() -> Result<()> {
    let suite = Artifacts::of_suite()?.file("suite", "")?;
    let program = fs::read(&suite)?;
    let mutant = shell::scratch_dir().join("suite-without-barriers");
    shell::copy(&suite, &mutant)?;
    let mut files = shipped()?;
    files.retain(|(_, ptx)| ptx.contains(BARRIER));
    ensure!(!files.is_empty(), "no shipped kernel has a barrier");
    for (file, ptx) in files {
        let name = file.strip_prefix(shell::workspace_root())?.display();
        let start = memchr::memmem::find(&program, ptx.as_bytes());
        let start = start.with_context(|| format!("{name} is not in the suite's program"))?;
        let mut changed = program.clone();
        changed[start..][..ptx.len()].copy_from_slice(ptx.replace(BARRIER, COMMENT).as_bytes());
        fs::write(&mutant, changed)?;
        let mut tests = Command::new(&mutant);
        let output = tests
            .arg("tensor::")
            .env("CUDA_TEST_EMULATOR", "1")
            .output()?;
        let said = String::from_utf8_lossy(&output.stdout);
        let race = said.lines().find(|line| line.contains("Race: kernel"));
        let race = race.filter(|_| !output.status.success());
        let race = race.with_context(|| format!("{name} passes without barriers:\n{said}"))?;
        println!("barriers: {name} fails without them. {race}");
    }
    Ok(fs::remove_file(mutant)?)
}
