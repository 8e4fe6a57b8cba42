//! Views of the same memory under another layout. None of them copies, or calls the driver.

use super::{Tensor, TensorRef, TensorView, TensorViewMut};
use crate::{DynTensor, DynView, DynViewMut, Element, Recoverable, Result, Slice};

/// Writes each operation for reading, for writing and by value, on typed and untyped tensors. Its
/// layout must refer to no element more often than the original does. The first line of its doc
/// comment is repeated on each form, so it must be a whole sentence.
macro_rules! operations {
    ($(
        #[doc = $summary:literal]
        $(#[$doc:meta])*
        fn $name:ident / $name_mut:ident / $into:ident ($($argument:ident: $type:ty),*) =
            |$layout:ident, $size:pat_param| $result:expr;
    )*) => {
        /// # Slicing and rearranging
        /// These methods return views. None of them copies anything or calls the driver.
        impl<T: Element> TensorRef<T> {$(
            #[doc = $summary]
            $(#[$doc])*
            pub fn $name(&self, $($argument: $type),*) -> Result<TensorView<'_, T>> {
                self.view().$into($($argument),*)
            }

            #[doc = $summary]
            ///
            #[doc = concat!(" This is the mutable form of [`TensorRef::", stringify!($name), "`].")]
            pub fn $name_mut(&mut self, $($argument: $type),*) -> Result<TensorViewMut<'_, T>> {
                self.view_mut().$into($($argument),*)
            }
        )*}

        /// # Slicing and rearranging
        impl<T: Element> TensorView<'_, T> {$(
            #[doc = $summary]
            ///
            #[doc = concat!(" The result may outlive this view. See [`TensorRef::", stringify!($name), "`].")]
            pub fn $name(&self, $($argument: $type),*) -> Result<Self> {
                self.clone().$into($($argument),*)
            }
        )*}

        /// # Slicing and rearranging by value
        impl<T: Element> Tensor<T> {$(
            #[doc = $summary]
            ///
            #[doc = concat!(" This form takes the tensor by value, and an error hands it back. See [`TensorRef::", stringify!($name), "`].")]
            pub fn $into(mut self, $($argument: $type),*) -> Result<Self, Recoverable<Self>> {
                let $layout = self.layout();
                let $size = size_of::<T>();
                match $result {
                    Ok(layout) => self.parts.layout = layout,
                    Err(error) => return Err(Recoverable::new(error, self)),
                }
                Ok(self)
            }
        )*}

        operations!(@by_value "Slicing and rearranging by value" [TensorView<'_, T>, TensorViewMut<'_, T>] {$(
            #[doc = $summary]
            ///
            #[doc = concat!(" This form takes `self` by value. See [`TensorRef::", stringify!($name), "`].")]
            pub fn $into(mut self, $($argument: $type),*) -> Result<Self> {
                let $layout = self.layout();
                let $size = size_of::<T>();
                self.parts.layout = $result?;
                Ok(self)
            }
        )*});

        operations!(@untyped "Slicing and rearranging" [DynTensor, DynViewMut<'_>] {$(
            #[doc = $summary]
            ///
            #[doc = concat!(" See [`TensorRef::", stringify!($name), "`].")]
            pub fn $name(&self, $($argument: $type),*) -> Result<DynView<'_>> {
                self.as_dyn().$into($($argument),*)
            }

            #[doc = $summary]
            ///
            #[doc = concat!(" This is the mutable form of [`TensorRef::", stringify!($name), "`].")]
            pub fn $name_mut(&mut self, $($argument: $type),*) -> Result<DynViewMut<'_>> {
                self.as_dyn_mut().$into($($argument),*)
            }
        )*});

        /// # Slicing and rearranging
        impl DynView<'_> {$(
            #[doc = $summary]
            ///
            #[doc = concat!(" The result may outlive this view. See [`TensorRef::", stringify!($name), "`].")]
            pub fn $name(&self, $($argument: $type),*) -> Result<Self> {
                self.clone().$into($($argument),*)
            }
        )*}

        /// # Slicing and rearranging by value
        impl DynTensor {$(
            #[doc = $summary]
            ///
            #[doc = concat!(" This form takes the tensor by value, and an error hands it back. See [`TensorRef::", stringify!($name), "`].")]
            pub fn $into(self, $($argument: $type),*) -> Result<Self, Recoverable<Self>> {
                match self.$name($($argument),*).map(|view| view.layout) {
                    Ok(layout) => Ok(Self { layout, ..self }),
                    Err(error) => Err(Recoverable::new(error, self)),
                }
            }
        )*}

        operations!(@untyped "Slicing and rearranging by value" [DynView<'_>, DynViewMut<'_>] {$(
            #[doc = $summary]
            ///
            #[doc = concat!(" This form takes `self` by value. See [`TensorRef::", stringify!($name), "`].")]
            pub fn $into(mut self, $($argument: $type),*) -> Result<Self> {
                let $layout = &self.layout;
                let $size = self.dtype.size();
                self.layout = $result?;
                Ok(self)
            }
        )*});
    };
    (@by_value $title:literal [$($type:ty),*] $methods:tt) => {
        $(#[doc = concat!("# ", $title)] impl<T: Element> $type $methods)*
    };
    (@untyped $title:literal [$($type:ty),*] $methods:tt) => {
        $(#[doc = concat!("# ", $title)] impl $type $methods)*
    };
}

operations! {
    /// A view of a range or a position along each axis, written with [`s!`](crate::s).
    ///
    /// A range may have a step. Axes beyond the end of the list stay whole.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a position outside its axis.
    fn slice / slice_mut / into_slice(slices: impl AsRef<[Slice]>) =
        |layout, _| layout.slice(slices.as_ref());

    /// A view of a range or a position along one axis, such as `slice_axis(2, 1..5)`.
    fn slice_axis / slice_axis_mut / into_slice_axis(axis: usize, slice: impl Into<Slice>) =
        |layout, _| layout.slice_axis(axis, slice);

    /// A view of one position along `axis`, without that axis.
    #[doc(alias("index", "select"))]
    fn index_axis / index_axis_mut / into_index_axis(axis: usize, index: usize) =
        |layout, _| layout.slice_axis(axis, index);

    /// A view with `axis` running backwards.
    fn flip / flip_mut / into_flipped(axis: usize) =
        |layout, _| layout.slice_axis(axis, (.., -1));

    /// A view whose axis `i` is this tensor's axis `axes[i]`.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let nchw = cuda_tensor::Tensor::<f32>::empty([8, 3, 32, 64])?;
    /// assert_eq!(nchw.permute([0, 2, 3, 1])?.shape(), [8, 32, 64, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    fn permute / permute_mut / into_permuted(axes: impl AsRef<[usize]>) =
        |layout, _| layout.permute(axes.as_ref());

    /// A view with two axes swapped.
    fn transpose / transpose_mut / into_transposed(first: usize, second: usize) =
        |layout, _| layout.transpose(first, second);

    /// A view of the same elements, in the same row-major order, under another shape.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`](crate::Error::ShapeMismatch) if `shape` has another number of
    /// elements. [`Error::InvalidArgument`](crate::Error::InvalidArgument) if no strides can
    /// express the new shape; make a [contiguous](Self::contiguous) copy first.
    fn reshape / reshape_mut / into_reshaped(shape: impl AsRef<[usize]>) =
        |layout, size| layout.reshape(shape.as_ref(), size);

    /// A view with a new axis of length 1 at this position.
    #[doc(alias = "insert_axis")]
    fn unsqueeze / unsqueeze_mut / into_unsqueezed(axis: usize) =
        |layout, _| layout.unsqueeze(axis);
}

operations!(@by_value "Squeezing by value" [Tensor<T>, TensorView<'_, T>, TensorViewMut<'_, T>] {
    /// Removes the axes of length 1, without copying.
    #[must_use]
    pub fn into_squeezed(mut self) -> Self {
        self.parts.layout = self.layout().squeeze();
        self
    }
});

/// # Squeezing and broadcasting
impl<T: Element> TensorRef<T> {
    /// A view without the axes of length 1.
    pub fn squeeze(&self) -> TensorView<'_, T> {
        self.view().into_squeezed()
    }

    /// A mutable view without the axes of length 1.
    pub fn squeeze_mut(&mut self) -> TensorViewMut<'_, T> {
        self.view_mut().into_squeezed()
    }

    /// A view of `shape` that repeats axes of length 1 and adds axes in front, as NumPy's
    /// broadcasting does. There is no mutable form, because several positions refer to the same
    /// element.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`](crate::Error::ShapeMismatch) if the tensor cannot be broadcast to
    /// `shape`.
    #[doc(alias = "expand")]
    pub fn broadcast(&self, shape: impl AsRef<[usize]>) -> Result<TensorView<'_, T>> {
        self.view().broadcast(shape)
    }
}

