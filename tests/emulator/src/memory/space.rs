//! The unified address space.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use cuda_sys::{CUdevice, CUdeviceptr, CUmemoryPool};

use super::access::History;
use super::lease::Leases;
use super::{Charge, Storage};
use crate::context::ContextId;
use crate::sharing::Extras;
use crate::state::{Answer, State};
use crate::{Leak, ViolationKind};

/// Device addresses lie above every host address, so the host faults if it dereferences one.
const FIRST_DEVICE_ADDRESS: u64 = 1 << 58;
/// Between two blocks, so that an overrun does not land in a neighbour.
const GAP: u64 = 4096;
const LARGE_PAGE: usize = 2 << 20;
const REMEMBERED_FREES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Device,
    Pooled(CUmemoryPool),
    Pinned,
    Managed,
    /// A whole reservation of virtual memory, of which only parts may be mapped.
    Reserved,
    /// Another process's block.
    Imported,
}

impl Kind {
    fn what(self) -> &'static str {
        match self {
            Self::Pinned => "pinned memory",
            _ => "device memory",
        }
    }
}

pub(crate) struct Block {
    pub(crate) start: CUdeviceptr,
    pub(crate) bytes: usize,
    pub(crate) kind: Kind,
    pub(crate) device: CUdevice,
    /// The context whose end frees it, if any.
    pub(crate) context: Option<ContextId>,
    /// Where its bytes really are.
    pub(crate) host: *mut u8,
    pub(crate) history: History,
    /// Unique in the process, unlike a host address.
    pub(crate) id: u64,
    pub(crate) extras: Extras,
    pub(super) charge: Option<Charge>,
    pub(super) leases: Leases,
    _storage: Rc<dyn Any>,
}

impl Block {
    /// # Safety
    /// `host` is valid for `bytes` for as long as the block and `storage` live.
    pub(crate) unsafe fn new(
        start: CUdeviceptr,
        bytes: usize,
        kind: Kind,
        host: *mut u8,
        storage: Rc<dyn Any>,
    ) -> Self {
        Self {
            start,
            bytes,
            kind,
            device: cuda_sys::CU_DEVICE_CPU,
            context: None,
            host,
            history: History::default(),
            id: 0,
            extras: Extras::default(),
            charge: None,
            leases: Leases::default(),
            _storage: storage,
        }
    }

    /// Moves the bytes of a device block, whose host address nobody keeps.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    pub(crate) unsafe fn move_to(&mut self, host: *mut u8, storage: Rc<dyn Any>) {
        // SAFETY: both places have the block's bytes.
        unsafe { host.copy_from_nonoverlapping(self.host, self.bytes) };
        (self.host, self._storage) = (host, storage);
    }
}

#[derive(Default)]
pub(crate) struct Space {
    blocks: BTreeMap<CUdeviceptr, Block>,
    /// Device addresses are never reused, so an access to one of these is a use after free.
    freed: BTreeMap<CUdeviceptr, usize>,
    issued: u64,
    inserted: u64,
}

impl Space {
    /// A range of device addresses that has never been used.
    pub(crate) fn new_addresses(&mut self, bytes: usize, alignment: u64) -> CUdeviceptr {
        let offset = (self.issued + GAP).next_multiple_of(alignment);
        self.issued = offset + bytes as u64;
        FIRST_DEVICE_ADDRESS + offset
    }

    /// Adds a poisoned block, which belongs to no device or context yet.
    pub(crate) fn allocate(&mut self, kind: Kind, bytes: usize) -> Answer<&mut Block> {
        let storage = Storage::poisoned(bytes)?;
        let host = storage.start();
        let start = if matches!(kind, Kind::Pinned | Kind::Managed) {
            host as u64
        } else {
            // As on hardware, a block of whole large pages starts on one.
            self.new_addresses(
                bytes,
                if bytes.is_multiple_of(LARGE_PAGE) {
                    LARGE_PAGE as u64
                } else {
                    512
                },
            )
        };
        // SAFETY: the storage is this long.
        Ok(self.insert(unsafe { Block::new(start, bytes, kind, host, Rc::new(storage)) }))
    }

    pub(crate) fn insert(&mut self, mut block: Block) -> &mut Block {
        self.inserted += 1;
        block.id = self.inserted;
        self.blocks
            .entry(block.start)
            .insert_entry(block)
            .into_mut()
    }

    pub(crate) fn remove(&mut self, start: CUdeviceptr) -> Option<Block> {
        let block = self.blocks.remove(&start)?;
        if is_device_address(start) {
            if self.freed.len() == REMEMBERED_FREES {
                self.freed.pop_first();
            }
            self.freed.insert(start, block.bytes);
        }
        Some(block)
    }

    /// The block that holds `address`.
    pub(crate) fn find(&mut self, address: CUdeviceptr) -> Option<&mut Block> {
        let (_, block) = self.blocks.range_mut(..=address).next_back()?;
        (address - block.start < block.bytes as u64).then_some(block)
    }

    /// The start of a block that has some of these addresses.
    pub(crate) fn overlapping(&self, range: Range<CUdeviceptr>) -> Option<CUdeviceptr> {
        let (&start, block) = self.blocks.range(..range.end).next_back()?;
        (range.start < start + block.bytes as u64).then_some(start)
    }

    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.values()
    }

    pub(crate) fn end_context(&mut self, context: ContextId) {
        let owned = self.blocks().filter(|block| block.context == Some(context));
        for start in owned.map(|block| block.start).collect::<Vec<_>>() {
            self.remove(start);
        }
    }

    pub(crate) fn leaks(&self) -> impl Iterator<Item = Leak> {
        self.blocks().map(|block| Leak {
            what: block.kind.what(),
            bytes: block.bytes,
        })
    }

    pub(super) fn was_freed(&self, address: CUdeviceptr) -> bool {
        let before = self.freed.range(..=address).next_back();
        before.is_some_and(|(start, &bytes)| address - start < bytes as u64)
    }
}

pub(crate) fn is_device_address(address: CUdeviceptr) -> bool {
    address >= FIRST_DEVICE_ADDRESS
}

impl State {
    /// The block that holds the whole range. Anything else is reported against `who`.
    pub(crate) fn block(
        &mut self,
        who: impl std::fmt::Display,
        address: CUdeviceptr,
        bytes: usize,
    ) -> Answer<&mut Block> {
        let room = self
            .space
            .find(address)
            .map(|block| block.bytes - (address - block.start) as usize);
        let has_hole = self
            .space
            .find(address)
            .is_some_and(|block| block.has_hole(address, bytes));
        let (kind, problem) = match room {
            Some(room) if room >= bytes && has_hole => (
                ViolationKind::UseAfterFree,
                "which are not all mapped".into(),
            ),
            Some(room) if room >= bytes => {
                return Ok(self.space.find(address).expect("just found"));
            }
            Some(room) => (
                ViolationKind::OutOfBounds,
                format!("{} past the end of a block", bytes - room),
            ),
            None if self.space.was_freed(address) => {
                (ViolationKind::UseAfterFree, "which were freed".into())
            }
            None => (ViolationKind::OutOfBounds, "outside every block".into()),
        };
        Err(self.violation(
            kind,
            format!("{who} uses {bytes} bytes at {address:#x}, {problem}"),
        ))
    }
}
