//! Shows that the tests can fail: each safety mechanism is removed in turn, in a copy.
//!
//! The copy is built once, with each mechanism behind an environment variable.

use std::fs;

use anyhow::{Result, ensure};

use crate::shell;

struct Mutant {
    removes: &'static str,
    file: &'static str,
    /// An expression that the file has once, and one of the same type to take its place.
    from: &'static str,
    to: &'static str,
    /// The filter of the tests that must notice.
    tests: &'static str,
}

const MODEL: &str = "evidence::model";

const MUTANTS: &[Mutant] = &[
    Mutant {
        removes: "the wait between streams",
        file: "cuda-driver/src/engine/order/submit.rs",
        from: "conflicts.iter().try_for_each(block)",
        to: "Ok(())",
        tests: MODEL,
    },
    Mutant {
        removes: "the short way's check that stream order is enough",
        file: "cuda-driver/src/engine/order/submit.rs",
        from: "histories.with_links(resource)?.is_in_order(queue, usage)",
        to: "histories.with_links(resource).is_some()",
        tests: MODEL,
    },
    Mutant {
        removes: "the bound on what a wait retires",
        file: "cuda-driver/src/engine/order/progress.rs",
        from: "self.finished.fetch_max(operation, Ordering::AcqRel)",
        to: "self.finished.fetch_max(operation.saturating_add(1), Ordering::AcqRel)",
        tests: MODEL,
    },
    Mutant {
        removes: "a repeated launch's wait for other streams",
        file: "cuda-driver/src/engine/order/replay.rs",
        from: "history.is_clear(queue, usage)",
        to: "true",
        tests: "graphs::ordering::repeated_launches",
    },
    Mutant {
        removes: "the news of a repeated launch",
        file: "cuda-driver/src/engine/order/replay.rs",
        from: "state.unlinked.push(self.usage)",
        to: "()",
        tests: "graphs::ordering::repeated_launches",
    },
    Mutant {
        removes: "the wait for a dropped part's work",
        file: "cuda-driver/src/engine/resource/release.rs",
        from: "whole.history().inherit(&self.history)",
        to: "()",
        tests: "basics::parts",
    },
    Mutant {
        removes: "a graph's hold on its buffers",
        file: "cuda-driver/src/engine/resource/release.rs",
        from: "self.leave_to_graphs()",
        to: "if self.is_pooled() { let _active = self.context.enter()?; unsafe { call!(cu_mem_free(self.address)) }? }",
        tests: MODEL,
    },
    Mutant {
        removes: "reset's guard",
        file: "cuda-driver/src/engine/context/gate.rs",
        from: "users.compare_exchange(0, CLOSED, Ordering::Acquire, Ordering::Relaxed)",
        to: "Ok(users.fetch_or(CLOSED, Ordering::Acquire))",
        tests: MODEL,
    },
];

pub(crate) fn run() -> Result<()> {
    let copy = shell::scratch_copy("mutants")?;
    let switch = |index: usize| format!("CUDA_MUTANT_{index}");
    for (index, Mutant { file, from, to, .. }) in MUTANTS.iter().enumerate() {
        let text = fs::read_to_string(copy.join(file))?;
        ensure!(
            text.matches(from).count() == 1,
            "{file} no longer has `{from}` once"
        );
        let switch = switch(index);
        let either =
            format!("(if std::env::var_os({switch:?}).is_some() {{ {to} }} else {{ {from} }})");
        fs::write(copy.join(file), text.replace(from, &either))?;
    }
    let test = |filter: &str, switch: Option<String>| {
        let mut test = shell::cargo();
        test.args([
            "test",
            "--quiet",
            "--workspace",
            "--test",
            "suite",
            "--",
            filter,
        ]);
        test.current_dir(&copy)
            .env("CUDA_TEST_EMULATOR", "1")
            .env("RUST_BACKTRACE", "0");
        let output = test.envs(switch.map(|switch| (switch, "1"))).output()?;
        let text = [&output.stdout, &output.stderr]
            .map(|bytes| String::from_utf8_lossy(bytes))
            .concat();
        anyhow::Ok((output.status.success(), text))
    };
    let mut filters: Vec<_> = MUTANTS.iter().map(|mutant| mutant.tests).collect();
    filters.sort_unstable();
    filters.dedup();
    for filter in filters {
        let (passes, output) = test(filter, None)?;
        ensure!(passes, "{filter} fails with nothing removed:\n{output}");
    }
    for (index, Mutant { removes, tests, .. }) in MUTANTS.iter().enumerate() {
        let (_, output) = test(tests, Some(switch(index)))?;
        ensure!(
            output.contains("test result: FAILED"),
            "removing {removes} was not caught:\n{output}"
        );
        let mut report = output
            .lines()
            .skip_while(|line| !line.starts_with("----"))
            .skip(1);
        let cause = report.find(|line| !line.is_empty()).unwrap_or("");
        println!("mutants: removing {removes} is caught: {cause}");
    }
    Ok(())
}
