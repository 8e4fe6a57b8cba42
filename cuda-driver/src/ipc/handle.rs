//! The name of exported elements, and its form in bytes.

use std::fmt;

use cuda_sys::CUipcMemHandle;

use super::RAW_BYTES;
use crate::base::error::{Error, Result};

/// What the driver's handle names. The value is also the first eight bytes of the encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u64)]
pub(super) enum Source {
    Block = u64::from_le_bytes(*b"CUmem\0\0\x01"),
    Pool = u64::from_le_bytes(*b"CUpool\0\x01"),
}

/// A handle by which another process opens elements of device memory. It comes from
/// [`BufferRef::export_ipc`](crate::BufferRef::export_ipc).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias("CUipcMemHandle", "CUmemPoolPtrExportData"))]
pub struct MemoryHandle {
    pub(super) source: Source,
    pub(super) raw: [u8; RAW_BYTES],
    offset: usize,
    len: usize,
    element_size: usize,
}

const HEADER_BYTES: usize = 4 * size_of::<u64>();

impl MemoryHandle {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const BYTES: usize = HEADER_BYTES + RAW_BYTES;

    pub(super) fn new(
        source: Source,
        raw: [u8; RAW_BYTES],
        offset: usize,
        len: usize,
        element_size: usize,
    ) -> Result<Self> {
        let end = len
            .checked_mul(element_size)
            .and_then(|bytes| bytes.checked_add(offset));
        if end.is_none_or(|end| end > isize::MAX as usize) {
            return Err(Error::invalid(
                "the handle's extent overflows the address space",
            ));
        }
        Ok(Self {
            source,
            raw,
            offset,
            len,
            element_size,
        })
    }

    /// Wraps a handle that another library made, with the place of the elements in its block.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if their end overflows.
    pub fn from_raw(
        raw: CUipcMemHandle,
        offset: usize,
        len: usize,
        element_size: usize,
    ) -> Result<Self> {
        Self::new(
            Source::Block,
            bytemuck::cast(raw.reserved),
            offset,
            len,
            element_size,
        )
    }

    /// The driver's handle of the whole block, for another library. `None` for pool memory.
    pub fn as_raw(&self) -> Option<CUipcMemHandle> {
        let reserved = bytemuck::cast(self.raw);
        (self.source == Source::Block).then_some(CUipcMemHandle { reserved })
    }

    /// The bytes from the start of the block to the first element.
    pub const fn offset(&self) -> usize {
        self.offset
    }

    /// The number of elements.
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether it refers to no elements.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of one element in bytes.
    pub const fn element_size(&self) -> usize {
        self.element_size
    }

    pub(super) const fn bytes(&self) -> usize {
        self.len * self.element_size
    }

    /// The handle as bytes, to send to another process. They are a tag; the offset, the length and
    /// the element size, each as a little-endian `u64`; and the driver's 64 bytes.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let fields = [
            self.source as u64,
            self.offset as u64,
            self.len as u64,
            self.element_size as u64,
        ];
        let mut bytes = [0; Self::BYTES];
        bytes[..HEADER_BYTES].copy_from_slice(fields.map(u64::to_le_bytes).as_flattened());
        bytes[HEADER_BYTES..].copy_from_slice(&self.raw);
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for anything else.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.len() != Self::BYTES {
            return Err(Error::invalid(format!(
                "a memory handle has {} bytes, not {}",
                Self::BYTES,
                bytes.len()
            )));
        }
        let (header, raw) = bytes.split_at(HEADER_BYTES);
        let [tag, extent @ ..] = bytemuck::pod_read_unaligned::<[u64; 4]>(header).map(u64::from_le);
        let source = [Source::Block, Source::Pool]
            .into_iter()
            .find(|&source| source as u64 == tag);
        let source = source.ok_or_else(|| Error::invalid("these bytes are not a memory handle"))?;
        let [offset, len, element_size] =
            extent.map(|field| field.try_into().unwrap_or(usize::MAX));
        Self::new(
            source,
            bytemuck::pod_read_unaligned(raw),
            offset,
            len,
            element_size,
        )
    }
}

/// Leaves out the driver's bytes, which give access to whoever reads them in a log.
impl fmt::Debug for MemoryHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryHandle")
            .field("source", &self.source)
            .field("offset", &self.offset)
            .field("len", &self.len)
            .field("element_size", &self.element_size)
            .finish_non_exhaustive()
    }
}
