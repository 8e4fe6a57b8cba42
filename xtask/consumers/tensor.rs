//! Uses cuda-tensor alone, as a program outside the workspace would.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    cuda_emulator::install()?;
    let tensor = cuda_tensor::Tensor::from_host(&[1u8, 2, 3, 4], [2, 2])?;
    let turned = tensor.transpose(0, 1)?.cast::<f32>()?;
    assert_eq!(turned.into_vec()?, [1.0, 3.0, 2.0, 4.0]);
    Ok(())
}
