//! Checks that each crate builds with no feature, and with each feature alone.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::package::PUBLISHED;
use crate::shell;

pub(crate) fn run() -> Result<()> {
    let metadata =
        shell::output(shell::cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    for package in metadata["packages"].as_array().context("no packages")? {
        let Some(name) = package["name"]
            .as_str()
            .filter(|name| PUBLISHED.contains(name))
        else {
            continue;
        };
        let features = package["features"].as_object().context("no features")?;
        for feature in [""].into_iter().chain(features.keys().map(String::as_str)) {
            println!("features: {name} [{feature}]");
            let mut clippy = shell::cargo();
            clippy.args([
                "clippy",
                "--quiet",
                "--package",
                name,
                "--features",
                feature,
            ]);
            shell::run(clippy.args(["--", "-D", "warnings"]))?;
        }
    }
    Ok(())
}
