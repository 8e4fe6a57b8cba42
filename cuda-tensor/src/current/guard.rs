//! A current stream without a closure, for the arguments of a Python function.

use std::mem::MaybeUninit;
use std::ptr;
use std::rc::Rc;

use cuda_driver::Stream;

use super::{DEVICE, INNERMOST, Scope, scopes};

/// Like [`with_stream`](super::with_stream) while it lives. Guards may drop in any order.
pub(crate) struct StreamGuard(Rc<Linked>);

struct Linked {
    stream: Stream,
    /// Initialised, and never dropped, because a scope's drop assumes that it is the innermost.
    scope: MaybeUninit<Scope<'static>>,
}

impl StreamGuard {
    pub(crate) fn new(stream: Stream) -> Self {
        let scope = MaybeUninit::uninit();
        let linked = Rc::into_raw(Rc::new(Linked { stream, scope })).cast_mut();
        // SAFETY: nothing else has the allocation yet, and the stream stays in it beside the scope.
        unsafe {
            let scope = (&raw mut (*linked).scope).cast::<Scope<'static>>();
            scope.write(Scope::inside_the_innermost(&(*linked).stream));
            INNERMOST.set(scope);
            Self(Rc::from_raw(linked))
        }
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.0.stream
    }

    /// The stream of the innermost scope or guard.
    pub(crate) fn innermost() -> Option<Stream> {
        // SAFETY: nothing ends meanwhile.
        unsafe { scopes() }.next().map(|scope| scope.stream.clone())
    }
}

impl Drop for StreamGuard {
    /// The end of an enclosing `with_stream` may have unlinked it already.
    fn drop(&mut self) {
        // SAFETY: `new` has written it.
        let own = unsafe { self.0.scope.assume_init_ref() };
        if ptr::eq(INNERMOST.get(), own) {
            INNERMOST.set(own.outer.get());
            DEVICE.set(own.outer_device.get());
        }
        // SAFETY: nothing ends meanwhile.
        if let Some(inner) = unsafe { scopes() }.find(|scope| ptr::eq(scope.outer.get(), own)) {
            inner.outer.set(own.outer.get());
            inner.outer_device.set(own.outer_device.get());
        }
    }
}
