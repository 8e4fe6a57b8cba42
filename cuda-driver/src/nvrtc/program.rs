//! Source code, and how to compile it.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::compiler::Compiler;
use super::session::Session;
use super::{Compiled, headers};
use crate::base::error::{Error, Result};
use crate::device::Device;

/// CUDA C++ with its headers and options. See [the module](super) for an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct Program {
    source: String,
    file_name: String,
    headers: Vec<(String, String)>,
    include_paths: Vec<PathBuf>,
    options: Vec<String>,
    expressions: Vec<String>,
}

impl Program {
    /// A program with the compiler's default options. It can include the toolkit's headers where
    /// they are installed, and `stdint.h`, `stddef.h`, `cstdint` and `cstddef` everywhere.
    pub fn new(source: impl Into<String>) -> Self {
        Self {
            source: source.into(),
            file_name: "source.cu".into(),
            headers: Vec::new(),
            include_paths: Vec::new(),
            options: Vec::new(),
            expressions: Vec::new(),
        }
    }

    /// Sets the file name that the compiler's log and profilers show for the source.
    pub fn file_name(mut self, name: impl Into<String>) -> Self {
        self.file_name = name.into();
        self
    }

    /// Adds a header from memory, which the source can `#include` by this name.
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.headers.push((name.into(), text.into()));
        self
    }

    /// Adds a folder to search for headers, before the toolkit's.
    pub fn include_path(mut self, folder: impl AsRef<Path>) -> Self {
        self.include_paths.push(folder.as_ref().into());
        self
    }

    /// Defines a macro.
    pub fn define(self, name: &str, value: impl Display) -> Self {
        self.option(format!("--define-macro={name}={value}"))
    }

    /// Adds any other option of NVRTC, such as `--use_fast_math` or `--std=c++20`. To choose the
    /// architecture, use [`compile_for`](Self::compile_for) instead.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Instantiates the kernel or variable that a C++ expression refers to, such as `sum<float>` or
    /// `&ns::table`. [`Compiled::symbol`] then returns its mangled name.
    #[doc(alias = "nvrtcAddNameExpression")]
    pub fn instantiate(mut self, expression: impl Into<String>) -> Self {
        self.expressions.push(expression.into());
        self
    }

    /// Compiles the program for the device's architecture, or to PTX if the compiler is too old to
    /// know that architecture. The code includes line numbers, for profilers, compute-sanitizer and
    /// the emulator.
    ///
    /// # Errors
    /// [`Error::Compile`], with the compiler's log, if the source does not compile.
    /// [`Error::NoCompiler`] if NVRTC cannot be loaded.
    #[doc(alias = "nvrtcCompileProgram")]
    pub fn compile(&self, device: Device) -> Result<Compiled> {
        let (major, minor) = device.compute_capability()?;
        let own = (major * 10 + minor) as i32;
        let compiler = Compiler::for_capability(Some(own))?;
        let architecture = match compiler.best_for(own) {
            // The device is newer than the compiler, so the driver compiles the rest of the way.
            Some(best) if best < own => format!("compute_{best}"),
            _ => format!("sm_{own}"),
        };
        let mut program = self.clone();
        if !self.has_option(&["-lineinfo", "--generate-line-info", "-G", "--device-debug"]) {
            program.options.push("--generate-line-info".into());
        }
        program.compile_with(compiler, &architecture)
    }

    /// Compiles the program for a named architecture, which needs neither a device nor a driver.
    ///
    /// An architecture such as `sm_90a` gives machine code and PTX, and one such as `compute_80`
    /// only PTX. Line numbers are added only with the option `--generate-line-info`. It fails like
    /// [`compile`](Self::compile).
    pub fn compile_for(&self, architecture: &str) -> Result<Compiled> {
        let digits = architecture.trim_matches(|c: char| !c.is_ascii_digit());
        let compiler = Compiler::for_capability(digits.parse().ok())?;
        self.clone().compile_with(compiler, architecture)
    }

    fn has_option(&self, names: &[&str]) -> bool {
        let is_named = |option: &String| names.iter().any(|name| option.starts_with(name));
        self.options.iter().any(is_named)
    }

    fn compile_with(mut self, compiler: &'static Compiler, architecture: &str) -> Result<Compiled> {
        if self.has_option(&["-arch", "--gpu-architecture"]) {
            return Err(Error::invalid(
                "give the architecture to `compile_for`, not as an option",
            ));
        }
        let mut options = vec![format!("--gpu-architecture={architecture}")];
        options.extend(include_options(&self.include_paths)?);
        options.append(&mut self.options);
        // A toolkit whose path NVRTC cannot take must not stop a program that includes nothing.
        options.extend(include_options(&compiler.library.include_folders()).unwrap_or_default());

        // A header in memory would hide the user's file of that name. So one of ours is added only
        // once the compiler has missed it.
        loop {
            let log = match self.run(compiler, &options) {
                Err(Error::Compile { log, .. }) => log,
                other => return other,
            };
            let is_given = |name: &&str| self.headers.iter().any(|(given, _)| given == name);
            let Some(name) = headers::missing(&log).filter(|name| !is_given(name)) else {
                return Err(Error::Compile { status: None, log });
            };
            let Some(text) = headers::standard(name) else {
                let log = format!("{log}\n{}", headers::advice(name, compiler.version()?));
                return Err(Error::Compile { status: None, log });
            };
            self = self.header(name, text);
        }
    }

    fn run(&self, compiler: &'static Compiler, options: &[String]) -> Result<Compiled> {
        let session = Session::new(compiler, &self.file_name, &self.source, &self.headers)?;
        for expression in &self.expressions {
            session.instantiate(expression)?;
        }
        let log = session.compile(options.iter())?;
        let symbol = |expression: &String| Ok((expression.clone(), session.symbol(expression)?));
        Ok(Compiled {
            ptx: session.ptx()?,
            cubin: session.cubin()?,
            symbols: self.expressions.iter().map(symbol).collect::<Result<_>>()?,
            log,
        })
    }
}

fn include_options(folders: &[PathBuf]) -> Result<Vec<String>> {
    let option = |folder: &PathBuf| match folder.to_str() {
        Some(folder) => Ok(format!("--include-path={folder}")),
        None => Err(Error::invalid(format!(
            "the include path {folder:?} is not UTF-8"
        ))),
    };
    folders.iter().map(option).collect()
}
