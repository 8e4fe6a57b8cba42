//! Host callbacks. As with a real driver, they run on another thread, and without being waited for.

use std::cell::Cell;
use std::ffi::c_void;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cuda_sys::{CUhostFn, CUstream};

use crate::clock::Point;
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE};

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn in_host_callback() -> bool {
    IN_CALLBACK.get()
}

pub(crate) struct HostCall {
    pub(crate) function: unsafe extern "C" fn(*mut c_void),
    pub(crate) data: *mut c_void,
}

impl Work for HostCall {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        let (function, data) = (self.function, self.data.expose_provenance());
        let point = run.point.clone();
        let thread = run.scratch.get_or_insert_with(|| {
            // The callback may tell any thread that the work before it is done.
            let mut before = point;
            before.tick.count -= 1;
            run.state.schedule.observe(&before);
            Box::new(thread::spawn(move || {
                IN_CALLBACK.set(true);
                // SAFETY: the caller of the API vouched for the function and its argument.
                unsafe { function(std::ptr::with_exposed_provenance_mut(data)) };
            }))
        });
        let is_finished = thread
            .downcast_ref()
            .is_some_and(JoinHandle::<()>::is_finished);
        Ok(if is_finished {
            Progress::Done
        } else {
            Progress::Blocked
        })
    }
}

impl Call {
    /// Runs the work before `point` soon, even if the host never waits for it.
    pub(crate) fn drive_in_background(&self, point: Point) {
        let export = self.export;
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(2));
            let mut call = Call::new(export);
            while !call.advance(point.tick) {
                call.pause();
            }
        });
    }

    pub(crate) fn cu_launch_host_func(
        &mut self,
        stream: CUstream,
        function: CUhostFn,
        data: *mut c_void,
    ) -> Answer {
        let function = function.ok_or(INVALID_VALUE)?;
        let point = self.enqueue(stream, HostCall { function, data })?;
        self.drive_in_background(point);
        Ok(())
    }
}
