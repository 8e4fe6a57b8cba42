//! Loading and saving NumPy's `.npy` files, each of which holds one array.
//!
//! [`load`] reads a file straight onto the current device, as a [`DynTensor`] of the file's element
//! type. [`save`] writes any tensor or view. For several arrays in one file, see
//! [`npz`](crate::npz).
//!
//! ```
//! # cuda_emulator::install()?;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("image.npy");
//! use cuda_tensor::{Tensor, npy};
//!
//! npy::save(&path, &Tensor::from_host(&[1u8, 2, 3, 4], [2, 2])?)?;
//! let image = npy::load(&path)?.into_typed::<u8>()?;
//! assert_eq!((image.shape(), image.to_vec()?), (&[2, 2][..], vec![1, 2, 3, 4]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod element_type;
pub(super) mod header;
mod literal;

use std::path::Path;

use super::input::{Input, ReadFrom};
use super::{Progress, output, piece_bytes};
use crate::{AnyTensor, DynTensor, Result, current_stream};
use header::Header;

/// The longest header that is read, padding included.
pub const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Loads an array onto the current device, as a row-major tensor.
///
/// Format versions 1 to 3 are read. Fortran order and big-endian elements are converted on the
/// device, which for a moment needs the array's memory twice. Elements that no
/// [`DType`](crate::DType) matches, such as strings and dates, load as `u8`, with the last axis
/// counting bytes.
///
/// # Errors
/// [`Error::InvalidFile`](crate::Error::InvalidFile), before anything is allocated, for a file of
/// another kind, a truncated one, or an array of records or Python objects.
/// [`Error::Io`](crate::Error::Io) if it cannot be read.
pub fn load(path: impl AsRef<Path>) -> Result<DynTensor> {
    load_with_progress(path, |_| {})
}

/// Loads an array like [`load`], and reports its progress. It calls `progress` on this thread at
/// the start and after each piece of at most 512 MiB.
pub fn load_with_progress(
    path: impl AsRef<Path>,
    mut progress: impl FnMut(Progress),
) -> Result<DynTensor> {
    let input = Input::open(path.as_ref())?;
    if !input.start.starts_with(header::MAGIC)
        && let Some(error) = input.mistaken_for("an .npy file")
    {
        return Err(error);
    }
    input.read(|file| {
        let header = Header::read(ReadFrom(file, 0), input.len, |reason| input.invalid(reason))?;
        let stream = current_stream()?;
        let mut data = stream.alloc(header.bytes)?;
        let total = header.bytes as u64;
        let step = piece_bytes(total);
        progress(Progress { done: 0, total });
        for start in (0..header.bytes).step_by(step) {
            let end = header.bytes.min(start + step);
            let offset = header.data_start + start as u64;
            stream.copy_from_file(&mut *data.slice_mut(start..end)?, file, offset)?;
            let done = end as u64;
            progress(Progress { done, total });
        }
        header.to_row_major(data)
    })
}

/// Saves a tensor or any view of one, row-major and little-endian.
///
/// If saving fails, a file that was already at `path` stays intact.
///
/// # Errors
/// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for `bf16` and floats of 8 bits or
/// fewer, which NumPy lacks; [`Error::Io`](crate::Error::Io).
pub fn save(path: impl AsRef<Path>, tensor: &(impl AnyTensor + ?Sized)) -> Result<()> {
    let tensor = tensor.as_dyn();
    let header = header::encode(tensor.dtype, tensor.layout.shape())?;
    output::save(path.as_ref(), &header, [&tensor])
}
