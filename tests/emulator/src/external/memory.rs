//! Imported memory, and what is mapped onto it.

use std::rc::Rc;

use cuda_sys::{
    CUDA_EXTERNAL_MEMORY_BUFFER_DESC, CUDA_EXTERNAL_MEMORY_HANDLE_DESC,
    CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC, CUdeviceptr, CUexternalMemory,
    CUexternalMemoryHandleType as Type, CUmipmappedArray,
};

use super::{describe_object, take_descriptor};
use crate::ViolationKind;
use crate::memory::{Block, Kind, Storage};
use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, put};

struct Import {
    bytes: usize,
    /// Each mapped buffer holds a reference.
    storage: Rc<Storage>,
}

impl Object for Import {
    const WHAT: &'static str = "external memory";
}

impl State {
    /// Shows a range of `storage` at a new address of the current context.
    ///
    /// # Safety
    /// The range lies within the storage.
    pub(crate) unsafe fn map_storage(
        &mut self,
        storage: Rc<Storage>,
        offset: usize,
        bytes: usize,
    ) -> Answer<CUdeviceptr> {
        let (context, device) = (self.current()?, self.current_device()?);
        let start = self.space.new_addresses(bytes, 512);
        let host = storage.start().wrapping_add(offset);
        // SAFETY: the caller's promise.
        let block = unsafe { Block::new(start, bytes, Kind::Device, host, storage) };
        let block = self.space.insert(block);
        (block.context, block.device) = (Some(context), device);
        Ok(start)
    }
}

impl Call {
    pub(crate) unsafe fn cu_import_external_memory(
        &mut self,
        output: *mut CUexternalMemory,
        desc: *const CUDA_EXTERNAL_MEMORY_HANDLE_DESC,
    ) -> Answer {
        let context = self.current()?;
        // SAFETY: the API's contract, by which the type says what the union holds.
        unsafe {
            let desc = desc.as_ref().ok_or(INVALID_VALUE)?;
            let (kind, bytes, flags) = (desc.type_.0, desc.size as usize, desc.flags);
            ensure(
                bytes != 0 && flags < 2 && desc.reserved == [0; 16],
                INVALID_VALUE,
            )?;
            let storage = Rc::new(Storage::poisoned(bytes)?);
            let object = match desc.type_ {
                Type::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD
                | Type::CU_EXTERNAL_MEMORY_HANDLE_TYPE_DMABUF_FD => take_descriptor(desc.handle.fd),
                _ => describe_object(desc.handle.win32.handle, desc.handle.win32.name),
            }?;
            self.transcribe(format_args!(
                "type {kind}, {object}, {bytes} bytes, flags {flags}"
            ));
            put(
                output,
                self.objects
                    .insert(Some(context), Import { bytes, storage }),
            )
        }
    }

    pub(crate) fn cu_destroy_external_memory(&mut self, memory: CUexternalMemory) -> Answer {
        if Rc::strong_count(&self.destroy_object::<Import, _>(memory)?.storage) > 1 {
            let message = "external memory was destroyed before a buffer that is mapped onto it";
            return Err(self.violation(ViolationKind::Misuse, message));
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_external_memory_get_mapped_buffer(
        &mut self,
        address: *mut CUdeviceptr,
        memory: CUexternalMemory,
        desc: *const CUDA_EXTERNAL_MEMORY_BUFFER_DESC,
    ) -> Answer {
        let import = self.object::<Import, _>(memory)?;
        let storage = import.storage.clone();
        // SAFETY: the API's contract, and the range is checked.
        unsafe {
            let desc = desc.as_ref().ok_or(INVALID_VALUE)?;
            let (offset, bytes) = (desc.offset as usize, desc.size as usize);
            let fits = offset
                .checked_add(bytes)
                .is_some_and(|end| end <= import.bytes);
            ensure(fits && bytes != 0 && desc.flags == 0, INVALID_VALUE)?;
            put(address, self.map_storage(storage, offset, bytes)?)
        }
    }

    /// The array has bytes of its own, since no layout is specified that buffers could share.
    pub(crate) unsafe fn cu_external_memory_get_mapped_mipmapped_array(
        &mut self,
        array: *mut CUmipmappedArray,
        memory: CUexternalMemory,
        desc: *const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC,
    ) -> Answer {
        let bytes = self.object::<Import, _>(memory)?.bytes;
        // SAFETY: the API's contract.
        unsafe {
            let desc = desc.as_ref().ok_or(INVALID_VALUE)?;
            ensure(desc.offset < bytes as u64, INVALID_VALUE)?;
            self.transcribe(format_args!("offset {}", desc.offset));
            put(
                array,
                self.create_mipmapped_array(desc.arrayDesc, desc.numLevels)?,
            )
        }
    }
}
