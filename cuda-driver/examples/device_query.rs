//! Prints what a bug report needs: the driver, and each device with its capabilities.
//!
//! Where the driver cannot be used, it prints what was tried and what to do, and exits with 1.

use std::fmt::Debug;
use std::io::{self, Write};
use std::process::ExitCode;

use cuda_driver::attribute::{self, Attribute};
use cuda_driver::sys::{Driver, Export, LoaderError};
use cuda_driver::{Device, Error, Result, driver_version};

const VARIABLES: [&str; 3] = [
    "CUDA_DRIVER_LIBRARY",
    "CUDA_DRIVER_NO_CACHE",
    "CUDA_VISIBLE_DEVICES",
];

const CAPABILITIES: [(&str, Attribute<bool>); 16] = [
    ("memory pools", attribute::MEMORY_POOLS_SUPPORTED),
    ("managed memory", attribute::MANAGED_MEMORY),
    (
        "concurrent managed access",
        attribute::CONCURRENT_MANAGED_ACCESS,
    ),
    ("pageable memory access", attribute::PAGEABLE_MEMORY_ACCESS),
    (
        "registering host memory",
        attribute::HOST_REGISTER_SUPPORTED,
    ),
    (
        "virtual memory",
        attribute::VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    ),
    ("multicast", attribute::MULTICAST_SUPPORTED),
    ("IPC events", attribute::IPC_EVENT_SUPPORTED),
    ("GPUDirect RDMA", attribute::GPU_DIRECT_RDMA_SUPPORTED),
    ("cooperative launch", attribute::COOPERATIVE_LAUNCH),
    ("cluster launch", attribute::CLUSTER_LAUNCH),
    ("tensor maps", attribute::TENSOR_MAP_ACCESS_SUPPORTED),
    (
        "64-bit stream operations",
        attribute::CAN_USE_64_BIT_STREAM_MEM_OPS,
    ),
    ("ECC", attribute::ECC_ENABLED),
    ("integrated", attribute::INTEGRATED),
    ("kernel time limit", attribute::KERNEL_EXEC_TIMEOUT),
];

pub(crate) fn main() -> ExitCode {
    match report(&mut io::stdout().lock()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn report(out: &mut impl Write) -> Result<()> {
    let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
    let version = env!("CARGO_PKG_VERSION");
    writeln!(out, "cuda-driver {version} on {os} {arch}")?;
    for name in VARIABLES {
        if let Some(value) = std::env::var_os(name) {
            writeln!(out, "{name}={}", value.display())?;
        }
    }
    report_driver(out)?;
    Device::all()?
        .into_iter()
        .try_for_each(|device| report_device(out, device))
}

fn report_driver(out: &mut impl Write) -> Result<()> {
    let driver = Driver::global();
    if let Err(LoaderError::LibraryNotFound { attempts, .. }) = &driver {
        for attempt in attempts {
            writeln!(out, "tried {attempt}")?;
        }
    }
    let driver = driver.map_err(Error::NoDriver)?;
    writeln!(out, "library: {}", driver.origin())?;
    writeln!(out, "driver: CUDA {}", driver_version()?)?;
    let present = Export::all().filter(|&export| driver.address(export).is_some());
    let (present, known) = (present.count(), Export::all().len());
    Ok(writeln!(out, "functions: {present} of {known}")?)
}

fn report_device(out: &mut impl Write, device: Device) -> Result<()> {
    writeln!(out, "\n{device}: {}", device.name()?)?;
    let capability = device.compute_capability();
    let capability = capability.map(|(major, minor)| format!("{major}.{minor}"));
    let count = |attribute| shown::<u32>(device.attribute(attribute));
    let size = |attribute| device.attribute(attribute).map(bytes);
    let properties = [
        ("UUID", shown(device.uuid())),
        ("compute capability", capability),
        (
            "compute mode",
            shown(device.attribute(attribute::COMPUTE_MODE)),
        ),
        ("SMs", count(attribute::MULTIPROCESSOR_COUNT)),
        (
            "threads in a block",
            count(attribute::MAX_THREADS_PER_BLOCK),
        ),
        ("copy engines", count(attribute::ASYNC_ENGINE_COUNT)),
        (
            "shared memory of a block",
            size(attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        ),
        ("L2 cache", size(attribute::L2_CACHE_SIZE)),
        ("memory", device.total_memory().map(bytes)),
        // The only line that needs a context, and so shows whether one can be made.
        ("free memory", free_memory(device).map(bytes)),
    ];
    let yes_or_no = |supported| if supported { "yes" } else { "no" }.to_owned();
    let capabilities =
        CAPABILITIES.map(|(name, flag)| (name, device.attribute(flag).map(yes_or_no)));
    for (name, value) in properties.into_iter().chain(capabilities) {
        // One answer that fails must not hide the others.
        let value = value.unwrap_or_else(|error| format!("unknown: {error}"));
        writeln!(out, "  {name:<26} {value}")?;
    }
    Ok(())
}

fn free_memory(device: Device) -> Result<usize> {
    Ok(device.primary_context()?.memory_status()?.free)
}

fn shown<T: Debug>(value: Result<T>) -> Result<String> {
    value.map(|value| format!("{value:?}"))
}

fn bytes(count: usize) -> String {
    match count >> 20 {
        0 => format!("{} KiB", count >> 10),
        mebibytes => format!("{mebibytes} MiB"),
    }
}
