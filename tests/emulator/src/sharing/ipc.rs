//! Blocks, events and pools that the emulator of another process opens.
//!
//! Races between processes go unseen. An interprocess event's work runs when it is recorded, so the
//! opened event has nothing to wait for.

use std::ffi::{c_uint, c_ulonglong, c_void};
use std::rc::Rc;

use cuda_sys::{
    CUdeviceptr, CUevent, CUevent_flags, CUipcEventHandle, CUipcMemHandle,
    CUmemAllocationHandleType, CUmemPoolPtrExportData, CUmemRangeHandleType, CUmemoryPool,
    CUresult,
};

use super::DESCRIPTOR;
use super::pages::{Pages, Window};
use crate::memory::{Block, Kind, Pool};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

const INTERPROCESS: c_uint =
    CUevent_flags::CU_EVENT_INTERPROCESS.0 | CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
const EVENT_TAG: u64 = u64::from_le_bytes(*b"an event");

impl Block {
    /// Moves the block to pages that can be shared, the first time.
    fn shared_pages(&mut self) -> Answer<Rc<Pages>> {
        if let Some(pages) = &self.extras.exported {
            return Ok(pages.clone());
        }
        let pages = Rc::new(Pages::new("block".into(), self.bytes)?);
        let window = Rc::new(Window::onto(&pages)?);
        // SAFETY: the window shows that many bytes.
        unsafe { self.move_to(window.start, window) };
        Ok(self.extras.exported.insert(pages).clone())
    }
}

fn ensure_another_process(process: u64) -> Answer {
    ensure(
        process != u64::from(std::process::id()),
        CUresult::CUDA_ERROR_INVALID_CONTEXT,
    )
}

impl State {
    fn open_block(&mut self, ticket: [u64; 8], kind: Kind) -> Answer<&mut Block> {
        let pages = Pages::from_ticket(ticket)?;
        let window = Rc::new(Window::onto(&pages)?);
        let start = self.space.new_addresses(pages.bytes, 512);
        // SAFETY: the window shows that many bytes.
        Ok(self
            .space
            .insert(unsafe { Block::new(start, pages.bytes, kind, window.start, window) }))
    }
}

impl Call {
    pub(crate) unsafe fn cu_ipc_get_mem_handle(
        &mut self,
        handle: *mut CUipcMemHandle,
        address: CUdeviceptr,
    ) -> Answer {
        self.current()?;
        let block = self.block("an export", address, 1)?;
        ensure(block.kind == Kind::Device, INVALID_VALUE)?;
        let reserved = bytemuck::cast(block.shared_pages()?.ticket());
        unsafe { put(handle, CUipcMemHandle { reserved }) }
    }

    pub(crate) unsafe fn cu_ipc_open_mem_handle(
        &mut self,
        address: *mut CUdeviceptr,
        handle: CUipcMemHandle,
        flags: c_uint,
    ) -> Answer {
        let (context, device) = (self.current()?, self.current_device()?);
        let ticket: [u64; 8] = bytemuck::cast(handle.reserved);
        ensure(flags == 1, INVALID_VALUE).and(ensure_another_process(ticket[0]))?;
        let block = self.open_block(ticket, Kind::Imported)?;
        (block.context, block.device) = (Some(context), device);
        unsafe { put(address, block.start) }
    }

    pub(crate) fn cu_ipc_close_mem_handle(&mut self, address: CUdeviceptr) -> Answer {
        let context = self.current()?;
        ensure(
            self.block_to_free(address)?.kind == Kind::Imported,
            INVALID_VALUE,
        )?;
        self.synchronize_context(context)?;
        self.space.remove(address);
        Ok(())
    }

    pub(crate) unsafe fn cu_ipc_get_event_handle(
        &mut self,
        handle: *mut CUipcEventHandle,
        event: CUevent,
    ) -> Answer {
        ensure(
            self.event(event)?.flags & INTERPROCESS == INTERPROCESS,
            CUresult::CUDA_ERROR_INVALID_HANDLE,
        )?;
        let reserved = bytemuck::cast([
            std::process::id().into(),
            EVENT_TAG,
            event.addr() as u64,
            0,
            0,
            0,
            0,
            0,
        ]);
        unsafe { put(handle, CUipcEventHandle { reserved }) }
    }

