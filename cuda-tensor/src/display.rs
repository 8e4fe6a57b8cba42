//! Prints values in ndarray's format, fetching only those that are shown.

use std::fmt::{self, Display, Formatter};

use crate::{DType, DynTensor, DynView, DynViewMut, Element, Error, Result, TensorRef};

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

    /// The elements that are shown, together on the device and cast to `dtype`.
    pub(crate) fn gather(&self, tensor: &DynView<'_>, dtype: DType) -> Result<DynTensor> {
        let shape: Vec<_> = self.0.iter().map(|shown| shown.len).collect();
        let mut excerpt = DynTensor::empty_on(&tensor.stream()?, dtype, &shape)?;
        copy_corners(excerpt.as_dyn_mut(), tensor)?;
        Ok(excerpt)
    }

    /// Prints a failure in the values' place, because an error from `fmt` makes `format!` panic.
    pub(crate) fn write(
        &self,
        values: Result<&[impl Display], &Error>,
        f: &mut Formatter<'_>,
    ) -> fmt::Result {
        match values {
            Err(error) => write!(f, "<cannot read the tensor: {error}>"),
            Ok([]) => {
                write!(f, "{:[<rank$}{:]<rank$}", "", "", rank = self.0.len())
            }
            Ok(values) => self.write_from(0, values, f),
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
fn copy_corners(mut dst: DynViewMut<'_>, src: &DynView<'_>) -> Result<()> {
    let Some(axis) = (0..src.rank()).find(|&axis| dst.shape()[axis] != src.shape()[axis]) else {
        return dst.cast_from(src);
    };
    let edge = dst.shape()[axis] / 2;
    let (head, tail) = dst.into_split_at(axis, edge)?;
    copy_corners(head, &src.slice_axis(axis, ..edge)?)?;
    copy_corners(tail, &src.slice_axis(axis, -(edge as isize)..)?)
}

/// Waits for the values, and prints them as ndarray does. For a large tensor it fetches and shows
/// only the corners, unless the format is `{:#}`.
impl<T: Element> Display for TensorRef<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let excerpt = Excerpt::new(self.shape(), f);
        let shown = excerpt.gather(&self.as_dyn(), T::DTYPE);
        let values = shown.and_then(|shown| shown.view::<T>()?.to_vec());
        excerpt.write(values.as_deref(), f)
    }
}
