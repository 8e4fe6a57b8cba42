//! An operation's geometry, with as few axes and as wide words as it allows.

use std::iter;
use std::ops::Range;

use super::tuning::WIDEST;
use super::walk::{Axis, Walk};
use super::{Source, Target};
use crate::Result;

/// The bytes that one launch may span. The margin is for indices just past the end.
pub(super) const LARGEST_PIECE: usize = (1 << 31) - (1 << 20);

/// One axis of both sides. Strides are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Dim {
    pub(super) len: usize,
    pub(super) dst: isize,
    pub(super) src: isize,
}

#[derive(Clone, Debug)]
pub(super) struct Problem {
    /// The addresses of the first words.
    pub(super) dst: u64,
    pub(super) src: u64,
    /// The bytes of a word: an element, or several that move together.
    pub(super) dst_size: usize,
    pub(super) src_size: usize,
    /// From the shortest stride in the destination to the longest. No length is 1.
    pub(super) dims: Vec<Dim>,
}

impl Problem {
    /// The two shapes must be the same.
    pub(super) fn copying(dst: &Target<'_>, src: &Source<'_>) -> Self {
        let size = src.dtype.size();
        let first = src.bytes.as_raw() + (src.layout.offset() * size) as u64;
        Self::new(dst, first, size, src.layout.strides())
    }

    /// The source mirrors the destination, so that it stands in the way of nothing.
    pub(super) fn filling(dst: &Target<'_>) -> Self {
        let size = dst.dtype.size();
        let first = dst.bytes.as_raw() + (dst.layout.offset() * size) as u64;
        Self::new(dst, first, size, dst.layout.strides())
    }

    fn new(dst: &Target<'_>, src: u64, src_size: usize, src_strides: &[isize]) -> Self {
        let (layout, dst_size) = (&dst.layout, dst.dtype.size());
        let strides = iter::zip(layout.strides(), src_strides);
        let dims = iter::zip(layout.shape(), strides)
            .filter(|&(&len, _)| len != 1)
            .map(|(&len, (dst, src))| Dim {
                len,
                dst: dst * dst_size as isize,
                src: src * src_size as isize,
            });
        let mut problem = Self {
            dst: dst.bytes.as_raw() + (layout.offset() * dst_size) as u64,
            src,
            dst_size,
            src_size,
            dims: dims.collect(),
        };
        let word = dst.dtype.word_size();
        if word != dst_size {
            // Such a type has no casts, so the words of both sides are one more axis.
            problem.dims.push(Dim {
                len: dst_size / word,
                dst: word as isize,
                src: word as isize,
            });
            problem.dst_size = word;
            problem.src_size = word;
        }
        if layout.len() == 0 {
            // Nothing says that the other axes lie within the storage.
            problem.dims.retain(|dim| dim.len == 0);
        }
        problem.merged()
    }

    /// Orders the axes as the destination lies in memory, and joins those that continue each other.
    fn merged(mut self) -> Self {
        self.dims.retain(|dim| dim.len != 1);
        for index in 0..self.dims.len() {
            if self.dims[index].dst < 0 {
                self.reverse(index);
            }
        }
        self.dims.sort_unstable_by_key(|dim| dim.dst);
        self.dims.dedup_by(|outer, inner| {
            let after = |stride: isize| stride.checked_mul(inner.len as isize);
            let continues =
                after(inner.dst) == Some(outer.dst) && after(inner.src) == Some(outer.src);
            if continues {
                inner.len *= outer.len;
            }
            continues
        });
        self
    }

    /// Walks an axis from its other end, on both sides.
    pub(super) fn reverse(&mut self, index: usize) {
        let dim = self.dims[index];
        self.advance(dim, dim.len.saturating_sub(1));
        (self.dims[index].dst, self.dims[index].src) = (-dim.dst, -dim.src);
    }

    fn advance(&mut self, dim: Dim, steps: usize) {
        self.dst = self.dst.wrapping_add_signed(dim.dst as i64 * steps as i64);
        self.src = self.src.wrapping_add_signed(dim.src as i64 * steps as i64);
    }

    /// The number of words.
    pub(super) fn count(&self) -> usize {
        self.dims.iter().map(|dim| dim.len).product()
    }

    /// The words of the first axis, if they are adjacent on both sides.
    pub(super) fn row_len(&self) -> Option<usize> {
        let adjacent = |dim: &&Dim| (dim.dst, dim.src) == (self.dst_size as _, self.src_size as _);
        self.dims.first().filter(adjacent).map(|dim| dim.len)
    }

    /// The destination's bytes, if it is all one row.
    pub(super) fn single_run(&self) -> Option<usize> {
        let count = self.count();
        (count <= 1 || self.row_len() == Some(count)).then_some(count * self.dst_size)
    }

