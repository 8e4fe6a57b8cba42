//! Moving, allocating and filling memory through the tensor API, against cudarc.

mod allocation;
mod on_device;
mod scale;
mod sweep;
mod transfer;

use std::sync::Arc;

use anyhow::Result;
use cuda_driver::Stream;
use cuda_sys::CUstream;
use cudarc::driver::{CudaContext, CudaStream};

use crate::{Bench, raw};

const GIB: usize = 1 << 30;

/// The streams of the peer and of the ceilings. All three contestants share the primary context.
struct Rivals {
    peer: Arc<CudaStream>,
    raw: Stream,
}

impl Rivals {
    fn raw_stream(&self) -> CUstream {
        self.raw.as_raw()
    }

    fn raw_synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { raw!(cu_stream_synchronize(self.raw_stream())) }
    }
}

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    type Job = fn(&mut Bench, &Rivals) -> Result<()>;
    let jobs: [(&str, Job); 11] = [
        ("upload", transfer::upload),
        ("download", transfer::download),
        ("download_new", transfer::download_new),
        ("round_trip", transfer::round_trip),
        ("alloc", allocation::alloc),
        ("step", allocation::step),
        ("fill", on_device::fill),
        ("copy", on_device::copy),
        ("scale", scale::scale),
        ("sweep", sweep::on_all_cores),
        ("sweep_2_cores", sweep::on_two_cores),
    ];
    let rivals = Rivals {
        peer: CudaContext::new(0)?.default_stream(),
        raw: cuda_tests::stream()?,
    };
    for (name, job) in jobs {
        if bench.wants(name) {
            job(bench, &rivals)?;
        }
    }
    Ok(())
}
