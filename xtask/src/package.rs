//! Packages the crates, and uses them from outside the checkout as a user would.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::shell;

pub(crate) const PUBLISHED: [&str; 5] = [
    "cuda-sys",
    "cuda-driver",
    "cuda-tensor",
    "cuda-odla",
    "cuda-emulator",
];
const LAYERS: [&str; 3] = ["sys", "driver", "tensor"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn run() -> Result<()> {
    // A new target folder, or cargo verifies against its copies from an earlier run.
    let scratch = tempfile::tempdir()?;
    let (scratch, root) = (scratch.path(), shell::workspace_root());
    let target = scratch.join("target");
    let mut package = shell::cargo();
    package
        .args(["package", "--allow-dirty", "--target-dir"])
        .arg(&target);
    shell::run(package.args(PUBLISHED.iter().flat_map(|name| ["--package", name])))?;

    let kept = root.join("target/package");
    fs::create_dir_all(&kept)?;
    let mut patches = String::from("[patch.crates-io]\n");
    for name in PUBLISHED {
        let file = format!("{name}-{VERSION}.crate");
        fs::copy(target.join("package").join(&file), kept.join(&file))?;
        shell::run(
            Command::new("tar")
                .arg("-xzf")
                .arg(kept.join(&file))
                .current_dir(scratch),
        )?;
        patches += &format!("{name} = {{ path = \"{name}-{VERSION}\" }}\n");
    }
    consume(scratch, &target, &format!("\"{VERSION}\""), &patches)?;
    println!(
        "package: the consumers ran from the .crate files in {}",
        kept.display()
    );

    let url = format!("file://{}", root.display());
    consume(
        &scratch.join("git"),
        &target,
        &format!("{{ git = {url:?} }}"),
        "",
    )?;
    println!("package: the consumers ran from the latest commit at {url}");
    Ok(())
}

/// Builds and runs a program for each layer, which gets its crates from `source`.
fn consume(folder: &Path, target: &Path, source: &str, patches: &str) -> Result<()> {
    for layer in LAYERS {
        let package = folder.join(layer);
        fs::create_dir_all(package.join("src"))?;
        let program = shell::workspace_root().join(format!("xtask/consumers/{layer}.rs"));
        fs::copy(program, package.join("src/main.rs"))?;
        let manifest = format!(
            "[package]\nname = \"{layer}\"\nedition = \"2024\"\n\
             [dependencies]\ncuda-{layer} = {source}\ncuda-emulator = {source}\n"
        );
        fs::write(package.join("Cargo.toml"), manifest)?;
    }
    let unpacked = PUBLISHED.map(|name| format!("{name}-{VERSION}"));
    let workspace = format!(
        "[workspace]\nresolver = \"3\"\nmembers = {LAYERS:?}\nexclude = {unpacked:?}\n{patches}"
    );
    fs::write(folder.join("Cargo.toml"), workspace)?;
    LAYERS.iter().try_for_each(|layer| {
        let mut run = shell::cargo();
        run.args(["run", "--quiet", "--package", layer, "--target-dir"])
            .arg(target);
        shell::run(run.current_dir(folder))
    })
}
