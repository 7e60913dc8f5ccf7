//! Bounds-checked reading and writing, for the formats that are parsed byte by byte.

use crate::{Error, Result};

/// Reads a filter's input sequentially.
#[derive(Clone, Copy)]
pub struct ByteReader<'a> {
    filter: &'static str,
    pub rest: &'a [u8],
}

impl<'a> ByteReader<'a> {
    pub fn new(filter: &'static str, input: &'a [u8]) -> Self {
        Self { filter, rest: input }
    }

    pub fn damaged(&self, cause: impl ToString) -> Error {
        Error::damaged(self.filter, cause)
    }

    /// Returns a reader that starts `offset` bytes further.
    pub fn at_offset(mut self, offset: usize) -> Result<Self> {
        self.read_bytes(offset)?;
        Ok(self)
    }

    #[inline]
    pub fn read_bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| self.damaged("unexpected end of input"))
    }

    #[inline]
    pub fn read_byte(&mut self) -> Result<usize> {
        Ok(self.read_bytes(1)?[0].into())
    }

    pub fn read_be(&mut self, byte_count: usize) -> Result<usize> {
        Ok(self
            .read_bytes(byte_count)?
            .iter()
            .fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    pub fn read_le(&mut self, byte_count: usize) -> Result<usize> {
        Ok(self
            .read_bytes(byte_count)?
            .iter()
            .rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    }
}

/// The output buffer of an LZ77 decoder.
pub struct LzWriter<'a> {
    out: &'a mut [u8],
    pub len: usize,
}

impl<'a> LzWriter<'a> {
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0 }
    }

    /// Reserves the next `count` bytes, and returns their offset.
    #[inline]
    fn advance(&mut self, count: usize) -> Result<usize> {
        if count > self.out.len() - self.len {
            return Err(Error::TooLong { limit: self.out.len() });
        }
        self.len += count;
        Ok(self.len - count)
    }

    #[inline]
    pub fn copy_literals(&mut self, reader: &mut ByteReader, count: usize) -> Result<()> {
        let bytes = reader.read_bytes(count)?;
        let start = self.advance(count)?;
        self.out[start..self.len].copy_from_slice(bytes);
        Ok(())
    }

    #[inline]
    pub fn copy_match(&mut self, reader: &ByteReader, distance: usize, count: usize) -> Result<()> {
        if distance == 0 || distance > self.len {
            return Err(reader.damaged("a match distance is out of range"));
        }
        let start = self.advance(count)?;
        copy_match(&mut self.out[..self.len], start, distance);
        Ok(())
    }
}

/// Fills `out[offset..]` by copying from `distance` bytes earlier. `distance` must be nonzero.
#[inline]
pub fn copy_match(out: &mut [u8], mut offset: usize, distance: usize) {
    let match_start = offset - distance;
    while offset < out.len() {
        let count = (offset - match_start).min(out.len() - offset);
        out.copy_within(match_start..match_start + count, offset);
        offset += count;
    }
}

/// Checks that a block decoded to exactly `expected` bytes.
pub fn check_decoded_len(
    filter: &'static str,
    result: Result<usize>,
    expected: usize,
) -> Result<()> {
    match result {
        Ok(actual) if actual == expected => Ok(()),
        Ok(_) | Err(Error::TooLong { .. }) => Err(Error::damaged(
            filter,
            format!("a block does not decode to the expected {expected} bytes"),
        )),
        Err(error) => Err(error),
    }
}
