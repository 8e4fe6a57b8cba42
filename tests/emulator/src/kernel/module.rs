//! Modules and their globals.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::rc::Rc;
use std::{fs, iter, ptr, slice};

use cuda_sys::{CUdeviceptr, CUfunction, CUjit_option, CUmodule, CUmoduleLoadingMode, CUresult};

use super::function::Function;
use super::ptx::{self, Program};
use crate::ViolationKind;
use crate::context::ContextId;
use crate::device::put_text;
use crate::memory::Kind;
use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

pub(super) const NOT_FOUND: CUresult = CUresult::CUDA_ERROR_NOT_FOUND;

pub(super) struct Module {
    context: ContextId,
    pub(super) program: Rc<Program>,
    /// In the order of the program's kernels.
    pub(super) functions: Vec<CUfunction>,
    /// Allocated on first use, so that an idle module holds no memory.
    globals: HashMap<String, CUdeviceptr>,
    in_library: bool,
}

impl Object for Module {
    const WHAT: &'static str = "module";
}

/// # Safety
/// `name` is null, or ends in NUL.
pub(super) unsafe fn name_of<'a>(name: *const c_char) -> Answer<&'a CStr> {
    ensure(!name.is_null(), INVALID_VALUE)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(name) })
}

/// Writes as many of `handles` as fit in `capacity`.
///
/// # Safety
/// `output` is null, or valid for `capacity` elements.
pub(super) unsafe fn put_list<T: Copy>(output: *mut T, capacity: c_uint, handles: &[T]) -> Answer {
    ensure(!output.is_null(), INVALID_VALUE)?;
    // SAFETY: the caller's promise.
    unsafe { output.copy_from(handles.as_ptr(), handles.len().min(capacity as usize)) };
    Ok(())
}

/// Writes an address and a size, of which either may be left out.
///
/// # Safety
/// Each output is null, or valid for the write.
pub(super) unsafe fn put_global(
    address: *mut CUdeviceptr,
    bytes: *mut usize,
    global: (CUdeviceptr, usize),
) -> Answer {
    // SAFETY: the caller's promise.
    unsafe { put(address, global.0).or(put(bytes, global.1)) }
}

impl State {
    pub(super) fn load_module(
        &mut self,
        context: ContextId,
        program: Rc<Program>,
        in_library: bool,
    ) -> Answer<CUmodule> {
        let module = Module {
            context,
            program: program.clone(),
            functions: Vec::new(),
            globals: HashMap::new(),
            in_library,
        };
        let handle = self.objects.insert(Some(context), module);
        for signature in &program.kernels {
            let function = Function::new(context, handle, signature.clone());
            let function = self.objects.insert(Some(context), function);
            self.object::<Module, _>(handle)?.functions.push(function);
        }
        Ok(handle)
    }

    /// The address and size of a global.
    pub(super) fn global(&mut self, handle: CUmodule, name: &str) -> Answer<(CUdeviceptr, usize)> {
        let module = self.object::<Module, _>(handle)?;
        let (context, program) = (module.context, module.program.clone());
        let variable = program.variables.iter().find(|found| found.name == name);
        let variable = variable.ok_or(NOT_FOUND)?;
        if let Some(&address) = module.globals.get(name) {
            return Ok((address, variable.bytes));
        }
        let device = self.device_of(context);
        let kind = if variable.managed {
            Kind::Managed
        } else {
            Kind::Device
        };
        let block = self.space.allocate(kind, variable.bytes)?;
        (block.context, block.device) = (Some(context), device);
        // SAFETY: the block is new, and this long.
        let contents = unsafe { slice::from_raw_parts_mut(block.host, variable.bytes) };
        contents.fill(0);
        contents[..variable.initial.len()].copy_from_slice(&variable.initial);
        let address = block.start;
        let globals = &mut self.object::<Module, _>(handle)?.globals;
        globals.insert(name.to_owned(), address);
        for pointer in &variable.pointers {
            pointer.write(contents, self.global(handle, &pointer.target)?.0);
        }
        Ok((address, variable.bytes))
    }
}

impl Call {
    /// As on hardware, it waits for all work in the module's context. The host learns nothing from
    /// that, since the driver does not promise it.
    pub(super) fn unload_module(&mut self, module: CUmodule) -> Answer {
        let context = self.object::<Module, _>(module)?.context;
        for end in self.schedule.unseen_ends(Some(context)).iter().rev() {
            self.drive(end);
        }
        let module = self.destroy_object::<Module, _>(module)?;
        for address in module.globals.into_values() {
            self.space.remove(address);
        }
        let mut functions = module.functions.into_iter();
        functions.try_for_each(|function| self.destroy_object::<Function, _>(function).map(drop))
    }

