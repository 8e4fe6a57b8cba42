//! Generates cuda-sys, and the status constants of cuda-driver, from NVIDIA's headers.

mod additive;
mod groups;
mod headers;
mod ledger;
mod nvrtc;
mod status;
mod table;
mod topics;
mod types;
mod versions;

use std::path::PathBuf;

use anyhow::Result;

use crate::generated::{GeneratedFile, write_or_check};
use headers::{Abi, Headers};
pub(crate) use ledger::{Ledger, split_variant};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Fail if the checked-in code differs, and write nothing.
    #[arg(long)]
    check: bool,
    /// Take headers from this folder of a local toolkit. Those that it lacks are fetched.
    #[arg(long, value_name = "DIR")]
    include: Vec<PathBuf>,
    /// Write even if items of the checked-in code would change or go.
    #[arg(long)]
    force: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let headers = Headers::locate(&options.include)?;
    let current = headers.parse(Abi::Current)?;
    let superseded = headers.parse(Abi::Superseded)?;
    let versions = versions::Versions::read(&headers)?;
    let ledger = Ledger::read()?.extended(&table::functions(&current));

    let groups = groups::Groups::read(&headers)?;
    let functions = table::declared(&ledger, [&current, &superseded], &versions, &groups)?;

    let (mut files, constants) = types::split(&current, &headers.read("cuda.h")?)?;
    files.extend(table::render(&functions, &groups)?);
    files.extend(topics::render(&current, &constants, &functions, &groups)?);
    files.extend(status::render(&current)?);
    files.push(nvrtc::render(&headers.parse_nvrtc()?)?);
    files.push(ledger.render());
    if !options.check && !options.force {
        additive::ensure_only_additions(&files)?;
    }
    write_or_check("bindgen", &files, options.check)
}

/// 11040 gives "11.4".
fn version_text(version: usize) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

fn sys_file(name: &str, code: &str) -> Result<GeneratedFile> {
    GeneratedFile::rust("bindgen", format!("cuda-sys/src/generated/{name}.rs"), code)
}
