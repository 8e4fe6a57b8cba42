//! Modules that a context keeps, for libraries that ship kernels.

use std::collections::HashMap;
use std::sync::Arc;

use cuda_sys::CUmodule;

use super::code::Code;
use super::function::Facts;
use super::image::Image;
use super::signature::Signatures;
use super::{Function, JitOptions, Module, jit};
use crate::base::call::Handle;
use crate::base::error::Result;
use crate::base::process;
use crate::base::sync::{Mutex, lock};
use crate::engine::context::{Active, Context, Lifespan};

#[derive(Clone)]
struct Loaded {
    raw: Handle<CUmodule>,
    signatures: Signatures,
    functions: Arc<KeptFunctions>,
}

/// By the text's address and length. It holds no `Module`, which would own the context.
#[derive(Default)]
struct StaticModules(Mutex<HashMap<(usize, usize), Loaded>>);

/// The functions of a static module that have been looked up, by name.
#[derive(Default)]
pub(super) struct KeptFunctions(Mutex<HashMap<Box<str>, Facts>>);

impl KeptFunctions {
    pub(super) fn find(&self, module: &Module, name: &str) -> Result<Function> {
        process::ensure_callable()?;
        let known = lock(&self.0).get(name).cloned();
        if let Some(facts) = known.filter(|_| !module.context().is_reset()) {
            return Ok(Function::from_facts(facts, module.clone()));
        }
        let function = module.look_up(name)?;
        lock(&self.0).insert(name.into(), function.facts().clone());
        Ok(function)
    }
}

/// # Modules that the context keeps
impl Module {
    /// Loads PTX that your crate ships, once for each context.
    ///
    /// The context keeps the module and each [function](Self::function) until it ends, so you can
    /// look both up before every launch without any call to the driver. Prefer this to a cache of
    /// your own, which would keep the context alive for ever.
    ///
    /// The text is identified by its address, so keep it in a `static`. The globals of such a
    /// module cannot be looked up. Errors are those of [`from_ptx`](Self::from_ptx).
    #[doc(alias = "cuModuleLoadData")]
    pub fn from_static_ptx(context: &Arc<Context>, ptx: &'static str) -> Result<Self> {
        let _hold = context.core.hold()?;
        let modules = context.extension(|| Ok(StaticModules::default()))?;
        let key = (ptx.as_ptr().addr(), ptx.len());
        let known = lock(&modules.0).get(&key).cloned();
        let loaded = match known {
            Some(loaded) => loaded,
            None => {
                // Without the lock, since loading may wait for the device. The first result wins.
                let loaded = load(&context.enter()?, context, ptx)?;
                lock(&modules.0).entry(key).or_insert(loaded).clone()
            }
        };
        let code = Code::of_context(context, loaded.signatures, loaded.functions);
        Ok(Self::assemble(loaded.raw, code, false))
    }
}

fn load(active: &Active<'_>, context: &Context, ptx: &str) -> Result<Loaded> {
    let _relaxed = active.relax();
    let image = Image::ptx(ptx)?;
    // SAFETY: the context is current, and the driver checks PTX by itself.
    let raw = unsafe {
        query!(cu_module_load_data(_, image.as_ptr()))
            .map_err(|error| jit::with_log_of_retry(error, &image, &JitOptions::new()))
    };
    let raw = Handle::non_null(raw?, "module")?;
    // SAFETY: it runs once, after all handles and work of the context.
    context.at_end(Lifespan::Context, move || unsafe {
        call!(cu_module_unload(raw.get()))
    });
    Ok(Loaded {
        raw,
        signatures: Signatures::for_old_driver(Some(ptx)),
        functions: Arc::default(),
    })
}
