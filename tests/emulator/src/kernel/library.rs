//! Libraries. As on hardware, they accept any image, fail on first use, and outlive contexts.

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::rc::Rc;

use cuda_sys::{
    CUdevice, CUdeviceptr, CUfunc_cache, CUfunction, CUfunction_attribute, CUjit_option, CUkernel,
    CUlibrary, CUlibraryOption, CUmodule,
};

use super::module::{Module, NOT_FOUND, name_of, put_global, put_list};
use super::ptx::{self, Program, Signature};
use crate::context::ContextId;
use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure, put};

struct Library {
    program: Answer<Rc<Program>>,
    /// In the order of the program's kernels.
    kernels: Vec<CUkernel>,
    modules: HashMap<ContextId, CUmodule>,
}

impl Object for Library {
    const WHAT: &'static str = "library";
}

struct Kernel {
    library: CUlibrary,
    index: usize,
    signature: Rc<Signature>,
}

impl Object for Kernel {
    const WHAT: &'static str = "kernel";
}

impl Call {
    fn program(&mut self, library: CUlibrary) -> Answer<Rc<Program>> {
        self.object::<Library, _>(library)?.program.clone()
    }

    fn kernels(&mut self, library: CUlibrary) -> Answer<&[CUkernel]> {
        self.program(library)?;
        Ok(&self.object::<Library, _>(library)?.kernels)
    }

    fn current_module(&mut self, library: CUlibrary) -> Answer<CUmodule> {
        let (context, program) = (self.current()?, self.program(library)?);
        if let Some(&module) = self.object::<Library, _>(library)?.modules.get(&context) {
            return Ok(module);
        }
        let module = self.load_module(context, program, true)?;
        let modules = &mut self.object::<Library, _>(library)?.modules;
        modules.insert(context, module);
        Ok(module)
    }

    fn current_function(&mut self, kernel: CUkernel) -> Answer<CUfunction> {
        let &mut Kernel { library, index, .. } = self.object::<Kernel, _>(kernel)?;
        let module = self.current_module(library)?;
        Ok(self.object::<Module, _>(module)?.functions[index])
    }

    /// A kernel's settings are modelled for the current context alone.
    fn function_on(&mut self, kernel: CUkernel, device: CUdevice) -> Answer<CUfunction> {
        self.ensure_device(device)?;
        ensure(self.current_device()? == device, NOT_SUPPORTED)?;
        self.current_function(kernel)
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn cu_library_load_data(
        &mut self,
        output: *mut CUlibrary,
        image: *const c_void,
        _jit_options: *mut CUjit_option,
        _jit_values: *mut *mut c_void,
        _jit_count: c_uint,
        _options: *mut CUlibraryOption,
        _values: *mut *mut c_void,
        _count: c_uint,
    ) -> Answer {
        ensure(!image.is_null(), INVALID_VALUE)?;
        // SAFETY: the API's contract.
        let program = unsafe { ptx::read(image, self.settings.newest_toolkit) };
        let program = program.map_err(|(status, _log)| status);
        let library = Library {
            program: program.clone(),
            kernels: Vec::new(),
            modules: HashMap::new(),
        };
        let library = self.objects.insert(None, library);
        for (index, signature) in program.unwrap_or_default().kernels.iter().enumerate() {
            let signature = signature.clone();
            let kernel = Kernel {
                library,
                index,
                signature,
            };
            let kernel = self.objects.insert(None, kernel);
            self.object::<Library, _>(library)?.kernels.push(kernel);
        }
        // SAFETY: the API's contract.
        unsafe { put(output, library) }
    }

    pub(crate) fn cu_library_unload(&mut self, library: CUlibrary) -> Answer {
        let library = self.destroy_object::<Library, _>(library)?;
        for (context, module) in library.modules {
            if self.contexts.by_id(context).is_some() {
                self.unload_module(module)?;
            }
        }
        let mut kernels = library.kernels.into_iter();
        kernels.try_for_each(|kernel| self.destroy_object::<Kernel, _>(kernel).map(drop))
    }

    pub(crate) unsafe fn cu_library_get_kernel(
        &mut self,
        kernel: *mut CUkernel,
        library: CUlibrary,
        name: *const c_char,
    ) -> Answer {
        // SAFETY: the API's contract.
        let (name, program) = (unsafe { name_of(name) }?, self.program(library)?);
        let index = program
            .kernels
            .iter()
            .position(|found| *found.name == *name);
        // SAFETY: the API's contract.
        unsafe { put(kernel, self.kernels(library)?[index.ok_or(NOT_FOUND)?]) }
    }

    pub(crate) unsafe fn cu_library_get_kernel_count(
        &mut self,
        count: *mut c_uint,
        library: CUlibrary,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(count, self.kernels(library)?.len() as c_uint) }
    }

