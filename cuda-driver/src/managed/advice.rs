//! Telling the driver how managed memory will be used.

use cuda_sys::{CU_STREAM_LEGACY, CUmem_advise, CUmemAttach_flags, Export};

use super::Location;
use crate::base::error::{Error, Result};
use crate::engine::order::Access;
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, is_always_accessible};

/// A hint about a range of managed memory. It applies to whole pages, and never changes contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CUmem_advise")]
pub enum Advice {
    /// Each processor that reads the pages gets a copy of them. Writes become slow, because they
    /// discard the copies.
    ReadMostly,
    /// Undoes [`ReadMostly`](Self::ReadMostly).
    NotReadMostly,
    /// The pages stay at this location whenever another processor can access them remotely.
    PreferredLocation(Location),
    /// Undoes [`PreferredLocation`](Self::PreferredLocation).
    NoPreferredLocation,
    /// This device, or the host, keeps the pages mapped wherever they are, so its accesses cause no
    /// page faults.
    AccessedBy(Location),
    /// Undoes [`AccessedBy`](Self::AccessedBy).
    NotAccessedBy(Location),
}

impl Advice {
    /// The driver ignores the location of the advice that has none.
    fn to_raw(self) -> (CUmem_advise, Location) {
        use CUmem_advise as Raw;
        match self {
            Self::ReadMostly => (Raw::CU_MEM_ADVISE_SET_READ_MOSTLY, Location::Host),
            Self::NotReadMostly => (Raw::CU_MEM_ADVISE_UNSET_READ_MOSTLY, Location::Host),
            Self::PreferredLocation(at) => (Raw::CU_MEM_ADVISE_SET_PREFERRED_LOCATION, at),
            Self::NoPreferredLocation => {
                (Raw::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, Location::Host)
            }
            Self::AccessedBy(by) => (Raw::CU_MEM_ADVISE_SET_ACCESSED_BY, by),
            Self::NotAccessedBy(by) => (Raw::CU_MEM_ADVISE_UNSET_ACCESSED_BY, by),
        }
    }
}

/// Who is expected to use a managed allocation, for [`Stream::attach`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CUmemAttach_flags")]
pub enum Attachment {
    /// Every stream. This is how an allocation starts.
    Global,
    /// The host.
    Host,
    /// The stream that attaches it.
    Stream,
}

impl Attachment {
    pub(super) fn to_raw(self) -> u32 {
        match self {
            Self::Global => CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0,
            Self::Host => CUmemAttach_flags::CU_MEM_ATTACH_HOST.0,
            Self::Stream => CUmemAttach_flags::CU_MEM_ATTACH_SINGLE.0,
        }
    }
}

/// # Advice for managed memory
impl<T> BufferRef<T> {
    /// Gives the driver a hint about these elements of managed memory. Advice for a device that
    /// lacks concurrent managed access does nothing.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the memory is not managed, or for [`Advice::AccessedBy`] with
    /// a NUMA node.
    #[doc(alias = "cuMemAdvise")]
    pub fn advise(&self, advice: Advice) -> Result<()> {
        self.ensure_managed("advice")?;
        let active = self.context().enter()?;
        if let Advice::AccessedBy(by) | Advice::NotAccessedBy(by) = advice
            && !matches!(by, Location::Device(_) | Location::Host)
        {
            return Err(Error::invalid(
                "memory is accessed by a device or by the host, not by a NUMA node",
            ));
        }
        let (advice, location) = advice.to_raw();
        if !location.moves_pages()? {
            return Ok(());
        }
        let (start, bytes) = (self.as_raw(), self.bytes());
        let _relaxed = active.relax();
        // SAFETY: the range is live managed memory, and advice changes none of it.
        unsafe {
            match location.as_ordinal(Export::cu_mem_advise) {
                _ if bytes == 0 => Ok(()),
                Some(ordinal) => call!(cu_mem_advise(start, bytes, advice, ordinal)),
                None => call!(cu_mem_advise_v2(start, bytes, advice, location.to_raw()?)),
            }
        }
    }
}

/// # Attaching managed memory
impl Stream {
    /// Queues a change of who may use the whole managed allocation behind `buffer`. Other streams
    /// are ordered around it as if it wrote the buffer.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the memory is not managed, or for attaching to the legacy
    /// stream. [`Error::Capturing`] during a capture. On a device without concurrent managed
    /// access, anything but [`Attachment::Global`] returns [`Error::Unsupported`], because
    /// [`read`](BufferRef::read) and [`write`](BufferRef::write) attach the memory themselves
    /// there.
    ///
    /// # Safety
    /// Until the allocation is attached again, it is used by no kernel on another stream after
    /// [`Attachment::Stream`], and by no kernel at all after [`Attachment::Host`].
    #[doc(alias = "cuStreamAttachMemAsync")]
    pub unsafe fn attach<T>(&self, buffer: &mut BufferRef<T>, to: Attachment) -> Result<()> {
        const WHAT: &str = "attaching memory";
        buffer.ensure_managed(WHAT)?;
        let active = self.context().enter()?;
        self.refuse_capture(&active, WHAT)?;
        if to != Attachment::Global && !is_always_accessible()? {
            return Err(Error::unsupported(
                "attaching memory to one stream or to the host",
            ));
        }
        if to == Attachment::Stream && self.queue().raw() == CU_STREAM_LEGACY {
            return Err(Error::invalid(
                "memory cannot be attached to the legacy stream",
            ));
        }
        let block = buffer.span.resource();
        self.submit(&[buffer.span.usage(Access::Write)], |stream| {
            match block.bytes() {
                0 => Ok(()),
                // SAFETY: the submission keeps the block, and a length of 0 names all of it.
                _ => unsafe {
                    call!(cu_stream_attach_mem_async(
                        stream,
                        block.address(),
                        0,
                        to.to_raw()
                    ))
                },
            }
        })
    }
}
