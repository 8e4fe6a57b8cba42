//! An NCCL all-reduce on our tensors, through cudarc, with one rank on each GPU: once directly, and
//! then in a graph. It needs the NCCL library, under the name `libnccl.so`.
//!
//! `cargo run --release --example nccl --features cudarc`
//!
//! Across machines, each process calls `Comm::from_rank` with an `Id` that rank 0 has sent it.

use std::thread;

use cuda_tensor::cudarc::{capture, lend_tensors};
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
    println!(
        "NCCL summed {LEN} elements over {ranks} rank(s), also in a graph, and agrees with the host"
    );
    Ok(())
}

fn take_part(rank: usize, ranks: usize, id: Id) -> Result<()> {
    set_device(rank)?;
    let stream = CudaContext::new(rank)?.new_stream()?;
    let comm = Comm::from_rank(stream.clone(), rank, ranks, id).map_err(describe)?;
    let all_reduce = |part: &Tensor<u32>| -> Result<Tensor<u32>> {
        let mut sum = Tensor::empty([LEN])?;
        let queued = lend_tensors(&stream, (part, &mut sum), |(part, mut sum)| {
            comm.all_reduce(&part, &mut sum, &ReduceOp::Sum)
        });
        queued?.map_err(describe)?;
        Ok(sum)
    };

    let mut part = Tensor::from_host(&values(rank, 0), [LEN])?;
    check(&all_reduce(&part)?, ranks, 0)?;

    // SAFETY: `comm` outlives the launches, and is not used during them.
    let (graph, sum) = unsafe { capture(&stream, || all_reduce(&part)) }?;
    let graph = graph.instantiate()?;
    for round in 1..3 {
        part.copy_from_host(&values(rank, round))?;
        current_stream()?.launch_graph(&graph)?;
        check(&sum, ranks, round)?;
    }
    Ok(())
}

fn values(rank: usize, round: usize) -> Vec<u32> {
    (0..LEN).map(|i| (i + rank + round) as u32).collect()
}

fn check(sum: &Tensor<u32>, ranks: usize, round: usize) -> Result<()> {
    let parts: Vec<_> = (0..ranks).map(|rank| values(rank, round)).collect();
    let expected = (0..LEN).map(|i| parts.iter().map(|part| part[i]).sum::<u32>());
    match sum.to_vec()?.into_iter().eq(expected) {
        true => Ok(()),
        false => Err(format!("the sum of round {round} is wrong").into()),
    }
}

fn describe(error: NcclError) -> String {
    format!("NCCL reported {:?}", error.0)
}
