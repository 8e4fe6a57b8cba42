//! Checks a launch, and lays out its parameters and usages without the heap.

use std::ffi::c_void;
use std::{array, iter, ptr};

use super::{Argument, Function, LaunchConfig, Parameter};
use crate::base::error::{Error, Result};
use crate::engine::context::Context;
use crate::engine::order::{Access, Usage};

impl Function {
    /// Checks a launch in `context`, and calls `f` with its `kernelParams` and all that it uses:
    /// first the module, then the rest. The shared memory fits a `u32`. The grid may be empty.
    ///
    /// It reads the arguments before it calls anything, so that for a tuple the loops fold away.
    #[inline(always)]
    pub(crate) fn prepare<'a, R>(
        &'a self,
        context: &Context,
        config: &LaunchConfig,
        arguments: &[Argument<'a>],
        f: impl FnOnce(&mut [*mut c_void], &mut [Usage<'a>]) -> Result<R>,
    ) -> Result<R> {
        let (code, expected) = (&self.module().code, self.parameters());
        let module = || Usage::new(&code.resource, Access::Read);
        let uses = arguments.iter().map(|argument| argument.uses().count());
        with_array(1 + uses.sum::<usize>(), module, move |usages| {
            with_array(arguments.len(), ptr::null_mut, move |parameters| {
                let (mut passed, mut used, mut sizes_match) = (0, 1, true);
                for argument in arguments {
                    if let Some((value, size)) = argument.passed() {
                        let parameter = expected.and_then(|expected| expected.get(passed));
                        sizes_match &= parameter.is_some_and(|parameter| parameter.size == size);
                        parameters[passed] = value;
                        passed += 1;
                    }
                    for (resource, access) in argument.uses() {
                        (usages[used].resource, usages[used].access) = (resource, access);
                        used += 1;
                    }
                }
                if let Some(expected) = expected
                    && !(sizes_match && passed == expected.len())
                {
                    return Err(self.wrong_sizes(arguments, expected));
                }
                self.check(context, config, &usages[1..])?;
                let parameters = &mut parameters[..passed];
                if code.exposed_globals().next().is_none() {
                    return f(parameters, usages);
                }
                self.with_globals(usages, |usages| f(parameters, usages))
            })
        })
    }

    fn check(&self, context: &Context, config: &LaunchConfig, usages: &[Usage<'_>]) -> Result<()> {
        context.ensure_same_or(self.context(), || self.wrong_context(context))?;
        self.check_config(config)?;
        let mut resources = usages.iter().map(|usage| usage.resource);
        resources.try_for_each(|resource| resource.ensure_reachable(context))
    }

    /// Calls `f` with `usages`, and after them the globals that every launch counts as writing.
    #[inline(never)]
    fn with_globals<'a, R>(
        &'a self,
        usages: &[Usage<'a>],
        f: impl FnOnce(&mut [Usage<'a>]) -> R,
    ) -> R {
        let code = &self.module().code;
        let module = || Usage::new(&code.resource, Access::Read);
        let len = usages.len() + code.exposed_globals().count();
        with_array(len, module, |all| {
            let given = usages.iter().map(|usage| (usage.resource, usage.access));
            let globals = code.exposed_globals().map(|global| (global, Access::Write));
            for (slot, used) in iter::zip(&mut *all, given.chain(globals)) {
                (slot.resource, slot.access) = used;
            }
            f(all)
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
        let (home, here) = (self.context().device(), context.device());
        self.refuse(format_args!(
            "is loaded in a context on {home}, and cannot run in another on {here}; load it there too"
        ))
    }
}

/// Calls `f` with `len` blank elements, which lie on the stack unless they are very many.
#[inline(always)]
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
