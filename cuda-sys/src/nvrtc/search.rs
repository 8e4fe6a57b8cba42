//! Where toolkits and wheels keep the compiler's library and its headers.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::Version;

/// By CUDA's major version, newest first.
#[cfg(windows)]
const NAMES: [(u32, &str); 3] = [
    (13, "nvrtc64_130_0.dll"),
    (12, "nvrtc64_120_0.dll"),
    (11, "nvrtc64_112_0.dll"),
];
#[cfg(not(windows))]
const NAMES: [(u32, &str); 3] = [
    (13, "libnvrtc.so.13"),
    (12, "libnvrtc.so.12"),
    (11, "libnvrtc.so.11.2"),
];

/// Below a root.
const LIBRARY_FOLDERS: &[&str] = if cfg!(windows) {
    &["bin/x64", "bin/x86_64", "bin"]
} else {
    &["lib64", "lib"]
};

/// The names and paths to try. The newest compiler that is not newer than `limit` comes first.
pub(super) fn libraries(limit: Option<Version>) -> Vec<PathBuf> {
    let mut names = NAMES;
    names.sort_by_key(|&(major, _)| limit.map(|limit| major.saturating_sub(limit.major())));
    let roots = roots();
    let mut candidates = Vec::new();
    for (_, name) in names {
        candidates.push(name.into());
        for root in &roots {
            let paths = LIBRARY_FOLDERS
                .iter()
                .map(|folder| root.join(folder).join(name));
            candidates.extend(paths.filter(|path| path.is_file()));
        }
    }
    candidates
}

/// The folders of the first set of headers that is found, starting with those beside `library`.
pub(super) fn headers(library: &Path) -> Vec<PathBuf> {
    // The library lies one or two folders below its root.
    let own = library.ancestors().skip(2).take(2).map(PathBuf::from);
    let roots = own.filter(|root| root.is_absolute()).chain(roots());
    // Before CUDA 13, each wheel has a root of its own, beside the others.
    let mut roots = roots.flat_map(|root| [root.clone(), root.with_file_name("cuda_runtime")]);
    let Some(root) = roots.find(|root| root.join("include/cuda_fp16.h").is_file()) else {
        return Vec::new();
    };
    let folders = [
        root.join("include"),
        root.join("include/cccl"),
        root.with_file_name("cuda_cccl").join("include"),
        root.with_file_name("cuda_nvcc").join("include"),
    ];
    folders
        .into_iter()
        .filter(|folder| folder.is_dir())
        .collect()
}

/// The folders that may hold a `lib` and an `include`: those of toolkits, then those of wheels.
fn roots() -> Vec<PathBuf> {
    let named = |variables: [&'static str; 2]| {
        variables
            .into_iter()
            .filter_map(env::var_os)
            .map(PathBuf::from)
    };
    let mut roots: Vec<_> = named(["CUDA_HOME", "CUDA_PATH"]).collect();
    roots.push("/usr/local/cuda".into());
    let user = env::home_dir().map(|home| home.join(".local"));
    let pythons = named(["VIRTUAL_ENV", "CONDA_PREFIX"])
        .chain(user)
        .chain(["/usr/local".into()]);
    for wheels in pythons.flat_map(|prefix| wheel_folders(&prefix)) {
        roots.extend(["cu13", "cuda_nvrtc"].map(|wheel| wheels.join(wheel)));
    }
    // A relative one would load code from wherever the program happens to run.
    roots.retain(|root| root.is_absolute());
    roots
}

/// Where pip puts NVIDIA's wheels, for the Pythons that are installed below `prefix`.
fn wheel_folders(prefix: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(prefix.join("lib"))
        .into_iter()
        .flatten()
        .flatten();
    let pythons =
        entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python"));
    let mut pythons: Vec<_> = pythons.map(|entry| entry.path()).collect();
    pythons.sort();
    pythons.push(prefix.join("Lib"));
    let packages = ["site-packages/nvidia", "dist-packages/nvidia"];
    let folders = pythons
        .iter()
        .flat_map(|python| packages.map(|folder| python.join(folder)));
    folders.filter(|folder| folder.is_dir()).collect()
}

/// The file from which the system's loader took the code at `address`.
#[cfg(unix)]
pub(super) fn file_of(address: *const std::ffi::c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
    use std::os::unix::ffi::OsStrExt;

    unsafe extern "C" {
        /// A `Dl_info` is four pointers, of which the first is the file's name.
        fn dladdr(address: *const c_void, info: &mut [*const c_char; 4]) -> c_int;
    }
    let mut info = [std::ptr::null(); 4];
    // SAFETY: any address may be asked about, and the name lives while the library is loaded.
    let name = unsafe {
        (dladdr(address, &mut info) != 0 && !info[0].is_null()).then(|| CStr::from_ptr(info[0]))
    };
    std::path::absolute(OsStr::from_bytes(name?.to_bytes())).ok()
}

/// On Windows, a toolkit on the search path is also the one that `CUDA_PATH` names.
#[cfg(not(unix))]
pub(super) fn file_of(_: *const std::ffi::c_void) -> Option<PathBuf> {
    None
}
