//! One test in a process of its own.
//!
//! A driver, a fault and the caches above them are all global to a process, so no less will do. The
//! test's program is started again, and told through its environment which call to serve.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::error::Error;
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use crate::state::lock;
use crate::{Emulator, Leak, install};

/// Holds the name of the test's thread, and which of its calls of [`isolated`] is meant.
const CHOSEN_CALL: &str = "CUDA_EMULATOR_ISOLATED_CALL";
/// Not 0, with which a program also exits if it never reaches the call.
const PASSED: i32 = 86;
/// As much as a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

type Outcome = Result<(), Box<dyn Error>>;

/// The tests that excuse a leak.
#[derive(Default)]
struct Excuses(Vec<fn(&Leak) -> bool>);

/// Runs `test` on an emulator of its own, and fails on any violation or leak.
///
/// It runs in a new process, so a fault, a reset or a changed setting touches no other test. That
/// process runs the calling `#[test]` again up to this call, so put all of the test inside it.
///
/// A leak is any memory or handle that is alive at the end, including one in a `static` or on a
/// thread that is still running. The caches of `cuda-driver` and `cuda-tensor` do not count. For
/// mistakes that the test makes on purpose, see [`Emulator::take_violations`] and
/// [`Emulator::allow_leaks`].
///
/// ```
/// // The body of a #[test]:
/// cuda_emulator::isolated(|emulator| {
///     emulator.set_device_count(2);
///     // … the code under test, which may use `?` …
///     Ok(())
/// });
/// ```
///
/// # Panics
/// If `test` returns an error, panics or crashes, or leaves a violation or a leak; the message
/// gives the reason. Also if it is called on a thread other than the test's own, or inside another
/// `isolated` call.
#[track_caller]
pub fn isolated(test: impl FnOnce(Emulator) -> Outcome + Send) {
    thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });
    static IS_SERVING: AtomicBool = AtomicBool::new(false);
    assert!(
        !IS_SERVING.load(Ordering::Relaxed),
        "`isolated` was called inside itself"
    );

    let thread = thread::current();
    let name = thread.name().unwrap_or_default();
    let call = format!("{name} {}", CALLS.replace(CALLS.get() + 1));
    match env::var(CHOSEN_CALL) {
        Ok(chosen) if chosen == call => {
            IS_SERVING.store(true, Ordering::Relaxed);
            if let Err(reason) = run_and_check(name, test) {
                eprintln!("{reason}");
                process::exit(1);
            }
            process::exit(PASSED);
        }
        // An earlier call of the same test, which has had its own process.
        Ok(_) => {}
        Err(_) => run_in_new_process(name, &call),
    }
}

#[track_caller]
fn run_in_new_process(name: &str, call: &str) {
    let mut program = Command::new(env::current_exe().expect("a test knows its program"));
    if name == "main" {
        // A doctest, or a test without a harness.
        program.args(env::args_os().skip(1));
    } else {
        // Rust's harness names each test's thread after it.
        program.args([
            "--exact",
            name,
            "--include-ignored",
            "--nocapture",
            "--quiet",
        ]);
    }
    let output = program.env(CHOSEN_CALL, call).stdin(Stdio::null()).output();
    let output = output.expect("the test's program can be started again");
    print!("{}", String::from_utf8_lossy(&output.stdout));
    let errors = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(PASSED) => eprint!("{errors}"),
        Some(0) => panic!(
            "the isolated test did not run to its end; call `isolated` on the test's own thread, \
             and do not exit inside it\n{errors}"
        ),
        _ => panic!("the isolated test failed ({}):\n{errors}", output.status),
    }
}

fn run_and_check(name: &str, test: impl FnOnce(Emulator) -> Outcome + Send) -> Result<(), String> {
    let emulator = install().map_err(|error| error.to_string())?;
    // On a thread of its own, so that its thread-local handles are gone before the check.
    thread::scope(|scope| {
        let run =
            move || test(emulator).map_err(|error| format!("the test returned an error: {error}"));
        let thread = thread::Builder::new()
            .name(name.into())
            .stack_size(STACK_BYTES);
        let thread = thread
            .spawn_scoped(scope, run)
            .map_err(|error| error.to_string())?;
        thread.join().map_err(|_| "the test panicked")?
    })?;

    let seen_fault = lock().fault;
    let mut violations = emulator.take_violations();
    // SAFETY: the process exits after this check.
    unsafe { cuda_sys::shutdown::run() };
    violations.extend(emulator.take_violations());
    if !violations.is_empty() {
        // Each was printed when it happened.
        return Err(format!("the test left {} violations", violations.len()));
    }
    let fault = lock().fault;
    match (fault, seen_fault) {
        (None, _) => check_leaks(emulator),
        (Some(status), None) => Err(format!(
            "work that the test left queued faulted with {status:?}"
        )),
        // After a fault nothing can be released.
        (Some(_), Some(_)) => Ok(()),
    }
}

fn check_leaks(emulator: Emulator) -> Result<(), String> {
    let excuses = lock().area::<Excuses>().0.clone();
    let mut kinds = BTreeMap::<_, (usize, usize)>::new();
    for leak in emulator.leaks() {
        if !excuses.iter().any(|is_excused| is_excused(&leak)) {
            let (count, bytes) = kinds.entry(leak.what).or_default();
            *count += 1;
            *bytes += leak.bytes;
        }
    }
    let describe = |(what, (count, bytes))| match bytes {
        0 => format!("{what} ({count})"),
        _ => format!("{what} ({count}, {bytes} bytes)"),
    };
    let kinds: Vec<_> = kinds.into_iter().map(describe).collect();
    if kinds.is_empty() {
        return Ok(());
    }
    Err(format!(
        "the test leaked {}\nOne handle that is forgotten, or kept in a static, also keeps its \
         context's own streams, pools and modules. `Emulator::allow_leaks` excuses what is meant to last.",
        kinds.join(", ")
    ))
}

/// # Allowing leaks
impl Emulator {
    /// Makes [`isolated`] ignore the leaks for which `is_excused` returns true.
    ///
    /// For code that keeps modules or streams in statics, pass
    /// `|leak| leak.what != "device memory"`. Its buffers are then still checked.
    pub fn allow_leaks(self, is_excused: fn(&Leak) -> bool) {
        lock().area::<Excuses>().0.push(is_excused);
    }
}
