//! The CUDA version that introduced each export, from the names in the `…Typedefs.h` headers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::headers::Headers;
use super::ledger::split_variant;

pub(super) const FAMILIES: [&str; 8] = [
    "", "Profiler", "GL", "EGL", "VDPAU", "D3D9", "D3D10", "D3D11",
];

/// For each function, the versions in which its variants appeared.
pub(super) struct Versions(BTreeMap<String, BTreeSet<usize>>);

impl Versions {
    pub(super) fn read(headers: &Headers) -> Result<Self> {
        let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
        for family in FAMILIES {
            let text = headers.read(&format!("cuda{family}Typedefs.h"))?;
            let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            for name in words.filter_map(|word| word.strip_prefix("PFN_")) {
                let name = name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
                if let (base, version @ 1000..) = split_variant(name) {
                    versions.entry(base.to_owned()).or_default().insert(version);
                }
            }
        }
        Ok(Self(versions))
    }

    pub(super) fn since(&self, export: &str) -> Option<usize> {
        let (base, variant) = split_variant(export);
        let versions = self.0.get(base)?;
        // Where the typedefs of dead variants were removed, the last one is the current one.
        versions
            .iter()
            .nth(variant - 1)
            .or(versions.last())
            .copied()
    }
}
