//! Reading back the advice and prefetches of a range.

use cuda_sys::{CU_DEVICE_INVALID, CUmem_range_attribute as Attribute, CUmemLocationType, Export};

use super::Location;
use crate::base::call::available;
use crate::base::error::Result;
use crate::device::Device;
use crate::memory::BufferRef;

/// The hints that apply to every page of a range of managed memory, from [`BufferRef::range_info`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RangeInfo {
    /// Whether it has [`Advice::ReadMostly`](super::Advice::ReadMostly).
    pub read_mostly: bool,
    /// The preferred location. It is `None` if a page has none, or the pages differ. A driver may
    /// also report `None` for a NUMA node.
    pub preferred_location: Option<Location>,
    /// The locations given with [`Advice::AccessedBy`](super::Advice::AccessedBy), in no fixed
    /// order.
    pub accessed_by: Vec<Location>,
    /// The destination of the last prefetch, which may not have finished yet. It is `None` if a
    /// page was never prefetched, or the pages differ.
    pub last_prefetch: Option<Location>,
}

/// # Inspecting managed memory
impl<T> BufferRef<T> {
    /// The advice and the latest prefetch of these elements of managed memory.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the memory is not managed.
    #[doc(alias("cuMemRangeGetAttribute", "cuMemRangeGetAttributes"))]
    pub fn range_info(&self) -> Result<RangeInfo> {
        self.ensure_managed("a query of a range")?;
        let _active = self.context().enter_relaxed()?;
        if self.bytes() == 0 {
            return Ok(RangeInfo::default());
        }
        let (mut read_mostly, mut preferred, mut prefetched) = (0i32, 0i32, 0i32);
        let mut accessors = vec![CU_DEVICE_INVALID; Device::count()? + 1];
        let mut attributes = [
            Attribute::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY,
            Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION,
            Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION,
            Attribute::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY,
        ];
        let mut sizes = [1, 1, 1, accessors.len()].map(|count| count * size_of::<i32>());
        let mut outputs = [
            &raw mut read_mostly,
            &raw mut preferred,
            &raw mut prefetched,
            accessors.as_mut_ptr(),
        ];
        let (start, bytes) = (self.as_raw(), self.bytes());
        // SAFETY: the three arrays have one length, and each output has its stated size.
        unsafe {
            call!(cu_mem_range_get_attributes(
                outputs.as_mut_ptr().cast(),
                sizes.as_mut_ptr(),
                attributes.as_mut_ptr(),
                attributes.len(),
                start,
                bytes
            ))
        }?;
        let accessed_by = accessors
            .into_iter()
            .filter_map(|ordinal| Location::from_ordinal(ordinal).transpose());
        Ok(RangeInfo {
            read_mostly: read_mostly != 0,
            preferred_location: self.exact_location(
                preferred,
                Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE,
                Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID,
            )?,
            accessed_by: accessed_by.collect::<Result<_>>()?,
            last_prefetch: self.exact_location(
                prefetched,
                Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE,
                Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID,
            )?,
        })
    }

    /// An ordinal cannot name a NUMA node, so a driver that knows them is asked again.
    fn exact_location(
        &self,
        ordinal: i32,
        kind: Attribute,
        id: Attribute,
    ) -> Result<Option<Location>> {
        let (start, bytes) = (self.as_raw(), self.bytes());
        let read = |attribute| {
            let mut value = 0u32;
            // SAFETY: both attributes are four bytes long.
            unsafe {
                call!(cu_mem_range_get_attribute(
                    (&raw mut value).cast(),
                    4,
                    attribute,
                    start,
                    bytes
                ))
            }
            .map(|()| value)
        };
        if ordinal < 0
            && available(Export::cu_mem_advise_v2)
            && matches!(
                CUmemLocationType(read(kind)?),
                CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA
                    | CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT
            )
        {
            return Ok(Some(Location::HostNode(read(id)?)));
        }
        Location::from_ordinal(ordinal)
    }
}
