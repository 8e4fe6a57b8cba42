//! The files that are loaded. Having just been written, they are in the page cache.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cuda_tensor::{DType, DynTensor};
use serde_json::{Map, json};
use tempfile::NamedTempFile;

/// Each tensor starts this much later in the random bytes than the one before, so no two are alike.
const SHIFT: usize = 64;

pub(super) struct Written {
    file: NamedTempFile,
    dtype: DType,
    shapes: Vec<Vec<usize>>,
    random: Vec<u8>,
}

impl Written {
    /// A transformer of 2 GiB: an embedding, then layers of matrices and norms.
    pub(super) fn model() -> Result<Self> {
        let (width, wide) = (2048, 5632);
        let layer = [
            vec![vec![width]; 2],
            vec![vec![width, width]; 4],
            vec![vec![wide, width]; 3],
        ];
        Self::transformer(DType::BF16, width, &layer.concat(), 2 << 30)
    }

    /// A transformer of 4 GiB in over a thousand tensors of `f32`. Most rows have 4 KiB.
    pub(super) fn deep_model() -> Result<Self> {
        let (width, narrow, wide) = (1024, 256, 2816);
        let layer = [
            vec![vec![width]; 4],
            vec![vec![width, width]; 2],
            vec![vec![narrow, width]; 2],
            vec![vec![wide, width]; 2],
            vec![vec![width, wide]],
        ];
        Self::transformer(DType::F32, width, &layer.concat(), 4 << 30)
    }

    fn transformer(dtype: DType, width: usize, layer: &[Vec<usize>], bytes: usize) -> Result<Self> {
        let mut shapes = vec![vec![32_000, width]];
        let mut total = bytes_of(dtype, &shapes[0]);
        for shape in layer.iter().cycle() {
            if total >= bytes {
                break;
            }
            total += bytes_of(dtype, shape);
            shapes.push(shape.clone());
        }
        Self::new(dtype, shapes)
    }

    /// 5,000 tensors of 256 bytes to 64 KiB.
    pub(super) fn small_tensors() -> Result<Self> {
        let shapes = (0..5000).map(|index| vec![1 << (index % 9), 128]);
        Self::new(DType::BF16, shapes.collect())
    }

    fn new(dtype: DType, shapes: Vec<Vec<usize>>) -> Result<Self> {
        let (mut header, mut end, mut largest) = (Map::new(), 0, 0);
        let stored_type = dtype.name().to_uppercase();
        for (index, shape) in shapes.iter().enumerate() {
            let offsets = [end, end + bytes_of(dtype, shape)];
            let entry = json!({"dtype": stored_type, "shape": shape, "data_offsets": offsets});
            header.insert(name(index), entry);
            (end, largest) = (offsets[1], largest.max(bytes_of(dtype, shape)));
        }
        let written = Self {
            file: NamedTempFile::new()?,
            random: cuda_tests::random(largest + shapes.len() * SHIFT, 1),
            dtype,
            shapes,
        };
        let mut header = serde_json::to_vec(&header)?;
        header.resize(header.len().next_multiple_of(8), b' ');
        let mut out = BufWriter::new(written.file.as_file());
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(&header)?;
        (0..written.count()).try_for_each(|index| out.write_all(written.contents(index)))?;
        out.flush()?;
        drop(out);
        Ok(written)
    }

    fn contents(&self, index: usize) -> &[u8] {
        &self.random[index * SHIFT..][..bytes_of(self.dtype, &self.shapes[index])]
    }

    /// The shape and bytes of the tensor with this name.
    pub(super) fn tensor(&self, wanted: &str) -> Result<(&[usize], &[u8])> {
        let index = (0..self.count()).find(|&index| name(index) == wanted);
        let index = index.context("the file has no such tensor")?;
        Ok((&self.shapes[index], self.contents(index)))
    }

    pub(super) fn path(&self) -> &Path {
        self.file.path()
    }

    pub(super) fn count(&self) -> usize {
        self.shapes.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.shapes
            .iter()
            .map(|shape| bytes_of(self.dtype, shape))
            .sum()
    }

    pub(super) fn check(&self, loaded: &BTreeMap<String, DynTensor>) -> Result<()> {
        ensure!(loaded.len() == self.count(), "tensors are missing");
        for (index, (name, tensor)) in loaded.iter().enumerate() {
            ensure!(
                tensor.to_bytes()? == self.contents(index),
                "{name} is wrong"
            );
        }
        Ok(())
    }
}

fn name(index: usize) -> String {
    format!("model.layers.{index:05}.weight")
}

fn bytes_of(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().product::<usize>() * dtype.size()
}
