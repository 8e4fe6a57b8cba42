//! Names the kernel, the block, the thread and the line of a mistake.

use std::fmt::{Display, Write};

use super::Machine;
use super::warp::Path;
use crate::ViolationKind;
use crate::kernel::interpreter::checks::order::ThreadId;

/// A deep recursion is not listed in full.
const MOST_CALLERS: usize = 8;

/// The x, y and z of the `number`th thread or block.
pub(super) fn coordinates(number: u64, shape: [u32; 3]) -> [u64; 3] {
    let [width, height, _] = shape.map(u64::from);
    [
        number % width,
        number / width % height,
        number / width / height,
    ]
}

impl Machine<'_, '_> {
    /// Such as "thread (5, 0, 0) of block (2, 0, 0) at sum.cu:12 (PTX line 40)".
    pub(super) fn actor(&self, thread: ThreadId, instruction: usize) -> String {
        let [x, y, z] = coordinates(thread.in_block().into(), self.grid.shape.block);
        let [i, j, k] = coordinates(thread.block().into(), self.grid.shape.grid);
        let place = self.code.place_of(instruction);
        format!("thread ({x}, {y}, {z}) of block ({i}, {j}, {k}) at {place}")
    }

    /// As [`actor`](Self::actor), with the kernel and the calls that led there.
    pub(super) fn culprit(&self, thread: ThreadId, path: &Path) -> String {
        let mut text = format!(
            "kernel `{}`: {}",
            self.code.name,
            self.actor(thread, path.next)
        );
        for call in path.frame.calls().take(MOST_CALLERS) {
            let _ = write!(text, ", called from {}", self.code.place_of(call));
        }
        text
    }

    pub(super) fn is_reported(&self, kind: ViolationKind, path: &Path) -> bool {
        self.grid.reported.contains(&(path.next, kind))
    }

    pub(super) fn report(
        &mut self,
        kind: ViolationKind,
        thread: ThreadId,
        path: &Path,
        problem: impl Display,
    ) {
        if self.grid.reported.insert((path.next, kind)) {
            let message = format!("{} {problem}", self.culprit(thread, path));
            self.run.state.violation(kind, message);
        }
    }
}
