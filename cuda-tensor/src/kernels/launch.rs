//! Loads each module when one of its kernels is first needed, and launches them.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use cuda_driver::{Argument, Arguments, Context, Function, LaunchConfig, Module, Stream};

use super::walk::THREADS;
use crate::Result;

macro_rules! modules {
    ($($name:ident $file:literal)*) => {
        $(pub(super) static $name: &str = include_str!(concat!("cuda/", $file, ".ptx"));)*
    };
}

modules! {
    CAST_ANY "cast_any"
    CAST_WIDE "cast_wide"
    CHANNELS "channels"
    GENERAL "general"
    ROWS "rows"
    TILES "tiles"
    TRANSPOSE "transpose"
}

thread_local! {
    /// Of primary contexts only, since a function keeps its context from ending.
    static FUNCTIONS: RefCell<Vec<Function>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Kernel {
    module: &'static str,
    name: String,
}

impl Kernel {
    pub(super) fn new(module: &'static str, name: fmt::Arguments<'_>) -> Self {
        let name = format!("cuda_tensor_{name}");
        Self { module, name }
    }

    fn in_context(&self, context: &Arc<Context>) -> Result<Function> {
        let is_it = |known: &&Function| known.name() == self.name && known.context() == context;
        let known = FUNCTIONS.try_with(|list| list.try_borrow().ok()?.iter().find(is_it).cloned());
        if let Ok(Some(function)) = known {
            return Ok(function);
        }
        let function = Module::from_static_ptx(context, self.module)?.function(&self.name)?;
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
    pub(super) stream: &'a Stream,
    uses: &'a [Argument<'a>],
}

impl<'a> Queue<'a> {
    pub(super) fn new(stream: &'a Stream, uses: &'a [Argument<'a>]) -> Self {
        Self { stream, uses }
    }

    /// # Safety
    /// With these arguments, the kernel stays within the queue's memory and writes only its target.
    pub(super) unsafe fn launch(
        &self,
        kernel: &Kernel,
        blocks: usize,
        arguments: impl Arguments,
    ) -> Result<()> {
        let function = kernel.in_context(self.stream.context())?;
        let config = LaunchConfig::new(blocks as u32, THREADS as u32);
        arguments.with_list(|list| {
            let all = [list, self.uses].concat();
            // SAFETY: the caller's promise, and the list declares the memory.
            unsafe { self.stream.launch(&function, config, &all) }
        })
    }
}
