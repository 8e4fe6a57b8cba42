//! Source code, and how to compile it.

use std::fmt::Display;
use std::iter;
use std::path::{Path, PathBuf};

use super::session::Session;
use super::{Compiled, compiler};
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
    /// A program with the compiler's default options. It can include no header yet, not even the
    /// toolkit's.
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

    /// What the log and profilers call the source.
    pub fn file_name(mut self, name: impl Into<String>) -> Self {
        self.file_name = name.into();
        self
    }

    /// A header in memory, which the source can `#include` by this name.
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.headers.push((name.into(), text.into()));
        self
    }

    /// A folder to search for headers.
    pub fn include_path(mut self, folder: impl AsRef<Path>) -> Self {
        self.include_paths.push(folder.as_ref().into());
        self
    }

    /// Defines a macro.
    pub fn define(self, name: &str, value: impl Display) -> Self {
        self.option(format!("--define-macro={name}={value}"))
    }

    /// Any other option of NVRTC, such as `--use_fast_math` or `--std=c++20`. The architecture is
    /// not one: see [`compile_for`](Self::compile_for).
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Compiles the kernel or variable that a C++ expression names, such as `sum<float>` or
    /// `&ns::table`, and has [`Compiled::symbol`] know its mangled name.
    #[doc(alias = "nvrtcAddNameExpression")]
    pub fn instantiate(mut self, expression: impl Into<String>) -> Self {
        self.expressions.push(expression.into());
        self
    }

    /// Compiles it for the device's own architecture, or to PTX if the compiler is older than that.
    ///
    /// # Errors
    /// [`Error::Compile`], with the compiler's log; [`Error::NoCompiler`].
    #[doc(alias = "nvrtcCompileProgram")]
    pub fn compile(&self, device: Device) -> Result<Compiled> {
        self.compile_for(&compiler::architecture_for(device)?)
    }

    /// As [`compile`](Self::compile), with no need for a device or a driver. An architecture such
    /// as `sm_90a` gives machine code and PTX, and one such as `compute_80` only PTX.
    pub fn compile_for(&self, architecture: &str) -> Result<Compiled> {
        let names_architecture = |option: &String| {
            option.starts_with("-arch") || option.starts_with("--gpu-architecture")
        };
        if self.options.iter().any(names_architecture) {
            return Err(Error::invalid(
                "give the architecture to `compile_for`, not as an option",
            ));
        }
        let target = Ok(format!("--gpu-architecture={architecture}"));
        let includes = self
            .include_paths
            .iter()
            .map(|folder| match folder.to_str() {
                Some(folder) => Ok(format!("--include-path={folder}")),
                None => Err(Error::invalid(format!(
                    "the include path {folder:?} is not UTF-8"
                ))),
            });
        let leading: Vec<_> = iter::once(target).chain(includes).collect::<Result<_>>()?;

        let session = Session::new(&self.file_name, &self.source, &self.headers)?;
        for expression in &self.expressions {
            session.instantiate(expression)?;
        }
        let log = session.compile(leading.iter().chain(&self.options))?;
        let symbol = |expression: &String| Ok((expression.clone(), session.symbol(expression)?));
        Ok(Compiled {
            ptx: session.ptx()?,
            cubin: session.cubin()?,
            symbols: self.expressions.iter().map(symbol).collect::<Result<_>>()?,
            log,
        })
    }
}
