//! A cuBLAS matrix product on our tensors, through cudarc: once directly, and then in a graph. It
//! needs a GPU and the cuBLAS library.
//!
//! `cargo run --release --example cublas --features cudarc`

use cuda_tensor::cudarc::{capture, lend_tensors};
use cuda_tensor::{Tensor, current_stream};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::CudaContext;

const M: usize = 96;
const K: usize = 80;
const N: usize = 112;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let stream = CudaContext::new(0)?.new_stream()?;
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
    let multiply = |a: &Tensor<f32>, b: &Tensor<f32>| -> Result<Tensor<f32>> {
        let mut c = Tensor::empty([M, N])?;
        // SAFETY: the configuration describes these three matrices.
        lend_tensors(&stream, (a, b, &mut c), |(a, b, mut c)| unsafe {
            blas.gemm(config, &b, &a, &mut c)
        })??;
        Ok(c)
    };

    let mut a = Tensor::from_host(&integers(M * K, 7), [M, K])?;
    let b = Tensor::from_host(&integers(K * N, 11), [K, N])?;
    check(&a, &b, &multiply(&a, &b)?)?;

    // SAFETY: `blas` outlives the launches, and is not used during them.
    let (graph, c) = unsafe { capture(&stream, || multiply(&a.try_clone()?, &b)) }?;
    let graph = graph.instantiate()?;
    for period in [5, 13] {
        a.copy_from_host(&integers(M * K, period))?;
        current_stream()?.launch_graph(&graph)?;
        check(&a, &b, &c)?;
    }
    println!("cuBLAS multiplied {M}×{K} by {K}×{N}, also in a graph, and agrees with the host");
    Ok(())
}

/// Small, so that the product is exact in any order of summing.
fn integers(len: usize, period: usize) -> Vec<f32> {
    (0..len).map(|i| (i % period) as f32 - 3.0).collect()
}

fn check(a: &Tensor<f32>, b: &Tensor<f32>, c: &Tensor<f32>) -> Result<()> {
    let left = a.to_vec()?;
    let right = b.to_vec()?;
    let element = |i: usize| {
        (0..K)
            .map(|k| left[i / N * K + k] * right[k * N + i % N])
            .sum()
    };
    if c.to_vec()? != (0..M * N).map(element).collect::<Vec<f32>>() {
        return Err("cuBLAS and the host disagree".into());
    }
    Ok(())
}
