//! The kernels of `programs.cu` give the same on a GPU and on the emulator, which accuses none.

use anyhow::Result;
use cuda_driver::{LaunchConfig, Module, Status};
use cuda_tests::{
    Outcome, assert_err, assert_same, child_process, require_no_sanitizer, require_version, skip,
    stream, tests,
};

const LEN: usize = 256;

fn inputs() -> Vec<i32> {
    (0..LEN as i32).map(|index| index * 37 % 101).collect()
}

/// Runs a kernel on the inputs, and gives `len` outputs, which start as zeros.
fn run(name: &str, config: LaunchConfig, len: usize, n: usize) -> Result<Vec<i32>> {
    require_version(11, 8)?;
    let stream = stream()?;
    if stream.context().device().compute_capability()? < (7, 0) {
        skip!("the threads of a warp must run independently");
    }
    let kernel =
        Module::from_ptx(stream.context(), include_str!("programs.ptx"))?.function(name)?;
    let inputs = stream.alloc_from_host(&inputs())?;
    let mut outputs = stream.alloc_zeroed(len)?;
    // SAFETY: each test gives its kernel room for all that it writes.
    unsafe { stream.launch(&kernel, config, (&mut outputs, &inputs, n as i32)) }?;
    Ok(stream.to_vec(&outputs)?)
}

fn grid() -> LaunchConfig {
    LaunchConfig::new(LEN as u32 / 64, 64)
}

#[track_caller]
fn assert_each(found: &[i32], expected: impl Fn(usize) -> i32) {
    assert_same(found, &Vec::from_iter((0..found.len()).map(expected)));
}

fn functions_recurse_and_take_structs_and_any_pointer() -> Outcome {
    let inputs = inputs();
    assert_each(&run("calls", grid(), LEN, 0)?, |thread| {
        let own = (0..thread % 5).map(|index| (1000 * index + thread) as i32);
        let most = own.fold(inputs[thread], i32::max);
        let least = -((thread ^ 63) as i32);
        least + most + [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89][thread % 12]
    });
    Ok(())
}

fn threads_take_their_own_ways_and_read_constants() -> Outcome {
    let inputs = inputs();
    assert_each(&run("branches", grid(), LEN, 0)?, |thread| {
        let next = |&x: &i32| (x != 1).then_some(if x % 2 == 1 { 3 * x + 1 } else { x / 2 });
        let steps = std::iter::successors(Some(inputs[thread] + 1), next).count() as i32 - 1;
        match steps % 6 {
            0 => steps + [2, 3, 5, 7, 11, 13][thread % 6],
            1 => 3 * steps,
            2 => b"vd"[thread % 2].into(),
            4 => 0,
            _ => -steps,
        }
    });
    Ok(())
}

fn the_last_block_finishes_a_sum() -> Outcome {
    let found = run("sum", LaunchConfig::new(3, 64), 5, 250)?;
    assert_eq!(found[..2], [inputs()[..250].iter().sum(), 3]);
    Ok(())
}

fn atomics_count_a_histogram() -> Outcome {
    let inputs = inputs();
    let found = run("histogram", grid().with_shared_memory(64), 16, 250)?;
    assert_each(&found, |bin| {
        let in_bin = |value: &&i32| *value % 16 == bin as i32;
        inputs[..250].iter().filter(in_bin).count() as i32
    });
    Ok(())
}

fn a_lock_is_shared_within_warps_and_across_blocks() -> Outcome {
    assert_eq!(run("locks", grid(), 2, 0)?, [inputs().iter().sum(), 0]);
    Ok(())
}

fn divergent_threads_meet_at_different_shuffles() -> Outcome {
    let inputs = inputs();
    assert_each(&run("halves", grid(), LEN, 0)?, |thread| {
        let upper_half = &inputs[thread / 32 * 32 + 16..][..16];
        match thread & 16 {
            0 => inputs[thread ^ 16] + upper_half.iter().map(|value| value % 2).sum::<i32>(),
            _ => 2 * (inputs[thread ^ 16] + 1),
        }
    });
    Ok(())
}

fn named_barriers_order_a_producer_and_a_consumer() -> Outcome {
    let inputs = inputs();
    let found = run("hands_over", LaunchConfig::new(1, 64), LEN, LEN / 32)?;
    assert_each(&found, |index| inputs[index ^ 31]);
    Ok(())
}

fn a_cooperative_grid_waits_for_all_of_its_blocks() -> Outcome {
    let inputs = inputs();
    let found = run("rotates", grid().cooperative(), 2 * LEN + 1, LEN)?;
    assert_each(&found[..LEN], |index| inputs[(index + 64) % LEN]);
    Ok(())
}

fn prints() -> Outcome {
    run("prints", LaunchConfig::new(1, 1), 1, 11).map(drop)
}

fn printf_formats_as_c_does() -> Outcome {
    // This skips the test wherever the child could not run.
    run("asserts", grid(), 1, LEN)?;
    let output = child_process("prints").output()?;
    assert!(output.status.success(), "{output:?}");
    assert_eq!(
        Vec::from_iter(String::from_utf8(output.stdout)?.lines()),
        [
            "[-11|   11|b   |+1099511627776|L|odd|ev|%]",
            "[1.375000|-0003.67|1.100000e+11|0.00011|1100|1.1E+21]"
        ]
    );
    Ok(())
}

fn asserts() -> Outcome {
    let error = assert_err!(run("asserts", grid(), 1, 70), _);
    let error: cuda_driver::Error = error.downcast()?;
    assert_eq!(error.status(), Some(Status::Assert));
    Ok(())
}

fn a_failed_assertion_is_printed_and_ends_the_kernel() -> Outcome {
    require_no_sanitizer("faults on purpose")?;
    run("asserts", grid(), 1, LEN)?;
    let output = child_process("asserts").output()?;
    assert!(output.status.success(), "{output:?}");
    let said = String::from_utf8(output.stderr)?;
    assert!(said.contains("Assertion `thread() != n` failed"), "{said}");
    Ok(())
}

tests![
    functions_recurse_and_take_structs_and_any_pointer,
    threads_take_their_own_ways_and_read_constants,
    the_last_block_finishes_a_sum,
    atomics_count_a_histogram,
    a_lock_is_shared_within_warps_and_across_blocks,
    divergent_threads_meet_at_different_shuffles,
    named_barriers_order_a_producer_and_a_consumer,
    a_cooperative_grid_waits_for_all_of_its_blocks,
    printf_formats_as_c_does,
    a_failed_assertion_is_printed_and_ends_the_kernel,
    child prints,
    child asserts,
];
