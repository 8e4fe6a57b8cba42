//! Checks a launch, and lays out its parameters and usages without the heap.

use std::ffi::c_void;
use std::{array, iter, ptr};

use super::{Argument, Function, LaunchConfig, Parameter};
use crate::order::{Access, Usage};
use crate::{Context, Error, Result};

impl Function {
    /// Checks a launch in `context`, and calls `f` with its `kernelParams` and all that it uses:
    /// first the module, then the rest. The shared memory fits a `u32`. The grid may be empty.
    #[inline]
    pub(crate) fn prepare<'a, R>(
        &'a self,
        context: &Context,
        config: &LaunchConfig,
        arguments: &[Argument<'a>],
        f: impl FnOnce(&mut [*mut c_void], &mut [Usage<'a>]) -> Result<R>,
    ) -> Result<R> {
        if **self.context() != *context {
            return Err(self.wrong_context(context));
        }
        self.check_config(config)?;
        let (code, expected) = (&self.module().code, self.parameters());
        with_array(arguments.len(), ptr::null_mut, |parameters| {
            let (mut passed, mut sizes_match) = (0, true);
            let mut used = 1 + code.exposed_globals().count();
            for argument in arguments {
                if let Some((value, size)) = argument.passed() {
                    let parameter = expected.and_then(|expected| expected.get(passed));
                    sizes_match &= parameter.is_some_and(|parameter| parameter.size == size);
                    parameters[passed] = value;
                    passed += 1;
                }
                used += argument.uses().count();
            }
            if let Some(expected) = expected
                && !(sizes_match && passed == expected.len())
            {
                return Err(self.wrong_sizes(arguments, expected));
            }
            let module = || Usage::new(&code.allocation, Access::Read);
            with_array(used, module, |usages| {
                let mut slots = usages[1..].iter_mut();
                let mut add = |allocation, access| {
                    if let Some(slot) = slots.next() {
                        (slot.allocation, slot.access) = (allocation, access);
                    }
                };
                for argument in arguments {
                    for (allocation, access) in argument.uses() {
                        allocation.ensure_reachable(context)?;
                        add(allocation, access);
                    }
                }
                for global in code.exposed_globals() {
                    add(global, Access::Write);
                }
                f(&mut parameters[..passed], usages)
            })
        })
    }

    #[cold]
    fn wrong_sizes(&self, arguments: &[Argument<'_>], expected: &[Parameter]) -> Error {
        let given = arguments.iter().filter_map(Argument::passed);
        let given: Vec<_> = given.map(|(_, size)| size).collect();
        let expected: Vec<_> = expected.iter().map(|parameter| parameter.size).collect();
        let difference =
            iter::zip(&given, &expected).position(|(given, expected)| given != expected);
        match difference.filter(|_| given.len() == expected.len()) {
            Some(index) => self.refuse(format_args!(
                "takes {} bytes for its argument at index {index}, and was given {}",
                expected[index], given[index]
            )),
            None => self.refuse(format_args!(
                "takes {} arguments (of {expected:?} bytes), and was given {} (of {given:?})",
                expected.len(),
                given.len()
            )),
        }
    }

    #[cold]
    fn wrong_context(&self, context: &Context) -> Error {
        if self.context().is_reset() || context.is_reset() {
            return Error::DeviceReset;
        }
        let (home, here) = (self.context().device(), context.device());
        self.refuse(format_args!(
            "is loaded in a context on {home}, and cannot run in another on {here}; load it there too"
        ))
    }
}

/// Calls `f` with `len` blank elements, which lie on the stack unless they are very many.
#[inline]
pub(super) fn with_array<T, R>(
    len: usize,
    blank: impl Fn() -> T,
    f: impl FnOnce(&mut [T]) -> R,
) -> R {
    // Out of line, to keep a usual launch's code and stack small: the driver empties the caches.
    #[inline(never)]
    fn with_many<T, R>(len: usize, blank: impl Fn() -> T, f: impl FnOnce(&mut [T]) -> R) -> R {
        let (mut some, mut many, mut rest): ([T; 20], [T; 80], Vec<T>);
        f(match len {
            0..=20 => {
                some = array::from_fn(|_| blank());
                &mut some[..len]
            }
            21..=80 => {
                many = array::from_fn(|_| blank());
                &mut many[..len]
            }
            _ => {
                rest = iter::repeat_with(blank).take(len).collect();
                &mut rest
            }
        })
    }
    if len > 6 {
        return with_many(len, blank, f);
    }
    let mut few = [blank(), blank(), blank(), blank(), blank(), blank()];
    f(&mut few[..len])
}
