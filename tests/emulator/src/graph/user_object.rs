//! User objects. Each of the driver's references is an `Rc`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{c_uint, c_void};
use std::rc::{Rc, Weak};
use std::{iter, ptr, thread};

use cuda_sys::{
    CUgraph, CUhostFn, CUuserObject, CUuserObject_flags, CUuserObjectRetain_flags, Export,
};

use crate::ViolationKind;
use crate::clock::{Point, QueueId};
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, put};

pub(crate) struct UserObject {
    destroy: unsafe extern "C" fn(*mut c_void),
    data: usize,
    /// On each stream, the end of the last finished launch that held it.
    launches: RefCell<HashMap<QueueId, Point>>,
}

impl UserObject {
    pub(super) fn note_finished_launch(&self, end: &Point) {
        self.launches
            .borrow_mut()
            .insert(end.tick.queue, end.clone());
    }
}

impl Drop for UserObject {
    fn drop(&mut self) {
        let (destroy, data) = (self.destroy, self.data);
        let launches = self.launches.take();
        thread::spawn(move || {
            // The destructor may tell any thread that those launches are over.
            for end in launches.values() {
                Call::new(Export::cu_graph_launch).schedule.observe(end);
            }
            // SAFETY: the caller of the API vouched for the function and its argument.
            unsafe { destroy(ptr::with_exposed_provenance_mut(data)) }
        });
    }
}

#[derive(Default)]
struct UserObjects {
    by_handle: HashMap<CUuserObject, Weak<UserObject>>,
    /// The references that no graph owns.
    callers: Vec<Rc<UserObject>>,
}

/// Takes `count` references to `object` out of `owned`, if it has as many.
fn take(owned: &mut Vec<Rc<UserObject>>, object: &Rc<UserObject>, count: c_uint) -> bool {
    let is_it = |other: &Rc<UserObject>| Rc::ptr_eq(other, object);
    let has_enough = owned.iter().filter(|other| is_it(other)).count() >= count as usize;
    if has_enough {
        owned
            .extract_if(.., |other| is_it(other))
            .take(count as usize)
            .for_each(drop);
    }
    has_enough
}

impl State {
    fn user_object(&mut self, handle: CUuserObject, count: c_uint) -> Answer<Rc<UserObject>> {
        ensure(count != 0, INVALID_VALUE)?;
        let found = self
            .area::<UserObjects>()
            .by_handle
            .get(&handle)
            .and_then(Weak::upgrade);
        found.ok_or_else(|| {
            self.violation(
                ViolationKind::InvalidHandle,
                format!("{handle:?} is not a live user object"),
            )
        })
    }

    fn ensure_owned(&mut self, is_owned: bool) -> Answer {
        let message = "more references to a user object were released than were owned";
        if is_owned {
            Ok(())
        } else {
            Err(self.violation(ViolationKind::Misuse, message))
        }
    }
}

impl Call {
    pub(crate) unsafe fn cu_user_object_create(
        &mut self,
        output: *mut CUuserObject,
        data: *mut c_void,
        destroy: CUhostFn,
        count: c_uint,
        flags: c_uint,
    ) -> Answer {
        ensure(
            count != 0 && flags == CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0,
            INVALID_VALUE,
        )?;
        let object = Rc::new(UserObject {
            destroy: destroy.ok_or(INVALID_VALUE)?,
            data: data.expose_provenance(),
            launches: RefCell::default(),
        });
        let handle = ptr::without_provenance_mut(self.objects.new_handle());
        let all = self.area::<UserObjects>();
        all.by_handle.insert(handle, Rc::downgrade(&object));
        all.callers.extend(iter::repeat_n(object, count as usize));
        // SAFETY: the API's contract.
        unsafe { put(output, handle) }
    }

    pub(crate) fn cu_user_object_retain(&mut self, handle: CUuserObject, count: c_uint) -> Answer {
        let object = self.user_object(handle, count)?;
        self.area::<UserObjects>()
            .callers
            .extend(iter::repeat_n(object, count as usize));
        Ok(())
    }

    pub(crate) fn cu_user_object_release(&mut self, handle: CUuserObject, count: c_uint) -> Answer {
        let object = self.user_object(handle, count)?;
        let is_owned = take(&mut self.area::<UserObjects>().callers, &object, count);
        self.ensure_owned(is_owned)
    }

    pub(crate) fn cu_graph_retain_user_object(
        &mut self,
        graph: CUgraph,
        handle: CUuserObject,
        count: c_uint,
        flags: c_uint,
    ) -> Answer {
        let object = self.user_object(handle, count)?;
        self.graph(graph)?
            .user_objects
            .extend(iter::repeat_n(object, count as usize));
        if flags == CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0 {
            self.cu_user_object_release(handle, count)?;
        }
        Ok(())
    }

    pub(crate) fn cu_graph_release_user_object(
        &mut self,
        graph: CUgraph,
        handle: CUuserObject,
        count: c_uint,
    ) -> Answer {
        let object = self.user_object(handle, count)?;
        let is_owned = take(&mut self.graph(graph)?.user_objects, &object, count);
        self.ensure_owned(is_owned)
    }
}
