//! The machine that is emulated, and the failures that a test has planned.

use std::collections::HashSet;
use std::env;

use cuda_sys::{CUresult, Export, Version};

pub(crate) struct Settings {
    pub(crate) version: Version,
    /// The newest toolkit whose PTX is accepted.
    pub(crate) newest_toolkit: Version,
    pub(crate) device_count: usize,
    pub(crate) device_memory: usize,
    pub(crate) hidden: HashSet<Export>,
    pub(crate) failures: Vec<PlannedFailure>,
}

pub(crate) struct PlannedFailure {
    /// `None` counts every call.
    pub(crate) export: Option<Export>,
    pub(crate) calls_before: usize,
    pub(crate) status: CUresult,
}

impl Default for Settings {
    fn default() -> Self {
        let version = |text: &str| {
            let (major, minor) = text.split_once('.')?;
            Some(Version::new(major.parse().ok()?, minor.parse().ok()?))
        };
        let chosen = from_env(
            "CUDA_EMULATOR_VERSION",
            |text| version(text).map(Some),
            None,
        );
        Self {
            version: chosen.unwrap_or(Version::new(13, 0)),
            // A driver runs the machine code of later minor versions. Here PTX must stand in for
            // that, or whoever installs today's compiler could run no kernel.
            newest_toolkit: chosen.unwrap_or(Version::new(13, 99)),
            device_count: from_env("CUDA_EMULATOR_DEVICES", |text| text.parse().ok(), 1),
            device_memory: 16 << 30,
            hidden: HashSet::new(),
            failures: Vec::new(),
        }
    }
}

pub(crate) fn from_env<T>(name: &str, parse: impl Fn(&str) -> Option<T>, default: T) -> T {
    let Ok(text) = env::var(name) else {
        return default;
    };
    parse(&text).unwrap_or_else(|| {
        eprintln!("cuda-emulator: ignoring {name}={text:?}, which is not a valid value");
        default
    })
}

impl Settings {
    pub(crate) fn exports(&self, export: Export) -> bool {
        export.since() <= self.version && !self.hidden.contains(&export)
    }

    /// Counts a call against the planned failures, and gives the one that is due.
    pub(crate) fn due_failure(&mut self, export: Export) -> Option<CUresult> {
        let mut due = None;
        self.failures.retain_mut(|failure| {
            if failure.export.is_some_and(|planned| planned != export) {
                return true;
            }
            let Some(remaining) = failure.calls_before.checked_sub(1) else {
                due = Some(failure.status);
                return false;
            };
            failure.calls_before = remaining;
            true
        });
        due
    }
}