    /// The axes from the shortest stride in the source to the longest, broadcast ones last.
    pub(super) fn source_order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.dims.len()).collect();
        let stride = |index: usize| self.dims[index].src.unsigned_abs().wrapping_sub(1);
        order.sort_unstable_by_key(|&index| (stride(index), index));
        order
    }

    /// The bytes from the source's lowest word to the end of its highest, from its first.
    pub(super) fn source_extent(&self) -> Range<isize> {
        let reaches = self.dims.iter().map(|dim| (dim.len - 1) as isize * dim.src);
        reaches.fold(0..self.src_size as isize, |extent, reach| {
            extent.start + reach.min(0)..extent.end + reach.max(0)
        })
    }

    /// Whether a kernel that reads the gaps between the source's words may meet its own writes.
    pub(super) fn sides_interleave(&self) -> bool {
        let reaches = self.dims.iter().map(|dim| (dim.len - 1) * dim.dst as usize);
        let written = reaches.sum::<usize>() + self.dst_size;
        let read = self.source_extent();
        let distance = self.dst.wrapping_sub(self.src) as isize;
        distance < read.end && read.start < distance + written as isize
    }

    /// The number of leading axes along which the destination has no gaps, and their words.
    pub(super) fn packed_run(&self) -> (usize, usize) {
        let (mut rank, mut len) = (0, 1);
        while let Some(dim) = self.dims.get(rank)
            && dim.dst as usize == len * self.dst_size
        {
            (rank, len) = (rank + 1, len * dim.len);
        }
        (rank, len)
    }

    /// The axes other than `skipped`.
    pub(super) fn other_dims(&self, skipped: &[usize]) -> impl Iterator<Item = Dim> {
        let dims = self.dims.iter().enumerate();
        dims.filter_map(|(index, &dim)| (!skipped.contains(&index)).then_some(dim))
    }

    /// The largest word that divides both addresses, `sizes`, and the strides of the other axes.
    pub(super) fn alignment(&self, skipped: &[usize], sizes: &[isize]) -> usize {
        let strides = self.other_dims(skipped).map(|dim| dim.dst | dim.src);
        let all = strides.chain(sizes.iter().copied());
        let bits = all.fold(self.dst | self.src | WIDEST as u64, |bits, size| {
            bits | size as u64
        });
        1 << bits.trailing_zeros()
    }

    /// The largest word that whole rows consist of. Both sides must have one size.
    pub(super) fn widest_word(&self) -> usize {
        self.row_len().map_or(self.dst_size, |len| {
            self.alignment(&[0], &[(len * self.dst_size) as isize])
        })
    }

    /// The same bytes in words of `size`, which is at most [`widest_word`](Self::widest_word).
    pub(super) fn widened(&self, size: usize) -> Self {
        let mut wide = self.clone();
        if size > self.dst_size {
            wide.dims[0] = Dim {
                len: self.dims[0].len * self.dst_size / size,
                dst: size as isize,
                src: size as isize,
            };
            (wide.dst_size, wide.src_size) = (size, size);
        }
        wide.merged()
    }

    /// Visits every word, in the destination's order.
    pub(super) fn walk(&self) -> Walk {
        Walk::new(self.dims.iter().map(|&dim| self.axis(dim)))
    }

    /// An axis whose steps count the words of each side.
    pub(super) fn axis(&self, dim: Dim) -> Axis {
        let (dst_size, src_size) = (self.dst_size as isize, self.src_size as isize);
        Axis::new(dim.len, dim.dst / dst_size, dim.src / src_size)
    }

    /// Halves it until no piece spans more than a kernel's offsets can. Without words there is none.
    pub(super) fn try_for_each_piece(self, f: &mut dyn FnMut(Self) -> Result<()>) -> Result<()> {
        if self.count() == 0 {
            return Ok(());
        }
        let reach = |dim: &Dim| (dim.len - 1) * dim.dst.unsigned_abs().max(dim.src.unsigned_abs());
        let longest = (0..self.dims.len()).max_by_key(|&index| reach(&self.dims[index]));
        let span = |stride: fn(&Dim) -> isize| -> usize {
            let reaches = self.dims.iter();
            reaches
                .map(|dim| (dim.len - 1) * stride(dim).unsigned_abs())
                .sum()
        };
        let too_large = span(|dim| dim.dst).max(span(|dim| dim.src)) > LARGEST_PIECE;
        let Some(index) = longest.filter(|_| too_large) else {
            return f(self);
        };
        let dim = self.dims[index];
        // A round cut keeps the second half as aligned as the first.
        let cut = match dim.len / 2 {
            half @ 256.. => half.next_multiple_of(128),
            half => half,
        };
        let (mut head, mut tail) = (self.clone(), self);
        head.dims[index].len = cut;
        tail.dims[index].len -= cut;
        tail.advance(dim, cut);
        head.merged().try_for_each_piece(f)?;
        tail.merged().try_for_each_piece(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(dims: &[(usize, isize, isize)]) -> Problem {
        let dims = dims.iter().map(|&(len, dst, src)| Dim { len, dst, src });
        Problem {
            dst: 1 << 40,
            src: 1 << 44,
            dst_size: 2,
            src_size: 2,
            dims: dims.collect(),
        }
    }

    fn pairs(problem: &Problem) -> Vec<(u64, u64)> {
        let pair = |mut index: usize| {
            let mut word = problem.clone();
            for &dim in &problem.dims {
                word.advance(dim, index % dim.len);
                index /= dim.len;
            }
            (word.dst, word.src)
        };
        (0..problem.count()).map(pair).collect()
    }

    #[test]
    fn axes_that_continue_each_other_merge_in_any_order_and_direction() {
        let merged = problem(&[(5, -24, -48), (3, 2, 4), (1, 7, 7), (4, 6, 12)]).merged();
        assert_eq!(merged.dims, problem(&[(60, 2, 4)]).dims);
    }

    #[test]
    fn pieces_fit_32_bits_and_hold_each_word_once() -> Result<()> {
        let whole = problem(&[(700, 2, -(1 << 24)), (3, 1 << 33, 2), (5, -(1 << 30), 0)]);
        let (mut found, mut expected) = (Vec::new(), pairs(&whole));
        whole.merged().try_for_each_piece(&mut |piece| {
            let fits = |&(dst, src): &(u64, u64)| {
                dst.abs_diff(piece.dst).max(src.abs_diff(piece.src)) < 1 << 31
            };
            assert!(pairs(&piece).iter().all(fits), "{piece:?}");
            found.extend(pairs(&piece));
            Ok(())
        })?;
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected);
        Ok(())
    }
}
