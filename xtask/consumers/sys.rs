//! Uses cuda-sys alone, as a program outside the workspace would.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    cuda_emulator::install()?;
    let mut version = 0;
    // SAFETY: the pointer is valid for the write.
    let status = unsafe { cuda_sys::Driver::global()?.cu_driver_get_version()?(&mut version) };
    assert_eq!((status.name(), version), (Some("CUDA_SUCCESS"), 13000));
    Ok(())
}
