//! Shows the driver as an older or weaker one, so that the fallbacks run on hardware too.

use std::env;
use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use cuda_emulator::Emulator;
use cuda_sys::{CUdevice, CUdevice_attribute as Attribute, CUresult, Export, Version};

const VERSION: &str = "CUDA_TEST_DRIVER_VERSION";
const WITHOUT: &str = "CUDA_TEST_WITHOUT";
pub(crate) const VARIABLES: [&str; 2] = [VERSION, WITHOUT];

const FEATURES: [(&str, Attribute); 3] = [
    (
        "pools",
        Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
    ),
    (
        "virtual-memory",
        Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    ),
    (
        "concurrent-managed-access",
        Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
    ),
];

/// A driver before each of these versions refuses this attribute and all with higher numbers.
const FIRST_ATTRIBUTES: [(Version, Attribute); 4] = [
    (
        Version::new(11, 6),
        Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH,
    ),
    (
        Version::new(12, 0),
        Attribute::CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED,
    ),
    (
        Version::new(12, 1),
        Attribute::CU_DEVICE_ATTRIBUTE_NUMA_CONFIG,
    ),
    (
        Version::new(12, 5),
        Attribute::CU_DEVICE_ATTRIBUTE_D3D12_CIG_SUPPORTED,
    ),
];

struct Weakness {
    version: Option<Version>,
    zeroed: Vec<Attribute>,
}

static WEAKNESS: LazyLock<Weakness> = LazyLock::new(|| {
    let parse = |text: &str| {
        let (major, minor) = text.split_once('.')?;
        Some(Version::new(major.parse().ok()?, minor.parse().ok()?))
    };
    let version = env::var(VERSION).ok();
    let version =
        version.map(|text| parse(&text).unwrap_or_else(|| panic!("{VERSION} must look like 12.2")));
    let attribute = |name| match FEATURES.iter().find(|(known, _)| *known == name) {
        Some(&(_, attribute)) => attribute,
        None => panic!(
            "{WITHOUT} has `{name}`, and knows {:?}",
            FEATURES.map(|(name, _)| name)
        ),
    };
    let without = env::var(WITHOUT).unwrap_or_default();
    let zeroed = without.split_terminator(',').map(attribute).collect();
    Weakness { version, zeroed }
});

/// What is taken from the driver, for the suite's heading.
///
/// # Panics
/// If a variable's value is not understood.
pub(crate) fn describe() -> Option<String> {
    LazyLock::force(&WEAKNESS);
    let set = VARIABLES
        .iter()
        .filter_map(|name| Some(format!("{name}={}", env::var(name).ok()?)));
    set.reduce(|all, next| format!("{all} {next}"))
}

pub(crate) fn apply_to(emulator: Emulator) {
    if let Some(version) = WEAKNESS.version {
        emulator.set_driver_version(version);
    }
    for &attribute in &WEAKNESS.zeroed {
        emulator.set_attribute(attribute, 0);
    }
}

/// What stands for the real driver's `export`, given the function that would otherwise.
pub(crate) fn replace(export: Export, otherwise: *mut c_void) -> *mut c_void {
    match export {
        _ if WEAKNESS
            .version
            .is_some_and(|version| version < export.since()) =>
        {
            std::ptr::null_mut()
        }
        Export::cu_driver_get_version => driver_get_version as *mut c_void,
        Export::cu_device_get_attribute => device_get_attribute as *mut c_void,
        _ => otherwise,
    }
}

/// # Safety
/// As `cuDriverGetVersion`.
unsafe extern "C" fn driver_get_version(output: *mut c_int) -> CUresult {
    // SAFETY: the caller's promise, and success means that the output was written.
    unsafe {
        let status = crate::calls::cuDriverGetVersion(output);
        if let (CUresult::CUDA_SUCCESS, Some(version)) = (status, WEAKNESS.version) {
            *output = (*output).min(version.as_raw() as c_int);
        }
        status
    }
}

/// # Safety
/// As `cuDeviceGetAttribute`.
unsafe extern "C" fn device_get_attribute(
    output: *mut c_int,
    attribute: Attribute,
    device: CUdevice,
) -> CUresult {
    let is_unknown = |&(since, first): &(Version, Attribute)| {
        WEAKNESS.version.is_some_and(|version| version < since) && first.0 <= attribute.0
    };
    if FIRST_ATTRIBUTES.iter().any(is_unknown) {
        return CUresult::CUDA_ERROR_INVALID_VALUE;
    }
    // SAFETY: the caller's promise, and success means that the output was written.
    unsafe {
        let status = crate::calls::cuDeviceGetAttribute(output, attribute, device);
        if status == CUresult::CUDA_SUCCESS && WEAKNESS.zeroed.contains(&attribute) {
            *output = 0;
        }
        status
    }
}
