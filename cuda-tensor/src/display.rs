//! Prints values in ndarray's format, fetching only those that are shown.

use std::fmt::{self, Display, Formatter};

use crate::{Element, Result, Tensor, TensorRef, TensorViewMut};

/// From this many elements on, long axes are shortened.
const MANY: usize = 500;

/// Which positions of each axis are printed.
pub(crate) struct Excerpt(Vec<Shown>);

#[derive(Clone, Copy)]
struct Shown {
    len: usize,
    /// Whether they are the axis's two ends, with a gap in the middle.
    has_gap: bool,
}

impl Excerpt {
    pub(crate) fn new(shape: &[usize], f: &Formatter<'_>) -> Self {
        let whole = f.alternate() || shape.iter().product::<usize>() < MANY;
        let shown = |(axis, &len): (usize, &usize)| {
            let limit = if axis + 2 >= shape.len() { 11 } else { 6 };
            let has_gap = !whole && len > limit;
            let len = if has_gap { limit / 2 * 2 } else { len };
            Shown { len, has_gap }
        };
        Self(shape.iter().enumerate().map(shown).collect())
    }

    /// The elements that are shown, together on the device.
    pub(crate) fn gather<T: Element>(&self, tensor: &TensorRef<T>) -> Result<Tensor<T>> {
        let shape: Vec<_> = self.0.iter().map(|shown| shown.len).collect();
        let mut excerpt = tensor.empty_beside(&shape)?;
        copy_corners(excerpt.view_mut(), tensor)?;
        Ok(excerpt)
    }

    /// Prints a failure in the values' place, because an error from `fmt` makes `format!` panic.
    pub(crate) fn write(
        &self,
        values: Result<Vec<impl Display>>,
        f: &mut Formatter<'_>,
    ) -> fmt::Result {
        match values {
            Err(error) => write!(f, "<cannot read the tensor: {error}>"),
            Ok(values) if values.is_empty() => {
                write!(f, "{:[<rank$}{:]<rank$}", "", "", rank = self.0.len())
            }
            Ok(values) => self.write_from(0, &values, f),
        }
    }

    fn write_from(
        &self,
        axis: usize,
        values: &[impl Display],
        f: &mut Formatter<'_>,
    ) -> fmt::Result {
        let Some(&Shown { len, has_gap }) = self.0.get(axis) else {
            return values[0].fmt(f);
        };
        let separator = match self.0.len() - axis - 1 {
            0 => ", ".to_owned(),
            inner => format!(",{}{}", "\n".repeat(inner), " ".repeat(axis + 1)),
        };
        for (index, part) in values.chunks(values.len() / len).enumerate() {
            f.write_str(if index == 0 { "[" } else { &separator })?;
            if has_gap && index == len / 2 {
                write!(f, "...{separator}")?;
            }
            self.write_from(axis + 1, part, f)?;
        }
        f.write_str("]")
    }
}

/// Along each axis that is shorter in `dst`, copies the two ends of `src`.
fn copy_corners<T: Element>(mut dst: TensorViewMut<'_, T>, src: &TensorRef<T>) -> Result<()> {
    let Some(axis) = (0..src.rank()).find(|&axis| dst.shape()[axis] != src.shape()[axis]) else {
        return dst.copy_from(src);
    };
    let edge = dst.shape()[axis] / 2;
    let (head, tail) = dst.into_split_at(axis, edge)?;
    copy_corners(head, &*src.slice_axis(axis, ..edge)?)?;
    copy_corners(tail, &*src.slice_axis(axis, -(edge as isize)..)?)
}

/// Waits for the values, and prints them as ndarray does. Of a large tensor it fetches and shows
/// only the corners, unless the format is `{:#}`.
impl<T: Element> Display for TensorRef<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let excerpt = Excerpt::new(self.shape(), f);
        let values = excerpt.gather(self).and_then(|shown| shown.to_vec());
        excerpt.write(values, f)
    }
}
