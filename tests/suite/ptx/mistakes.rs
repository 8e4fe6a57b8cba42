//! What the emulator says about the kernels of `mistakes.cu`.

use anyhow::Result;
use cuda_driver::{DeviceBuffer, Function, LaunchConfig, Module, Status, Stream};
use cuda_emulator::ViolationKind::{
    self, DivergentBarrier, Misaligned, OutOfBounds, Race, StepLimit, Uninitialized, UseAfterFree,
};
use cuda_sys::CUresult;
use cuda_tests::{Outcome, assert_err, context, emulator, stream, tests};

fn kernel(name: &str) -> Result<Function> {
    Ok(Module::from_ptx(&context()?, include_str!("mistakes.ptx"))?.function(name)?)
}

/// The place of the line that ends with this comment.
fn line(comment: &str) -> String {
    let mut lines = include_str!("mistakes.cu").lines();
    let index = lines.position(|line| line.ends_with(&format!("// {comment}")));
    format!("mistakes.cu:{}", index.expect("a line has it") + 1)
}

/// Runs a kernel on 128 zeros, and waits for it.
fn run(name: &str, config: LaunchConfig, n: i32) -> Result<cuda_driver::Result<()>> {
    let stream = stream()?;
    let mut data = stream.alloc_zeroed::<i32>(128)?;
    // SAFETY: the emulator stops a kernel before any access outside its buffers.
    unsafe { stream.launch(&kernel(name)?, config, (&mut data, n)) }?;
    Ok(stream.synchronize())
}

fn block(threads: u32) -> LaunchConfig {
    LaunchConfig::new(1, threads)
}

/// Asserts that the first violation of this kind has all of the phrases.
#[track_caller]
fn assert_reported(kind: ViolationKind, phrases: &[&str]) {
    let violations = emulator().take_violations();
    let found = violations.iter().find(|found| found.kind == kind);
    let message = &found
        .unwrap_or_else(|| panic!("no {kind:?} in {violations:#?}"))
        .message;
    for phrase in phrases {
        assert!(message.contains(phrase), "`{phrase}` is not in: {message}");
    }
}

/// Runs a kernel with the number that makes it right, and then with one that does not.
fn right_then_wrong(name: &str, config: LaunchConfig, right: i32, wrong: i32) -> Outcome {
    run(name, config, right)??;
    assert_eq!(emulator().take_violations(), []);
    // Whether the mistake also ends the kernel depends on its kind.
    run(name, config, wrong).map(drop)
}

fn an_overrun_names_its_thread_and_each_inlined_call() -> Outcome {
    let config = LaunchConfig::new(3, 60);
    run("overrun", config, 127)??;
    let result = run("overrun", config, 128)?;
    assert_err!(result, error if error.status() == Some(Status::IllegalAddress));
    let [store, inner, outer] = ["the store", "the inner call", "the outer call"].map(line);
    let place = format!("at {store}, inlined at {inner}, inlined at {outer} (PTX line");
    let who = "kernel `overrun`: thread (8, 0, 0) of block (2, 0, 0)";
    let what = "at offset 512 of a buffer of 512 bytes";
    assert_reported(OutOfBounds, &[who, &place, "writes 4 bytes", what]);
    Ok(())
}

/// The block of a frame is rounded up by more than ten rows, and here it comes from the cache.
fn one_element_past_a_frame_is_reported_despite_the_cache() -> Outcome {
    const LEN: usize = 1920 * 1080;
    let stream = stream()?;
    let larger = stream.alloc_zeroed::<i32>(LEN + 1)?;
    let address = larger.as_raw();
    let load = kernel("underrun")?;
    // SAFETY: the emulator stops a kernel before any access outside its buffers.
    let read_last = |mut data: DeviceBuffer<i32>| unsafe {
        stream.launch(&load, block(1), (&mut data, LEN as i32))
    };
    // This kernel is right, and runs only after its block has become the smaller frame.
    read_last(larger)?;
    let frame = stream.alloc_zeroed::<i32>(LEN)?;
    assert_eq!(frame.as_raw(), address);
    assert_eq!(emulator().take_violations(), []);
    read_last(frame)?;
    assert_reported(
        OutOfBounds,
        &["at offset 8294400 of a buffer of 8294400 bytes"],
    );
    Ok(())
}

