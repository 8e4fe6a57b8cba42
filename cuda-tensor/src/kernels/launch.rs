//! Loads each kernel when it is first needed, and launches it.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, LazyLock};

use cuda_driver::attribute::MULTIPROCESSOR_COUNT;
use cuda_driver::{Argument, Arguments, Context, Function, LaunchConfig, Module, Stream};

use super::tuning::THREADS;
use crate::{Result, invalid};

/// The kernels of one file: the name of each, and a module that holds it alone. The driver compiles
/// a whole module at once, so a first use then waits for no kernel but its own.
type File = LazyLock<Vec<(&'static str, String)>>;

macro_rules! files {
    ($($name:ident $file:literal)*) => {
        $(pub(super) static $name: File =
            File::new(|| modules_of(include_str!(concat!("cuda/", $file, ".ptx"))));)*
        static FILES: &[&File] = &[$(&$name),*];
    };
}

files! {
    CHANNELS "channels"
    DIRECT "direct"
    GENERAL "general"
    INDEXED "indexed"
    ROWS "rows"
    STAGED "staged"
    TRANSPOSE "transpose"
}

/// The compiler puts all declarations before the first kernel, and no kernel calls a function.
fn modules_of(ptx: &'static str) -> Vec<(&'static str, String)> {
    const ENTRY: &str = ".visible .entry ";
    let mut parts = ptx.split(ENTRY);
    let declarations = parts.next().unwrap_or_default();
    let module = |kernel: &'static str| {
        let (name, _) = kernel.split_once('(')?;
        Some((name, [declarations, ENTRY, kernel].concat()))
    };
    parts.filter_map(module).collect()
}

/// Loads every kernel. The context keeps them.
pub(crate) fn preload(context: &Arc<Context>) -> Result<()> {
    let mut kernels = FILES.iter().flat_map(|file| file.iter());
    kernels.try_for_each(|(name, ptx)| {
        Module::from_static_ptx(context, ptx)?
            .function(name)
            .map(drop)
    })
}

thread_local! {
    /// Of primary contexts only, since a function keeps its context from ending.
    static FUNCTIONS: RefCell<Vec<Function>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Kernel {
    file: &'static File,
    name: String,
}

impl Kernel {
    pub(super) fn new(file: &'static File, name: fmt::Arguments<'_>) -> Self {
        let name = format!("cuda_tensor_{name}");
        Self { file, name }
    }

    fn in_context(&self, context: &Arc<Context>) -> Result<Function> {
        let is_it = |known: &&Function| known.name() == self.name && known.context() == context;
        let known = FUNCTIONS.try_with(|list| list.try_borrow().ok()?.iter().find(is_it).cloned());
        if let Ok(Some(function)) = known {
            return Ok(function);
        }
        let module = self.file.iter().find(|(name, _)| *name == self.name);
        let (_, ptx) =
            module.ok_or_else(|| invalid(format!("there is no kernel {}", self.name)))?;
        let function = Module::from_static_ptx(context, ptx)?.function(&self.name)?;
        if context.is_primary() {
            let _ = FUNCTIONS.try_with(|list| {
                if let Ok(mut list) = list.try_borrow_mut() {
                    list.retain(|known| !known.context().is_reset());
                    list.push(function.clone());
                }
            });
        }
        Ok(function)
    }
}

/// A stream, and the memory that every launch of one operation uses.
pub(super) struct Queue<'a> {
    stream: &'a Stream,
    uses: &'a [Argument<'a>],
}

impl<'a> Queue<'a> {
    pub(super) fn new(stream: &'a Stream, uses: &'a [Argument<'a>]) -> Self {
        Self { stream, uses }
    }

    pub(super) fn multiprocessors(&self) -> Result<usize> {
        Ok(self.stream.device().attribute(MULTIPROCESSOR_COUNT)? as usize)
    }

    /// # Safety
    /// With these arguments, the kernel stays within the queue's memory and writes only its target.
    pub(super) unsafe fn launch(
        &self,
        kernel: &Kernel,
        blocks: usize,
        arguments: impl Arguments,
    ) -> Result<()> {
        let config = LaunchConfig::new(blocks as u32, THREADS as u32);
        // SAFETY: the caller's promise.
        unsafe { self.launch_with(kernel, config, arguments) }
    }

    /// # Safety
    /// As [`launch`](Self::launch).
    pub(super) unsafe fn launch_with(
        &self,
        kernel: &Kernel,
        config: LaunchConfig,
        arguments: impl Arguments,
    ) -> Result<()> {
        let function = kernel.in_context(self.stream.context())?;
        arguments.with_list(|list| {
            let all = [list, self.uses].concat();
            // SAFETY: the caller's promise, and the list declares the memory.
            unsafe { self.stream.launch(&function, config, &all) }
        })
    }
}
