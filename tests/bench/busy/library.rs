//! The same operations through this library and through cudarc, so that a job is written once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cuda_driver::{Context, DeviceBuffer, Function, LaunchConfig, Module, PinnedBuffer, Stream};
use cuda_sys::CUmemPool_attribute;
use cudarc::driver::{self as peer, PushKernelArg};

use crate::raw;

const PTX: &str = include_str!("spin.ptx");

pub(super) trait Library: Sync {
    type Stream: Send + Sync;
    type Buffer: Send + Sync;
    type Pinned;

    fn stream(&self) -> Result<Self::Stream>;
    fn synchronize(stream: &Self::Stream) -> Result<()>;
    fn alloc(stream: &Self::Stream, bytes: usize) -> Result<Self::Buffer>;
    fn pinned(&self, data: &[u8]) -> Result<Self::Pinned>;
    fn upload(stream: &Self::Stream, dst: &mut Self::Buffer, src: &[u8]) -> Result<()>;
    /// Returns when the data has arrived.
    fn download(stream: &Self::Stream, dst: &mut [u8], src: &Self::Buffer) -> Result<()>;
    fn upload_pinned(
        stream: &Self::Stream,
        dst: &mut Self::Buffer,
        src: &Self::Pinned,
    ) -> Result<()>;
    fn download_pinned(
        stream: &Self::Stream,
        dst: &mut Self::Pinned,
        src: &Self::Buffer,
    ) -> Result<()>;
    /// Launches a kernel that runs for `time`, and then copies the first byte to `output`.
    fn spin(
        &self,
        stream: &Self::Stream,
        time: Duration,
        input: &Self::Buffer,
        output: Option<&mut Self::Buffer>,
    ) -> Result<()>;
    /// Waits for the device, and returns all idle memory to the driver.
    fn give_back(&self) -> Result<()>;
}

pub(super) struct Ours {
    pub(super) context: Arc<Context>,
    /// `(u64 nanoseconds, const char* input, char* output)`
    pub(super) kernel: Function,
}

impl Ours {
    pub(super) fn new() -> Result<Self> {
        let context = cuda_tests::context()?;
        let kernel = Module::from_ptx(&context, PTX)?.function("bench_spin")?;
        Ok(Self { context, kernel })
    }

    /// The driver's own count of free bytes, which treats all contestants alike.
    pub(super) fn free_memory(&self) -> Result<usize> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: both pointers are valid for the writes.
        let ask = || unsafe { raw!(cu_mem_get_info(&mut free, &mut total)) };
        self.context.with_current(ask)??;
        Ok(free)
    }
}

impl Library for Ours {
    type Stream = Stream;
    type Buffer = DeviceBuffer<u8>;
    type Pinned = PinnedBuffer<u8>;

    fn stream(&self) -> Result<Stream> {
        Ok(Stream::new(&self.context)?)
    }

    fn synchronize(stream: &Stream) -> Result<()> {
        Ok(stream.synchronize()?)
    }

    fn alloc(stream: &Stream, bytes: usize) -> Result<Self::Buffer> {
        Ok(stream.alloc(bytes)?)
    }

    fn pinned(&self, data: &[u8]) -> Result<Self::Pinned> {
        Ok(self.context.alloc_pinned_from_host(data)?)
    }

    fn upload(stream: &Stream, dst: &mut Self::Buffer, src: &[u8]) -> Result<()> {
        Ok(stream.copy_from_host(dst, src)?)
    }

    fn download(stream: &Stream, dst: &mut [u8], src: &Self::Buffer) -> Result<()> {
        Ok(stream.copy_to_host(dst, src)?)
    }

    fn upload_pinned(stream: &Stream, dst: &mut Self::Buffer, src: &Self::Pinned) -> Result<()> {
        Ok(stream.copy(dst, src)?)
    }

    fn download_pinned(stream: &Stream, dst: &mut Self::Pinned, src: &Self::Buffer) -> Result<()> {
        Ok(stream.copy(dst, src)?)
    }

    fn spin(
        &self,
        stream: &Stream,
        time: Duration,
        input: &Self::Buffer,
        output: Option<&mut Self::Buffer>,
    ) -> Result<()> {
        let config = LaunchConfig::new(1, 1);
        let time = time.as_nanos() as u64;
        // SAFETY: it reads one byte of the input, and writes one of the output if there is one.
        Ok(unsafe {
            match output {
                Some(output) => stream.launch(&self.kernel, config, (time, input, output)),
                None => stream.launch(&self.kernel, config, (time, input, 0u64)),
            }
        }?)
    }

