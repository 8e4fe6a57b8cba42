//! Finds NVIDIA's headers and runs bindgen over them.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bindgen::{EnumVariation, Formatter, RustTarget};

use crate::shell;
use crate::wheel::Wheel;

/// Each wheel, after a header that only it provides.
const SOURCES: [(&str, Wheel); 4] = [
    (
        "cudaEGL.h",
        Wheel {
            requirement: "nvidia-cuda-runtime==13.5.76",
            platform: "manylinux2014_x86_64",
            sha256: "9b23c3a1cfd00e47ab730c5f74c5ae75521feb803bf4e65b7870e8b6bbff5f13",
        },
    ),
    (
        "cudaD3D11.h",
        Wheel {
            requirement: "nvidia-cuda-runtime==13.5.76",
            platform: "win_amd64",
            sha256: "424d690b162ede9cfca058fb9f48a195d34cd67a424040a75fceb467b5caf9c8",
        },
    ),
    (
        "cudaProfiler.h",
        Wheel {
            requirement: "nvidia-cuda-profiler-api==13.5.76",
            platform: "manylinux2014_x86_64",
            sha256: "8abe25578d28c3f3465e519b08e637126c1de4a34361d2fdfc5f2814f638e199",
        },
    ),
    (
        "nvrtc.h",
        Wheel {
            requirement: "nvidia-cuda-nvrtc==13.0.88",
            platform: "manylinux2010_x86_64",
            sha256: "ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575",
        },
    ),
];

#[derive(PartialEq)]
pub(super) enum Abi {
    /// What a C program compiled today links to.
    Current,
    /// Also the older exports, which the headers declare only for NVIDIA's own build.
    Superseded,
}

pub(super) struct Headers {
    folders: Vec<PathBuf>,
}

impl Headers {
    pub(super) fn locate(local: &[PathBuf]) -> Result<Self> {
        let has = |header| local.iter().any(|folder| folder.join(header).is_file());
        ensure!(local.is_empty() || has("cuda.h"), "no cuda.h in {local:?}");
        let mut folders = local.to_vec();
        for (header, wheel) in &SOURCES {
            if !has(header) {
                folders.push(wheel.unpacked()?.join("nvidia/cu13/include"));
            }
        }
        Ok(Self { folders })
    }

    pub(super) fn read(&self, header: &str) -> Result<String> {
        let mut paths = self.folders.iter().map(|folder| folder.join(header));
        let path = paths.find(|path| path.is_file());
        let bytes = fs::read(path.with_context(|| format!("no {header} in {:?}", self.folders))?)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub(super) fn parse(&self, abi: Abi) -> Result<syn::File> {
        let define = (abi == Abi::Superseded).then_some("-D__CUDA_API_VERSION_INTERNAL");
        self.bindings("driver.h", "(cu|CU).*", define)
    }

    pub(super) fn parse_nvrtc(&self) -> Result<syn::File> {
        self.bindings("compiler.h", "nvrtc.*", None)
    }

    fn bindings(&self, header: &str, items: &str, define: Option<&str>) -> Result<syn::File> {
        let ours = shell::workspace_root().join("xtask/bindgen");
        let folders = [ours.join("include")]
            .into_iter()
            .chain(self.folders.clone());
        let code = bindgen::builder()
            .header(ours.join(header).to_string_lossy())
            .detect_include_paths(false)
            // C99 has no `_Alignas`, and would silently lose the alignment of `CUtensorMap`.
            .clang_args(["-std=c11", "-nostdinc", "--target=x86_64-unknown-linux-gnu"])
            .clang_args(folders.map(|folder| format!("-I{}", folder.display())))
            .clang_args(define)
            .allowlist_item(items)
            .default_enum_style(EnumVariation::NewType {
                is_bitfield: false,
                is_global: false,
            })
            .derive_default(true)
            // The headers' comments are NVIDIA's text.
            .generate_comments(false)
            .use_core()
            .rust_target(RustTarget::stable(85, 0).map_err(|e| anyhow::anyhow!("{e}"))?)
            .formatter(Formatter::None)
            .generate()
            .context("bindgen failed; it needs libclang")?;
        Ok(syn::parse_file(&code.to_string())?)
    }
}
