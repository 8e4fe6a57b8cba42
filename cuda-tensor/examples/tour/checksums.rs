//! Moves a file's tensors to the device and back.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use cuda_tensor::safetensors::Checkpoint;
use cuda_tensor::{DynTensor, npy, npz};

use crate::backend::Backend;
use crate::bar::Bar;
use crate::{Result, one_line, rates};

/// Tensors are loaded in groups of about this size, so a checkpoint need not fit the device.
const GROUP_BYTES: u64 = 512 << 20;
/// They come back in pieces of this size, so a tensor need not fit the host.
const PIECE_BYTES: usize = 16 << 20;

/// Prints a line for each tensor, and nothing else, to `out`.
pub(crate) fn print(path: &Path, out: &mut impl Write) -> Result {
    let backend = Backend::start()?;
    // Starting the device is no part of the rate.
    cuda_tensor::synchronize()?;
    let (bytes, time) = if is_of_kind(path, "npy", b"\x93NUMPY") {
        array(path, out)?
    } else if is_of_kind(path, "npz", b"PK\x03\x04") {
        archive(path, out)?
    } else {
        checkpoint(path, out)?
    };
    // Last, so that a bad file gives one line only.
    eprintln!("{backend}");
    if backend.is_gpu() {
        eprintln!("Loaded {bytes} bytes at {}", rates::rate(bytes, time));
    }
    Ok(())
}

fn is_of_kind(path: &Path, extension: &str, signature: &[u8]) -> bool {
    let mut start = vec![0; signature.len()];
    let mut read_start = || File::open(path)?.read_exact(&mut start);
    path.is_file()
        && (path.extension().is_some_and(|found| found == extension)
            || read_start().is_ok() && start == signature)
}

fn array(path: &Path, out: &mut impl Write) -> Result<(u64, Duration)> {
    let (mut bar, start) = (Bar::new(), Instant::now());
    let tensor = npy::load_with_progress(path, move |now| bar.show(now.done, now.total))?;
    cuda_tensor::synchronize()?;
    let time = start.elapsed();
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    print_line(&name, &tensor, out)?;
    Ok((tensor.bytes() as u64, time))
}

/// An array that cannot be loaded, such as a pickle, fails the run after the others are printed.
fn archive(path: &Path, out: &mut impl Write) -> Result<(u64, Duration)> {
    let archive = npz::Archive::open(path)?;
    let mut total = 0;
    let mut time = Duration::ZERO;
    let mut failure = None;
    for name in archive.names() {
        let start = Instant::now();
        match archive.load(name) {
            Ok(tensor) => {
                cuda_tensor::synchronize()?;
                time += start.elapsed();
                total += tensor.bytes() as u64;
                print_line(name, &tensor, out)?;
            }
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok((total, time)), |error| Err(error.into()))
}

fn checkpoint(path: &Path, out: &mut impl Write) -> Result<(u64, Duration)> {
    let checkpoint = Checkpoint::open(path)?;
    let (mut groups, mut total) = (Vec::<(u64, Vec<&str>)>::new(), 0);
    for (name, entry) in checkpoint.entries() {
        // A tensor that cannot be loaded fails here, before any line is printed.
        checkpoint.part(name)?;
        match groups.last_mut() {
            Some((start, names)) if total - *start < GROUP_BYTES => names.push(name),
            _ => groups.push((total, vec![name])),
        }
        total += entry.bytes() as u64;
    }
    let mut time = Duration::ZERO;
    for (before, names) in groups {
        let (mut bar, start) = (Bar::new(), Instant::now());
        let tensors =
            checkpoint.load_with_progress(names, move |now| bar.show(before + now.done, total))?;
        cuda_tensor::synchronize()?;
        time += start.elapsed();
        for (name, tensor) in &tensors {
            print_line(name, tensor, out)?;
        }
    }
    Ok((total, time))
}

fn print_line(name: &str, tensor: &DynTensor, out: &mut impl Write) -> Result {
    let (name, dtype, shape) = (one_line(name), tensor.dtype(), tensor.shape());
    Ok(writeln!(
        out,
        "{name} {dtype} {shape:?} {:08x}",
        crc32(tensor)?
    )?)
}

/// A loaded tensor's storage is exactly its row-major bytes.
fn crc32(tensor: &DynTensor) -> Result<u32> {
    let (stream, bytes) = (tensor.stream()?, tensor.storage());
    let mut hasher = crc32fast::Hasher::new();
    let mut piece = vec![0; bytes.len().min(PIECE_BYTES)];
    for start in (0..bytes.len()).step_by(PIECE_BYTES) {
        piece.truncate(bytes.len() - start);
        let on_device = bytes.slice(start..start + piece.len())?;
        stream.copy_to_host(&mut piece, &on_device)?;
        hasher.update(&piece);
    }
    Ok(hasher.finalize())
}
