//! Functions: their parameters and attributes.

use std::collections::HashMap;
use std::ffi::{c_char, c_int};
use std::rc::Rc;

use cuda_sys::{CUfunc_cache, CUfunction, CUfunction_attribute as Attribute, CUmodule, Version};

use super::interpreter::Code;
use super::ptx::Signature;
use crate::context::ContextId;
use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, ensure, put};

pub(super) const MOST_SHARED_MEMORY: c_int = 232_448;

pub(crate) struct Function {
    pub(crate) context: ContextId,
    pub(crate) module: CUmodule,
    pub(crate) signature: Rc<Signature>,
    /// Decoded at its first launch.
    pub(super) code: Option<Rc<Code>>,
    settings: HashMap<Attribute, c_int>,
}

impl Object for Function {
    const WHAT: &'static str = "function";
}

impl Function {
    pub(super) fn new(context: ContextId, module: CUmodule, signature: Rc<Signature>) -> Self {
        let settings = HashMap::new();
        Self {
            context,
            module,
            signature,
            code: None,
            settings,
        }
    }

    /// Every kernel counts as a small one with no static shared memory.
    pub(super) fn attribute(&self, attribute: Attribute) -> c_int {
        let default = match attribute {
            Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => 1024,
            Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS => 16,
            Attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION => 50,
            Attribute::CU_FUNC_ATTRIBUTE_BINARY_VERSION => 90,
            Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => 49152,
            Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => -1,
            _ => 0,
        };
        self.settings.get(&attribute).copied().unwrap_or(default)
    }

    pub(super) fn allows_shared_memory(&self, bytes: usize) -> bool {
        bytes <= self.attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) as usize
    }

    pub(super) fn largest_cluster(&self) -> u32 {
        match self.attribute(Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
            0 => 8,
            _ => 16,
        }
    }

    pub(super) fn required_cluster(&self) -> Option<[u32; 3]> {
        let extents = [
            Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
            Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
            Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
        ];
        Some(extents.map(|extent| self.attribute(extent) as u32)).filter(|found| *found != [0; 3])
    }
}

impl Signature {
    /// # Safety
    /// Each output is null, or valid for the write.
    pub(super) unsafe fn put_parameter(
        &self,
        index: usize,
        offset: *mut usize,
        size: *mut usize,
    ) -> Answer {
        let parameter = self.parameters.get(index).ok_or(INVALID_VALUE)?;
        // SAFETY: the caller's promise. The size is optional.
        unsafe {
            let _ = put(size, parameter.1);
            put(offset, parameter.0)
        }
    }
}

impl Call {
    fn ensure_function_attribute(&self, attribute: Attribute) -> Answer {
        let last = if self.settings.version < Version::new(11, 8) {
            Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
        } else {
            Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
        };
        ensure(attribute.0 <= last.0, INVALID_VALUE)
    }

    pub(crate) unsafe fn cu_func_get_attribute(
        &mut self,
        value: *mut c_int,
        attribute: Attribute,
        function: CUfunction,
    ) -> Answer {
        self.ensure_function_attribute(attribute)?;
        let function = self.object::<Function, _>(function)?;
        // SAFETY: the API's contract.
        unsafe { put(value, function.attribute(attribute)) }
    }

    pub(crate) fn cu_func_set_attribute(
        &mut self,
        function: CUfunction,
        attribute: Attribute,
        value: c_int,
    ) -> Answer {
        self.ensure_function_attribute(attribute)?;
        let allowed = match attribute {
            Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => 0..=MOST_SHARED_MEMORY,
            Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => -1..=100,
            Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH
            | Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT
            | Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH => 0..=c_int::MAX,
            Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => 0..=1,
            Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => 0..=2,
            _ => return Err(INVALID_VALUE),
        };
        ensure(allowed.contains(&value), INVALID_VALUE)?;
        let settings = &mut self.object::<Function, _>(function)?.settings;
        settings.insert(attribute, value);
        Ok(())
    }

    pub(crate) fn cu_func_set_cache_config(
        &mut self,
        function: CUfunction,
        config: CUfunc_cache,
    ) -> Answer {
        self.object::<Function, _>(function)?;
        let last = CUfunc_cache::CU_FUNC_CACHE_PREFER_EQUAL;
        ensure(config.0 <= last.0, INVALID_VALUE)
    }

    pub(crate) unsafe fn cu_func_get_param_info(
        &mut self,
        function: CUfunction,
        index: usize,
        offset: *mut usize,
        size: *mut usize,
    ) -> Answer {
        let signature = &self.object::<Function, _>(function)?.signature;
        // SAFETY: the API's contract.
        unsafe { signature.put_parameter(index, offset, size) }
    }

    pub(crate) unsafe fn cu_func_get_name(
        &mut self,
        name: *mut *const c_char,
        function: CUfunction,
    ) -> Answer {
        let signature = &self.object::<Function, _>(function)?.signature;
        // SAFETY: the API's contract.
        unsafe { put(name, signature.name.as_ptr()) }
    }

    pub(crate) unsafe fn cu_func_get_module(
        &mut self,
        module: *mut CUmodule,
        function: CUfunction,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(module, self.object::<Function, _>(function)?.module) }
    }
}
