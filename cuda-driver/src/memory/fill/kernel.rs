//! The kernel behind fills that no memset can do.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::{CUdeviceptr, CUfunction, CUstream};

use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::engine::context::{Active, Context, Lifespan};

const PTX: &str = concat!(include_str!("fill.ptx"), "\0");
const THREADS: u32 = 128;
const BYTES_PER_BLOCK: usize = THREADS as usize * 2 * WIDTH;

/// The longest pattern of one launch.
pub(super) const WIDTH: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct FillKernel(Handle<CUfunction>);

impl FillKernel {
    pub(super) fn of(context: &Context) -> Result<Self> {
        let active = context.enter()?;
        context
            .extension(|| Self::load(&active, context))
            .map(|kernel| *kernel)
    }

    fn load(active: &Active<'_>, context: &Context) -> Result<Self> {
        let _relaxed = active.relax();
        // SAFETY: the image is PTX that ends in NUL, and the module lives as long as the context.
        unsafe {
            let module = Handle::new(query!(cu_module_load_data(_, PTX.as_ptr().cast()))?);
            context.at_end(Lifespan::Context, move || {
                call!(cu_module_unload(module.get()))
            });
            let name = c"cuda_driver_fill".as_ptr();
            Ok(Self(Handle::new(query!(cu_module_get_function(
                _,
                module.get(),
                name
            ))?)))
        }
    }

    /// Repeats `pattern` from `start` on.
    ///
    /// # Safety
    /// The stream may write that range. The pattern's length divides [`WIDTH`], or equals `bytes`.
    pub(super) unsafe fn launch(
        self,
        start: CUdeviceptr,
        bytes: usize,
        pattern: &[u8],
        stream: CUstream,
    ) -> Result<()> {
        let mut word = [0; WIDTH];
        for (index, &byte) in pattern.iter().cycle().take(WIDTH).enumerate() {
            word[(start as usize + index) % WIDTH] = byte;
        }
        let word = u128::from_le_bytes(word);
        let values = [start, bytes as u64, word as u64, (word >> 64) as u64];
        let mut arguments = values
            .each_ref()
            .map(|value| ptr::from_ref(value) as *mut c_void);
        let blocks = i32::try_from(bytes.div_ceil(BYTES_PER_BLOCK));
        let blocks = blocks.map_err(|_| Error::unsupported("a fill of more than 8 TiB"))? as u32;
        let (function, arguments) = (self.0.get(), arguments.as_mut_ptr());
        // SAFETY: the arguments are those of fill.cu, which writes only the caller's range.
        unsafe {
            call!(cu_launch_kernel(
                function,
                blocks,
                1,
                1,
                THREADS,
                1,
                1,
                0,
                stream,
                arguments,
                ptr::null_mut()
            ))
        }
    }
}
