//! Stretches of memory that a kernel may use, each looked up once and then only compared with.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::kernel::interpreter::checks::shadow::Shadow;
use crate::kernel::interpreter::code::window;
use crate::memory::{Access, Storage};
use crate::schedule::Run;
use crate::state::Answer;

/// The pages of 4 KiB whose stamps are kept in each region. Stamps take up to 48 times the memory.
const STAMPED_PAGES: usize = 2048;

pub(super) struct Region {
    pub(super) range: Range<u64>,
    /// Where the start of the range really is.
    host: *mut u8,
    pub(super) is_writable: bool,
    pub(super) shadow: Shadow,
    /// The bytes of a region that exists only during the launch.
    storage: Option<Storage>,
}

impl Region {
    /// # Safety
    /// `host` is valid for the length of `range` for as long as the region exists.
    pub(super) unsafe fn new(range: Range<u64>, host: *mut u8, is_writable: bool) -> Self {
        Self {
            shadow: Shadow::new(&range),
            range,
            host,
            is_writable,
            storage: None,
        }
    }

    /// A region with bytes of its own, which are poisoned beyond `initial`.
    pub(super) fn private(start: u64, bytes: usize, initial: &[u8]) -> Answer<Self> {
        let storage = Storage::poisoned(bytes)?;
        // SAFETY: the storage is this long, and the region keeps it.
        let mut region = unsafe {
            storage
                .start()
                .copy_from(initial.as_ptr(), initial.len().min(bytes));
            Self::new(start..start + bytes as u64, storage.start(), true)
        };
        region.storage = Some(storage);
        Ok(region)
    }

    #[inline]
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        let len = (self.range.end - self.range.start) as usize;
        // SAFETY: `new` was promised this many bytes, and a kernel borrows one region at a time.
        unsafe { std::slice::from_raw_parts_mut(self.host, len) }
    }

    #[inline]
    pub(super) fn holds(&self, address: u64, bytes: usize) -> bool {
        self.range.contains(&address) && bytes as u64 <= self.range.end - address
    }
}

/// Global memory, and the rest of what all blocks see.
pub(super) struct GlobalMemory {
    pub(super) regions: Vec<Region>,
    by_start: BTreeMap<u64, usize>,
    /// The region that an instruction used last, by the low bits of the instruction's index.
    latest: [usize; 64],
}

impl GlobalMemory {
    pub(super) fn new(arguments: &[u8]) -> Answer<Self> {
        let mut memory = Self {
            regions: Vec::new(),
            by_start: BTreeMap::new(),
            latest: [0; 64],
        };
        let mut arguments = Region::private(window::ARGUMENTS, arguments.len(), arguments)?;
        arguments.is_writable = false;
        memory.add(arguments);
        memory.add(Region::private(window::GRID_BARRIER, 8, &[0; 8])?);
        Ok(memory)
    }

    pub(super) fn add(&mut self, region: Region) -> usize {
        self.by_start.insert(region.range.start, self.regions.len());
        self.regions.push(region);
        self.regions.len() - 1
    }

    #[inline]
    pub(super) fn find(&mut self, instruction: usize, address: u64, bytes: usize) -> Option<usize> {
        let latest = &mut self.latest[instruction % 64];
        if !self.regions[*latest].holds(address, bytes) {
            *latest = *self.by_start.range(..=address).next_back()?.1;
        }
        self.regions[*latest]
            .holds(address, bytes)
            .then_some(*latest)
    }

    pub(super) fn forget_old_stamps(&mut self) {
        for index in self.latest {
            self.regions[index].shadow.forget_all_but(STAMPED_PAGES);
        }
    }

    /// Checks the bytes that were used against the work of other streams, and lets go of the
    /// device's memory, which may be freed once the emulator's lock is released.
    pub(super) fn settle(&mut self, run: &mut Run<'_>) {
        for region in self
            .regions
            .extract_if(.., |region| region.storage.is_none())
        {
            self.by_start.remove(&region.range.start);
            for access in [Access::Read, Access::Write] {
                run.touch_pieces(region.shadow.ranges(access), access);
            }
        }
        self.latest = [0; 64];
    }
}
