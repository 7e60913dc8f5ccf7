//! The header, checksum and field encodings of a packed chunk.

use std::borrow::Cow;

use super::{MAX_BYTES, MAX_ELEMENTS};
use crate::stage::zstd;
use crate::{ElementType, Error, Result, bitstream};

const VERSION: u8 = 1;
/// The maximum number of nodes in a chunk's tree. It also bounds the recursion depth.
const MAX_NODES: u32 = 48;

/// The byte that starts each node of the tree.
pub mod tag {
    pub const CONSTANT: u8 = 0;
    pub const BLOCKS: u8 = 1;
    pub const LINEAR: u8 = 2;
    pub const DELTA: u8 = 3;
    pub const DICTIONARY: u8 = 4;
    pub const RUNS: u8 = 5;
    pub const SPARSE: u8 = 6;
    pub const PATCHED: u8 = 7;
    pub const DECIMAL: u8 = 8;
    pub const SPLIT: u8 = 9;
    pub const GENERAL: u8 = 10;
}

#[cold]
pub fn damaged(cause: impl ToString) -> Error {
    Error::damaged("packed", cause)
}

pub fn encode_type_code(element_type: ElementType) -> u8 {
    match element_type {
        ElementType::Int { signed, bytes: 1 | 2 | 4 | 8 } => signed.into(),
        ElementType::Float { bytes: 2 | 4 | 8 } => 2,
        _ => 3,
    }
}

pub fn decode_element_type(type_code: u32, bytes: usize) -> Option<ElementType> {
    match (type_code, bytes) {
        (0 | 1, 1 | 2 | 4 | 8) => Some(ElementType::Int { bytes, signed: type_code == 1 }),
        (2, 2 | 4 | 8) => Some(ElementType::Float { bytes }),
        (3, 1..) => Some(ElementType::Bytes { bytes }),
        _ => None,
    }
}

#[derive(Clone, Copy)]
pub struct ChunkHeader {
    pub element_type: ElementType,
    pub len: usize,
}

impl ChunkHeader {
    /// `None` if the chunk exceeds [`MAX_ELEMENTS`] or [`MAX_BYTES`].
    pub fn new(element_type: ElementType, len: usize) -> Option<Self> {
        (len <= MAX_ELEMENTS && len.checked_mul(element_type.bytes())? <= MAX_BYTES)
            .then_some(Self { element_type, len })
    }

    pub fn decoded_len(self) -> usize {
        self.len * self.element_type.bytes()
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.extend([VERSION, encode_type_code(self.element_type)]);
        write_count(self.element_type.bytes(), out);
        write_count(self.len, out);
    }
}

/// Appends the checksum.
pub fn append_checksum(out: &mut Vec<u8>) {
    out.extend(crc32fast::hash(out).to_le_bytes());
}

pub fn verify_checksum(stored: &[u8]) -> Result<()> {
    let (content, &checksum) = stored
        .split_last_chunk()
        .ok_or_else(|| damaged("the chunk is shorter than its checksum"))?;
    if crc32fast::hash(content) != u32::from_le_bytes(checksum) {
        return Err(damaged("the checksum does not match"));
    }
    Ok(())
}

/// Verifies the checksum, and reads the header.
pub fn read_header(stored: &[u8]) -> Result<(ChunkHeader, FieldReader<'_>)> {
    verify_checksum(stored).and_then(|()| read_verified_header(stored))
}

/// Reads the header of a chunk that has passed [`verify_checksum`].
pub fn read_verified_header(stored: &[u8]) -> Result<(ChunkHeader, FieldReader<'_>)> {
    let mut reader = FieldReader { rest: &stored[..stored.len() - 4], node_count: 0 };
    let version = reader.read_byte(u8::MAX)?;
    if version != VERSION {
        return Err(Error::Invalid(format!(
            "the chunk is in version {version} of the packed format, and this h5table reads version {VERSION}"
        )));
    }
    let element_type =
        decode_element_type(reader.read_byte(u8::MAX)?.into(), reader.read_count(MAX_BYTES)?);
    let element_type = element_type.ok_or_else(|| damaged("invalid element type code or size"))?;
    let header = ChunkHeader::new(element_type, reader.read_count(MAX_ELEMENTS)?);
    Ok((header.ok_or_else(|| damaged("the decoded chunk exceeds the size limit"))?, reader))
}

pub fn write_count(count: usize, out: &mut Vec<u8>) {
    out.extend((count as u32).to_le_bytes());
}

pub fn write_key(key: i64, out: &mut Vec<u8>) {
    out.extend(key.to_le_bytes());
}

/// Writes `bytes`, compressed if that is shorter. The decoded length is not stored.
pub fn write_blob(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut compressed = Vec::new();
    zstd::compress(bytes, 1, &mut compressed)?;
    let stored = if compressed.len() < bytes.len() { &compressed } else { bytes };
    write_count(stored.len(), out);
    out.extend_from_slice(stored);
    Ok(())
}

/// Reads fields in order, checking each against its limit.
pub struct FieldReader<'a> {
    rest: &'a [u8],
    node_count: u32,
}

impl<'a> FieldReader<'a> {
    /// Skips `len` bytes. Returns them with the remaining input, so that vector loads can read past
    /// them.
    pub fn skip(&mut self, len: usize) -> Result<&'a [u8]> {
        let start = self.rest;
        self.rest = start.get(len..).ok_or_else(|| damaged("unexpected end of input"))?;
        Ok(start)
    }

    pub fn read_bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        Ok(&self.skip(len)?[..len])
    }

    fn read_unsigned(&mut self, byte_count: usize, max: usize) -> Result<usize> {
        let value = bitstream::load_word(self.read_bytes(byte_count)?, 0) as usize;
        if value <= max {
            Ok(value)
        } else {
            Err(damaged(format!("field value {value} exceeds the maximum {max}")))
        }
    }

    pub fn read_byte(&mut self, max: u8) -> Result<u8> {
        Ok(self.read_unsigned(1, max.into())? as u8)
    }

    pub fn read_count(&mut self, max: usize) -> Result<usize> {
        self.read_unsigned(4, max)
    }

    pub fn read_key(&mut self) -> Result<i64> {
        Ok(bitstream::load_word(self.read_bytes(8)?, 0) as i64)
    }

    /// Reads the tag of the next node.
    pub fn read_tag(&mut self) -> Result<u8> {
        self.node_count += 1;
        if self.node_count > MAX_NODES {
            return Err(damaged(format!("the chunk has more than {MAX_NODES} nodes")));
        }
        self.read_byte(u8::MAX)
    }

    /// Reads a blob from [`write_blob`] that decodes to `len` bytes.
    pub fn read_blob(&mut self, len: usize) -> Result<Cow<'a, [u8]>> {
        let stored_len = self.read_count(len)?;
        let stored = self.read_bytes(stored_len)?;
        if stored.len() == len {
            return Ok(stored.into());
        }
        if zstd::read_content_size(stored) != Some(len) {
            return Err(damaged(format!("a blob's content size is not the expected {len} bytes")));
        }
        let mut bytes = vec![0; len];
        zstd::decompress(stored, &mut bytes)?;
        Ok(bytes.into())
    }

    pub fn finish(self) -> Result<()> {
        if self.rest.is_empty() {
            Ok(())
        } else {
            Err(damaged(format!("{} trailing bytes", self.rest.len())))
        }
    }
}
