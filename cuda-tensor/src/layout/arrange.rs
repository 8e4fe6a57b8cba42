//! The same elements under other axes.

use super::{Layout, shape_mismatch};
use crate::{Result, invalid};

impl Layout {
    pub(crate) fn permute(&self, order: &[usize]) -> Result<Self> {
        let rank = self.rank();
        if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
            return Err(invalid(format!(
                "{order:?} does not name each axis of shape {:?} once",
                self.shape()
            )));
        }
        let mut permuted = *self;
        for (to, &from) in order.iter().enumerate() {
            (permuted.shape[to], permuted.strides[to]) = (self.shape[from], self.strides[from]);
        }
        Ok(permuted.settled())
    }

    pub(crate) fn transpose(&self, first: usize, second: usize) -> Result<Self> {
        self.len_of(first.max(second))?;
        let mut swapped = *self;
        swapped.shape.swap(first, second);
        swapped.strides.swap(first, second);
        Ok(swapped.settled())
    }

    pub(crate) fn squeeze(&self) -> Self {
        let mut squeezed = Self { rank: 0, ..*self };
        for (axis, (len, stride)) in self.axes().filter(|&(len, _)| len != 1).enumerate() {
            (squeezed.shape[axis], squeezed.strides[axis]) = (len, stride);
            squeezed.rank += 1;
        }
        squeezed
    }

    #[inline]
    pub(crate) fn unsqueeze(&self, axis: usize) -> Result<Self> {
        if axis > self.rank() {
            let shape = self.shape();
            return Err(invalid(format!(
                "shape {shape:?} has no place {axis} for a new axis"
            )));
        }
        let mut raised = *self;
        raised.push_axis(1, 0)?;
        for later in (axis..self.rank()).rev() {
            raised.shape.swap(later, later + 1);
            raised.strides.swap(later, later + 1);
        }
        // An axis of one position changes neither the length nor whether there are gaps.
        Ok(raised)
    }

    /// Repeats axes of length 1, and adds axes in front. The result may overlap itself.
    pub(crate) fn broadcast(&self, shape: &[usize], element_size: usize) -> Result<Self> {
        let mut wide = Self::row_major(shape, element_size)?;
        let mismatch = || shape_mismatch(shape, self.shape());
        let added = shape.len().checked_sub(self.rank()).ok_or_else(mismatch)?;
        wide.strides.fill(0);
        for (axis, (len, stride)) in (added..).zip(self.axes()) {
            if len == shape[axis] {
                wide.strides[axis] = stride;
            } else if len != 1 {
                return Err(mismatch());
            }
        }
        wide.offset = self.offset;
        Ok(wide.settled())
    }

    /// Keeps the row-major order of the elements, if strides can express that.
    pub(crate) fn reshape(&self, shape: &[usize], element_size: usize) -> Result<Self> {
        let mut new = Self::row_major(shape, element_size)?;
        if new.len != self.len {
            return Err(shape_mismatch(shape, self.shape()));
        }
        new.offset = self.offset;
        if self.contiguous {
            return Ok(new);
        }
        // From the last axis on, each new one takes a factor of a run of evenly spaced elements.
        let mut old = self.axes().rev().filter(|&(len, _)| len != 1);
        let (mut run, mut stride) = (1usize, 0isize);
        for (axis, &len) in shape.iter().enumerate().rev() {
            while !run.is_multiple_of(len) {
                let continues =
                    |&(_, next): &_| run == 1 || stride.checked_mul(run as isize) == Some(next);
                let Some((next_len, next_stride)) = old.next().filter(continues) else {
                    return Err(self.needs_a_copy(shape));
                };
                stride = if run == 1 { next_stride } else { stride };
                run *= next_len;
            }
            new.strides[axis] = stride;
            run /= len;
            stride = if run == 1 { 0 } else { stride * len as isize };
        }
        Ok(new.settled())
    }

    #[cold]
    fn needs_a_copy(&self, shape: &[usize]) -> crate::Error {
        invalid(format!(
            "shape {:?} with strides {:?} cannot be viewed as {shape:?}; call `contiguous` first",
            self.shape(),
            self.strides()
        ))
    }
}
