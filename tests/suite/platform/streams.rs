//! Settings of streams.

use cuda_driver::{
    AccessWindow, Context, Device, MemoryDomain, Persistence, Stream, WaitPolicy, attribute,
};
use cuda_tests::{Outcome, context, require_version, skip, stream, tests};

use super::assert_invalid;

fn ids_are_not_reused() -> Outcome {
    require_version(12, 0)?;
    let first = stream()?;
    let id = first.id()?;
    assert_eq!(first.clone().id()?, id);
    drop(first);
    assert_ne!(stream()?.id()?, id);
    Ok(())
}

fn only_default_streams_block() -> Outcome {
    assert!(!stream()?.is_blocking()?);
    assert!(Stream::per_thread(&context()?).is_blocking()?);
    Ok(())
}

fn a_raw_stream_names_its_context() -> Outcome {
    let stream = stream()?;
    // SAFETY: the stream is alive, and its context is a primary one.
    let found = unsafe { Context::of_raw_stream(stream.as_raw()) }?;
    assert_eq!(found, context()?);
    Ok(())
}

fn a_raw_stream_names_a_context_of_its_own() -> Outcome {
    let own = Device::new(0)?.create_context()?;
    let (other, stream) = (stream()?, Stream::new(&own)?);
    // SAFETY: the stream and its context outlive the result.
    let found = unsafe { Context::of_raw_stream(stream.as_raw()) }?;
    assert_eq!(found.as_raw(), own.as_raw());
    assert_invalid(stream.copy_settings_from(&other), "different contexts");
    Ok(())
}

fn keeps_each_wait_policy() -> Outcome {
    let stream = stream()?;
    assert_eq!(stream.wait_policy()?, None);
    for policy in [
        WaitPolicy::Spin,
        WaitPolicy::Yield,
        WaitPolicy::Block,
        WaitPolicy::Auto,
    ] {
        stream.set_wait_policy(policy)?;
        assert_eq!(stream.wait_policy()?, Some(policy));
        assert_eq!(stream.to_vec(&stream.alloc_zeroed::<u8>(2)?)?, [0, 0]);
    }
    Ok(())
}

fn keeps_a_memory_domain() -> Outcome {
    require_version(12, 0)?;
    let stream = stream()?;
    assert_eq!(stream.memory_domain()?, MemoryDomain::Default);
    stream.set_memory_domain(MemoryDomain::Remote)?;
    assert_eq!(stream.memory_domain()?, MemoryDomain::Remote);
    Ok(())
}

fn largest_window(stream: &Stream) -> anyhow::Result<usize> {
    match stream
        .device()
        .attribute(attribute::MAX_ACCESS_POLICY_WINDOW_SIZE)?
    {
        0 => skip!("the device has no access windows"),
        bytes => Ok(bytes),
    }
}

fn keeps_copies_and_removes_an_access_window() -> Outcome {
    let (stream, copy) = (stream()?, stream()?);
    largest_window(&stream)?;
    assert_eq!(stream.access_window()?, None);
    let buffer = stream.alloc::<f32>(1 << 16)?;
    let window =
        AccessWindow::new(&buffer, Persistence::Persisting).partly(0.5, Persistence::Streaming);
    assert_eq!(
        window.addresses(),
        buffer.as_raw()..buffer.as_raw() + (4 << 16)
    );
    stream.set_access_window(Some(window))?;
    stream.set_wait_policy(WaitPolicy::Yield)?;
    assert_eq!(stream.access_window()?, Some(window));

    copy.copy_settings_from(&stream)?;
    stream.set_access_window(None)?;
    assert_eq!(stream.access_window()?, None);
    assert_eq!(copy.access_window()?, Some(window));
    assert_eq!(copy.wait_policy()?, Some(WaitPolicy::Yield));
    Ok(())
}

fn a_bad_access_window_names_its_fault() -> Outcome {
    let stream = stream()?;
    let buffer = stream.alloc::<u8>(largest_window(&stream)? + 1)?;
    let small = AccessWindow::new(&buffer.slice(..4096)?, Persistence::Persisting);
    let set = |window| stream.set_access_window(Some(window));
    for share in [-0.1, 1.5, f32::NAN] {
        assert_invalid(
            set(small.partly(share, Persistence::Normal)),
            "between 0 and 1",
        );
    }
    assert_invalid(
        set(small.partly(0.5, Persistence::Persisting)),
        "cannot be persisting",
    );
    assert_invalid(
        set(AccessWindow::new(&buffer, Persistence::Streaming)),
        "exceeds",
    );
    assert_eq!(stream.access_window()?, None);
    Ok(())
}

tests![
    ids_are_not_reused,
    only_default_streams_block,
    a_raw_stream_names_its_context,
    emulated a_raw_stream_names_a_context_of_its_own,
    keeps_each_wait_policy,
    keeps_a_memory_domain,
    keeps_copies_and_removes_an_access_window,
    a_bad_access_window_names_its_fault,
];
