//! Writes `docs/coverage.md`, from the wrappers' doc aliases and the calls that test runs recorded.

mod page;
mod wrappers;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::bindgen::Ledger;
use crate::generated::{GeneratedFile, write_or_check};
use crate::{kernels, shell};

/// The calls of the latest run on a GPU, kept because CI has none.
const GPU_CALLS: &str = "xtask/coverage/gpu-calls.txt";
/// Each row has the exports of one group, where a final `*` stands for any ending, and why they
/// have no wrapper.
const REASONS: &str = "xtask/coverage/reasons.tsv";
/// The ledger starts with the functions that the page lists first.
const CORE_FUNCTIONS: usize = 336;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Fail if the checked-in page differs, and write nothing.
    #[arg(long)]
    check: bool,
    /// The CUDA_TEST_CALL_LOG of a whole run on a GPU, which replaces the checked-in record.
    #[arg(long, value_name = "FILE")]
    gpu_log: Option<PathBuf>,
    /// The CUDA_TEST_CALL_LOG of a whole run on the emulator. Without it, the suite is run.
    #[arg(long, value_name = "FILE")]
    emulator_log: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ran {
    Gpu,
    Emulator,
    Never,
}

struct Function {
    export: String,
    is_core: bool,
    wrappers: Vec<String>,
    reason: Option<String>,
    ran: Ran,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let root = shell::workspace_root();
    let on_gpu = calls(
        options.gpu_log.as_ref().unwrap_or(&root.join(GPU_CALLS)),
        "gpu",
    )?;
    let emulator_log = options.emulator_log.clone().map_or_else(run_suite, Ok)?;
    let on_emulator = calls(&emulator_log, "emulator")?;
    let (source, reasons) = (
        wrappers::Source::read()?,
        fs::read_to_string(root.join(REASONS))?,
    );

    let mut functions = Vec::new();
    for (index, row) in Ledger::read()?.rows.into_iter().enumerate() {
        let runs = [(&on_gpu, Ran::Gpu), (&on_emulator, Ran::Emulator)];
        let ran = runs
            .into_iter()
            .find(|(calls, _)| calls.contains(&row.export));
        let inside = source
            .calls(&row.accessor)
            .then(|| "used only inside".to_owned());
        functions.push(Function {
            is_core: index < CORE_FUNCTIONS,
            wrappers: source.wrappers(&row.accessor, &row.export),
            reason: inside.or_else(|| reason_for(&row.export, &reasons)),
            ran: ran.map_or(Ran::Never, |(_, ran)| ran),
            export: row.export,
        });
    }
    let record = on_gpu
        .iter()
        .map(|export| format!("gpu {export}\n"))
        .collect();
    let files = [
        GeneratedFile {
            path: "docs/coverage.md".into(),
            text: page::render(&functions),
        },
        GeneratedFile {
            path: GPU_CALLS.into(),
            text: record,
        },
    ];
    write_or_check("coverage", &files, options.check)?;

    let unexplained = functions
        .iter()
        .filter(|f| f.wrappers.is_empty() && f.reason.is_none());
    let unexplained: Vec<_> = unexplained.map(|function| &function.export).collect();
    ensure!(
        unexplained.is_empty(),
        "neither wrapped nor in {REASONS}: {unexplained:?}"
    );
    kernels::ensure_all_ran(&calls(&emulator_log, "kernel")?)
}

fn run_suite() -> Result<PathBuf> {
    let log = shell::scratch_dir().join("emulator-calls.txt");
    fs::create_dir_all(shell::scratch_dir())?;
    fs::write(&log, "")?;
    let mut suite = shell::cargo();
    suite.args(["test", "--workspace", "--test", "suite", "--", "--quiet"]);
    shell::run(
        suite
            .env("CUDA_TEST_EMULATOR", "1")
            .env("CUDA_TEST_CALL_LOG", &log),
    )?;
    Ok(log)
}

fn calls(log: &Path, backend: &str) -> Result<BTreeSet<String>> {
    let text = fs::read_to_string(log).with_context(|| format!("cannot read {log:?}"))?;
    let entries = text.lines().filter_map(|line| line.split_once(' '));
    let calls: BTreeSet<_> = entries
        .filter(|(on, _)| *on == backend)
        .map(|(_, export)| export.to_owned())
        .collect();
    ensure!(
        !calls.is_empty(),
        "{log:?} records no call on the {backend}"
    );
    Ok(calls)
}

fn reason_for(export: &str, table: &str) -> Option<String> {
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(prefix) => export.starts_with(prefix),
        None => export == pattern,
    };
    let mut rows = table.lines().filter_map(|line| line.split_once('\t'));
    let (_, reason) = rows.find(|(patterns, _)| patterns.split(' ').any(matches))?;
    Some(reason.to_owned())
}
