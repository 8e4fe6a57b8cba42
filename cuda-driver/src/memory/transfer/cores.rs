//! The cores of the process, as opposed to those of whichever thread makes the first copy.
//!
//! On Linux a new thread inherits its creator's affinity, and the standard library counts the
//! calling thread's cores. Windows takes both from the process.

use std::num::NonZero;
use std::thread;

/// How many threads of the process can run at once.
pub(super) fn count() -> usize {
    let here = || thread::available_parallelism().map_or(1, NonZero::get);
    if !affinity::is_confined() {
        return here();
    }
    // Only a thread that has those cores can ask, and the answer also respects a container's quota.
    let asking = thread::Builder::new().spawn(move || {
        use_all();
        here()
    });
    let answer = asking.ok().and_then(|thread| thread.join().ok());
    answer.unwrap_or_else(here)
}

pub(super) use affinity::use_all;

#[cfg(target_os = "linux")]
mod affinity {
    use std::sync::OnceLock;

    use libc::{cpu_set_t, pid_t};

    const THIS_THREAD: pid_t = 0;

    static AT_START: OnceLock<Option<cpu_set_t>> = OnceLock::new();

    // Later on, a main thread that has pinned itself looks like a process that was given one core.
    #[used]
    // SAFETY: the loader calls each entry once, and this one needs nothing that `main` sets up.
    #[unsafe(link_section = ".init_array")]
    static NOTE_AT_START: extern "C" fn() = {
        extern "C" fn note() {
            AT_START.get_or_init(|| cores_of(THIS_THREAD));
        }
        note
    };

    fn cores_of(thread: pid_t) -> Option<cpu_set_t> {
        // SAFETY: a set of zeros is valid, and it is as long as the call is told.
        unsafe {
            let mut cores = std::mem::zeroed();
            let status = libc::sched_getaffinity(thread, size_of::<cpu_set_t>(), &mut cores);
            (status == 0).then_some(cores)
        }
    }

    /// The main thread's, unless that is pinned to one.
    fn of_process() -> Option<cpu_set_t> {
        let of_main = cores_of(std::process::id() as pid_t);
        // SAFETY: it only reads the set.
        let several = of_main.filter(|cores| unsafe { libc::CPU_COUNT(cores) } > 1);
        several.or(*AT_START.get()?)
    }

    /// Whether this thread has other cores than the process.
    pub(super) fn is_confined() -> bool {
        let both = cores_of(THIS_THREAD).zip(of_process());
        // SAFETY: it only reads the sets.
        both.is_some_and(|(own, all)| !unsafe { libc::CPU_EQUAL(&own, &all) })
    }

    /// Lets this thread run on all of them. If the system refuses, it stays where it is.
    pub(in super::super) fn use_all() {
        if let Some(cores) = of_process() {
            // SAFETY: the set is as long as the call is told.
            unsafe { libc::sched_setaffinity(THIS_THREAD, size_of::<cpu_set_t>(), &cores) };
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod affinity {
    pub(super) fn is_confined() -> bool {
        false
    }

    pub(in super::super) fn use_all() {}
}
