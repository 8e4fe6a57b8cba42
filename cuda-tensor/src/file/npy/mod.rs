//! NumPy's `.npy` files.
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

mod header;

use std::path::Path;

use super::input::{Input, Loader};
use super::{Progress, output};
use crate::layout::Layout;
use crate::{AnyTensor, DynTensor, Result, TensorView};
use header::Header;

/// The longest header that is read, padding included.
pub const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Loads an array onto the current device, as a row-major tensor.
///
/// Format versions 1 to 3 are read. Fortran order and big-endian elements are converted on the
/// device, which for a moment needs the array's memory twice.
///
/// # Errors
/// [`Error::InvalidFile`](crate::Error::InvalidFile), before anything is allocated, for a file of
/// another kind, a truncated one, or elements that no [`DType`](crate::DType) matches.
/// [`Error::Io`](crate::Error::Io) if it cannot be read.
pub fn load(path: impl AsRef<Path>) -> Result<DynTensor> {
    load_with_progress(path, |_| {})
}

/// As [`load`], calling `progress` on this thread at the start and after each piece of at
/// most 512 MiB.
pub fn load_with_progress(
    path: impl AsRef<Path>,
    mut progress: impl FnMut(Progress),
) -> Result<DynTensor> {
    let input = Input::open(path.as_ref())?;
    let header = Header::read(&input)?;
    let mut loader = Loader::new(header.bytes as u64, &mut progress)?;
    let mut data = loader.stream.alloc(header.bytes)?;
    loader.fill(&mut data, &input, header.data_start)?;

    let (dtype, shape, size) = (header.dtype, &header.shape, header.dtype.size());
    if header.big_endian && size > 1 {
        let (shape, strides) = ([data.len() / size, size], [size as isize, -1]);
        let reversed = TensorView::from_strided_buffer(&data, shape, strides, size - 1)?;
        let swapped = reversed.try_clone()?;
        drop(reversed);
        data = swapped.into_buffer();
    }
    let strides = match header.fortran_order {
        true => column_major_strides(shape),
        false => Layout::row_major(shape, size)?.strides().to_vec(),
    };
    let tensor = DynTensor::from_strided_buffer(dtype, data, shape, strides, 0)?;
    match tensor.is_contiguous() {
        true => Ok(tensor),
        false => tensor.try_clone(),
    }
}

fn column_major_strides(shape: &[usize]) -> Vec<isize> {
    let stride = |axis| shape[..axis].iter().product::<usize>() as isize;
    (0..shape.len()).map(stride).collect()
}

/// Saves a tensor or any view of one, row-major and little-endian.
///
/// The file is replaced atomically: after a failure the old one is whole.
///
/// # Errors
/// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for `bf16` and the 8-bit floats, which
/// NumPy lacks; [`Error::Io`](crate::Error::Io).
pub fn save(path: impl AsRef<Path>, tensor: &(impl AnyTensor + ?Sized)) -> Result<()> {
    let tensor = tensor.as_dyn();
    let header = header::encode(tensor.dtype, tensor.layout.shape())?;
    output::save(path.as_ref(), &header, [&tensor])
}
