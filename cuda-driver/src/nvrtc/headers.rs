//! What to do about a header that the compiler could not find.

use cuda_sys::Version;

/// NVRTC has no C library, and a toolkit brings none, so the commonest headers are written here.
/// The types are those that NVIDIA's `cuda/std` headers choose, so that both can be included.
const STANDARD: [(&str, &str); 4] = [
    ("stdint.h", include_str!("include/stdint.h")),
    ("cstdint", include_str!("include/cstdint")),
    ("stddef.h", include_str!("include/stddef.h")),
    ("cstddef", include_str!("include/cstddef")),
];

/// The header for want of which the compiler stopped, according to its log.
pub(super) fn missing(log: &str) -> Option<&str> {
    let (_, rest) = log.split_once("open source file \"")?;
    Some(rest.split_once('"')?.0)
}

/// Our text for a standard header.
pub(super) fn standard(name: &str) -> Option<&'static str> {
    let found = STANDARD.iter().find(|(known, _)| *known == name);
    found.map(|&(_, text)| text)
}

/// How to get the header, for a compiler of this version.
pub(super) fn advice(name: &str, compiler: Version) -> String {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let wheel = if starts(&["cuda/", "nv/", "cub/", "thrust/"]) {
        "cccl"
    } else if starts(&["crt/"]) {
        if compiler.major() < 13 { "nvcc" } else { "crt" }
    } else if starts(&["cuda_", "cuda.h", "cooperative_groups", "mma.h", "vector_"]) {
        "runtime"
    } else {
        return format!(
            "NVRTC does not search the host's headers: give `{name}` to `Program::header`, or its \
             folder to `Program::include_path`"
        );
    };
    let suffix = match compiler.major() {
        major @ ..13 => format!("-cu{major}"),
        _ => String::new(),
    };
    format!(
        "`{name}` comes with the CUDA toolkit, whose folder CUDA_HOME may name, or with \
         `pip install 'nvidia-cuda-{wheel}{suffix}=={compiler}.*'` beside NVRTC's own wheel"
    )
}