    pub(crate) unsafe fn cu_ipc_open_event_handle(
        &mut self,
        event: *mut CUevent,
        handle: CUipcEventHandle,
    ) -> Answer {
        let [process, tag, ..]: [u64; 8] = bytemuck::cast(handle.reserved);
        ensure(tag == EVENT_TAG, INVALID_VALUE).and(ensure_another_process(process))?;
        unsafe { self.cu_event_create(event, INTERPROCESS) }
    }

    pub(crate) unsafe fn cu_mem_pool_export_to_shareable_handle(
        &mut self,
        output: *mut c_void,
        pool: CUmemoryPool,
        kind: CUmemAllocationHandleType,
        flags: c_ulonglong,
    ) -> Answer {
        let pool = self.object::<Pool, _>(pool)?;
        ensure(
            flags == 0 && kind == DESCRIPTOR && pool.handle_types == kind.0,
            INVALID_VALUE,
        )?;
        unsafe {
            put(
                output.cast(),
                Pages::new(format!("pool:{}", pool.device), 0)?.descriptor()?,
            )
        }
    }

    pub(crate) unsafe fn cu_mem_pool_import_from_shareable_handle(
        &mut self,
        output: *mut CUmemoryPool,
        descriptor: *mut c_void,
        kind: CUmemAllocationHandleType,
        flags: c_ulonglong,
    ) -> Answer {
        ensure(kind == DESCRIPTOR, NOT_SUPPORTED).and(ensure(flags == 0, INVALID_VALUE))?;
        let label = Pages::from_descriptor(descriptor.addr())?.label;
        let device = label
            .strip_prefix("pool:")
            .and_then(|device| device.parse().ok());
        let mut pool = Pool::on(device.ok_or(INVALID_VALUE)?);
        pool.is_imported = true;
        unsafe { put(output, self.objects.insert(None, pool)) }
    }

    pub(crate) unsafe fn cu_mem_pool_export_pointer(
        &mut self,
        data: *mut CUmemPoolPtrExportData,
        address: CUdeviceptr,
    ) -> Answer {
        let Kind::Pooled(pool) = self.block("an export", address, 1)?.kind else {
            return Err(INVALID_VALUE);
        };
        ensure(
            self.object::<Pool, _>(pool)?.handle_types != 0,
            INVALID_VALUE,
        )?;
        let reserved = bytemuck::cast(
            self.block("an export", address, 1)?
                .shared_pages()?
                .ticket(),
        );
        unsafe { put(data, CUmemPoolPtrExportData { reserved }) }
    }

    pub(crate) unsafe fn cu_mem_pool_import_pointer(
        &mut self,
        address: *mut CUdeviceptr,
        handle: CUmemoryPool,
        data: *mut CUmemPoolPtrExportData,
    ) -> Answer {
        let ticket = bytemuck::cast(unsafe { data.as_ref() }.ok_or(INVALID_VALUE)?.reserved);
        let &mut Pool {
            device,
            is_imported,
            ..
        } = self.object::<Pool, _>(handle)?;
        ensure(is_imported, INVALID_VALUE)?;
        let block = self.open_block(ticket, Kind::Pooled(handle))?;
        block.device = device;
        unsafe { put(address, block.start) }
    }

    /// The descriptor is an ordinary file of the range's size, without its contents.
    pub(crate) unsafe fn cu_mem_get_handle_for_address_range(
        &mut self,
        output: *mut c_void,
        address: CUdeviceptr,
        bytes: usize,
        kind: CUmemRangeHandleType,
        flags: c_ulonglong,
    ) -> Answer {
        self.current()?;
        let is_pages = bytes != 0 && (address as usize | bytes).is_multiple_of(4096);
        ensure(
            kind == CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
                && flags == 0
                && is_pages,
            INVALID_VALUE,
        )?;
        ensure(
            matches!(
                self.block("an export", address, bytes)?.kind,
                Kind::Device | Kind::Reserved
            ),
            INVALID_VALUE,
        )?;
        unsafe {
            put(
                output.cast(),
                Pages::new("dma-buf".into(), bytes)?.descriptor()?,
            )
        }
    }
}
