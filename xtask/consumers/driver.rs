//! Uses cuda-driver alone, as a program outside the workspace would.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    cuda_emulator::install()?;
    let context = cuda_driver::Device::new(0)?.primary_context()?;
    let stream = context.shared_stream()?;
    let mut buffer = stream.alloc(2)?;
    // Eight different bytes need the kernel that the package ships.
    stream.fill(&mut buffer, 0x0102_0304_0506_0708u64)?;
    assert_eq!(stream.to_vec(&buffer)?, [0x0102_0304_0506_0708; 2]);
    Ok(())
}
