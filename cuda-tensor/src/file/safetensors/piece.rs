//! Turns a slice of a stored tensor into reads of evenly spaced rows, which is what the transfer
//! engine takes.

use super::Part;
use crate::file::input::Input;
use crate::layout::Layout;
use crate::{DType, DynViewMut, Result};

/// Rows that have gaps of their own are read whole up to this many bytes, and else one by one.
const LONGEST_ROW_WITH_GAPS: usize = 64 << 10;

/// Elements of a file, and the place on a device where they go.
pub(super) struct Piece<'a> {
    pub(super) input: &'a Input,
    /// Where the whole tensor starts in the file.
    tensor_offset: u64,
    /// It has elements and no axis of length 1, and its strides are positive and descending.
    src: Layout,
    pub(super) stored: DType,
    /// It has the shape of `src`.
    pub(super) dst: DynViewMut<'a>,
    pub(super) rows: Rows,
}

/// The runs of the file that hold a piece. They arrive on the device without the gaps between them.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub(super) count: usize,
    /// In elements, as is `pitch`.
    pub(super) len: usize,
    pub(super) pitch: usize,
    /// How many of the piece's first axes step from row to row.
    axes: usize,
}

impl Rows {
    fn covering(src: &Layout) -> Self {
        let shape = src.shape();
        let stride = |axis: usize| src.strides()[axis] as usize;
        let continues = |axis: usize| stride(axis - 1) == stride(axis) * shape[axis];
        let axes = match src.contiguous_range() {
            Some(_) => 0,
            None => 1 + (1..src.rank()).take_while(|&axis| continues(axis)).count(),
        };
        let reaches = (axes..src.rank()).map(|axis| (shape[axis] - 1) * stride(axis));
        let len = 1 + reaches.sum::<usize>();
        Self {
            count: shape[..axes].iter().product(),
            len,
            pitch: axes.checked_sub(1).map_or(len, stride),
            axes,
        }
    }
}

impl<'a> Piece<'a> {
    /// All of a part, or `None` if it has no elements.
    pub(super) fn of(part: &Part<'a>, mut dst: DynViewMut<'a>) -> Result<Option<Self>> {
        if dst.is_empty() {
            return Ok(None);
        }
        let mut src = part.layout;
        for axis in (0..src.rank()).filter(|&axis| part.layout.strides()[axis] < 0) {
            src = src.slice_axis(axis, (.., -1))?;
            dst = dst.into_flipped(axis)?;
        }
        Ok(Some(Self::new(
            part.input,
            part.entry.offset,
            src,
            part.stored,
            dst,
        )))
    }

    fn new(
        input: &'a Input,
        tensor_offset: u64,
        src: Layout,
        stored: DType,
        dst: DynViewMut<'a>,
    ) -> Self {
        let src = src.squeeze();
        Self {
            input,
            tensor_offset,
            src,
            stored,
            dst: dst.into_squeezed(),
            rows: Rows::covering(&src),
        }
    }

    /// Where its first row starts in the file.
    pub(super) fn offset(&self) -> u64 {
        self.tensor_offset + (self.src.offset() * self.stored.size()) as u64
    }

    /// The stored size of its elements.
    pub(super) fn wanted_bytes(&self) -> usize {
        self.src.len() * self.stored.size()
    }

    /// The size of its rows, which may hold other elements too.
    pub(super) fn read_bytes(&self) -> usize {
        self.rows.count * self.rows.len * self.stored.size()
    }

    /// Whether its rows are exactly the destination's bytes, so that they can go straight there.
    pub(super) fn is_direct(&self) -> bool {
        self.stored == self.dst.dtype() && self.dst.is_contiguous() && !self.has_gaps_in_rows()
    }

    fn has_gaps_in_rows(&self) -> bool {
        self.read_bytes() != self.wanted_bytes()
    }

    /// Where its elements lie in the rows once those have arrived.
    pub(super) fn layout_on_arrival(&self) -> Result<Layout> {
        let Rows {
            count,
            len,
            pitch,
            axes,
        } = self.rows;
        let mut strides = self.src.strides().to_vec();
        for stride in &mut strides[..axes] {
            *stride = *stride / pitch as isize * len as isize;
        }
        Layout::strided(
            self.src.shape(),
            &strides,
            0,
            self.stored.size(),
            count * len,
        )
    }

    /// Appends it to `pieces`, in halves until none reads more than `most_bytes` or has long rows
    /// with gaps. `most_bytes` must hold an element.
    pub(super) fn cut_into(self, most_bytes: usize, pieces: &mut Vec<Self>) -> Result<()> {
        let row_bytes = self.rows.len * self.stored.size();
        let is_wasteful = self.has_gaps_in_rows() && row_bytes > LONGEST_ROW_WITH_GAPS;
        if self.read_bytes() <= most_bytes && !is_wasteful {
            pieces.push(self);
            return Ok(());
        }
        // A round cut keeps the second half as aligned as the first.
        let middle = match self.src.shape()[0] / 2 {
            half @ 64.. => half.next_multiple_of(16),
            half => half,
        };
        let (src_head, src_tail) = self.src.split_at(0, middle)?;
        let (dst_head, dst_tail) = self.dst.into_split_at(0, middle)?;
        for (src, dst) in [(src_head, dst_head), (src_tail, dst_tail)] {
            let half = Self::new(self.input, self.tensor_offset, src, self.stored, dst);
            half.cut_into(most_bytes, pieces)?;
        }
        Ok(())
    }
}
