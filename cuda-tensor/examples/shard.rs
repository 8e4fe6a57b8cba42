//! Loads one rank's share of a model, as a tensor-parallel engine does, and saves it.
//!
//! `cargo run --release --example shard -- MODEL AXIS RANK RANKS OUT.safetensors`
//!
//! Each matrix is cut along `AXIS`, other tensors stay whole, and `f32` becomes `bf16`. `MODEL` is a
//! safetensors file, an index or a model's folder.

use cuda_tensor::DType;
use cuda_tensor::safetensors::{self, Checkpoint, LoadPlan};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, axis, rank, ranks, out] = &arguments[..] else {
        return Err("usage: shard MODEL AXIS RANK RANKS OUT.safetensors".into());
    };
    let checkpoint = Checkpoint::open(model)?;
    let mut plan = LoadPlan::new();
    for name in checkpoint.names() {
        let mut part = checkpoint.part(name)?;
        if part.shape().len() == 2 {
            part = part.shard(axis.parse()?, rank.parse()?, ranks.parse()?)?;
        }
        if part.dtype() == DType::F32 {
            part = part.cast(DType::BF16)?;
        }
        plan.add(part)?;
    }
    let tensors = plan.run()?;
    safetensors::save_with_metadata(out, &tensors, checkpoint.metadata())?;
    println!("Saved {} tensors to {out}", tensors.len());
    Ok(())
}
