//! safetensors and npy files.

mod bad_files;
mod changes;
mod checkpoints;
mod folders;
mod npy;
mod npz;
mod plans;
mod refusals;
mod released;
mod saving;
mod shards;

use std::path::PathBuf;
use std::{fs, io};

use serde_json::{Map, json};
use tempfile::TempDir;

/// A temporary folder.
struct Folder(TempDir);

impl Folder {
    fn new() -> io::Result<Self> {
        TempDir::new().map(Self)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> io::Result<PathBuf> {
        fs::write(self.path(name), contents).map(|()| self.path(name))
    }

    fn file_count(&self) -> io::Result<usize> {
        fs::read_dir(self.0.path()).map(Iterator::count)
    }
}

fn safetensors_file(header: &str, data: &[u8]) -> Vec<u8> {
    [
        &(header.len() as u64).to_le_bytes(),
        header.as_bytes(),
        data,
    ]
    .concat()
}

/// A safetensors file of `u8` vectors, in this order.
fn byte_vectors(tensors: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let (mut header, mut data) = (Map::new(), Vec::new());
    for (name, bytes) in tensors {
        let (start, len) = (data.len(), bytes.as_ref().len());
        let entry = json!({"dtype": "U8", "shape": [len], "data_offsets": [start, start + len]});
        header.insert(name.as_ref().into(), entry);
        data.extend_from_slice(bytes.as_ref());
    }
    safetensors_file(&serde_json::Value::from(header).to_string(), &data)
}

/// An `.npy` file of format version 2.
fn npy_file(header: &str, data: &[u8]) -> Vec<u8> {
    let len = (header.len() as u32).to_le_bytes();
    [b"\x93NUMPY\x02\x00", &len[..], header.as_bytes(), data].concat()
}

fn npy_header(descr: &str, fortran_order: bool, shape: &str) -> String {
    let order = if fortran_order { "True" } else { "False" };
    format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}\n")
}
