//! The objects behind handles. A handle is never reused, so a stale one is always noticed.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::ptr;

use crate::context::ContextId;
use crate::state::{Answer, State};
use crate::{Leak, ViolationKind};

pub(crate) trait Object: Any {
    /// Its name in reports.
    const WHAT: &'static str;

    /// Whether the caller has no way to destroy it.
    fn is_the_drivers(&self) -> bool {
        false
    }
}

struct Entry {
    /// Its name as a leak. `None` for one that the driver keeps for itself.
    what: Option<&'static str>,
    /// The context whose end destroys it, if any.
    context: Option<ContextId>,
    object: Box<dyn Any>,
}

#[derive(Default)]
pub(crate) struct Objects {
    /// By type first, so that listing the few pools does not pass over the many events.
    entries: BTreeMap<(TypeId, usize), Entry>,
    issued: usize,
}

fn key<T: Object>(handle: usize) -> (TypeId, usize) {
    (TypeId::of::<T>(), handle)
}

impl Objects {
    /// A value that no other handle has, above those of the default streams.
    pub(crate) fn new_handle(&mut self) -> usize {
        self.issued += 1;
        0x1000 + self.issued * 16
    }

    pub(crate) fn insert<T: Object, H>(&mut self, context: Option<ContextId>, object: T) -> *mut H {
        let handle = self.new_handle();
        let what = (!object.is_the_drivers()).then_some(T::WHAT);
        let object = Box::new(object);
        self.entries.insert(
            key::<T>(handle),
            Entry {
                what,
                context,
                object,
            },
        );
        ptr::without_provenance_mut(handle)
    }

    /// Looks a handle up without reporting a miss.
    pub(crate) fn find<T: Object>(&mut self, handle: usize) -> Option<&mut T> {
        self.entries
            .get_mut(&key::<T>(handle))?
            .object
            .downcast_mut()
    }

    pub(crate) fn all<T: Object>(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries
            .range_mut(key::<T>(0)..=key::<T>(usize::MAX))
            .filter_map(|(_, entry)| entry.object.downcast_mut())
    }

    pub(crate) fn end_context(&mut self, context: ContextId) {
        self.entries
            .retain(|_, entry| entry.context != Some(context));
    }

    pub(crate) fn leaks(&self) -> impl Iterator<Item = Leak> {
        let names = self.entries.values().filter_map(|entry| entry.what);
        names.map(|what| Leak { what, bytes: 0 })
    }
}

impl State {
    /// The object behind a handle that the caller passed.
    pub(crate) fn object<T: Object, H>(&mut self, handle: *mut H) -> Answer<&mut T> {
        if self.objects.find::<T>(handle.addr()).is_none() {
            let message = format!("{handle:?} is not a live {}", T::WHAT);
            return Err(self.violation(ViolationKind::InvalidHandle, message));
        }
        Ok(self.objects.find(handle.addr()).expect("just found"))
    }

    pub(crate) fn destroy_object<T: Object, H>(&mut self, handle: *mut H) -> Answer<T> {
        self.object::<T, H>(handle)?;
        let entry = self
            .objects
            .entries
            .remove(&key::<T>(handle.addr()))
            .expect("just found");
        Ok(*entry.object.downcast().expect("just checked"))
    }
}
