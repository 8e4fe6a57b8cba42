//! The argument list of a launch.

use super::{Argument, AsArgument};
use crate::base::error::Result;

/// All the arguments of a [launch](crate::Stream::launch): a tuple of up to 32 [`AsArgument`]s, or
/// a slice of [`Argument`]s.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of kernel arguments",
    note = "pass a tuple; one argument is written `(a,)`"
)]
pub trait Arguments {
    /// Calls `f` with the arguments in order.
    fn with_list<R>(self, f: impl FnOnce(&[Argument<'_>]) -> Result<R>) -> Result<R>;
}

impl<'a, L: AsRef<[Argument<'a>]> + ?Sized> Arguments for &L {
    #[inline]
    fn with_list<R>(self, f: impl FnOnce(&[Argument<'_>]) -> Result<R>) -> Result<R> {
        f(self.as_ref())
    }
}

macro_rules! tuples {
    (@one $($name:ident)*) => {
        impl<$($name: AsArgument),*> Arguments for ($($name,)*) {
            #[inline]
            #[allow(non_snake_case, reason = "each value is named after its type")]
            fn with_list<R>(self, f: impl FnOnce(&[Argument<'_>]) -> Result<R>) -> Result<R> {
                let ($(mut $name,)*) = self;
                f(&[$($name.as_argument()?),*])
            }
        }
    };
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
}

tuples!(
    A1 A2 A3 A4 A5 A6 A7 A8 A9 A10 A11 A12 A13 A14 A15 A16
    A17 A18 A19 A20 A21 A22 A23 A24 A25 A26 A27 A28 A29 A30 A31 A32
);
