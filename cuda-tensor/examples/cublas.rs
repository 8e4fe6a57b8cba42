//! A cuBLAS matrix product on our tensors, through cudarc. It needs a GPU and the cuBLAS library.
//!
//! `cargo run --release --example cublas --features cudarc`

use cuda_tensor::cudarc::lend_stream;
use cuda_tensor::{Tensor, current_stream};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::CudaContext;

const M: usize = 96;
const K: usize = 80;
const N: usize = 112;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Small integers, so that the product is exact in any order of summing.
    let left: Vec<f32> = (0..M * K).map(|i| (i % 7) as f32 - 3.0).collect();
    let right: Vec<f32> = (0..K * N).map(|i| (i % 11) as f32 - 5.0).collect();
    let (a, b) = (
        Tensor::from_host(&left, [M, K])?,
        Tensor::from_host(&right, [K, N])?,
    );
    let mut c = Tensor::<f32>::empty([M, N])?;

    let stream = lend_stream(&current_stream()?, &CudaContext::new(0)?)?;
    let blas = CudaBlas::new(stream.clone())?;
    // cuBLAS is column-major, and so sees each matrix transposed: it computes Cᵀ = Bᵀ Aᵀ.
    let config = GemmConfig {
        transa: CUBLAS_OP_N,
        transb: CUBLAS_OP_N,
        m: N as i32,
        n: M as i32,
        k: K as i32,
        alpha: 1.0,
        lda: N as i32,
        ldb: K as i32,
        beta: 0.0,
        ldc: N as i32,
    };
    a.with_cudarc(&stream, |a| {
        b.with_cudarc(&stream, |b| {
            // SAFETY: the configuration describes these three matrices.
            c.with_cudarc_mut(&stream, |mut c| unsafe {
                blas.gemm(config, &b, &a, &mut c)
            })
        })?
    })???;

    let element = |i: usize| {
        (0..K)
            .map(|k| left[i / N * K + k] * right[k * N + i % N])
            .sum()
    };
    if c.to_vec()? != (0..M * N).map(element).collect::<Vec<f32>>() {
        return Err("cuBLAS and the host disagree".into());
    }
    println!("cuBLAS multiplied {M}×{K} by {K}×{N}, and agrees with the host");
    Ok(())
}
