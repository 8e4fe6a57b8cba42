//! A tensor with its shape and strides as one argument of a launch.

use std::fmt;

use cuda_driver::sys::CUdeviceptr;
use cuda_driver::{Argument, AsArgument};

use super::TensorRef;
use crate::layout::Layout;
use crate::{Element, MAX_RANK, Result, invalid};

/// A tensor's address, shape and strides, as one argument of a launch.
///
/// The kernel takes it as a `cuda_tensor::View<T, Rank>` from [`HEADER`](Self::HEADER), and indexes
/// it as `view(row, column)`, or as `view[position]` in row-major order. A wrong rank is an error
/// before the launch. The element type cannot be checked.
///
/// ```
/// use cuda_tensor::driver::{Function, LaunchConfig};
/// use cuda_tensor::{Result, TensorRef, current_stream};
///
/// // extern "C" __global__ void negate(cuda_tensor::View<float, 2> x) {
/// //     long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
/// //     if (i < x.size()) x[i] = -x[i];
/// // }
/// fn negate(kernel: &Function, x: &mut TensorRef<f32>) -> Result<()> {
///     let config = LaunchConfig::for_elements(x.len());
///     // SAFETY: the kernel touches only the view's elements, as floats.
///     unsafe { current_stream()?.launch(kernel, config, (x.kernel_view_mut(),)) }
/// }
/// ```
pub struct KernelView<'a> {
    /// What the launch reads or writes.
    memory: Argument<'a>,
    address: CUdeviceptr,
    layout: &'a Layout,
    rank: usize,
    /// The header's struct, written when it is passed: the address, the shape, then the strides.
    words: [u64; 1 + 2 * MAX_RANK],
}

impl<'a> KernelView<'a> {
    /// The text of the header `cuda_tensor.cuh`. `cuda_tensor::compile` (feature `nvrtc`) finds the
    /// header by itself. For nvcc, have your build script write this text to a file.
    pub const HEADER: &'static str = include_str!("cuda_tensor.cuh");

    pub(crate) fn new(memory: Argument<'a>, address: CUdeviceptr, layout: &'a Layout) -> Self {
        Self {
            memory,
            address,
            layout,
            // C++ has no empty arrays, so a scalar gets one axis.
            rank: layout.shape().len().max(1),
            words: [0; _],
        }
    }

    /// Puts axes of length 1 in front until there are `rank`, so that one kernel serves all tensors
    /// of at most that rank. The launch fails if the tensor has more, or `rank` is above
    /// [`MAX_RANK`].
    #[must_use]
    pub fn with_rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }
}

impl AsArgument for KernelView<'_> {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        let own = self.layout.shape();
        let rank = self.rank;
        if !(own.len().max(1)..=MAX_RANK).contains(&rank) {
            return Err(invalid(format!(
                "a tensor of shape {own:?} cannot be a kernel's view of rank {rank}: that must be \
                 from {} to {MAX_RANK}",
                own.len().max(1)
            )));
        }
        self.words[0] = self.address;
        let (shape, strides) = self.words[1..].split_at_mut(rank);
        let added = rank - own.len();
        shape[..added].fill(1);
        strides[..added].fill(0);
        for (axis, (&len, &stride)) in (added..).zip(own.iter().zip(self.layout.strides())) {
            shape[axis] = len as u64;
            strides[axis] = stride as u64;
        }
        let bytes = bytemuck::cast_slice(&self.words[..1 + 2 * rank]);
        Ok(self.memory.with_bytes(bytes))
    }
}

impl fmt::Debug for KernelView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelView")
            .field("shape", &self.layout.shape())
            .field("strides", &self.layout.strides())
            .field("rank", &self.rank)
            .finish_non_exhaustive()
    }
}

/// # Passing a strided tensor to a kernel with its layout
impl<T: Element> TensorRef<T> {
    /// The tensor's address, shape and strides as one argument, for a kernel that reads it.
    pub fn kernel_view(&self) -> KernelView<'_> {
        KernelView::new(self.strided_argument(), self.as_raw(), self.layout())
    }

    /// The tensor's address, shape and strides as one argument, for a kernel that may write it.
    pub fn kernel_view_mut(&mut self) -> KernelView<'_> {
        let address = self.as_raw();
        let memory = Argument::writes(self.parts.storage.get_mut());
        KernelView::new(memory, address, &self.parts.layout)
    }
}

/// Compiles CUDA C++17 for the current device and loads it. The source can include the same headers
/// as with [`Module::compile`](cuda_driver::Module::compile), and also `<cuda_tensor.cuh>` for
/// [`KernelView`].
///
/// # Errors
/// Those of [`Program::compile`](cuda_driver::nvrtc::Program::compile), such as a compile error
/// with the compiler's log.
#[cfg(feature = "nvrtc")]
pub fn compile(source: &str) -> Result<cuda_driver::Module> {
    let stream = crate::current_stream()?;
    cuda_driver::nvrtc::Program::new(source)
        // It is the default only from NVRTC 12 on.
        .option("--std=c++17")
        .header("cuda_tensor.cuh", KernelView::HEADER)
        .compile(stream.device())?
        .load(stream.context())
}
