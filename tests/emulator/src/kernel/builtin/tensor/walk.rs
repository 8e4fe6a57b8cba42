//! The kernels' descriptions of axes, and checked access to the memory that they span.

use crate::{Fault, Launch, ViolationKind};

pub(super) const THREADS: usize = 256;
pub(super) const AXIS_WORDS: usize = 5;
pub(super) const WALK_WORDS: usize = 2 + 8 * AXIS_WORDS;

/// A length and two strides.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub(super) len: usize,
    pub(super) dst: isize,
    pub(super) src: isize,
}

impl Axis {
    pub(super) fn new(len: usize, dst: usize, src: usize) -> Self {
        let (dst, src) = (dst as isize, src as isize);
        Self { len, dst, src }
    }

    /// Turns strides in words into bytes.
    pub(super) fn scaled(mut self, dst_size: usize, src_size: usize) -> Self {
        self.dst *= dst_size as isize;
        self.src *= src_size as isize;
        self
    }
}

pub(super) fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

/// Calls `f` with the two offsets of each index, the first axis varying fastest.
pub(super) fn visit(axes: &[Axis], dst: isize, src: isize, f: &mut impl FnMut(isize, isize)) {
    let Some((outer, inner)) = axes.split_last() else {
        return f(dst, src);
    };
    for index in 0..outer.len as isize {
        visit(inner, dst + index * outer.dst, src + index * outer.src, f);
    }
}

/// The lowest offset of `axes` on one side, and the bytes from there to the last word's end.
pub(super) fn extent(axes: &[Axis], stride: fn(&Axis) -> isize, size: usize) -> (isize, usize) {
    let reaches = || {
        axes.iter()
            .map(|axis| (axis.len as isize - 1) * stride(axis))
    };
    let lowest = reaches().map(|reach| reach.min(0)).sum();
    (
        lowest,
        reaches().map(isize::unsigned_abs).sum::<usize>() + size,
    )
}

impl Launch<'_, '_> {
    pub(super) fn require(&mut self, holds: bool, what: &str) -> Result<(), Fault> {
        if holds {
            return Ok(());
        }
        let message = format!("a layout kernel needs {what}");
        self.run.state.violation(ViolationKind::Misuse, message);
        Err(Fault::TRAP)
    }

    pub(super) fn require_blocks(&mut self, blocks: usize) -> Result<(), Fault> {
        let fits = self.grid() == [blocks as u32, 1, 1] && self.block() == [THREADS as u32, 1, 1];
        self.require(fits, "a grid that covers its work exactly")
    }

    /// Checks the pointers, the first two arguments, for accesses of these sizes.
    pub(super) fn require_aligned(&mut self, sizes: &[usize]) -> Result<(), Fault> {
        for (index, &size) in sizes.iter().enumerate() {
            let is_aligned = self.argument::<u64>(index)?.is_multiple_of(size as u64);
            self.require(is_aligned, "aligned pointers")?;
        }
        Ok(())
    }

    pub(super) fn axis(&mut self, words: &[u32]) -> Result<Axis, Fault> {
        let (len, magic, shift) = (u64::from(words[0]), u64::from(words[1]), words[2]);
        // The error of the quotient grows with the index, so the highest indices are the test.
        let last_multiple = ((1 << 31) - 1) / len.max(1) * len;
        let divides = |index: u64| (index * magic) >> 32 >> shift == index / len;
        let is_exact = len == 1 || len > 1 && divides(last_multiple) && divides(last_multiple - 1);
        self.require(is_exact, "the multiplier that divides by an axis's length")?;
        Ok(Axis {
            len: len as usize,
            dst: words[3] as i32 as isize,
            src: words[4] as i32 as isize,
        })
    }

    pub(super) fn walk(&mut self, words: &[u32]) -> Result<Vec<Axis>, Fault> {
        let axes = words[2..].chunks(AXIS_WORDS).take(words[1] as usize);
        let axes = axes.map(|axis| self.axis(axis));
        let axes = axes.collect::<Result<Vec<_>, _>>()?;
        let divisible = axes.len() == 1 || axes.len() > 1 && axes.iter().all(|axis| axis.len > 1);
        self.require(
            divisible && count(&axes) == words[0] as usize,
            "a consistent walk",
        )?;
        Ok(axes)
    }

    /// The walk that every strided kernel takes third, with its strides in bytes.
    pub(super) fn main_walk(
        &mut self,
        dst_size: usize,
        src_size: usize,
    ) -> Result<Vec<Axis>, Fault> {
        let words: [[u32; WALK_WORDS / 2]; 2] = self.argument(2)?;
        let axes = self.walk(words.as_flattened())?;
        Ok(axes
            .iter()
            .map(|axis| axis.scaled(dst_size, src_size))
            .collect())
    }

    /// The bytes that `axes` span from the source pointer, and where in them it points.
    pub(super) fn source(&mut self, axes: &[Axis], size: usize) -> Result<(Vec<u8>, isize), Fault> {
        let (start, lowest, bytes) = self.span(1, extent(axes, |axis| axis.src, size))?;
        Ok((self.read(start, bytes)?, -lowest))
    }

    /// As [`source`](Self::source), for the destination.
    pub(super) fn target(
        &mut self,
        axes: &[Axis],
        size: usize,
    ) -> Result<(&mut [u8], isize), Fault> {
        let (start, lowest, bytes) = self.span(0, extent(axes, |axis| axis.dst, size))?;
        Ok((self.slice_mut(start, bytes)?, -lowest))
    }

    fn span(
        &mut self,
        pointer: usize,
        (lowest, bytes): (isize, usize),
    ) -> Result<(u64, isize, usize), Fault> {
        self.require(bytes < 1 << 31, "offsets that fit 32 bits")?;
        let start = self
            .argument::<u64>(pointer)?
            .wrapping_add_signed(lowest as i64);
        Ok((start, lowest, bytes))
    }

    /// Calls `f` with each pair of words that `axes` name, in bytes.
    pub(super) fn for_each_pair(
        &mut self,
        axes: &[Axis],
        [dst_size, src_size]: [usize; 2],
        mut f: impl FnMut(&mut [u8], &[u8]),
    ) -> Result<(), Fault> {
        let (src, from) = self.source(axes, src_size)?;
        let (dst, to) = self.target(axes, dst_size)?;
        visit(axes, to, from, &mut |to, from| {
            f(
                &mut dst[to as usize..][..dst_size],
                &src[from as usize..][..src_size],
            );
        });
        Ok(())
    }

    pub(super) fn copy_words(&mut self, axes: &[Axis], size: usize) -> Result<(), Fault> {
        self.for_each_pair(axes, [size; 2], <[u8]>::copy_from_slice)
    }
}
