//! A piece of pinned staging memory, and the event after its latest copy.

use std::slice;

use cuda_sys::{CUdeviceptr, CUevent, CUevent_flags, CUstream};

use crate::base::call::{Handle, is_ready};
use crate::base::error::Result;
use crate::engine::context::{Context, Lifespan};
use crate::memory::pin;

/// Its methods need its context active.
pub(super) struct Slot {
    memory: Handle<*mut u8>,
    capacity: usize,
    event: Handle<CUevent>,
    in_flight: bool,
}

impl Slot {
    /// Slots that share one pinned block, and live as long as the context.
    pub(super) fn create_many(
        context: &Context,
        count: usize,
        capacity: usize,
    ) -> Result<Vec<Self>> {
        let block = pin(&context.enter()?, count * capacity)?;
        // SAFETY: the block is new, and is freed once, when no slot can be used any more.
        unsafe {
            block.get().write_bytes(0, count * capacity);
            context.at_end(Lifespan::Context, move || {
                call!(cu_mem_free_host(block.get().cast()))
            });
        }
        let slots = (0..count).map(|index| {
            // SAFETY: the only pointer is the output, and the event is destroyed once, at the end.
            let event = unsafe {
                let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
                let event = Handle::new(query!(cu_event_create(_, flags))?);
                context.at_end(Lifespan::Context, move || {
                    call!(cu_event_destroy(event.get()))
                });
                event
            };
            Ok(Self {
                memory: Handle::new(block.get().wrapping_add(index * capacity)),
                capacity,
                event,
                in_flight: false,
            })
        });
        slots.collect()
    }

    pub(super) fn is_idle(&mut self) -> Result<bool> {
        if self.in_flight {
            // SAFETY: the event lives as long as the context.
            self.in_flight = !is_ready(unsafe { call!(cu_event_query(self.event.get())) })?;
        }
        Ok(!self.in_flight)
    }

    /// For a caller that keeps track by itself of the parts that copies are using.
    pub(super) fn start(&self) -> *mut u8 {
        self.memory.get()
    }

    /// Waits for the slot's copy, and gives its first `len` bytes.
    pub(super) fn bytes(&mut self, len: usize) -> Result<&mut [u8]> {
        self.wait()?;
        // SAFETY: the memory is initialised and this slot's alone, and no copy is using it.
        Ok(&mut unsafe { slice::from_raw_parts_mut(self.memory.get(), self.capacity) }[..len])
    }

    pub(super) fn wait(&mut self) -> Result<()> {
        if self.in_flight {
            // SAFETY: the event lives as long as the context.
            unsafe { call!(cu_event_synchronize(self.event.get())) }?;
            self.in_flight = false;
        }
        Ok(())
    }

    /// # Safety
    /// The stream may write `len` bytes at `dst`, and they fit the slot.
    pub(super) unsafe fn upload(
        &mut self,
        dst: CUdeviceptr,
        len: usize,
        stream: CUstream,
    ) -> Result<()> {
        // SAFETY: the caller's promise; the host stays away until the event is complete.
        unsafe {
            call!(cu_memcpy_htod_async(
                dst,
                self.memory.get().cast(),
                len,
                stream
            ))?;
            self.mark(stream)
        }
    }

    /// # Safety
    /// The stream may read `len` bytes at `src`, they fit the slot, and the slot is idle.
    pub(super) unsafe fn download(
        &mut self,
        src: CUdeviceptr,
        len: usize,
        stream: CUstream,
    ) -> Result<()> {
        // SAFETY: the caller's promise; the host stays away until the event is complete.
        unsafe {
            call!(cu_memcpy_dtoh_async(
                self.memory.get().cast(),
                src,
                len,
                stream
            ))?;
            self.mark(stream)
        }
    }

    /// Keeps the host away until the present end of `stream`.
    ///
    /// # Safety
    /// `stream` is a live stream of the slot's context, and is not being captured.
    pub(super) unsafe fn mark(&mut self, stream: CUstream) -> Result<()> {
        // SAFETY: the stream is alive. Without an event, only waiting now makes the slot safe.
        unsafe {
            call!(cu_event_record(self.event.get(), stream))
                .inspect_err(|_| drop(call!(cu_stream_synchronize(stream))))
        }?;
        self.in_flight = true;
        Ok(())
    }
}
