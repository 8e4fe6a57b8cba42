//! Gives the entry points the driver's names in the shared library, and nowhere else.
//!
//! The Rust library and the shared library are made from the same objects. If those defined
//! `cuInit`, a program that links to the real driver would get the emulator's in its place. So the
//! objects define `cuda_emulator_cuInit`, and the linker adds the plain name to this package's own
//! outputs.

use std::path::PathBuf;
use std::{env, fs, io};

use cuda_sys::Export;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // The interpreter points out when it is slow for want of optimisation.
    let level = env::var("OPT_LEVEL").unwrap_or_default();
    println!("cargo::rustc-env=OPT_LEVEL={level}");
    let target = |key| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    let each = |line: fn(&str) -> String| -> String {
        Export::all().map(|e| line(e.name()) + "\n").collect()
    };

    if target("ENV") == "msvc" {
        let options = each(|name| format!("/EXPORT:{name}=cuda_emulator_{name}"));
        link_with(&format!("@{}", write("exports.txt", &options)?));
    } else if target("OS") == "windows" {
        let exports = each(|name| format!("{name} = cuda_emulator_{name}"));
        link_with(&write("exports.def", &format!("EXPORTS\n{exports}"))?);
    } else if target("VENDOR") == "apple" {
        for name in Export::all() {
            link_with(&format!("-Wl,-alias,_cuda_emulator_{name},_{name}"));
            link_with(&format!("-Wl,-exported_symbol,_{name}"));
        }
    } else {
        // `EXPORT_PATTERN` in entry.rs is what makes these names visible.
        let script = each(|name| format!("{name} = cuda_emulator_{name};"));
        link_with(&write("exports.ld", &script)?);
    }
    Ok(())
}

/// Writes a file for the linker, and returns its path.
fn write(name: &str, text: &str) -> io::Result<String> {
    let path = PathBuf::from(env::var_os("OUT_DIR").expect("set by cargo")).join(name);
    fs::write(&path, text)?;
    Ok(path.display().to_string())
}

/// Not `rustc-link-arg-cdylib`, which cargo also applies to the libraries that depend on this one.
fn link_with(argument: &str) {
    println!("cargo::rustc-link-arg={argument}");
}
