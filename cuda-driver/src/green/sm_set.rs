//! Sets of SMs, and splitting them.

use std::fmt;
use std::sync::Arc;

use cuda_sys::{CUdevResource, CUdevResourceType, CUdevSmResourceSplitByCount_flags as Flags};

use super::GreenContext;
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::Context;

bitflags::bitflags! {
    /// How [`SmSet::split_with_flags`] chooses the SMs of a group.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct SplitFlags: u32 {
        /// Allows smaller groups, which may be unable to run large clusters.
        const IGNORE_COSCHEDULING = Flags::CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING.0;
        /// Prefers groups that can run the largest clusters. Needs compute capability 9.0.
        const LARGEST_CLUSTERS = Flags::CU_DEV_SM_RESOURCE_SPLIT_MAX_POTENTIAL_CLUSTER_SIZE.0;
    }
}

/// A set of a device's multiprocessors (SMs), from [`Context::sms`] or a split. It only describes
/// them, and reserves nothing.
#[derive(Clone)]
pub struct SmSet {
    raw: Resource,
    source: Arc<Source>,
    /// Its place among the results of a split, which the driver cannot split again.
    part: Option<usize>,
}

#[derive(Clone, Copy)]
struct Resource(CUdevResource);

// SAFETY: a description that is never changed, and whose pointers only the driver follows.
unsafe impl Send for Resource {}
// SAFETY: as above.
unsafe impl Sync for Resource {}

/// Shared by the results of one query or split.
#[derive(Clone)]
struct Source {
    context: Arc<Context>,
    origin: Option<GreenContext>,
}

/// The disjoint sets that [`SmSet::split`] made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SmSplit {
    /// The groups that were asked for, all of one size.
    pub groups: Vec<SmSet>,
    /// The SMs in none of them, if there are any.
    pub remainder: Option<SmSet>,
}

/// # Dividing the multiprocessors
impl Context {
    /// All the SMs of the device, for dividing between [green contexts](crate::green).
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless this is a primary context.
    #[doc(alias = "cuDeviceGetDevResource")]
    pub fn sms(self: &Arc<Self>) -> Result<SmSet> {
        if !self.is_primary() {
            return Err(Error::invalid(
                "only a primary context can be divided into green contexts",
            ));
        }
        let device = self.device().as_raw();
        // SAFETY: the pointer is valid for the write.
        SmSet::query(self, None, |resource, kind| unsafe {
            call!(cu_device_get_dev_resource(device, resource, kind))
        })
    }
}

impl SmSet {
    pub(super) fn query(
        context: &Arc<Context>,
        origin: Option<&GreenContext>,
        query: impl FnOnce(*mut CUdevResource, CUdevResourceType) -> Result<()>,
    ) -> Result<Self> {
        let _active = context.enter()?;
        let mut raw = CUdevResource::default();
        query(&mut raw, CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM)?;
        let (context, origin) = (context.clone(), origin.cloned());
        Ok(Self {
            raw: Resource(raw),
            source: Arc::new(Source { context, origin }),
            part: None,
        })
    }

    /// How many SMs it has.
    pub fn count(&self) -> u32 {
        // SAFETY: the member of the only type of resource that is asked for.
        unsafe { self.raw.0.__bindgen_anon_1.sm.smCount }
    }

    /// The primary context that it is a part of.
    pub fn context(&self) -> &Arc<Context> {
        &self.source.context
    }

    /// The raw resource, valid while this set lives.
    pub fn as_raw(&self) -> CUdevResource {
        self.raw.0
    }

    /// Splits off exactly `groups` sets of at least `min_sms` SMs each. The driver rounds the size
    /// up; from compute capability 9.0, to a multiple of 8.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if that many groups do not fit, or if this set itself came from a
    /// split. To divide such a set, make a green context of it, and split [its
    /// SMs](GreenContext::sms).
    pub fn split(&self, groups: usize, min_sms: u32) -> Result<SmSplit> {
        self.split_with_flags(groups, min_sms, SplitFlags::empty())
    }

    /// Splits the set like [`split`](Self::split), with flags that guide the choice of SMs.
    #[doc(alias = "cuDevSmResourceSplitByCount")]
    pub fn split_with_flags(
        &self,
        groups: usize,
        min_sms: u32,
        flags: SplitFlags,
    ) -> Result<SmSplit> {
        let _active = self.context().enter()?;
        if self.part.is_some() {
            return Err(Error::invalid(
                "a set from a split cannot be split again; split the SMs of a green context instead",
            ));
        }
        if groups == 0 {
            return Err(Error::invalid("a split needs at least one group"));
        }
        let total = self.count();
        let mut made = groups.min(total as usize) as u32;
        let mut results = vec![CUdevResource::default(); made as usize];
        let mut rest = CUdevResource::default();
        if min_sms > total {
            made = 0;
        } else {
            let (results, input, flags) = (results.as_mut_ptr(), &self.raw.0, flags.bits());
            // SAFETY: the array has `made` entries, and the other pointers are valid.
            match unsafe {
                call!(cu_dev_sm_resource_split_by_count(
                    results, &mut made, input, &mut rest, flags, min_sms
                ))
            } {
                Err(error) if error.status() == Some(Status::InvalidResourceConfiguration) => {
                    made = 0;
                }
                result => result?,
            }
        }
        if (made as usize) < groups {
            return Err(Error::invalid(format!(
                "{total} SMs give {made} groups of at least {min_sms}, not {groups}"
            )));
        }
        let source = Arc::new(Source::clone(&self.source));
        let part = |(index, raw)| Self {
            raw: Resource(raw),
            source: source.clone(),
            part: Some(index),
        };
        let has_rest = rest.type_ == CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
        Ok(SmSplit {
            groups: results.into_iter().enumerate().map(part).collect(),
            remainder: Some(part((groups, rest))).filter(|rest| has_rest && rest.count() != 0),
        })
    }

    pub(super) fn origin(&self) -> Option<&GreenContext> {
        self.source.origin.as_ref()
    }

    pub(super) fn ensure_combinable(sets: &[Self]) -> Result<()> {
        for (index, set) in sets.iter().enumerate() {
            if !Arc::ptr_eq(&set.source, &sets[0].source) {
                return Err(Error::invalid("the sets of SMs come from different splits"));
            }
            if sets[..index].iter().any(|other| other.part == set.part) {
                return Err(Error::invalid("a set of SMs is named twice"));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for SmSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SmSet")
            .field("device", &self.context().device())
            .field("count", &self.count())
            .finish()
    }
}
