//! An NCCL all-reduce on our tensors, through cudarc, with one rank on each GPU. It needs the NCCL
//! library, under the name `libnccl.so`.
//!
//! `cargo run --release --example nccl --features cudarc`
//!
//! Across machines, each process calls `Comm::from_rank` with an `Id` that rank 0 has sent it.

use std::thread;

use cuda_tensor::cudarc::lend_stream;
use cuda_tensor::driver::Device;
use cuda_tensor::{Tensor, current_stream, set_device};
use cudarc::driver::CudaContext;
use cudarc::nccl::result::NcclError;
use cudarc::nccl::{Comm, Id, ReduceOp};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const LEN: usize = 1 << 16;

fn main() -> Result<()> {
    let (ranks, id) = (Device::count()?, Id::new().map_err(describe)?);
    let start = |rank| thread::spawn(move || take_part(rank, ranks, id));
    for thread in (0..ranks).map(start).collect::<Vec<_>>() {
        thread.join().map_err(|_| "a rank panicked")??;
    }
    println!("NCCL summed {LEN} elements over {ranks} rank(s), and agrees with the host");
    Ok(())
}

fn take_part(rank: usize, ranks: usize, id: Id) -> Result<()> {
    set_device(rank)?;
    let stream = lend_stream(&current_stream()?, &CudaContext::new(rank)?)?;
    let comm = Comm::from_rank(stream.clone(), rank, ranks, id).map_err(describe)?;

    let values: Vec<u32> = (0..LEN).map(|i| (i + rank) as u32).collect();
    let (part, mut sum) = (
        Tensor::from_host(&values, [LEN])?,
        Tensor::<u32>::zeros([LEN])?,
    );
    let queued = part.with_cudarc(&stream, |part| {
        sum.with_cudarc_mut(&stream, |mut sum| {
            comm.all_reduce(&part, &mut sum, &ReduceOp::Sum)
        })
    });
    queued??.map_err(describe)?;

    let expected = (0..LEN).map(|i| (0..ranks).map(|rank| (i + rank) as u32).sum::<u32>());
    match sum.to_vec()?.into_iter().eq(expected) {
        true => Ok(()),
        false => Err(format!("rank {rank} has the wrong sum").into()),
    }
}

fn describe(error: NcclError) -> String {
    format!("NCCL reported {:?}", error.0)
}