fn a_use_of_a_dropped_buffer_is_reported_despite_the_cache() -> Outcome {
    let stream = stream()?;
    let address = stream.alloc_zeroed::<i32>(100)?.as_raw();
    // SAFETY: the emulator stops the kernel before it uses the memory.
    unsafe { stream.launch(&kernel("overrun")?, block(1), (address, 0)) }?;
    assert_reported(UseAfterFree, &[&line("the store")]);
    Ok(())
}

fn an_underrun_names_the_caller() -> Outcome {
    right_then_wrong("underrun", block(1), 0, -1)?;
    let caller = format!("called from {}", line("the real call"));
    assert_reported(OutOfBounds, &[&line("the load"), &caller, "offset -4"]);
    Ok(())
}

fn a_use_after_a_free_is_reported() -> Outcome {
    let stream = stream()?;
    let mut address = 0;
    stream.context().make_current()?;
    let driver = cuda_sys::Driver::global()?;
    // SAFETY: the block is ours to free, and the emulator stops the kernel before it uses it.
    unsafe {
        assert_eq!(
            driver.cu_mem_alloc()?(&mut address, 512),
            CUresult::CUDA_SUCCESS
        );
        assert_eq!(driver.cu_mem_free()?(address), CUresult::CUDA_SUCCESS);
        stream.launch(&kernel("overrun")?, block(1), (address, 0))?;
    }
    assert_reported(UseAfterFree, &["kernel `overrun`", &line("the store")]);
    Ok(())
}

fn a_misaligned_vector_is_reported() -> Outcome {
    right_then_wrong("misaligned", block(1), 4, 2)?;
    assert_reported(Misaligned, &[&line("the vector"), "writes 16 bytes"]);
    Ok(())
}

fn a_shared_overrun_does_not_hide_in_the_next_variable() -> Outcome {
    right_then_wrong("shared_overrun", block(32), 0, 1)?;
    let place = line("past the tile");
    assert_reported(
        OutOfBounds,
        &["thread (31, 0, 0)", &place, "offset 128", "tile"],
    );
    Ok(())
}

fn dynamic_shared_memory_has_the_launchs_size() -> Outcome {
    run("dynamic_overrun", block(8).with_shared_memory(32), 1)??;
    assert!(run("dynamic_overrun", block(9).with_shared_memory(32), 1)?.is_err());
    assert_reported(OutOfBounds, &["thread (8, 0, 0)", &line("past the room")]);
    Ok(())
}

fn a_local_overrun_is_reported() -> Outcome {
    right_then_wrong("local_overrun", block(1), 7, 8)?;
    assert_reported(OutOfBounds, &[&line("past the array"), "local memory"]);
    Ok(())
}

fn a_missing_barrier_names_both_sides() -> Outcome {
    right_then_wrong("missing_barrier", block(64), 1, 0)?;
    assert_reported(
        Race,
        &[&line("the write"), &line("the read"), "shared memory"],
    );
    right_then_wrong("overwrites_too_early", block(64), 1, 0)?;
    assert_reported(Race, &[&line("too early"), "the read by"]);
    Ok(())
}

fn the_threads_of_a_warp_race_too() -> Outcome {
    right_then_wrong("missing_warp_barrier", block(32), 1, 0)?;
    assert_reported(Race, &[&line("the neighbour's")]);
    Ok(())
}

fn blocks_race_unless_they_write_one_value() -> Outcome {
    right_then_wrong("blocks_collide", LaunchConfig::new(2, 32), 0, 1)?;
    let blocks = ["of block (0, 0, 0)", "of block (1, 0, 0)"];
    assert_reported(Race, &[&line("every block"), blocks[0], blocks[1]]);
    Ok(())
}

fn writes_of_two_widths_race_only_where_they_differ() -> Outcome {
    right_then_wrong("widths_collide", LaunchConfig::new(2, 1), 0, 1)?;
    assert_reported(Race, &[&line("the word")]);
    Ok(())
}

fn a_lost_update_is_a_race_while_the_checks_are_on() -> Outcome {
    run("adds_without_atomics", block(2), 1)??;
    assert_reported(Race, &[&line("the sum")]);
    emulator().set_race_checks(false);
    run("adds_without_atomics", block(2), 1)??;
    Ok(())
}