    pub(crate) unsafe fn cu_library_enumerate_kernels(
        &mut self,
        kernels: *mut CUkernel,
        capacity: c_uint,
        library: CUlibrary,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put_list(kernels, capacity, self.kernels(library)?) }
    }

    pub(crate) unsafe fn cu_library_get_module(
        &mut self,
        module: *mut CUmodule,
        library: CUlibrary,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(module, self.current_module(library)?) }
    }

    pub(crate) unsafe fn cu_library_get_global(
        &mut self,
        address: *mut CUdeviceptr,
        bytes: *mut usize,
        library: CUlibrary,
        name: *const c_char,
    ) -> Answer {
        let module = self.current_module(library)?;
        // SAFETY: the API's contract.
        unsafe { self.cu_module_get_global(address, bytes, module, name) }
    }

    pub(crate) unsafe fn cu_library_get_managed(
        &mut self,
        address: *mut CUdeviceptr,
        bytes: *mut usize,
        library: CUlibrary,
        name: *const c_char,
    ) -> Answer {
        // SAFETY: the API's contract.
        let name = unsafe { name_of(name) }?.to_string_lossy();
        let (program, module) = (self.program(library)?, self.current_module(library)?);
        let mut variables = program.variables.iter();
        let is_managed = variables.any(|found| found.managed && found.name == name);
        ensure(is_managed, NOT_FOUND)?;
        // SAFETY: the API's contract.
        unsafe { put_global(address, bytes, self.global(module, &name)?) }
    }

    /// No PTX has a unified function, and this is what hardware answers for any name then.
    pub(crate) fn cu_library_get_unified_function(
        &mut self,
        _function: *mut *mut c_void,
        library: CUlibrary,
        _name: *const c_char,
    ) -> Answer {
        self.program(library).and(Err(INVALID_VALUE))
    }

    pub(crate) unsafe fn cu_kernel_get_function(
        &mut self,
        function: *mut CUfunction,
        kernel: CUkernel,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(function, self.current_function(kernel)?) }
    }

    pub(crate) unsafe fn cu_kernel_get_library(
        &mut self,
        library: *mut CUlibrary,
        kernel: CUkernel,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(library, self.object::<Kernel, _>(kernel)?.library) }
    }

    pub(crate) unsafe fn cu_kernel_get_name(
        &mut self,
        name: *mut *const c_char,
        kernel: CUkernel,
    ) -> Answer {
        let signature = &self.object::<Kernel, _>(kernel)?.signature;
        // SAFETY: the API's contract.
        unsafe { put(name, signature.name.as_ptr()) }
    }

    pub(crate) unsafe fn cu_kernel_get_param_info(
        &mut self,
        kernel: CUkernel,
        index: usize,
        offset: *mut usize,
        size: *mut usize,
    ) -> Answer {
        let signature = &self.object::<Kernel, _>(kernel)?.signature;
        // SAFETY: the API's contract.
        unsafe { signature.put_parameter(index, offset, size) }
    }

    pub(crate) unsafe fn cu_kernel_get_attribute(
        &mut self,
        value: *mut c_int,
        attribute: CUfunction_attribute,
        kernel: CUkernel,
        device: CUdevice,
    ) -> Answer {
        let function = self.function_on(kernel, device)?;
        // SAFETY: the API's contract.
        unsafe { self.cu_func_get_attribute(value, attribute, function) }
    }

    pub(crate) fn cu_kernel_set_attribute(
        &mut self,
        attribute: CUfunction_attribute,
        value: c_int,
        kernel: CUkernel,
        device: CUdevice,
    ) -> Answer {
        let function = self.function_on(kernel, device)?;
        self.cu_func_set_attribute(function, attribute, value)
    }

    pub(crate) fn cu_kernel_set_cache_config(
        &mut self,
        kernel: CUkernel,
        config: CUfunc_cache,
        device: CUdevice,
    ) -> Answer {
        let function = self.function_on(kernel, device)?;
        self.cu_func_set_cache_config(function, config)
    }
}
