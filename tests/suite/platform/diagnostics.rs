//! The profiler, core dumps, the driver's log and the texts of statuses.

use std::sync::Mutex;

use cuda_driver::diagnostics::{CoreDump, CoreDumpFlags, DriverLog, LogForwarder, ProfilerRange};
use cuda_driver::sys::{CUresult, Driver, Export};
use cuda_driver::{Device, Error, Limit, Status};
use cuda_tests::{
    Outcome, Stall, assert_err, calls, context, emulator, require_version, stream, tests,
};

use super::assert_invalid;

/// Makes a call that the driver refuses and explains.
fn fail_with_explanation() -> anyhow::Result<Error> {
    let result = context()?.set_limit(Limit::StackSize, 1 << 30);
    Ok(assert_err!(result, Error::Driver { .. }))
}

/// Makes a call that fails in the same way on every driver with a log.
fn fail_in_another_library() -> Outcome {
    let dump = Driver::global()?.cu_logs_dump_to_memory()?;
    // SAFETY: the driver refuses the null buffer.
    let status = unsafe { dump(std::ptr::null_mut(), std::ptr::null_mut(), &mut 100, 0) };
    assert_eq!(status, CUresult::CUDA_ERROR_INVALID_VALUE);
    Ok(())
}

fn profiler_ranges_overlap() -> Outcome {
    let context = context()?;
    let counts = || {
        (
            calls(Export::cu_profiler_start),
            calls(Export::cu_profiler_stop),
        )
    };
    let (starts, stops) = counts();
    let (first, second) = (
        ProfilerRange::start(&context)?,
        ProfilerRange::start(&context)?,
    );
    drop(first);
    assert_eq!(counts(), (starts + 1, stops));
    drop(second);
    assert_eq!(counts(), (starts + 1, stops + 1));
    Ok(())
}

fn core_dump_settings_are_inherited_and_then_separate() -> Outcome {
    require_version(12, 5)?;
    let folder = tempfile::tempdir()?;
    let (first, second) = (
        folder.path().join("a long first name"),
        folder.path().join("second"),
    );
    let global = CoreDump::global();
    assert!(!global.is_enabled()?);
    global.set_file(&first)?;
    assert_eq!(global.file()?, first);

    let own = CoreDump::of(&context()?);
    assert_eq!(own.file()?, first);
    own.set_file(&second)?;
    assert_eq!((global.file()?, own.file()?), (first, second));
    let flags = CoreDumpFlags::SKIP_ABORT | CoreDumpFlags::SKIP_GLOBAL_MEMORY;
    own.set_flags(flags)?;
    assert_eq!(own.flags()?, flags);
    assert_ne!(global.flags()?, flags);
    own.set_enabled(true)?;
    assert_eq!((global.is_enabled()?, own.is_enabled()?), (false, true));
    assert_eq!(CoreDump::trigger_pipe()?, None);
    Ok(())
}

fn a_trigger_pipe_is_kept() -> Outcome {
    require_version(12, 1)?;
    let folder = tempfile::tempdir()?;
    let pipe = folder.path().join("pipe");
    CoreDump::enable_trigger_pipe(&pipe)?;
    assert_eq!(CoreDump::trigger_pipe()?, Some(pipe));
    Ok(())
}

fn a_bad_core_dump_path_is_refused() -> Outcome {
    assert_invalid(CoreDump::global().set_file("a\0b"), "NUL");
    assert_invalid(
        CoreDump::global().set_file("x".repeat(1024)),
        "at most 1023 bytes, not 1024",
    );
    Ok(())
}

fn the_log_is_read_once_from_each_position() -> Outcome {
    require_version(12, 9)?;
    fail_in_another_library()?;
    let mut log = DriverLog::from_now()?;
    let mut copy = log.clone();
    assert_eq!(log.read()?, "");
    fail_in_another_library()?;
    let text = log.read()?;
    assert_eq!(text.matches("cannot be NULL").count(), 1, "{text}");
    assert_eq!(log.read()?, "");
    assert_eq!(copy.read()?, text);
    let all = DriverLog::from_start().read()?;
    assert!(all.ends_with(&text) && all.len() > text.len(), "{all}");
    Ok(())
}

fn a_full_log_is_read_whole() -> Outcome {
    require_version(12, 9)?;
    let mut log = DriverLog::from_now()?;
    (0..300).try_for_each(|_| fail_in_another_library())?;
    let text = log.read()?;
    assert!(text.lines().count() >= 90 && text.ends_with('\n'), "{text}");
    assert_eq!(log.read()?, "");
    Ok(())
}