fn kernels_on_two_streams_race_only_on_the_same_bytes() -> Outcome {
    let first = stream()?;
    let second = Stream::new(first.context())?;
    let data = first.alloc_zeroed::<i32>(64)?;
    let fill = kernel("blocks_collide")?;
    for (distance, races) in [(4 * 32, false), (4 * 31, true)] {
        first.context().synchronize()?;
        // SAFETY: both stay within the buffer, and the emulator runs one after the other.
        unsafe {
            first.launch(&fill, block(32), (data.as_raw(), 0))?;
            second.launch(&fill, block(32), (data.as_raw() + distance, 0))?;
        }
        let violations = emulator().take_violations();
        let kinds: Vec<_> = violations.iter().map(|found| found.kind).collect();
        assert_eq!(kinds, Vec::from_iter(races.then_some(Race)));
    }
    Ok(first.context().synchronize()?)
}

fn shared_memory_is_unwritten_in_each_block() -> Outcome {
    right_then_wrong("unwritten_shared", LaunchConfig::new(2, 64), 64, 63)?;
    let who = "thread (0, 0, 0) of block (1, 0, 0)";
    assert_reported(Uninitialized, &[who, &line("never written")]);
    Ok(())
}

fn unwritten_local_memory_is_reported() -> Outcome {
    right_then_wrong("unwritten_local", block(1), 6, 5)?;
    assert_reported(Uninitialized, &[&line("never set")]);
    Ok(())
}

fn threads_may_leave_before_a_barrier_but_not_go_around_it() -> Outcome {
    for threads in [5, 32] {
        run("leaves_early", block(64), threads)??;
        right_then_wrong("skips_a_barrier", block(64), 64, threads)?;
        assert_reported(DivergentBarrier, &[&line("only some")]);
    }
    Ok(())
}

fn a_thread_must_be_in_its_shuffles_mask() -> Outcome {
    right_then_wrong("wrong_mask", block(32), -1, 0xFFFF)?;
    assert_reported(
        DivergentBarrier,
        &["thread (16, 0, 0)", &line("the shuffle")],
    );
    Ok(())
}

fn a_deadlock_ends_the_kernel() -> Outcome {
    right_then_wrong("deadlock", block(32), 32, 16)?;
    assert_reported(
        DivergentBarrier,
        &[&line("the warp's barrier"), "never arrive"],
    );
    Ok(())
}

fn polling_for_ever_ends_at_the_step_limit() -> Outcome {
    emulator().set_step_limit(100_000);
    right_then_wrong("spins", LaunchConfig::new(2, 64), 0, 1)?;
    assert_reported(StepLimit, &[&line("for ever"), "set_step_limit"]);
    Ok(())
}

fn working_for_ever_ends_at_the_step_limit() -> Outcome {
    emulator().set_step_limit(100_000);
    right_then_wrong("counts_for_ever", block(1), 1000, 1)?;
    assert_reported(StepLimit, &[&line("never odd")]);
    Ok(())
}

fn endless_recursion_overflows_the_stack() -> Outcome {
    right_then_wrong("recurses", block(1), 20, -1)?;
    assert_reported(OutOfBounds, &[&line("too deep"), "overflows its stack"]);
    Ok(())
}

tests![
    emulated an_overrun_names_its_thread_and_each_inlined_call,
    emulated one_element_past_a_frame_is_reported_despite_the_cache,
    emulated a_use_of_a_dropped_buffer_is_reported_despite_the_cache,
    emulated an_underrun_names_the_caller,
    emulated a_use_after_a_free_is_reported,
    emulated a_misaligned_vector_is_reported,
    emulated a_shared_overrun_does_not_hide_in_the_next_variable,
    emulated dynamic_shared_memory_has_the_launchs_size,
    emulated a_local_overrun_is_reported,
    emulated a_missing_barrier_names_both_sides,
    emulated the_threads_of_a_warp_race_too,
    emulated blocks_race_unless_they_write_one_value,
    emulated writes_of_two_widths_race_only_where_they_differ,
    emulated a_lost_update_is_a_race_while_the_checks_are_on,
    emulated kernels_on_two_streams_race_only_on_the_same_bytes,
    emulated shared_memory_is_unwritten_in_each_block,
    emulated unwritten_local_memory_is_reported,
    emulated threads_may_leave_before_a_barrier_but_not_go_around_it,
    emulated a_thread_must_be_in_its_shuffles_mask,
    emulated a_deadlock_ends_the_kernel,
    emulated polling_for_ever_ends_at_the_step_limit,
    emulated working_for_ever_ends_at_the_step_limit,
    emulated endless_recursion_overflows_the_stack,
];