/// # Squeezing and broadcasting
impl<T: Element> TensorView<'_, T> {
    /// A view without the axes of length 1. The result may outlive this view.
    #[must_use]
    pub fn squeeze(&self) -> Self {
        self.clone().into_squeezed()
    }

    /// A view that repeats the elements to fill `shape`, as [`TensorRef::broadcast`] does. The
    /// result may outlive this view.
    pub fn broadcast(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(self.part(self.layout().broadcast(shape.as_ref(), size_of::<T>())?))
    }
}

operations!(@untyped "Squeezing by value" [DynTensor, DynView<'_>, DynViewMut<'_>] {
    /// Removes the axes of length 1, without copying.
    #[must_use]
    pub fn into_squeezed(mut self) -> Self {
        self.layout = self.layout.squeeze();
        self
    }
});

operations!(@untyped "Squeezing and broadcasting" [DynTensor, DynViewMut<'_>] {
    /// A view without the axes of length 1.
    pub fn squeeze(&self) -> DynView<'_> {
        self.as_dyn().into_squeezed()
    }

    /// A mutable view without the axes of length 1.
    pub fn squeeze_mut(&mut self) -> DynViewMut<'_> {
        self.as_dyn_mut().into_squeezed()
    }

    /// A view that repeats the elements to fill `shape`, as [`TensorRef::broadcast`] does.
    pub fn broadcast(&self, shape: impl AsRef<[usize]>) -> Result<DynView<'_>> {
        self.as_dyn().broadcast(shape)
    }
});

/// # Squeezing and broadcasting
impl DynView<'_> {
    /// A view without the axes of length 1. The result may outlive this view.
    #[must_use]
    pub fn squeeze(&self) -> Self {
        self.clone().into_squeezed()
    }

    /// A view that repeats the elements to fill `shape`, as [`TensorRef::broadcast`] does. The
    /// result may outlive this view.
    pub fn broadcast(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(self.part(self.layout.broadcast(shape.as_ref(), self.dtype.size())?))
    }
}
