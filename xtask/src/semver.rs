//! Checks that programs written against a revision still build against the working tree.

use anyhow::{Context, Result};

use crate::package::PUBLISHED;
use crate::shell;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The git revision of the release to compare with.
    #[arg(value_name = "REV")]
    revision: String,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    shell::output(shell::cargo().args(["semver-checks", "--version"]))
        .context("this needs `cargo install --locked cargo-semver-checks`")?;
    let mut check = shell::cargo();
    // Additions are allowed and breaks are not, whatever the version numbers say.
    check.args(["semver-checks", "--all-features", "--release-type", "minor"]);
    check.args(["--baseline-rev", &options.revision]);
    shell::run(check.args(PUBLISHED.iter().flat_map(|name| ["--package", name])))
}
