//! A progress bar on standard error, if that is a terminal.

use std::io::{IsTerminal, stderr};

const WIDTH: usize = 40;

/// Dropping it clears its line.
pub(crate) struct Bar {
    is_drawn: bool,
}

impl Bar {
    pub(crate) fn new() -> Self {
        Self { is_drawn: false }
    }

    pub(crate) fn show(&mut self, done: u64, total: u64) {
        if stderr().is_terminal() {
            let share = if total == 0 {
                1.0
            } else {
                done as f64 / total as f64
            };
            let filled = "#".repeat((share * WIDTH as f64) as usize);
            let (percent, megabytes) = (share * 100.0, total as f64 / 1e6);
            eprint!("\r[{filled:-<WIDTH$}] {percent:3.0}% of {megabytes:.1} MB");
            self.is_drawn = true;
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.is_drawn {
            eprint!("\r{:1$}\r", "", WIDTH + 24);
        }
    }
}
