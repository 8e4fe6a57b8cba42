//! Sets of SMs, and splitting them.

use std::ffi::c_uint;
use std::ops::Range;
use std::slice;

use cuda_sys::{
    CUdevResource, CUdevResourceDesc, CUdevResourceType, CUdevSmResourceSplitByCount_flags,
    CUdevice, CUdevice_attribute, CUresult,
};

use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

const SM: CUdevResourceType = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
const INVALID_CONFIGURATION: CUresult = CUresult::CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION;

/// The sets that resources and descriptors stand for. Neither has a call that destroys it.
#[derive(Default)]
struct Sets(Vec<Set>);

#[derive(Clone)]
struct Set {
    ids: Vec<u32>,
    /// The split that it came from.
    split: Option<usize>,
}

impl State {
    pub(super) fn all_sms(&mut self, device: CUdevice) -> Answer<Range<u32>> {
        let count = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        Ok(0..self.attribute(count, device)? as u32)
    }

    pub(super) fn sm_resource(
        &mut self,
        kind: CUdevResourceType,
        ids: Vec<u32>,
    ) -> Answer<CUdevResource> {
        ensure(kind == SM, NOT_SUPPORTED)?;
        Ok(self.resource(ids, None))
    }

    pub(super) fn described_sms(&mut self, description: CUdevResourceDesc) -> Answer<Vec<u32>> {
        Ok(self.set(description.addr())?.ids)
    }

    /// Gives the set a name, which is never 0.
    fn name_set(&mut self, set: Set) -> usize {
        let sets = &mut self.area::<Sets>().0;
        sets.push(set);
        sets.len()
    }

    fn set(&mut self, name: usize) -> Answer<Set> {
        let set = self.area::<Sets>().0.get(name.wrapping_sub(1));
        set.cloned().ok_or(INVALID_VALUE)
    }

    fn resource(&mut self, ids: Vec<u32>, split: Option<usize>) -> CUdevResource {
        let mut resource = CUdevResource::default();
        if !ids.is_empty() {
            resource.type_ = SM;
            resource.__bindgen_anon_1.sm.smCount = ids.len() as u32;
            let name = self.name_set(Set { ids, split }).to_ne_bytes();
            resource._internal_padding[..name.len()].copy_from_slice(&name);
        }
        resource
    }

    fn set_of(&mut self, resource: &CUdevResource) -> Answer<Set> {
        ensure(
            resource.type_ == SM,
            CUresult::CUDA_ERROR_INVALID_RESOURCE_TYPE,
        )?;
        let name = &resource._internal_padding[..size_of::<usize>()];
        self.set(bytemuck::pod_read_unaligned(name))
    }
}

impl Call {
    pub(crate) unsafe fn cu_device_get_dev_resource(
        &mut self,
        device: CUdevice,
        resource: *mut CUdevResource,
        kind: CUdevResourceType,
    ) -> Answer {
        self.ensure_device(device)?;
        let ids = self.all_sms(device)?.collect();
        // SAFETY: the API's contract.
        unsafe { put(resource, self.sm_resource(kind, ids)?) }
    }

    pub(crate) unsafe fn cu_dev_sm_resource_split_by_count(
        &mut self,
        groups: *mut CUdevResource,
        count: *mut c_uint,
        input: *const CUdevResource,
        remainder: *mut CUdevResource,
        flags: c_uint,
        min_sms: c_uint,
    ) -> Answer {
        // SAFETY: the API's contract.
        let (input, count) = unsafe { input.as_ref().zip(count.as_mut()) }.ok_or(INVALID_VALUE)?;
        let Set { ids, split } = self.set_of(input)?;
        ensure(split.is_none(), INVALID_CONFIGURATION)?;
        ensure(flags < 4 && min_sms as usize <= ids.len(), INVALID_VALUE)?;
        let fine =
            CUdevSmResourceSplitByCount_flags::CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING;
        let granule = if flags & fine.0 == 0 { 8 } else { 2 };
        let size = (min_sms as usize).max(1).next_multiple_of(granule);
        let possible = (ids.len() / size) as c_uint;
        if groups.is_null() {
            *count = possible;
            return Ok(());
        }
        *count = possible.min(*count);
        let (taken, rest) = ids.split_at(*count as usize * size);
        let split = Some(self.objects.new_handle());
        for (index, ids) in taken.chunks(size).enumerate() {
            // SAFETY: the API's contract, and no more groups than the caller has room for.
            unsafe { put(groups.add(index), self.resource(ids.to_vec(), split)) }?;
        }
        // SAFETY: the API's contract, in which this output is optional.
        let _ = unsafe { put(remainder, self.resource(rest.to_vec(), split)) };
        Ok(())
    }

    pub(crate) unsafe fn cu_dev_resource_generate_desc(
        &mut self,
        description: *mut CUdevResourceDesc,
        resources: *mut CUdevResource,
        count: c_uint,
    ) -> Answer {
        ensure(!resources.is_null() && count != 0, INVALID_VALUE)?;
        // SAFETY: the API's contract.
        let resources = unsafe { slice::from_raw_parts(resources, count as usize) };
        let mut union = self.set_of(&resources[0])?;
        for resource in &resources[1..] {
            let set = self.set_of(resource)?;
            ensure(
                set.split.is_some() && set.split == union.split,
                INVALID_CONFIGURATION,
            )?;
            union.ids.extend(set.ids);
        }
        // SAFETY: the API's contract.
        unsafe {
            put(
                description,
                std::ptr::without_provenance_mut(self.name_set(union)),
            )
        }
    }
}
