//! Managed memory. Its pages never move, so advice and prefetches are only remembered.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;

use cuda_sys::{
    CU_DEVICE_CPU, CU_DEVICE_INVALID, CU_STREAM_LEGACY, CUdevice, CUdevice_attribute, CUdeviceptr,
    CUmem_advise as Advice, CUmem_range_attribute as Attribute, CUmemAttach_flags as Attach,
    CUmemLocation, CUmemLocationType as Type, CUresult, CUstream,
};

use crate::ViolationKind;
use crate::clock::QueueId;
use crate::context::ContextId;
use crate::memory::{Access, Block, Kind};
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

const PAGE: usize = 4096;
/// More than a test machine has, so that a larger request fails without touching a page.
const MOST_MANAGED: usize = 64 << 30;

/// A location's type and id.
type Place = (Type, c_int);

#[derive(Clone, Default)]
struct Page {
    read_mostly: bool,
    preferred: Option<Place>,
    prefetched: Option<Place>,
    accessors: BTreeSet<CUdevice>,
    /// From a discard until a prefetch.
    is_discarded: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Attachment {
    #[default]
    Global,
    Host,
    Single(QueueId),
}

#[derive(Default)]
pub(super) struct Hints {
    /// Empty until the first hint.
    pages: Vec<Page>,
    attachment: Attachment,
}

impl Block {
    /// The pages of a range that lies in it. There are none before the first hint.
    fn pages(&mut self, range: Range<CUdeviceptr>) -> &mut [Page] {
        let [start, end] = [range.start, range.end].map(|at| (at - self.start) as usize);
        let pages = &mut self.extras.managed.pages;
        (pages.get_mut(start / PAGE..end.div_ceil(PAGE))).unwrap_or_default()
    }

    fn set_discarded(&mut self, range: Range<CUdeviceptr>, is_discarded: bool) {
        for page in self.pages(range) {
            page.is_discarded = is_discarded;
        }
    }
}

impl Run<'_> {
    /// NVIDIA says that a write undoes a discard, but an H100 has lost one that no prefetch preceded.
    pub(crate) fn report_write_if_discarded(&mut self, range: Range<CUdeviceptr>) {
        let start = range.start;
        let block = self.state.space.find(start).expect("the work uses it");
        if block.pages(range).iter().any(|page| page.is_discarded) {
            let message = format!(
                "{} writes discarded memory at {start:#x} before a prefetch, so a GPU may lose the write",
                self.export
            );
            self.state.violation(ViolationKind::Misuse, message);
        }
    }
}

/// A prefetch or an attachment. Either needs the memory to exist when the stream gets there.
struct Move {
    address: CUdeviceptr,
    bytes: usize,
    attachment: Option<Attachment>,
}

impl Work for Move {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        let block = run.state.block(run.export, self.address, 1)?;
        if let Some(attachment) = self.attachment {
            block.extras.managed.attachment = attachment;
            let bytes = block.bytes;
            run.access_by_copy(self.address, bytes, Access::Write)?;
        } else {
            block.set_discarded(self.address..self.address + self.bytes as u64, false);
        }
        Ok(Progress::Done)
    }
}

/// Poisons what a GPU may or may not keep.
struct Discard {
    address: CUdeviceptr,
    bytes: usize,
}

impl Work for Discard {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        let range = self.address..self.address + self.bytes as u64;
        // Discarding twice is no misuse.
        let block = run.state.block(run.export, self.address, self.bytes)?;
        block.set_discarded(range.clone(), false);
        let host = run.access_by_copy(self.address, self.bytes, Access::Write)?;
        let block = run.state.block(run.export, self.address, self.bytes)?;
        block.set_discarded(range, true);
        unsafe { host.write_bytes(super::physical::POISON, self.bytes) };
        Ok(Progress::Done)
    }
}

fn is_node((kind, _): Place) -> bool {
    kind != Type::CU_MEM_LOCATION_TYPE_DEVICE && kind != Type::CU_MEM_LOCATION_TYPE_HOST
}

