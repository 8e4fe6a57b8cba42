//! Checks that what a binary image says of its own size is true. The driver takes it on trust.

use crate::base::error::{Error, Result};

pub(super) const ELF_MAGIC: &[u8] = b"\x7fELF";
pub(super) const FATBIN_MAGIC: &[u8] = &0xBA55_ED50_u32.to_le_bytes();

/// Sections of these types, and of NVIDIA's own, may have a size and no bytes in the file.
const SHT_NULL: u64 = 0;
const SHT_NOBITS: u64 = 8;
const SHT_LOPROC: u64 = 0x7000_0000;

#[derive(Clone, Copy)]
struct Bytes<'a> {
    bytes: &'a [u8],
    format: &'static str,
}

impl Bytes<'_> {
    fn part(self, what: &str, offset: u64, len: u64) -> Result<Self> {
        let end = u128::from(offset) + u128::from(len);
        let range = usize::try_from(end).ok().map(|end| offset as usize..end);
        match range.and_then(|range| self.bytes.get(range)) {
            Some(bytes) => Ok(Self { bytes, ..self }),
            None => Err(self.broken(&format!(
                "{what} needs {end} bytes, and there are {}",
                self.bytes.len()
            ))),
        }
    }

    /// A little-endian number of up to eight bytes.
    fn number(self, offset: u64, width: u64) -> Result<u64> {
        let field = self.part("a header", offset, width)?.bytes.iter().rev();
        Ok(field.fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn table(self, what: &str, offset: u64, count: u64, stride: u64) -> Result<Vec<Self>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let table = self.part(what, offset, count.saturating_mul(stride))?;
        let rows = table.bytes.chunks(stride as usize);
        Ok(rows.map(|bytes| Self { bytes, ..self }).collect())
    }

    fn broken(self, reason: &str) -> Error {
        Error::invalid(format!(
            "the {} is truncated or damaged: {reason}",
            self.format
        ))
    }
}

pub(super) fn check_cubin(bytes: &[u8]) -> Result<()> {
    const SEGMENT: u64 = 56;
    const SECTION: u64 = 64;
    let format = "cubin";
    let file = Bytes { bytes, format };
    let header = file.part("its header", 0, 64)?;
    if header.bytes[4..6] != [2, 1] {
        return Err(file.broken("it is not 64-bit little-endian ELF"));
    }
    let (segments_at, sections_at) = (header.number(32, 8)?, header.number(40, 8)?);
    let (segment_count, mut section_count) = (header.number(56, 2)?, header.number(60, 2)?);
    if (segment_count != 0 && header.number(54, 2)? != SEGMENT) || header.number(58, 2)? != SECTION
    {
        return Err(file.broken("its tables have rows of the wrong size"));
    }
    if section_count == 0 {
        // A count too large for the header stands in the first section's size.
        section_count = file
            .part("its section table", sections_at, SECTION)?
            .number(32, 8)?;
    }
    for segment in file.table("its segment table", segments_at, segment_count, SEGMENT)? {
        file.part("a segment", segment.number(8, 8)?, segment.number(32, 8)?)?;
    }
    for section in file.table("its section table", sections_at, section_count, SECTION)? {
        if !matches!(section.number(4, 4)?, SHT_NULL | SHT_NOBITS | SHT_LOPROC..) {
            file.part("a section", section.number(24, 8)?, section.number(32, 8)?)?;
        }
    }
    Ok(())
}

/// The file and each of its entries have a header of at least 16 bytes, then a payload.
pub(super) fn check_fatbin(bytes: &[u8]) -> Result<()> {
    let format = "fatbin";
    let file = Bytes { bytes, format };
    let payload = |of, what, header_size| {
        if header_size < 16 {
            return Err(file.broken(&format!("{what} has a header of {header_size} bytes")));
        }
        Bytes::part(of, what, header_size, of.number(8, 8)?)
    };
    let mut entries = payload(file, "it", file.number(6, 2)?)?;
    while !entries.bytes.is_empty() {
        let header_size = entries.number(4, 4)?;
        let entry = payload(entries, "an entry", header_size)?;
        entries.bytes = &entries.bytes[header_size as usize + entry.bytes.len()..];
    }
    Ok(())
}
