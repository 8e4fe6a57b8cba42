//! Loads, stores and atomics, and what is reported about them.

use cuda_sys::CUresult;

use super::moves::{Group, get};
use super::regions::Region;
use super::warp::{Executor, Path};
use crate::ViolationKind;
use crate::kernel::interpreter::checks::shadow::{Footprint, Manner, Race, Visitor};
use crate::kernel::interpreter::code::{
    Address, Direction, LocalByte, Transfer, Update, WARP_SIZE, lanes_of, lanes_where, window,
};
use crate::memory::Access;
use crate::state::Answer;

const ILLEGAL_ADDRESS: CUresult = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;

/// What each thread of an instruction wants from memory.
#[derive(Clone, Copy)]
struct Request<'p> {
    path: &'p Path,
    addresses: &'p [u64; WARP_SIZE],
    /// A power of two.
    bytes: usize,
    reads: bool,
    writes: bool,
    manner: Manner,
}

impl Request<'_> {
    fn describe(&self, lane: usize) -> String {
        let verb = if self.writes { "writes" } else { "reads" };
        let address = self.addresses[lane];
        let place = match window::of(address) {
            window::SHARED => "of shared memory".to_owned(),
            window::LOCAL => "of local memory".to_owned(),
            window::ARGUMENTS => "of the kernel's arguments".to_owned(),
            _ => format!("at {address:#x}"),
        };
        let plural = if self.bytes == 1 { "" } else { "s" };
        format!("{verb} {} byte{plural} {place}", self.bytes)
    }
}