    pub(crate) unsafe fn cu_module_load(
        &mut self,
        module: *mut CUmodule,
        path: *const c_char,
    ) -> Answer {
        // SAFETY: the API's contract.
        let path = unsafe { name_of(path) }?
            .to_str()
            .map_err(|_| NOT_SUPPORTED)?;
        let mut image = fs::read(path).map_err(|_| CUresult::CUDA_ERROR_FILE_NOT_FOUND)?;
        image.push(0);
        // SAFETY: the API's contract, and the image now ends in NUL.
        unsafe { self.cu_module_load_data(module, image.as_ptr().cast()) }
    }

    pub(crate) unsafe fn cu_module_load_data(
        &mut self,
        module: *mut CUmodule,
        image: *const c_void,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.cu_module_load_data_ex(module, image, 0, ptr::null_mut(), ptr::null_mut()) }
    }

    pub(crate) unsafe fn cu_module_load_data_ex(
        &mut self,
        module: *mut CUmodule,
        image: *const c_void,
        count: c_uint,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
    ) -> Answer {
        let context = self.current()?;
        ensure(!image.is_null(), INVALID_VALUE)?;
        // SAFETY: the API's contract, by which both arrays have `count` elements.
        unsafe {
            let option = |wanted| {
                let index = (0..count as usize).find(|&index| *options.add(index) == wanted);
                index.map_or(ptr::null_mut(), |index| *values.add(index))
            };
            let program =
                ptx::read(image, self.settings.newest_toolkit).map_err(|(status, log)| {
                    let room = option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES).addr();
                    let buffer = option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER);
                    // The log is optional.
                    let _ = put_text(buffer.cast(), room as c_int, &log);
                    status
                })?;
            put(module, self.load_module(context, program, false)?)
        }
    }

    pub(crate) fn cu_module_unload(&mut self, module: CUmodule) -> Answer {
        self.current()?;
        if self.object::<Module, _>(module)?.in_library {
            self.violation(ViolationKind::Misuse, "a library's module was unloaded");
            return Err(CUresult::CUDA_ERROR_NOT_PERMITTED);
        }
        self.unload_module(module)
    }

    pub(crate) unsafe fn cu_module_get_function(
        &mut self,
        function: *mut CUfunction,
        module: CUmodule,
        name: *const c_char,
    ) -> Answer {
        // SAFETY: the API's contract.
        let name = unsafe { name_of(name) }?;
        let module = self.object::<Module, _>(module)?;
        let mut all = iter::zip(&module.program.kernels, &module.functions);
        let found = all.find(|(signature, _)| *signature.name == *name);
        // SAFETY: the API's contract.
        unsafe { put(function, *found.ok_or(NOT_FOUND)?.1) }
    }

    pub(crate) unsafe fn cu_module_get_function_count(
        &mut self,
        count: *mut c_uint,
        module: CUmodule,
    ) -> Answer {
        let functions = &self.object::<Module, _>(module)?.functions;
        // SAFETY: the API's contract.
        unsafe { put(count, functions.len() as c_uint) }
    }

    pub(crate) unsafe fn cu_module_enumerate_functions(
        &mut self,
        output: *mut CUfunction,
        capacity: c_uint,
        module: CUmodule,
    ) -> Answer {
        let functions = &self.object::<Module, _>(module)?.functions;
        // SAFETY: the API's contract.
        unsafe { put_list(output, capacity, functions) }
    }

    pub(crate) unsafe fn cu_module_get_global(
        &mut self,
        address: *mut CUdeviceptr,
        bytes: *mut usize,
        module: CUmodule,
        name: *const c_char,
    ) -> Answer {
        self.current()?;
        // SAFETY: the API's contract.
        unsafe {
            let global = self.global(module, &name_of(name)?.to_string_lossy())?;
            put_global(address, bytes, global)
        }
    }

    pub(crate) unsafe fn cu_module_get_loading_mode(
        &mut self,
        mode: *mut CUmoduleLoadingMode,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(mode, CUmoduleLoadingMode::CU_MODULE_EAGER_LOADING) }
    }
}
