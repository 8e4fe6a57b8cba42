//! Older drivers: what can work does, and the rest names the version that it needs.

use cuda_driver::diagnostics::{CoreDump, DriverLog, LogForwarder};
use cuda_driver::stream_ops::{BarrierScope, Condition, MemOpBatch};
use cuda_driver::sys::Export;
use cuda_driver::tensor_map::{DataType, TensorMap};
use cuda_driver::{ContextFlags, Error, Event, Limit, MemoryDomain, Result, Version};
use cuda_tests::{Outcome, assert_err, calls, emulator, stream, tests};

use super::stream_ops::unpooled;

#[track_caller]
fn assert_needs<T>(result: Result<T>, major: u32, minor: u32) {
    let error = assert_err!(result, Error::DriverTooOld { .. });
    let (needed, found) = (Version::new(major, minor), cuda_driver::driver_version());
    let found = found.expect("a driver");
    let words = format!("needs CUDA {needed}, and this driver ({found}) lacks it");
    assert!(error.to_string().contains(&words), "{error}");
}

fn cuda_11_4_names_what_it_lacks() -> Outcome {
    emulator().set_driver_version(Version::new(11, 4));
    let stream = stream()?;
    let buffer = stream.alloc::<u32>(4)?;
    assert_needs(stream.id(), 12, 0);
    assert_needs(stream.context().id(), 12, 0);
    assert_needs(stream.set_memory_domain(MemoryDomain::Remote), 12, 0);
    assert_needs(
        stream.run_batch(MemOpBatch::new().barrier(BarrierScope::Device)?),
        11,
        7,
    );
    assert_needs(
        TensorMap::builder(&buffer, DataType::U32, [4]).tiled([4]),
        12,
        0,
    );
    Ok(())
}

fn cuda_12_0_names_what_it_lacks() -> Outcome {
    emulator().set_driver_version(Version::new(12, 0));
    let context = cuda_tests::context()?;
    let event = Event::new(&context)?;
    assert_needs(context.set_flags(ContextFlags::CORE_DUMP), 12, 1);
    assert_needs(
        context
            .device()
            .create_context()?
            .set_flags(ContextFlags::SPIN),
        12,
        1,
    );
    assert_needs(CoreDump::global().is_enabled(), 12, 1);
    assert_needs(CoreDump::of(&context).flags(), 12, 5);
    assert_needs(context.sms(), 12, 4);
    assert_needs(context.record(&event), 12, 5);
    assert_needs(context.wait(&event), 12, 5);
    assert_needs(DriverLog::from_start().read(), 12, 9);
    assert_needs(LogForwarder::start(), 12, 9);
    assert_err!(
        context.set_limit(Limit::StackSize, 1 << 30),
        Error::Driver { detail: None, .. }
    );
    Ok(())
}

fn cuda_11_4_writes_and_waits_through_the_older_functions() -> Outcome {
    emulator().set_driver_version(Version::new(11, 4));
    let stream = stream()?;
    let (mut narrow, mut wide) = (unpooled::<u32>(&stream, 2)?, unpooled::<u64>(&stream, 1)?);
    stream.write_value(&mut narrow, 0, 1)?;
    stream.write_value(&mut wide, 0, 1 << 40)?;
    stream.wait_value(&narrow, 0, Condition::Equal(1))?;
    stream.wait_value(&wide, 0, Condition::Equal(1 << 40))?;
    stream.run_batch(MemOpBatch::new().write_value(&mut narrow, 1, 2)?)?;
    assert_eq!(stream.to_vec(&narrow)?, [1, 2]);
    let older = [
        Export::cu_stream_write_value_32_v1,
        Export::cu_stream_write_value_64_v1,
        Export::cu_stream_wait_value_32_v1,
        Export::cu_stream_wait_value_64_v1,
        Export::cu_stream_batch_mem_op_v1,
    ];
    assert_eq!(older.map(calls), [1; 5]);
    Ok(())
}

tests![
    emulated cuda_11_4_names_what_it_lacks,
    emulated cuda_12_0_names_what_it_lacks,
    emulated cuda_11_4_writes_and_waits_through_the_older_functions,
];
