//! State that an area of the crate keeps for each context, made on first use.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use super::Context;
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock, rank};

#[derive(Default)]
pub(super) struct Extensions(Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>, { rank::LEAF }>);

impl Context {
    /// The context's one `T`. It must not own the context, which would then never drop.
    ///
    /// `create` runs without a lock, since it may wait for the device. If two threads race, one
    /// result is dropped, so driver resources in it belong in [`Context::at_end`].
    pub(crate) fn extension<T: Any + Send + Sync>(
        &self,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let key = TypeId::of::<T>();
        let existing = lock(&self.extensions.0).get(&key).cloned();
        let value = match existing {
            Some(value) => value,
            None => {
                let created = Arc::new(create()?);
                // The loser of a race drops after the unlock.
                let mut extensions = lock(&self.extensions.0);
                extensions
                    .entry(key)
                    .or_insert_with(|| created.clone())
                    .clone()
            }
        };
        Ok(value.downcast().expect("keyed by its type"))
    }
}
