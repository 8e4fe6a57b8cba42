//! Tensor maps: descriptors with which a kernel lets the tensor memory accelerator (TMA) copy tiles
//! between global and shared memory.
//!
//! Start one with [`TensorMap::builder`], and pass the finished map to a launch. Tensor maps need
//! compute capability 9.0 and CUDA 12.0.
//!
//! Shapes, strides and tiles are in elements, with the **outermost axis first**, as everywhere in
//! these crates. The driver and a kernel's coordinates have the opposite order.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::tensor_map::{DataType, Swizzle, TensorMap};
//!
//! let stream = cuda_driver::Device::new(0)?.primary_context()?.shared_stream()?;
//! let matrix = stream.alloc_zeroed::<f32>(100 * 64)?;
//! let map = TensorMap::builder(&matrix, DataType::F32, [100, 64])
//!     .swizzle(Swizzle::Bytes128)
//!     .tiled([8, 32])?;
//! // Launch with `&map` for a `const __grid_constant__ CUtensorMap` parameter.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod layout;
mod options;

use std::fmt;
use std::sync::Arc;

use cuda_sys::CUtensorMap;

use crate::base::error::Result;
use crate::engine::context::Context;
use crate::engine::order::Access;
use crate::engine::resource::Resource;
use crate::kernel::{Argument, AsArgument};
use crate::memory::BufferRef;
pub use builder::TensorMapBuilder;
use layout::Footprint;
pub use options::{DataType, Fill, Interleave, L2Promotion, Swizzle};

/// Describes a tensor in a buffer, and how a kernel cuts it into tiles. It keeps the buffer alive.
///
/// As a kernel's argument, `&map` counts as reading the buffer and `&mut map` as writing it.
/// A kernel may write through it only while nothing else borrows that buffer.
#[derive(Clone)]
pub struct TensorMap {
    raw: CUtensorMap,
    resource: Arc<Resource>,
    footprint: Footprint,
}

impl TensorMap {
    /// Starts a map of a tensor that begins at the start of `buffer`, and is contiguous unless
    /// [`strides`](TensorMapBuilder::strides) says otherwise. Its elements are of `data_type`,
    /// whatever the buffer's own type.
    pub fn builder<T>(
        buffer: &BufferRef<T>,
        data_type: DataType,
        shape: impl AsRef<[usize]>,
    ) -> TensorMapBuilder<'_> {
        TensorMapBuilder::new(buffer, data_type, shape.as_ref())
    }

    /// Points the map at a tensor of the same layout at the start of `buffer`. Launches that are
    /// already queued keep the old one.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the buffer is too short or
    /// misaligned; then the map is as it was.
    #[doc(alias = "cuTensorMapReplaceAddress")]
    pub fn set_buffer<T>(&mut self, buffer: &BufferRef<T>) -> Result<()> {
        let address = self.footprint.place(buffer.as_raw(), buffer.bytes())?;
        let mut raw = self.raw;
        {
            let _active = buffer.context().enter()?;
            // SAFETY: the driver encoded the map, and does not access the address.
            unsafe { call!(cu_tensor_map_replace_address(&mut raw, address)) }?;
        }
        self.raw = raw;
        self.resource = buffer.span.resource().clone();
        Ok(())
    }

    /// The context of its buffer.
    pub fn context(&self) -> &Arc<Context> {
        self.resource.context()
    }

    /// The encoded descriptor. This crate does not see or order work that uses a copy of it.
    pub fn as_raw(&self) -> &CUtensorMap {
        &self.raw
    }

    fn argument(&self, access: Access) -> Argument<'_> {
        Argument::bytes(bytemuck::bytes_of(&self.raw.opaque)).using(&self.resource, access)
    }
}

impl AsArgument for &TensorMap {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(self.argument(Access::Read))
    }
}

impl AsArgument for &mut TensorMap {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(self.argument(Access::Write))
    }
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorMap")
            .field("device", &self.context().device())
            .finish_non_exhaustive()
    }
}