fn ordinal(place: Option<Place>) -> CUdevice {
    match place {
        Some((Type::CU_MEM_LOCATION_TYPE_DEVICE, device)) => device,
        Some(_) => CU_DEVICE_CPU,
        None => CU_DEVICE_INVALID,
    }
}

fn location_of(ordinal: CUdevice) -> CUmemLocation {
    let type_ = if ordinal == CU_DEVICE_CPU {
        Type::CU_MEM_LOCATION_TYPE_HOST
    } else {
        Type::CU_MEM_LOCATION_TYPE_DEVICE
    };
    let mut location = CUmemLocation {
        type_,
        ..Default::default()
    };
    location.__bindgen_anon_1.id = ordinal;
    location
}

impl State {
    fn is_concurrent(&mut self, device: CUdevice) -> bool {
        self.attribute(
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
            device,
        ) == Ok(1)
    }

    /// An attachment binds only devices without concurrent access.
    pub(super) fn is_attached_for(
        &mut self,
        context: ContextId,
        queue: QueueId,
        address: CUdeviceptr,
    ) -> bool {
        match self
            .space
            .find(address)
            .map(|block| block.extras.managed.attachment)
        {
            None | Some(Attachment::Global) => true,
            Some(attachment) => {
                attachment == Attachment::Single(queue)
                    || self.is_concurrent(self.device_of(context))
            }
        }
    }

    /// The host has one NUMA node.
    fn place(&mut self, location: CUmemLocation) -> Answer<Place> {
        match location.type_ {
            Type::CU_MEM_LOCATION_TYPE_HOST => Ok((location.type_, 0)),
            Type::CU_MEM_LOCATION_TYPE_HOST_NUMA
                if unsafe { location.__bindgen_anon_1.id } != 0 =>
            {
                Err(INVALID_VALUE)
            }
            Type::CU_MEM_LOCATION_TYPE_HOST_NUMA | Type::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT => {
                Ok((location.type_, 0))
            }
            _ => {
                let device = self.device_at(&location)?;
                ensure(
                    self.is_concurrent(device),
                    CUresult::CUDA_ERROR_INVALID_DEVICE,
                )
                .map(|()| (location.type_, device))
            }
        }
    }
}

impl Call {
    /// Whether a graph's copy may give the memory at `address` the unified type.
    pub(crate) fn may_be_unified(&mut self, address: CUdeviceptr) -> bool {
        self.is_concurrent(0) || self.managed_pages(address, 1).is_err()
    }

    fn managed_pages(&mut self, address: CUdeviceptr, bytes: usize) -> Answer<&mut [Page]> {
        self.current()?;
        ensure(bytes != 0, INVALID_VALUE)?;
        let export = self.export;
        let block = self.block(export, address, bytes)?;
        ensure(block.kind == Kind::Managed, INVALID_VALUE)?;
        let (offset, pages) = (
            (address - block.start) as usize,
            &mut block.extras.managed.pages,
        );
        pages.resize(block.bytes.div_ceil(PAGE), Page::default());
        Ok(&mut pages[offset / PAGE..(offset + bytes).div_ceil(PAGE)])
    }

