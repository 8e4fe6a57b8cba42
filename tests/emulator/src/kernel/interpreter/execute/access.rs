//! Loads, stores and atomics, and what is reported about them.

use std::iter::zip;
use std::slice;

use cuda_sys::CUresult;

use super::regions::Region;
use super::warp::{Executor, Path};
use crate::ViolationKind;
use crate::kernel::interpreter::checks::shadow::{Finding, Manner, Visitor};
use crate::kernel::interpreter::code::{
    Address, Direction, LocalByte, Transfer, Update, WARP_SIZE, lanes_of, window,
};
use crate::memory::Access;
use crate::state::Answer;

const ILLEGAL_ADDRESS: CUresult = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;

/// The value of 1, 2, 4 or 8 bytes.
#[inline]
pub(super) fn get(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a] => a.into(),
        _ => u64::from_le_bytes(bytes.try_into().expect("the one size left")),
    }
}

/// Stores the low bytes of a value, and says whether that changed them.
#[inline]
pub(super) fn put(bytes: &mut [u8], value: u64) -> bool {
    let old = get(bytes);
    match bytes.len() {
        4 => bytes.copy_from_slice(&(value as u32).to_le_bytes()),
        2 => bytes.copy_from_slice(&(value as u16).to_le_bytes()),
        1 => bytes[0] = value as u8,
        _ => bytes.copy_from_slice(&value.to_le_bytes()),
    }
    get(bytes) != old
}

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
        let t = transfer.element;
        let size = t.bits as usize / 8;
        let mut registers = [lanes(base); 8];
        zip(&mut registers, &transfer.registers)
            .for_each(|(slot, &register)| *slot = lanes(register));
        let registers = &registers[..transfer.registers.len()];
        let request = Request {
            path,
            addresses: &addresses,
            bytes: size * registers.len(),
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
        let changed = match &transfer.direction {
            Direction::Load => self.access(request, mask, |lane, bytes| {
                for (index, register) in registers.iter().enumerate() {
                    register[lane].set(t.extend(get(&bytes[index * size..][..size])));
                }
                false
            }),
            Direction::Store => self.access(request, mask, |lane, bytes| {
                let mut changed = false;
                for (index, register) in registers.iter().enumerate() {
                    changed |= put(&mut bytes[index * size..][..size], register[lane].get());
                }
                changed
            }),
            Direction::Update(update) => self.access(request, mask, |lane, bytes| {
                let is_shared = window::of(addresses[lane]) == window::SHARED;
                let mut changed = false;
                for (index, element) in bytes.chunks_exact_mut(size).enumerate() {
                    let old = get(element);
                    let expected = update
                        .expected
                        .map(|value| lanes(value)[lane].get() & t.mask());
                    if expected.is_none_or(|expected| expected == old) {
                        let input = lanes(update.inputs[index])[lane].get();
                        changed |= put(element, (update.apply)(old, input, is_shared));
                    }
                    registers[index][lane].set(old);
                }
                changed
            }),
        }?;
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
        self.access(request, 1 << lane, |_, bytes| {
            value = get(bytes);
            false
        })?;
        Ok(value)
    }

    /// Checks each thread's access and has `apply` make it. Both say whether memory has changed.
    #[inline]
    fn access(
        &mut self,
        request: Request<'_>,
        mut mask: u32,
        mut apply: impl FnMut(usize, &mut [u8]) -> bool,
    ) -> Answer<bool> {
        let Request {
            path,
            addresses,
            bytes,
            ..
        } = request;
        let is_aligned = |address: u64| address & (bytes as u64 - 1) == 0;
        let mut any_changed = false;
        while let Some(lane) = lanes_of(mask).next() {
            if !is_aligned(addresses[lane]) {
                self.accuse(ViolationKind::Misaligned, &request, lane, "misaligned");
                return Err(CUresult::CUDA_ERROR_MISALIGNED_ADDRESS);
            }
            let space = window::of(addresses[lane]);
            if space == window::LOCAL {
                apply(lane, self.local(&request, lane)?);
                mask &= mask - 1;
                continue;
            }
            let is_shared = space == window::SHARED;
            let index = if is_shared {
                self.shared(&request, lane)
            } else {
                self.global(&request, lane)
            }?;
            let grid = &mut *self.machine.grid;
            let region = match is_shared {
                true => &mut self.block.shared[index],
                false => &mut grid.memory.regions[index],
            };
            let visitor = Visitor {
                grid: &grid.order,
                warp: &self.warp.order,
                instruction: path.next as u32,
                manner: request.manner,
                is_shared,
            };
            let checks_races = grid.options.checks_races && region.is_writable;
            let mut found = None;
            // The following threads mostly use the same region.
            for lane in lanes_of(mask) {
                let address = addresses[lane];
                if !region.holds(address, bytes) || !is_aligned(address) {
                    break;
                }
                mask &= mask - 1;
                let host = region
                    .host
                    .wrapping_add((address - region.range.start) as usize);
                // SAFETY: the region holds these bytes, and nothing else borrows them.
                let changed = apply(lane, unsafe { slice::from_raw_parts_mut(host, bytes) });
                any_changed |= changed;
                let page = region.shadow.page(address);
                if is_shared && request.reads && !page.is_written(address, bytes) {
                    found = found.or(Some((lane, Finding::Unwritten)));
                }
                // An atomic that changes nothing is only a read.
                let writes = request.writes && (changed || !request.reads);
                let access = if writes { Access::Write } else { Access::Read };
                page.mark(address, bytes, access);
                if checks_races
                    && let Some(race) = page.visit(
                        &visitor,
                        lane,
                        address..address + bytes as u64,
                        access,
                        changed,
                    )
                    && !matches!(found, Some((_, Finding::Race(..))))
                {
                    found = Some((lane, race));
                }
            }
            if let Some((lane, finding)) = found {
                self.report_finding(&request, lane, finding);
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
                self.report_finding(request, lane, Finding::Unwritten);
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
    fn report_finding(&mut self, request: &Request<'_>, lane: usize, finding: Finding) {
        match finding {
            Finding::Unwritten => self.accuse(
                ViolationKind::Uninitialized,
                request,
                lane,
                "not yet written",
            ),
            Finding::Race(..) if self.machine.is_reported(ViolationKind::Race, request.path) => {}
            Finding::Race(access, stamp) => {
                let what = if access == Access::Write {
                    "write"
                } else {
                    "read"
                };
                let rival = self.machine.actor(stamp.thread, stamp.instruction as usize);
                let problem = format!("and nothing orders that with the {what} by {rival}");
                self.accuse(ViolationKind::Race, request, lane, &problem);
            }
        }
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
