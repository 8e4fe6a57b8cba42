//! Checks that a module of cuda-driver uses only its own level and lower ones, and that no two
//! modules depend on each other.
//!
//! Imports do not tell all, because any module can add methods to `Stream`. So each level is
//! compiled without those above it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::shell;

const LEVELS: [&str; 8] = [
    "base",
    "device",
    "engine",
    "start memory access_window managed shareable",
    "kernel nvrtc tensor_map",
    "region array texture virtual_memory pool ipc multicast peer pointer green stream_ops diagnostics",
    "external graphics alloc_options",
    "graph preload",
];

fn level_of(module: &str) -> Option<usize> {
    LEVELS
        .iter()
        .position(|level| level.split(' ').any(|known| known == module))
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .next()
        .unwrap_or("")
}

pub(crate) fn run() -> Result<()> {
    let copy = shell::scratch_copy("layers")?;
    ensure_no_cycle(imports(&shell::workspace_root().join("cuda-driver/src"))?)?;
    let lib = copy.join("cuda-driver/src/lib.rs");
    let whole = fs::read_to_string(&lib)?;
    for (level, modules) in LEVELS.iter().enumerate().take(LEVELS.len() - 1) {
        fs::write(&lib, root_up_to(&whole, level))?;
        let mut check = shell::cargo();
        check.args([
            "check",
            "--quiet",
            "--package",
            "cuda-driver",
            "--all-features",
        ]);
        shell::run(check.current_dir(&copy))
            .with_context(|| format!("level {level} ({modules}) uses a higher one"))?;
    }
    println!(
        "layers: each of the {} levels stands on lower ones alone",
        LEVELS.len()
    );
    Ok(())
}

/// The crate's root without the modules above `level`, and without their re-exports.
fn root_up_to(whole: &str, level: usize) -> String {
    let mut root = String::from("#![allow(warnings)]\n");
    for line in whole.lines() {
        let item = line.strip_prefix("pub ").unwrap_or(line);
        let path = item.strip_prefix("mod ").or(item.strip_prefix("use "));
        if path.and_then(|path| level_of(first_word(path))) > Some(level) {
            root.push_str("#[cfg(any())] ");
        }
        root.push_str(line);
        root.push('\n');
    }
    root
}

/// For each module, the others that its code names.
fn imports(source: &Path) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for file in shell::files_under(source) {
        let relative = file.strip_prefix(source)?.to_string_lossy();
        let module = first_word(&relative);
        if !relative.ends_with(".rs") || module == "lib" {
            continue;
        }
        ensure!(
            level_of(module).is_some(),
            "give `{module}` a level in xtask/src/layers.rs"
        );
        let text = fs::read_to_string(&file)?;
        let code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        for used in code
            .flat_map(|line| line.split("crate::").skip(1))
            .map(first_word)
        {
            ensure!(
                level_of(used).is_some(),
                "{relative} must import `crate::{used}` from the module that defines it"
            );
            if used != module {
                imports
                    .entry(module.to_owned())
                    .or_default()
                    .insert(used.to_owned());
            }
        }
    }
    Ok(imports)
}

fn ensure_no_cycle(mut imports: BTreeMap<String, BTreeSet<String>>) -> Result<()> {
    while !imports.is_empty() {
        let is_last = |used: &BTreeSet<String>| used.iter().all(|used| !imports.contains_key(used));
        let Some((last, _)) = imports.iter().find(|(_, used)| is_last(used)) else {
            bail!("some of these modules depend on each other: {imports:?}");
        };
        imports.remove(&last.clone());
    }
    Ok(())
}
