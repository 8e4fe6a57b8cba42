//! Modules that a context keeps, for libraries that ship kernels.

use std::collections::HashMap;
use std::sync::Arc;

use cuda_sys::CUmodule;

use super::code::Code;
use super::image::Image;
use super::signature::Signatures;
use super::{JitOptions, Module, jit};
use crate::base::call::Handle;
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock};
use crate::engine::context::{Active, Context, Lifespan};

type Loaded = (Handle<CUmodule>, Signatures);

/// By the text's address and length. It holds no `Module`, which would own the context.
#[derive(Default)]
struct StaticModules(Mutex<HashMap<(usize, usize), Loaded>>);

impl Module {
    /// As [`from_ptx`](Self::from_ptx), but the context loads this text once and keeps it until
    /// its end, so later calls are cheap. A cache of your own would keep the context alive for ever.
    ///
    /// The text is known by its address, so keep it in a `static`. Its globals cannot be looked up.
    #[doc(alias = "cuModuleLoadData")]
    pub fn from_static_ptx(context: &Arc<Context>, ptx: &'static str) -> Result<Self> {
        let active = context.enter()?;
        let modules = context.extension(|| Ok(StaticModules::default()))?;
        let key = (ptx.as_ptr().addr(), ptx.len());
        let known = lock(&modules.0).get(&key).cloned();
        let (raw, signatures) = match known {
            Some(loaded) => loaded,
            None => {
                // Without the lock, since loading may wait for the device. The first result wins.
                let loaded = load(&active, context, ptx)?;
                lock(&modules.0).entry(key).or_insert(loaded).clone()
            }
        };
        Ok(Self::assemble(
            raw,
            Code::of_context(context, signatures),
            false,
        ))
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
    Ok((raw, Signatures::for_old_driver(Some(ptx))))
}
