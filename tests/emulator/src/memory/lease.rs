//! How much of a block a kernel may use.
//!
//! A caching allocator asks the driver for more than its caller wanted, and keeps what its caller
//! frees, so the driver's blocks would hide an overrun or a use after a free. Such an allocator can
//! tell the emulator the truth through [`cuEmulatorSetUsableBytes`], which a real driver lacks.
//!
//! Kernels run late, when their buffers may have been dropped and handed out again. So a block
//! remembers its sizes, and a kernel is held to the one from the time of its launch.

use std::collections::VecDeque;
use std::ops::Range;

use cuda_sys::{CUdeviceptr, Export};

use super::{Access, Kind};
use crate::ViolationKind;
use crate::schedule::Run;
use crate::state::{State, lock};

/// A launch that is still queued after this many changes of a block may use all of it.
const REMEMBERED_LEASES: usize = 4096;
/// No mapping of virtual memory starts or ends inside an aligned range of this size.
const MAPPING_STEP: u64 = 64 << 10;
/// An access that misses a buffer by less than this is described as its overrun.
const NEAR: u64 = 2048;

/// Says that later launches may use only the first `bytes` of the block that starts at `address`.
/// Zero means that its owner has freed it. Any other address is ignored, and so is reserved memory,
/// in which several buffers may lie.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
pub(crate) extern "C" fn cuEmulatorSetUsableBytes(address: CUdeviceptr, bytes: usize) {
    // A callback holds the lock, and a forked child may have inherited it held.
    if crate::kernel::in_host_callback() || crate::entry::is_forked_child() {
        return;
    }
    let mut state = lock();
    let next = *state.area::<LaunchNumber>();
    if let Some(block) = state
        .space
        .find(address)
        .filter(|block| block.start == address && block.kind != Kind::Reserved)
    {
        block.leases.set(next, bytes.min(block.bytes));
    }
}

/// How many launches were made or captured before this one.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) struct LaunchNumber(u64);

impl State {
    pub(crate) fn number_launch(&mut self) -> LaunchNumber {
        let next = self.area::<LaunchNumber>();
        std::mem::replace(next, LaunchNumber(next.0 + 1))
    }
}

/// The usable sizes of a block, each with the first launch that it holds for.
#[derive(Default)]
pub(crate) struct Leases(VecDeque<(LaunchNumber, usize)>);

impl Leases {
    fn set(&mut self, from: LaunchNumber, bytes: usize) {
        self.0.pop_back_if(|last| last.0 == from);
        if self.0.len() == REMEMBERED_LEASES {
            self.0.pop_front();
        }
        self.0.push_back((from, bytes));
    }

    /// A replayed kernel may follow pointers that were stored after its capture, so it gets the
    /// largest size since then.
    fn usable(&self, launch: LaunchNumber, is_replayed: bool) -> Option<usize> {
        let current = self
            .0
            .partition_point(|&(from, _)| from <= launch)
            .checked_sub(1)?;
        let end = if is_replayed {
            self.0.len()
        } else {
            current + 1
        };
        self.0.range(current..end).map(|&(_, bytes)| bytes).max()
    }
}

/// Memory that a kernel may use, until the emulator's lock is released.
pub(crate) struct Reach {
    pub(crate) range: Range<CUdeviceptr>,
    /// Where the start of the range really is.
    pub(crate) host: *mut u8,
    pub(crate) is_writable: bool,
}

/// What is wrong with an access, in words that can follow its description.
pub(crate) type Refusal = (ViolationKind, String);

impl Run<'_> {
    /// The part of the block at `start` that a launch may use, if that holds the access.
    pub(crate) fn leased(
        &mut self,
        launch: LaunchNumber,
        start: CUdeviceptr,
        access: Range<CUdeviceptr>,
    ) -> Result<Range<CUdeviceptr>, Refusal> {
        let block = self.state.space.find(start).expect("a block's start");
        let usable = block
            .leases
            .usable(launch, self.export == Export::cu_graph_launch);
        let usable = usable.unwrap_or(block.bytes) as u64;
        let offset = access.start.wrapping_sub(start) as i64;
        if usable == 0 {
            Err((
                ViolationKind::UseAfterFree,
                "in a buffer that was freed".to_owned(),
            ))
        } else if offset < 0 || access.end > start + usable {
            Err((
                ViolationKind::OutOfBounds,
                format!("at offset {offset} of a buffer of {usable} bytes"),
            ))
        } else {
            Ok(start..start + usable)
        }
    }

    /// All that a launch may use around an aligned access.
    pub(crate) fn reach(
        &mut self,
        launch: LaunchNumber,
        address: CUdeviceptr,
        bytes: usize,
    ) -> Result<Reach, Refusal> {
        let space = &self.state.space;
        let access = address..address.saturating_add(bytes as u64);
        let start = match space.overlapping(access.clone()) {
            Some(start) => Some(start),
            None if space.was_freed(address) => {
                return Err((
                    ViolationKind::UseAfterFree,
                    "in memory that was freed".to_owned(),
                ));
            }
            None => [
                address.saturating_sub(NEAR)..address,
                address..address.saturating_add(NEAR),
            ]
            .into_iter()
            .find_map(|near| space.overlapping(near)),
        };
        let start = start.ok_or((
            ViolationKind::OutOfBounds,
            "outside every buffer".to_owned(),
        ))?;
        let mut range = self.leased(launch, start, access)?;
        let block = self.state.space.find(start).expect("just found");
        if block.kind == Kind::Reserved {
            range.start = address - address % MAPPING_STEP;
            range.end = range.end.min(range.start + MAPPING_STEP);
            if block.has_hole(range.start, (range.end - range.start) as usize) {
                return Err((
                    ViolationKind::UseAfterFree,
                    "where no memory is mapped".to_owned(),
                ));
            }
        }
        let host = block.host.wrapping_add((range.start - start) as usize);
        let mut can = |access| {
            self.state
                .can_reach(self.context, self.point.tick.queue, address, bytes, access)
        };
        if !can(Access::Read) {
            return Err((
                ViolationKind::WrongContext,
                "which its context cannot reach".to_owned(),
            ));
        }
        Ok(Reach {
            range,
            host,
            is_writable: can(Access::Write),
        })
    }
}
