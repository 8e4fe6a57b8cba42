//! DLPack descriptors with arbitrary fields. An import only describes memory, so they harm nothing.

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::ensure;
use cuda_tensor::dlpack::ffi::*;
use cuda_tensor::dlpack::{Import, VERSION};
use cuda_tensor::{DType, Error, MAX_RANK};
use cuda_tests::*;
use fastrand::Rng;

use super::{extreme, fuzz};

const BYTES: usize = 4096;

static DELETED: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `managed` is a box that is not used again.
unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: the test leaked this box for one import.
    drop(unsafe { Box::from_raw(managed) });
    DELETED.fetch_add(1, Ordering::SeqCst);
}

/// Mostly `usual`, and sometimes extreme.
fn field(rng: &mut Rng, usual: std::ops::Range<i64>) -> i64 {
    if rng.u8(..16) == 0 {
        extreme(rng)
    } else {
        rng.i64(usual)
    }
}

/// Where each element starts, in row-major order, if they are few and all lie in the memory.
fn places(first: u64, shape: &[usize], strides: &[isize], size: usize) -> Option<Vec<usize>> {
    let count = shape.iter().product::<usize>();
    let place = |mut index: usize| {
        let mut place = i128::from(first);
        for (&len, &stride) in shape.iter().zip(strides).rev() {
            place += (index % len) as i128 * stride as i128 * size as i128;
            index /= len;
        }
        usize::try_from(place).ok().filter(|&at| at <= BYTES - size)
    };
    (count <= 1000).then(|| (0..count).map(place).collect())?
}

fn any_descriptor_is_refused_or_read_as_it_says_and_is_deleted_once() -> Outcome {
    let (stream, contents) = (stream()?, random::<u8>(BYTES, 1));
    let memory = stream.alloc_from_host(&contents)?;
    let (mut refused, mut accepted, mut compared) = (0, 0, 0);
    fuzz(3000, |rng| {
        let dtype = DType::ALL[rng.usize(..DType::ALL.len())];
        let mut shape = [0; MAX_RANK].map(|_| field(rng, 0..5));
        let mut strides = [0; MAX_RANK].map(|_| field(rng, -9..9));
        let mut tensor = DLTensor {
            data: memory.as_raw() as _,
            device: DLDevice {
                device_type: field(rng, 2..3) as i32,
                device_id: field(rng, 0..1) as i32,
            },
            ndim: field(rng, 0..5) as i32,
            dtype: dtype.into(),
            shape: shape.as_mut_ptr(),
            strides: strides.as_mut_ptr(),
            byte_offset: (field(rng, 200..300) as u64).wrapping_mul(8),
        };
        match rng.u8(..16) {
            0 => tensor.shape = ptr::null_mut(),
            1 => tensor.strides = ptr::null_mut(),
            2 => tensor.data = ptr::null_mut(),
            3 => tensor.byte_offset = extreme(rng) as u64,
            4 => (tensor.dtype.code, tensor.dtype.bits) = (rng.u8(..16), rng.u8(..)),
            5 => tensor.dtype.lanes = rng.u16(..3),
            _ => {}
        }
        let managed = NonNull::from(Box::leak(Box::new(DLManagedTensorVersioned {
            version: VERSION,
            manager_ctx: ptr::null_mut(),
            deleter: Some(delete),
            flags: rng.u64(..),
            dl_tensor: tensor,
        })));
        // SAFETY: the arrays hold every rank that is read, and only elements in `memory` are used.
        let import = match unsafe { Import::from_versioned(managed, &stream) } {
            Ok(import) => import,
            Err(Error::InvalidArgument { .. } | Error::SizeOverflow { .. }) => {
                refused += 1;
                return Ok(());
            }
            Err(other) => return Err(other.into()),
        };
        accepted += 1;
        let (info, rank) = (import.info(), tensor.ndim as usize);
        if usize::from(tensor.dtype.lanes) < info.dtype.lanes() {
            // The descriptor counts single packed values, which have a test of their own.
            return Ok(());
        }
        ensure!(DLDataType::from(info.dtype) == tensor.dtype);
        ensure!(
            info.shape
                .iter()
                .map(|&len| len as i64)
                .eq(shape[..rank].iter().copied())
        );
        let size = info.dtype.size();
        let is_stepped = |&axis: &usize| shape[axis] > 1 && info.len != 0;
        for axis in (0..rank)
            .filter(is_stepped)
            .filter(|_| !tensor.strides.is_null())
        {
            let (given, read) = (strides[axis], info.strides[axis] as i64);
            // CuPy divides a negative byte stride as an unsigned number.
            let from_cupy = (read.wrapping_mul(size as i64) as u64 / size as u64) as i64;
            ensure!(
                given == read || given == from_cupy,
                "the stride {given} was read as {read}"
            );
        }
        if let Some(places) = places(tensor.byte_offset, &info.shape, &info.strides, size) {
            let expected = places.iter().flat_map(|&at| &contents[at..at + size]);
            ensure!(
                import.to_tensor()?.to_bytes()?.iter().eq(expected),
                "{info:?}"
            );
            compared += 1;
        }
        Ok(())
    })?;
    stream.context().synchronize()?;
    assert_eq!(DELETED.load(Ordering::SeqCst), refused + accepted);
    assert!(
        refused > 0 && compared > 0,
        "{refused} refused, {compared} compared"
    );
    Ok(())
}

tests![emulated any_descriptor_is_refused_or_read_as_it_says_and_is_deleted_once];