    fn give_back(&self) -> Result<()> {
        Ok(self.context.trim()?)
    }
}

/// cudarc, with the driver's default pool set to keep its memory for as long as this lives.
pub(super) struct Peer {
    context: Arc<peer::CudaContext>,
    kernel: peer::CudaFunction,
}

impl Peer {
    pub(super) fn new() -> Result<Self> {
        let context = peer::CudaContext::new(0)?;
        let kernel = context
            .load_module(PTX.into())?
            .load_function("bench_spin")?;
        let peer = Self { context, kernel };
        peer.keep_idle(u64::MAX)?;
        Ok(peer)
    }

    /// Makes it faster, by switching off the events that it keeps for each buffer.
    ///
    /// # Safety
    /// From now on, each buffer is used only on the stream that allocated it.
    pub(super) unsafe fn stop_tracking(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.context.disable_event_tracking() };
    }

    /// Sets how many idle bytes the pool keeps, and releases the rest.
    fn keep_idle(&self, mut bytes: u64) -> Result<()> {
        let mut pool = std::ptr::null_mut();
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pointers are valid, and this attribute is a `u64`.
        unsafe {
            raw!(cu_device_get_default_mem_pool(
                &mut pool,
                self.context.cu_device()
            ))?;
            raw!(cu_mem_pool_set_attribute(
                pool,
                threshold,
                (&raw mut bytes).cast()
            ))?;
            raw!(cu_mem_pool_trim_to(pool, bytes as usize))
        }
    }
}

impl Drop for Peer {
    /// The other jobs measure cudarc with its default settings.
    fn drop(&mut self) {
        let _ = self.keep_idle(0);
    }
}

impl Library for Peer {
    type Stream = Arc<peer::CudaStream>;
    type Buffer = peer::CudaSlice<u8>;
    type Pinned = peer::PinnedHostSlice<u8>;

    fn stream(&self) -> Result<Self::Stream> {
        Ok(self.context.new_stream()?)
    }

    fn synchronize(stream: &Self::Stream) -> Result<()> {
        Ok(stream.synchronize()?)
    }

    fn alloc(stream: &Self::Stream, bytes: usize) -> Result<Self::Buffer> {
        // SAFETY: any bytes are valid.
        Ok(unsafe { stream.alloc(bytes) }?)
    }

    fn pinned(&self, data: &[u8]) -> Result<Self::Pinned> {
        // SAFETY: it is filled before anything reads it.
        let mut pinned = unsafe { self.context.alloc_pinned_with_flags(data.len(), 0) }?;
        pinned.as_mut_slice()?.copy_from_slice(data);
        Ok(pinned)
    }

    fn upload(stream: &Self::Stream, dst: &mut Self::Buffer, src: &[u8]) -> Result<()> {
        Ok(stream.memcpy_htod(src, dst)?)
    }

    fn download(stream: &Self::Stream, dst: &mut [u8], src: &Self::Buffer) -> Result<()> {
        stream.memcpy_dtoh(src, dst)?;
        Self::synchronize(stream)
    }

    fn upload_pinned(
        stream: &Self::Stream,
        dst: &mut Self::Buffer,
        src: &Self::Pinned,
    ) -> Result<()> {
        Ok(stream.memcpy_htod(src, dst)?)
    }

    fn download_pinned(
        stream: &Self::Stream,
        dst: &mut Self::Pinned,
        src: &Self::Buffer,
    ) -> Result<()> {
        Ok(stream.memcpy_dtoh(src, dst)?)
    }

    fn spin(
        &self,
        stream: &Self::Stream,
        time: Duration,
        input: &Self::Buffer,
        output: Option<&mut Self::Buffer>,
    ) -> Result<()> {
        let config = peer::LaunchConfig {
            grid_dim: (1, 1, 1),
            block_dim: (1, 1, 1),
            shared_mem_bytes: 0,
        };
        let time = time.as_nanos() as u64;
        let mut launch = stream.launch_builder(&self.kernel);
        launch.arg(&time).arg(input);
        match output {
            Some(output) => launch.arg(output),
            None => launch.arg(&0u64),
        };
        // SAFETY: it reads one byte of the input, and writes one of the output if there is one.
        unsafe { launch.launch(config) }?;
        Ok(())
    }

    fn give_back(&self) -> Result<()> {
        self.context.synchronize()?;
        self.keep_idle(0)?;
        self.keep_idle(u64::MAX)
    }
}
