//! Bare driver calls, for the ceilings.

/// `unsafe { raw!(cu_stream_synchronize(stream)) }` gives `anyhow::Result<()>`.
#[macro_export]
macro_rules! raw {
    ($accessor:ident($($argument:expr),* $(,)?)) => {
        match cuda_sys::Driver::global()?.$accessor()?($($argument),*) {
            cuda_sys::CUresult::CUDA_SUCCESS => Ok(()),
            status => Err(anyhow::anyhow!("{} returned {:?}", stringify!($accessor), status.name())),
        }
    };
}