    pub(crate) unsafe fn cu_mem_alloc_managed(
        &mut self,
        address: *mut CUdeviceptr,
        bytes: usize,
        flags: c_uint,
    ) -> Answer {
        let (context, device) = (self.current()?, self.current_device()?);
        let attachment = match Attach(flags) {
            Attach::CU_MEM_ATTACH_GLOBAL if bytes != 0 => Attachment::Global,
            Attach::CU_MEM_ATTACH_HOST if bytes != 0 => Attachment::Host,
            _ => return Err(INVALID_VALUE),
        };
        ensure(bytes <= MOST_MANAGED, CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
        let block = self.space.allocate(Kind::Managed, bytes)?;
        (block.context, block.device, block.extras.managed.attachment) =
            (Some(context), device, attachment);
        unsafe { put(address, block.start) }
    }

    pub(crate) fn cu_mem_advise(
        &mut self,
        address: CUdeviceptr,
        bytes: usize,
        advice: Advice,
        device: CUdevice,
    ) -> Answer {
        self.cu_mem_advise_v2(address, bytes, advice, location_of(device))
    }

    pub(crate) fn cu_mem_advise_v2(
        &mut self,
        address: CUdeviceptr,
        bytes: usize,
        advice: Advice,
        location: CUmemLocation,
    ) -> Answer {
        let place = self.place(location);
        let accessor = place.and_then(|place| {
            ensure(!is_node(place), INVALID_VALUE).map(|()| ordinal(Some(place)))
        });
        for page in self.managed_pages(address, bytes)? {
            match advice {
                Advice::CU_MEM_ADVISE_SET_READ_MOSTLY => page.read_mostly = true,
                Advice::CU_MEM_ADVISE_UNSET_READ_MOSTLY => page.read_mostly = false,
                // An H100 takes a NUMA node, and reports none.
                Advice::CU_MEM_ADVISE_SET_PREFERRED_LOCATION => {
                    page.preferred = Some(place?).filter(|&place| !is_node(place))
                }
                Advice::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION => page.preferred = None,
                Advice::CU_MEM_ADVISE_SET_ACCESSED_BY => _ = page.accessors.insert(accessor?),
                Advice::CU_MEM_ADVISE_UNSET_ACCESSED_BY => _ = page.accessors.remove(&accessor?),
                _ => return Err(INVALID_VALUE),
            }
        }
        Ok(())
    }

    pub(crate) fn cu_mem_prefetch_async(
        &mut self,
        address: CUdeviceptr,
        bytes: usize,
        device: CUdevice,
        stream: CUstream,
    ) -> Answer {
        self.cu_mem_prefetch_async_v2(address, bytes, location_of(device), 0, stream)
    }

    pub(crate) fn cu_mem_prefetch_async_v2(
        &mut self,
        address: CUdeviceptr,
        bytes: usize,
        location: CUmemLocation,
        flags: c_uint,
        stream: CUstream,
    ) -> Answer {
        ensure(flags == 0, INVALID_VALUE)?;
        let place = self.place(location)?;
        self.managed_pages(address, bytes)?
            .iter_mut()
            .for_each(|page| page.prefetched = Some(place));
        self.enqueue(
            stream,
            Move {
                address,
                bytes,
                attachment: None,
            },
        )
        .map(drop)
    }

    /// The ranges of a batch, which needs concurrent access and a stream other than the legacy one.
    ///
    /// # Safety
    /// Both arrays have `count` elements.
    unsafe fn batch(
        &mut self,
        starts: *const CUdeviceptr,
        sizes: *const usize,
        count: usize,
        stream: CUstream,
    ) -> Answer<Vec<(CUdeviceptr, usize)>> {
        ensure(count != 0 && stream > CU_STREAM_LEGACY, INVALID_VALUE)?;
        ensure(self.is_concurrent(0), NOT_SUPPORTED)?;
        Ok((0..count)
            .map(|index| unsafe { (*starts.add(index), *sizes.add(index)) })
            .collect())
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn cu_mem_prefetch_batch_async(
        &mut self,
        starts: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        locations: *mut CUmemLocation,
        firsts: *mut usize,
        location_count: usize,
        flags: u64,
        stream: CUstream,
    ) -> Answer {
        let ranges = unsafe { self.batch(starts, sizes, count, stream) }?;
        ensure(
            flags == 0 && (1..=count).contains(&location_count),
            INVALID_VALUE,
        )?;
        let firsts = unsafe { std::slice::from_raw_parts(firsts, location_count) };
        ensure(
            firsts[0] == 0 && firsts.is_sorted_by(|a, b| a < b),
            INVALID_VALUE,
        )?;
        for (index, (start, bytes)) in ranges.into_iter().enumerate() {
            let location =
                unsafe { *locations.add(firsts.partition_point(|&first| first <= index) - 1) };
            self.cu_mem_prefetch_async_v2(start, bytes, location, 0, stream)?;
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_mem_discard_batch_async(
        &mut self,
        starts: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        flags: u64,
        stream: CUstream,
    ) -> Answer {
        ensure(flags == 0, INVALID_VALUE)?;
        for (address, bytes) in unsafe { self.batch(starts, sizes, count, stream) }? {
            self.managed_pages(address, bytes)?;
            self.enqueue(stream, Discard { address, bytes })?;
        }
        Ok(())
    }

    pub(crate) fn cu_stream_attach_mem_async(
        &mut self,
        stream: CUstream,
        address: CUdeviceptr,
        bytes: usize,
        flags: c_uint,
    ) -> Answer {
        let attachment = Some(match Attach(flags) {
            Attach::CU_MEM_ATTACH_GLOBAL => Attachment::Global,
            Attach::CU_MEM_ATTACH_HOST => Attachment::Host,
            Attach::CU_MEM_ATTACH_SINGLE if stream > CU_STREAM_LEGACY => {
                Attachment::Single(self.stream(stream)?.queue)
            }
            _ => return Err(INVALID_VALUE),
        });
        let block = self.block("an attachment", address, 1)?;
        let is_whole = block.start == address && (bytes == 0 || bytes == block.bytes);
        ensure(block.kind == Kind::Managed && is_whole, INVALID_VALUE)?;
        self.enqueue(
            stream,
            Move {
                address,
                bytes,
                attachment,
            },
        )
        .map(drop)
    }

    pub(crate) unsafe fn cu_mem_range_get_attribute(
        &mut self,
        data: *mut c_void,
        size: usize,
        attribute: Attribute,
        address: CUdeviceptr,
        bytes: usize,
    ) -> Answer {
        let pages = &*self.managed_pages(address, bytes)?;
        let common = |of: fn(&Page) -> Option<Place>| {
            of(&pages[0]).filter(|&place| pages.iter().all(|page| of(page) == Some(place)))
        };
        let (preferred, prefetched) = (
            common(|page| page.preferred),
            common(|page| page.prefetched),
        );
        let type_of = |place: Option<Place>| place.map_or(0, |(kind, _)| kind.0 as c_int);
        let id_of = |place: Option<Place>| place.map_or(CU_DEVICE_INVALID, |(_, id)| id);
        let value = match attribute {
            Attribute::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY => {
                ensure(size != 0 && size.is_multiple_of(4), INVALID_VALUE)?;
                let everywhere =
                    |device: &CUdevice| pages.iter().all(|page| page.accessors.contains(device));
                let mut accessors = pages[0].accessors.iter().copied().filter(everywhere);
                return (0..size / 4).try_for_each(|index| unsafe {
                    put(
                        data.cast::<c_int>().wrapping_add(index),
                        accessors.next().unwrap_or(CU_DEVICE_INVALID),
                    )
                });
            }
            Attribute::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY => {
                pages.iter().all(|page| page.read_mostly).into()
            }
            Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION => ordinal(preferred),
            Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE => type_of(preferred),
            Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID => id_of(preferred),
            Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION => ordinal(prefetched),
            Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE => type_of(prefetched),
            Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID => id_of(prefetched),
            _ => return Err(INVALID_VALUE),
        };
        ensure(size == 4, INVALID_VALUE)?;
        unsafe { put(data.cast(), value) }
    }

    pub(crate) unsafe fn cu_mem_range_get_attributes(
        &mut self,
        data: *mut *mut c_void,
        sizes: *mut usize,
        attributes: *mut Attribute,
        count: usize,
        address: CUdeviceptr,
        bytes: usize,
    ) -> Answer {
        (0..count).try_for_each(|index| unsafe {
            self.cu_mem_range_get_attribute(
                *data.add(index),
                *sizes.add(index),
                *attributes.add(index),
                address,
                bytes,
            )
        })
    }
}