impl Executor<'_, '_, '_> {
    pub(super) fn transfer(&mut self, path: &Path, mask: u32, transfer: &Transfer) -> Answer {
        let code = self.machine.code;
        let lanes = |operand| path.frame.lanes(code, operand);
        let Address {
            base,
            offset,
            mask: kept,
            window,
        } = transfer.address;
        let addresses = lanes(base)
            .each_ref()
            .map(|base| base.get().wrapping_add(offset) & kept | window);
        let request = Request {
            path,
            addresses: &addresses,
            bytes: transfer.element.bits as usize / 8 * transfer.registers.len(),
            reads: !matches!(transfer.direction, Direction::Store),
            writes: !matches!(transfer.direction, Direction::Load),
            manner: match &transfer.direction {
                Direction::Update(Update {
                    expected: Some(_), ..
                }) => Manner::Swap,
                _ if transfer.is_strong => Manner::Strong,
                _ => Manner::Plain,
            },
        };
        let mut apply = |group: &mut Group<'_>| group.transfer(code, &path.frame, transfer);
        let changed = self.access(request, mask, &mut apply)?;
        let grid = &mut *self.machine.grid;
        if changed {
            grid.changed_at = grid.steps;
        }
        if transfer.is_strong && request.reads {
            self.warp.order.acquired = grid.order.tick();
            self.has_polled |= !changed;
        }
        Ok(())
    }

    /// A plain load by one thread.
    pub(super) fn load_one(
        &mut self,
        path: &Path,
        lane: usize,
        address: u64,
        bytes: usize,
    ) -> Answer<u64> {
        let request = Request {
            path,
            addresses: &[address; WARP_SIZE],
            bytes,
            reads: true,
            writes: false,
            manner: Manner::Plain,
        };
        let mut value = 0;
        let mut apply = |group: &mut Group<'_>| value = get(group.bytes(lane, 0, bytes));
        self.access(request, 1 << lane, &mut apply)?;
        Ok(value)
    }

    /// Checks each thread's access and has `apply` make it. Says whether shared or global memory
    /// has changed.
    fn access(
        &mut self,
        request: Request<'_>,
        mut mask: u32,
        apply: &mut dyn FnMut(&mut Group<'_>),
    ) -> Answer<bool> {
        let Request {
            addresses, bytes, ..
        } = request;
        let misplaced = |address: u64| address & (bytes as u64 - 1) != 0;
        if misplaced(addresses.iter().fold(0, |all, address| all | address))
            && let Some(lane) = lanes_of(mask).find(|&lane| misplaced(addresses[lane]))
        {
            self.accuse(ViolationKind::Misaligned, &request, lane, "misaligned");
            return Err(CUresult::CUDA_ERROR_MISALIGNED_ADDRESS);
        }
        let changed = &mut [0; WARP_SIZE];
        let mut any_changed = false;
        while let Some(lane) = lanes_of(mask).next() {
            let region = match window::of(addresses[lane]) {
                window::LOCAL => {
                    let memory = self.local(&request, lane)?;
                    let start = addresses[lane];
                    apply(&mut Group {
                        lanes: 1 << lane,
                        addresses,
                        memory,
                        start,
                        changed,
                    });
                    mask &= mask - 1;
                    continue;
                }
                window::SHARED => {
                    let index = self.shared(&request, lane)?;
                    &mut self.block.shared[index]
                }
                _ => {
                    let index = self.global(&request, lane)?;
                    &mut self.machine.grid.memory.regions[index]
                }
            };
            // The other threads mostly use the same region.
            let start = region.range.start;
            let last = region.range.end - start - bytes as u64;
            let lanes = mask & lanes_where(|lane| addresses[lane].wrapping_sub(start) <= last);
            mask &= !lanes;
            let memory = region.bytes();
            apply(&mut Group {
                lanes,
                addresses,
                memory,
                start,
                changed,
            });
            let changing = match request.writes {
                true => lanes & lanes_where(|lane| changed[lane] != 0),
                false => 0,
            };
            any_changed |= changing != 0;

            let is_shared = window::of(start) == window::SHARED;
            let footprint = |lanes| Footprint {
                lanes,
                addresses,
                bytes,
            };
            let shadow = &mut region.shadow;
            let checks_writing = is_shared && request.reads;
            let unwritten = checks_writing.then(|| shadow.first_unwritten(footprint(lanes)));
            // An atomic that changes nothing is only a read.
            let writing = if request.reads { changing } else { lanes };
            shadow.mark(footprint(writing), Access::Write);
            if !is_shared {
                shadow.mark(footprint(lanes & !writing), Access::Read);
            }
            let mut race = None;
            if self.machine.grid.options.checks_races && region.is_writable {
                let visitor = Visitor {
                    grid: &self.machine.grid.order,
                    warp: &self.warp.order,
                    instruction: request.path.next as u32,
                    manner: request.manner,
                    is_shared,
                };
                race = shadow.read(&visitor, footprint(lanes & !writing));
                race = shadow.write(&visitor, footprint(writing), changed).or(race);
            }
            match (race, unwritten.flatten()) {
                (Some(race), _) => self.report_race(&request, race),
                (None, Some(lane)) => self.report_unwritten(&request, lane),
                (None, None) => {}
            }
        }
        Ok(any_changed)
    }

    #[inline]
    fn local(&mut self, request: &Request<'_>, lane: usize) -> Answer<&mut [u8]> {
        let start = (request.addresses[lane] & window::OFFSET) as usize;
        let range = start..start + request.bytes;
        let states = self.warp.stacks[lane].states.get(range.clone());
        match states.and_then(|states| states.iter().min()) {
            None | Some(LocalByte::Outside) => {
                self.accuse(
                    ViolationKind::OutOfBounds,
                    request,
                    lane,
                    "outside its variables",
                );
                return Err(ILLEGAL_ADDRESS);
            }
            Some(LocalByte::Unwritten) if request.reads => {
                self.report_unwritten(request, lane);
            }
            Some(LocalByte::Unwritten) => {
                self.warp.stacks[lane].states[range.clone()].fill(LocalByte::Written)
            }
            Some(LocalByte::Written) => {}
        }
        Ok(&mut self.warp.stacks[lane].bytes[range])
    }

    /// The index of the block's region that holds a thread's access.
    #[inline]
    fn shared(&mut self, request: &Request<'_>, lane: usize) -> Answer<usize> {
        let holds = |region: &Region| region.holds(request.addresses[lane], request.bytes);
        self.block.shared.iter().position(holds).ok_or_else(|| {
            self.accuse(ViolationKind::OutOfBounds, request, lane, "out of bounds");
            ILLEGAL_ADDRESS
        })
    }

    /// The index of the grid's region that holds a thread's access.
    #[inline]
    fn global(&mut self, request: &Request<'_>, lane: usize) -> Answer<usize> {
        let memory = &mut self.machine.grid.memory;
        let index = match memory.find(request.path.next, request.addresses[lane], request.bytes) {
            Some(index) => index,
            None => self.add_region(request, lane)?,
        };
        if request.writes && !self.machine.grid.memory.regions[index].is_writable {
            self.accuse(
                ViolationKind::WrongContext,
                request,
                lane,
                "where it may only read",
            );
            return Err(ILLEGAL_ADDRESS);
        }
        Ok(index)
    }

    #[cold]
    fn add_region(&mut self, request: &Request<'_>, lane: usize) -> Answer<usize> {
        let number = self.machine.grid.number;
        match self
            .machine
            .run
            .reach(number, request.addresses[lane], request.bytes)
        {
            Ok(reach) => {
                // SAFETY: the memory cannot be freed while the emulator's lock is held, and
                // `GlobalMemory::settle` drops the region before that is released.
                let region = unsafe { Region::new(reach.range, reach.host, reach.is_writable) };
                Ok(self.machine.grid.memory.add(region))
            }
            Err((kind, problem)) => {
                self.accuse(kind, request, lane, &problem);
                Err(ILLEGAL_ADDRESS)
            }
        }
    }

    #[cold]
    fn report_unwritten(&mut self, request: &Request<'_>, lane: usize) {
        self.accuse(
            ViolationKind::Uninitialized,
            request,
            lane,
            "not yet written",
        );
    }

    #[cold]
    fn report_race(&mut self, request: &Request<'_>, race: Race) {
        if self.machine.is_reported(ViolationKind::Race, request.path) {
            return;
        }
        let what = match race.access {
            Access::Write => "write",
            Access::Read => "read",
        };
        let rival = self
            .machine
            .actor(race.stamp.thread, race.stamp.instruction as usize);
        let problem = format!("and nothing orders that with the {what} by {rival}");
        self.accuse(ViolationKind::Race, request, race.lane, &problem);
    }

    #[cold]
    fn accuse(&mut self, kind: ViolationKind, request: &Request<'_>, lane: usize, problem: &str) {
        if self.machine.is_reported(kind, request.path) {
            return;
        }
        let mut access = request.describe(lane);
        let address = request.addresses[lane];
        if window::of(address) == window::SHARED {
            access += &self.shared_place(address);
        }
        let thread = self.warp.order.first.plus(lane);
        self.machine.report(
            kind,
            thread,
            request.path,
            format_args!("{access}, {problem}"),
        );
    }

    /// Tells an address by the shared variable that is nearest to it.
    fn shared_place(&self, address: u64) -> String {
        let distance = |(_, Region { range, .. }): &(usize, &Region)| {
            range
                .start
                .saturating_sub(address)
                .max(address.saturating_sub(range.end))
        };
        let nearest = self.block.shared.iter().enumerate().min_by_key(distance);
        let (index, Region { range, .. }) = nearest.expect("dynamic shared memory is always there");
        let name = match self.machine.code.shared.get(index) {
            Some(variable) => format!("`{}`", variable.name),
            None => "the dynamic part".to_owned(),
        };
        let offset = address.wrapping_sub(range.start) as i64;
        format!(
            " at offset {offset} of {name} ({} bytes)",
            range.end - range.start
        )
    }
}
