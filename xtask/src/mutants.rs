//! Shows that the model-based test can fail: each safety mechanism is removed in turn, in a copy.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell;

struct Mutant {
    removes: &'static str,
    file: &'static str,
    from: &'static str,
    to: &'static str,
}

const MUTANTS: [Mutant; 3] = [
    Mutant {
        removes: "the wait between streams",
        file: "cuda-driver/src/engine/order/record.rs",
        from: "wait(marker)?;",
        to: "let _ = (&mut wait, marker);",
    },
    Mutant {
        removes: "a graph's hold on its buffers",
        file: "cuda-driver/src/engine/resource/mod.rs",
        from: "match allocator::recycle(self).and_then(Arc::into_inner) {",
        to: "if Arc::strong_count(&self) > 1 && matches!(self.backing, Backing::Pool) {
                let _active = self.context.enter()?;
                return self.context.free_to_pool(self.address, &mut crate::base::sync::lock(&self.record));
            }
            match allocator::recycle(self).and_then(Arc::into_inner) {",
    },
    Mutant {
        removes: "reset's guard",
        file: "cuda-driver/src/engine/context/gate.rs",
        from: "users.compare_exchange(0, CLOSED, Ordering::Acquire, Ordering::Relaxed)",
        to: "Ok::<_, ()>(users.fetch_or(CLOSED, Ordering::Acquire))",
    },
];

pub(crate) fn run() -> Result<()> {
    let (root, copy) = (
        shell::workspace_root(),
        shell::scratch_dir().join("mutants"),
    );
    for file in shell::output(Command::new("git").arg("ls-files").current_dir(root))?.lines() {
        // Unchanged files keep their times, so that they are not built again.
        if fs::read(copy.join(file)).ok() != fs::read(root.join(file)).ok() {
            shell::copy(&root.join(file), &copy.join(file))?;
        }
    }
    let model_test = || {
        let mut test = shell::cargo();
        test.args([
            "test",
            "--quiet",
            "--package",
            "cuda-tests",
            "--test",
            "suite",
        ]);
        test.current_dir(&copy)
            .env("CUDA_TEST_EMULATOR", "1")
            .env("RUST_BACKTRACE", "0");
        test.args(["--", "evidence::model"]).output()
    };
    ensure!(
        model_test()?.status.success(),
        "the test fails with nothing removed"
    );
    for Mutant {
        removes,
        file,
        from,
        to,
    } in MUTANTS
    {
        let original = fs::read_to_string(root.join(file))?;
        ensure!(
            original.matches(from).count() == 1,
            "{file} no longer has `{from}` once"
        );
        fs::write(copy.join(file), original.replace(from, to))?;
        let output = model_test();
        fs::write(copy.join(file), original)?;
        let output = output?;
        let (stdout, stderr) = (
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr),
        );
        ensure!(
            stdout.contains("1 failed"),
            "removing {removes} was not caught:\n{stdout}{stderr}"
        );
        let mut report = stdout
            .lines()
            .skip_while(|line| !line.starts_with("----"))
            .skip(1);
        println!(
            "mutants: removing {removes} is caught: {}",
            report.find(|line| !line.is_empty()).unwrap_or("")
        );
    }
    Ok(())
}
