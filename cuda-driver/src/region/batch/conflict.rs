//! Whether the copies of a batch depend on each other.

use std::ops::Range;

use super::piece::Piece;
use crate::region::overlap::Footprint;
use crate::region::{Area, RegionCopy};

/// A map of bits is quicker than sorting while it has at most this many words for each piece.
const WORDS_PER_PIECE: u64 = 16;

/// A quick test that clears the usual batches: pages, and columns of one matrix. Where it gives
/// false, [`find`] decides.
pub(super) fn are_surely_independent(pieces: &[Piece]) -> bool {
    Shadows::of(pieces).is_some_and(Shadows::are_apart)
}

/// What the pieces cover of one line, onto which all rows of the destination are laid. What is
/// apart on the line was apart before.
struct Shadows {
    len: u64,
    written: Vec<Range<u64>>,
    /// Without the sources that lie before or after everything that is written.
    read: Vec<Range<u64>>,
}

impl Shadows {
    /// `None` if a piece has another pitch than the line's length, or crosses its end.
    fn of(all: &[Piece]) -> Option<Self> {
        let pieces = || all.iter().filter(|piece| piece.width != 0);
        let mut start = u64::MAX;
        let mut end = 0;
        let mut pitch = 0;
        for piece in pieces() {
            let hull = piece.hull(piece.dst, piece.dst_pitch);
            start = start.min(hull.start);
            end = end.max(hull.end);
            pitch = pitch.max(piece.dst_pitch);
        }
        let len = if pitch == 0 {
            end.saturating_sub(start)
        } else {
            pitch.into()
        };
        let shadow = |piece: &Piece, address: u64, its_pitch: u32| {
            let offset = address.checked_sub(start)?;
            let first = if pitch == 0 { offset } else { offset % len };
            let range = first..first + u64::from(piece.width);
            (range.end <= len && (piece.rows == 1 || its_pitch == pitch)).then_some(range)
        };
        let mut written = Vec::with_capacity(all.len());
        let mut read = Vec::new();
        for piece in pieces() {
            written.push(shadow(piece, piece.dst, piece.dst_pitch)?);
            let source = piece.hull(piece.src, piece.src_pitch);
            if source.end > start && source.start < end {
                read.push(shadow(piece, piece.src, piece.src_pitch)?);
            }
        }
        Some(Self { len, written, read })
    }

    /// Marks what is written in a map with a bit for each unit that all ranges are made of.
    fn are_apart(self) -> bool {
        let ranges = self.written.iter().chain(&self.read);
        let bits = ranges.fold(1 << 63, |bits, range| bits | range.start | range.end);
        let shift = bits.trailing_zeros();
        let words = (self.len >> shift) / 64 + 1;
        if words > WORDS_PER_PIECE * self.written.len() as u64 {
            return are_apart_when_sorted(self.written, &self.read);
        }
        let mut map = vec![0u64; words as usize];
        let mut is_free = |range: &Range<u64>, marks: bool| {
            let first = range.start >> shift;
            let last = (range.end >> shift) - 1;
            (first / 64..last / 64 + 1).all(|index| {
                let before = first.saturating_sub(64 * index);
                let after = (64 * index + 63).saturating_sub(last);
                let mask = (!0 << before) & (!0 >> after);
                let word = &mut map[index as usize];
                let was_free = *word & mask == 0;
                *word |= if marks { mask } else { 0 };
                was_free
            })
        };
        self.written.iter().all(|range| is_free(range, true))
            && self.read.iter().all(|range| is_free(range, false))
    }
}

fn are_apart_when_sorted(mut written: Vec<Range<u64>>, read: &[Range<u64>]) -> bool {
    written.sort_unstable_by_key(|range| range.start);
    let is_unwritten = |range: &Range<u64>| {
        let next = written.partition_point(|other| other.end <= range.start);
        written
            .get(next)
            .is_none_or(|other| other.start >= range.end)
    };
    written.windows(2).all(|pair| pair[0].end <= pair[1].start) && read.iter().all(is_unwritten)
}

/// The numbers of two copies of which one writes what the other uses.
///
/// It sweeps over the areas in address order, and compares only those whose footprints meet.
pub(super) fn find<'a>(
    copies: impl Iterator<Item = (usize, RegionCopy<'a>)>,
) -> Option<[usize; 2]> {
    struct Use<'a> {
        copy: usize,
        writes: bool,
        footprint: Footprint,
        area: Area<'a>,
    }
    let mut uses = Vec::new();
    for (index, copy) in copies.filter(|(_, copy)| !copy.is_empty()) {
        uses.extend(
            [(copy.dst, true), (copy.src, false)].map(|(area, writes)| Use {
                copy: index,
                writes,
                footprint: area.footprint(),
                area,
            }),
        );
    }
    uses.sort_unstable_by_key(|next| (next.footprint.space, next.footprint.range.start));
    let (mut writers, mut readers) = (Vec::<&Use>::new(), Vec::<&Use>::new());
    for next in &uses {
        let rivals = [Some(&mut writers), next.writes.then_some(&mut readers)];
        for open in rivals.into_iter().flatten() {
            open.retain(|earlier| earlier.footprint.meets(&next.footprint));
            if let Some(rival) = open.iter().find(|rival| rival.area.overlaps(&next.area)) {
                return Some([rival.copy.min(next.copy), rival.copy.max(next.copy)]);
            }
        }
        if next.writes {
            &mut writers
        } else {
            &mut readers
        }
        .push(next);
    }
    None
}