fn the_log_is_written_to_a_file() -> Outcome {
    require_version(12, 9)?;
    let folder = tempfile::tempdir()?;
    let mut log = DriverLog::from_now()?;
    fail_in_another_library()?;
    assert_err!(
        log.write_to(folder.path().join("missing/log")),
        Error::Io { path: Some(_), .. }
    );
    let path = folder.path().join("log");
    log.write_to(&path)?;
    let text = std::fs::read_to_string(&path)?;
    assert_eq!(text.matches("cannot be NULL").count(), 1, "{text}");
    assert_eq!(log.read()?, "");
    Ok(())
}

fn the_log_reaches_the_log_crate_while_forwarded() -> Outcome {
    struct Collector(Mutex<Vec<String>>);

    impl log::Log for Collector {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            let refused = matches!(Device::count(), Err(Error::InCallback));
            let line = format!(
                "{} {} {refused}: {}",
                record.target(),
                record.level(),
                record.args()
            );
            self.0.lock().expect("no panic").push(line);
        }

        fn flush(&self) {}
    }

    static LINES: Collector = Collector(Mutex::new(Vec::new()));
    require_version(12, 9)?;
    log::set_logger(&LINES).expect("the first logger");
    log::set_max_level(log::LevelFilter::Warn);
    let forwarder = LogForwarder::start()?;
    fail_in_another_library()?;
    drop(forwarder);
    fail_in_another_library()?;
    let lines = LINES.0.lock().expect("no panic").clone();
    let is_ours =
        |line: &&String| line.starts_with("cuda ERROR true: ") && line.ends_with("cannot be NULL");
    assert_eq!(lines.iter().filter(is_ours).count(), 1, "{lines:#?}");
    Ok(())
}

fn an_error_has_the_drivers_explanation_and_no_other() -> Outcome {
    require_version(12, 9)?;
    context()?;
    let mut log = DriverLog::from_now()?;
    fail_in_another_library()?;
    let error = fail_with_explanation()?;
    let log = log.read()?;
    let Error::Driver {
        detail: Some(detail),
        ..
    } = &error
    else {
        panic!("{error} has no detail, and the log is:\n{log}");
    };
    assert!(
        log.contains(&**detail) && error.to_string().contains(&**detail),
        "{error}\n{log}"
    );
    assert!(
        !detail.contains("NULL") && !detail.contains("Returning"),
        "{error}"
    );
    Ok(())
}

fn an_unexplained_error_takes_no_other_calls_lines() -> Outcome {
    require_version(12, 9)?;
    let (context, status) = (context()?, CUresult::CUDA_ERROR_INVALID_VALUE);
    fail_in_another_library()?;
    std::thread::spawn(fail_with_explanation)
        .join()
        .expect("no panic")?;
    emulator().fail_call(Some(Export::cu_ctx_set_limit), 0, status);
    assert_err!(
        context.set_limit(Limit::StackSize, 2048),
        Error::Driver { detail: None, .. }
    );
    Ok(())
}

fn polling_does_not_read_the_log() -> Outcome {
    let stream = stream()?;
    let _stall = Stall::new(&stream)?;
    let reads = calls(Export::cu_logs_dump_to_memory);
    assert!(!stream.is_complete()?);
    assert_eq!(calls(Export::cu_logs_dump_to_memory), reads);
    Ok(())
}

fn the_driver_describes_the_statuses_that_it_knows() -> Outcome {
    assert_eq!(Status::OutOfMemory.description(), Some("out of memory"));
    assert_eq!(
        Status::OutOfMemory.driver_name(),
        Some("CUDA_ERROR_OUT_OF_MEMORY")
    );
    let unknown = Status::from_raw(CUresult(987_654));
    assert_eq!((unknown.description(), unknown.driver_name()), (None, None));
    Ok(())
}

tests![
    profiler_ranges_overlap,
    isolated core_dump_settings_are_inherited_and_then_separate,
    isolated a_trigger_pipe_is_kept,
    a_bad_core_dump_path_is_refused,
    the_log_is_read_once_from_each_position,
    a_full_log_is_read_whole,
    the_log_is_written_to_a_file,
    isolated the_log_reaches_the_log_crate_while_forwarded,
    an_error_has_the_drivers_explanation_and_no_other,
    emulated an_unexplained_error_takes_no_other_calls_lines,
    polling_does_not_read_the_log,
    the_driver_describes_the_statuses_that_it_knows,
];
