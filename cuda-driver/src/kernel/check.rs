//! Checks a launch, and lays out its parameters and usages without the heap.

use std::ffi::c_void;
use std::{array, iter, ptr};

use super::{Argument, Function, LaunchConfig};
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
        self.check_sizes(arguments)?;
        let code = &self.module().code;
        let (mut passed, mut used) = (0, 1 + code.exposed_globals().count());
        for argument in arguments {
            passed += usize::from(argument.passed().is_some());
            for (allocation, _) in argument.uses() {
                allocation.ensure_reachable(context)?;
                used += 1;
            }
        }
        let module = || Usage::new(&code.allocation, Access::Read);
        with_array(passed, ptr::null_mut, |parameters| {
            let values = arguments.iter().filter_map(Argument::passed);
            iter::zip(&mut *parameters, values).for_each(|(slot, (value, _))| *slot = value);
            with_array(used, module, |usages| {
                let mut slots = usages.iter_mut().skip(1);
                let globals = code.exposed_globals().map(|global| (global, Access::Write));
                let uses = arguments.iter().flat_map(Argument::uses).chain(globals);
                uses.for_each(|(allocation, access)| {
                    if let Some(slot) = slots.next() {
                        (slot.allocation, slot.access) = (allocation, access);
                    }
                });
                f(parameters, usages)
            })
        })
    }

    #[inline]
    fn check_sizes(&self, arguments: &[Argument<'_>]) -> Result<()> {
        let Some(parameters) = self.parameters() else {
            return Ok(());
        };
        let sizes = arguments.iter().filter_map(Argument::passed);
        let sizes = sizes.map(|(_, size)| size);
        let expected = parameters.iter().map(|parameter| parameter.size);
        if sizes.clone().eq(expected.clone()) {
            return Ok(());
        }
        Err(self.wrong_sizes(sizes.collect(), expected.collect()))
    }

    #[cold]
    fn wrong_sizes(&self, given: Vec<usize>, expected: Vec<usize>) -> Error {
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
    let (mut few, mut some, mut many, mut rest): ([T; 6], [T; 20], [T; 80], Vec<T>);
    f(match len {
        0..=6 => {
            few = array::from_fn(|_| blank());
            &mut few[..len]
        }
        7..=20 => {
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
