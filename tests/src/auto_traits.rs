//! Handles cross threads. A new private field could end that unnoticed, and break users.

use cuda_driver::*;

macro_rules! send_and_sync {
    ($($type:ty),* $(,)?) => { $(const _: () = is_send_and_sync::<$type>();)* };
}

const fn is_send_and_sync<T: Send + Sync + ?Sized>() {}

send_and_sync!(
    sys::Driver,
    Error,
    Recoverable<DeviceBuffer<u8>>,
    Device,
    Context,
    Stream,
    Event,
    Completion,
    BufferRef<u8>,
    BufferView<'_, u8>,
    BufferViewMut<'_, u8>,
    DeviceBuffer<u8>,
    PinnedBuffer<u8>,
    RegisteredBuffer<u8>,
    ReadGuard<'_, u8>,
    WriteGuard<'_, u8>,
    Module,
    Library,
    Function,
    Global,
    array::Array,
    array::MipmappedArray,
    array::TilePool,
    external::ExternalMemory,
    external::ExternalSemaphore,
    graph::Graph,
    graph::GraphBuffer<u8>,
    graph::GraphExec,
    graph::UserObject,
    graphics::GraphicsResource,
    green::GreenContext,
    ipc::Exported<ipc::MemoryHandle>,
    multicast::Multicast,
    pool::MemoryPool,
    region::CopyBatch,
    region::PitchedBuffer<u8>,
    stream_ops::MemOpBatch,
    stream_ops::Signal<u32>,
    tensor_map::TensorMap,
    texture::Surface,
    texture::Texture,
    virtual_memory::AddressRange,
    virtual_memory::GrowableBuffer<u8>,
    virtual_memory::PhysicalMemory,
    cuda_tensor::DynTensor,
    cuda_tensor::Tensor<u8>,
    cuda_tensor::TensorView<'_, u8>,
    cuda_tensor::TensorViewMut<'_, u8>,
    cuda_tensor::dlpack::Export,
    cuda_tensor::dlpack::Import,
    cuda_tensor::safetensors::Checkpoint,
);
