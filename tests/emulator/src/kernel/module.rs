//! Modules. Of PTX, only the signatures are read.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::rc::Rc;

use cuda_sys::{CUfunction, CUmodule, CUresult};

use crate::context::ContextId;
use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, ensure, put};

pub(crate) struct Module {
    functions: HashMap<String, CUfunction>,
}

impl Object for Module {
    const WHAT: &'static str = "module";
}

pub(crate) struct Signature {
    pub(crate) name: String,
    pub(crate) parameter_sizes: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) context: ContextId,
    pub(crate) signature: Rc<Signature>,
}

impl Object for Function {
    const WHAT: &'static str = "function";
}

fn signatures(ptx: &str) -> Option<Vec<Signature>> {
    let entries = ptx.split(".entry").skip(1).map(|entry| {
        let (name, rest) = entry.split_once('(')?;
        let parameters = rest.split_once(')')?.0.split(".param").skip(1);
        Some(Signature {
            name: name.trim().to_owned(),
            parameter_sizes: parameters.map(parameter_size).collect::<Option<_>>()?,
        })
    });
    entries.collect()
}

/// Of a declaration such as `.u64 name` or `.align 8 .b8 name[24]`.
fn parameter_size(declaration: &str) -> Option<usize> {
    let mut types = declaration
        .split_whitespace()
        .filter_map(|word| word.strip_prefix('.'));
    let bits: usize = types.find_map(|name| name.get(1..)?.parse().ok())?;
    let count = match declaration.split_once('[') {
        Some((_, rest)) => rest.split_once(']')?.0.parse().ok()?,
        None => 1,
    };
    Some(bits / 8 * count)
}

impl Call {
    pub(crate) unsafe fn cu_module_load_data(
        &mut self,
        module: *mut CUmodule,
        image: *const c_void,
    ) -> Answer {
        let context = self.current()?;
        ensure(!image.is_null(), INVALID_VALUE)?;
        // SAFETY: the API's contract: PTX ends in NUL, and a binary image has one in its header.
        let ptx = unsafe { CStr::from_ptr(image.cast()) }.to_string_lossy();
        ensure(ptx.contains(".version"), CUresult::CUDA_ERROR_INVALID_IMAGE)?;
        let mut functions = HashMap::new();
        for signature in signatures(&ptx).ok_or(CUresult::CUDA_ERROR_INVALID_PTX)? {
            let (name, signature) = (signature.name.clone(), Rc::new(signature));
            functions.insert(
                name,
                self.objects
                    .insert(Some(context), Function { context, signature }),
            );
        }
        // SAFETY: the API's contract.
        unsafe {
            put(
                module,
                self.objects.insert(Some(context), Module { functions }),
            )
        }
    }

    pub(crate) fn cu_module_unload(&mut self, module: CUmodule) -> Answer {
        self.current()?;
        let mut functions = self
            .destroy_object::<Module, _>(module)?
            .functions
            .into_values();
        functions.try_for_each(|function| self.destroy_object::<Function, _>(function).map(drop))
    }

    pub(crate) unsafe fn cu_module_get_function(
        &mut self,
        function: *mut CUfunction,
        module: CUmodule,
        name: *const c_char,
    ) -> Answer {
        ensure(!name.is_null(), INVALID_VALUE)?;
        // SAFETY: the API's contract.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let found = self.object::<Module, _>(module)?.functions.get(&*name);
        // SAFETY: the API's contract.
        unsafe { put(function, *found.ok_or(CUresult::CUDA_ERROR_NOT_FOUND)?) }
    }
}
