//! Runs other projects' code on the emulator. It is fetched by name, and stays out of git.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::artifacts::Artifacts;
use crate::{shell, wheel};

const CRATES: &str = r#"
candle-kernels = "=0.11.1"
cudarc = { version = "=0.19.10", default-features = false }
"#;
const WHEELS: [&str; 4] = [
    "cuda-bindings==13.0.3",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cuda-nvrtc==13.0.88",
    "triton==3.6.0",
];
/// The sources that candle-kernels' build script compiles to PTX.
const CANDLE_SOURCES: [&str; 11] = [
    "affine",
    "binary",
    "cast",
    "conv",
    "fill",
    "indexing",
    "quantized",
    "reduce",
    "sort",
    "ternary",
    "unary",
];
/// The other five assert how long copies and kernels take.
const LEAST_CUDARC_TESTS: usize = 36;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to run; all by default.
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// cudarc's own tests of its driver module.
    Cudarc,
    /// A program that uses NVIDIA's Python bindings.
    Bindings,
    /// The kernels of candle-kernels, and some that use Triton and the toolkit's libraries.
    Kernels,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let outside = Outside::prepare()?;
    let wants = |part| options.parts.is_empty() || options.parts.contains(&part);
    if wants(Part::Bindings) {
        shell::run(&mut outside.python("bindings.py"))?;
    }
    if wants(Part::Cudarc) {
        outside.cudarc()?;
    }
    if wants(Part::Kernels) {
        outside.kernels()?;
    }
    Ok(())
}

struct Outside {
    folder: PathBuf,
    /// Where the wheels are installed.
    site: PathBuf,
    /// Holds the emulator and NVRTC under the names that other libraries open.
    libraries: PathBuf,
    suite: PathBuf,
}

impl Outside {
    fn prepare() -> Result<Self> {
        let folder = shell::scratch_dir().join("outside");
        let site = wheel::install(&folder, &[WHEELS, wheel::NVCC].concat())?;
        let built = Artifacts::of_suite()?;
        let libraries = folder.join("lib");
        let emulator = built.file("cuda_emulator", ".so")?;
        // cudarc tries the name without a version first, which a real toolkit would answer.
        for name in ["libcuda.so", "libcuda.so.1"] {
            shell::copy(&emulator, &libraries.join(name))?;
        }
        Ok(Self {
            suite: built.file("suite", "")?,
            folder,
            site,
            libraries,
        })
    }

    fn toolkit(&self) -> PathBuf {
        self.site.join("nvidia/cu13")
    }

    /// A command that finds the emulator as its driver, and that ends after two minutes.
    fn on_emulator(&self, program: &Path) -> Command {
        let mut path = self.libraries.clone().into_os_string();
        path.extend([":".as_ref(), self.toolkit().join("lib").as_os_str()]);
        let mut command = Command::new("timeout");
        command.arg("120").arg(program).env("LD_LIBRARY_PATH", path);
        command
    }

    fn python(&self, script: &str) -> Command {
        let mut command = self.on_emulator("python3".as_ref());
        command.arg(shell::workspace_root().join("tests/outside").join(script));
        command.env("PYTHONPATH", &self.site);
        command.env("TRITON_CACHE_DIR", self.folder.join("triton"));
        command
    }

    /// The folder of a crate's source, which cargo downloads.
    fn source_of(&self, name: &str) -> Result<PathBuf> {
        let manifest = self.folder.join("Cargo.toml");
        let package = "[package]\nname = 'outside'\nedition = '2024'\n[lib]\npath = 'none.rs'";
        fs::write(
            &manifest,
            format!("{package}\n[workspace]\n[dependencies]{CRATES}"),
        )?;
        let mut cargo = shell::cargo();
        cargo.args(["metadata", "--quiet", "--format-version=1"]);
        cargo.args(["--filter-platform=host-tuple", "--manifest-path"]);
        let metadata: Value = shell::output(cargo.arg(manifest))?.parse()?;
        let mut packages = metadata["packages"].as_array().into_iter().flatten();
        let found = packages.find(|package| package["name"] == name);
        let manifest = found.and_then(|package| package["manifest_path"].as_str());
        Ok(Path::new(manifest.context("cargo did not fetch it")?).with_file_name(""))
    }

    fn cudarc(&self) -> Result<()> {
        let source = self.source_of("cudarc")?;
        let copy = self
            .folder
            .join(source.file_name().context("it has a name")?);
        if !copy.exists() {
            for file in shell::files_under(&source) {
                shell::copy(&file, &copy.join(file.strip_prefix(&source)?))?;
            }
            let manifest = fs::read_to_string(source.join("Cargo.toml"))?;
            fs::write(copy.join("Cargo.toml"), manifest + "\n[workspace]\n")?;
        }
        let mut cargo = shell::cargo();
        cargo.args(["test", "--quiet", "--lib", "--no-default-features"]);
        cargo.arg("--features=std,driver,nvrtc,cuda-13000,dynamic-loading");
        let tests = Artifacts::of_tests(cargo.current_dir(&copy))?.file("cudarc", "")?;

        let list = shell::output(Command::new(&tests).args(["driver::", "--list"]))?;
        let mut passed = 0;
        let mut failed = 0;
        // Each has a process of its own, because a fault would fail all that follow.
        for name in list.lines().filter_map(|line| line.strip_suffix(": test")) {
            let mut test = self.on_emulator(&tests);
            test.args(["--exact", name, "--nocapture"])
                .current_dir(&copy);
            let output = test.env("RUST_BACKTRACE", "0").output()?;
            if !output.status.success() {
                failed += 1;
                println!("{name} fails:\n{}", String::from_utf8_lossy(&output.stderr));
            } else if String::from_utf8_lossy(&output.stdout).contains(" 1 passed") {
                passed += 1;
            }
        }
        println!(
            "outside: {passed} of cudarc's {} driver tests pass",
            passed + failed
        );
        ensure!(
            passed >= LEAST_CUDARC_TESTS,
            "{LEAST_CUDARC_TESTS} must pass"
        );
        Ok(())
    }

    /// Compiles the kernels, and has the suite's `ptx::outside` tests run them.
    fn kernels(&self) -> Result<()> {
        let ptx = self.folder.join("ptx");
        let nvcc = |source: &Path, output: &Path| {
            let mut nvcc = Command::new(self.toolkit().join("bin/nvcc"));
            nvcc.args(["--ptx", "-x=cu", "-arch=sm_80", "-std=c++17", "-O3", "-w"]);
            nvcc.arg("--expt-relaxed-constexpr")
                .arg(source)
                .arg("-o")
                .arg(output);
            nvcc
        };
        let candle = self.source_of("candle-kernels")?.join("src");
        fs::create_dir_all(ptx.join("candle"))?;
        for name in CANDLE_SOURCES {
            let output = ptx.join(format!("candle/{name}.ptx"));
            if !output.exists() {
                shell::run(&mut nvcc(&candle.join(format!("{name}.cu")), &output))?;
            }
        }
        let ours = shell::workspace_root().join("tests/outside/toolkit.cuh");
        shell::run(&mut nvcc(&ours, &ptx.join("toolkit.ptx")))?;
        shell::run(self.python("triton_softmax.py").arg(ptx.join("triton.ptx")))?;

        let mut suite = Command::new(&self.suite);
        suite
            .env("CUDA_TEST_EMULATOR", "1")
            .env("CUDA_TEST_OUTSIDE", &ptx);
        shell::run(suite.arg("ptx::outside"))?;
        let summary = fs::read_to_string(ptx.join("decoded.txt"))?;
        println!("outside: in candle-kernels, {summary}");
        Ok(())
    }
}
