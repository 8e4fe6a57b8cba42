//! Moves the bytes of a load, a store or an atomic, once it has been checked.

use crate::kernel::interpreter::code::{
    Code, Direction, Lanes, Transfer, Update, WARP_SIZE, each_lane, lanes_of, window,
};
use crate::kernel::interpreter::types::Type;

use super::warp::Frame;

/// The value of 1, 2, 4 or 8 bytes.
#[inline(always)]
pub(super) fn get(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a] => a.into(),
        _ => u64::from_le_bytes(bytes.try_into().expect("the one size left")),
    }
}

/// Stores the low bytes of a value, and gives a bit for each byte that has changed.
#[inline(always)]
pub(super) fn put(bytes: &mut [u8], value: u64) -> u32 {
    let old = get(bytes);
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
    let differences = (old ^ value).to_le_bytes();
    (0..bytes.len()).fold(0, |changed, byte| {
        changed | u32::from(differences[byte] != 0) << byte
    })
}

/// Threads whose accesses all lie in one stretch of memory.
pub(super) struct Group<'a> {
    pub(super) lanes: u32,
    pub(super) addresses: &'a [u64; WARP_SIZE],
    pub(super) memory: &'a mut [u8],
    /// The address of the memory's first byte.
    pub(super) start: u64,
    /// For each lane, a bit for each byte of its access that has changed.
    pub(super) changed: &'a mut [u32; WARP_SIZE],
}

impl Group<'_> {
    pub(super) fn transfer(&mut self, code: &Code, frame: &Frame, transfer: &Transfer) {
        match transfer.element.bits {
            8 => self.elements::<1>(code, frame, transfer),
            16 => self.elements::<2>(code, frame, transfer),
            32 => self.elements::<4>(code, frame, transfer),
            _ => self.elements::<8>(code, frame, transfer),
        }
    }

    /// The `len` bytes at `offset` in a thread's access.
    #[inline(always)]
    pub(super) fn bytes(&mut self, lane: usize, offset: usize, len: usize) -> &mut [u8] {
        let first = self.addresses[lane].wrapping_sub(self.start) as usize;
        &mut self.memory[first.wrapping_add(offset)..][..len]
    }

    fn elements<const SIZE: usize>(&mut self, code: &Code, frame: &Frame, transfer: &Transfer) {
        let t = Type {
            bits: 8 * SIZE as u32,
            ..transfer.element
        };
        for (index, &register) in transfer.registers.iter().enumerate() {
            let register = frame.lanes(code, register);
            let offset = index * SIZE;
            match &transfer.direction {
                Direction::Load => each_lane(self.lanes, |lane| {
                    register[lane].set(t.extend(get(self.bytes(lane, offset, SIZE))));
                }),
                Direction::Store => each_lane(self.lanes, |lane| {
                    let changed = put(self.bytes(lane, offset, SIZE), register[lane].get());
                    self.changed[lane] |= changed << offset;
                }),
                Direction::Update(update) => {
                    let input = frame.lanes(code, update.inputs[index]);
                    let expected = update.expected.map(|value| frame.lanes(code, value));
                    self.update(update, t, offset, [register, input], expected);
                }
            }
        }
    }

    fn update(
        &mut self,
        update: &Update,
        t: Type,
        offset: usize,
        [result, input]: [&Lanes; 2],
        expected: Option<&Lanes>,
    ) {
        let is_shared = window::of(self.start) == window::SHARED;
        for lane in lanes_of(self.lanes) {
            let element = self.bytes(lane, offset, t.bits as usize / 8);
            let old = get(element);
            if expected.is_none_or(|expected| expected[lane].get() & t.mask() == old) {
                let changed = put(element, (update.apply)(old, input[lane].get(), is_shared));
                self.changed[lane] |= changed << offset;
            }
            result[lane].set(old);
        }
    }
}
