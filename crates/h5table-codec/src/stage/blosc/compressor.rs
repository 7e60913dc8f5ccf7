//! The block compressors that Blosc supports.

use super::{NAME, make_unsupported_error};
use crate::stage::cursor::{ByteReader, LzWriter};
use crate::stage::{deflate, lz4, slice_output, zstd};
use crate::{Error, Result};

/// The BloscLZ distance that signals a 16-bit distance extension.
const MAX_SHORT_DISTANCE: usize = 8191;

/// The discriminant is the format code in a chunk's flags.
#[derive(Clone, Copy)]
pub enum Compressor {
    BloscLz,
    Lz4,
    Snappy,
    Zlib,
    Zstd,
}

impl Compressor {
    pub fn from_format_code(format: usize) -> Result<Self> {
        let compressors = [Self::BloscLz, Self::Lz4, Self::Snappy, Self::Zlib, Self::Zstd];
        compressors
            .get(format)
            .copied()
            .ok_or_else(|| make_unsupported_error("a plugin compressor"))
    }

    /// Maps a filter parameter to the compressor used for encoding. A chunk records its compressor,
    /// so LZ4 can replace BloscLZ, LZ4HC and Snappy.
    pub fn from_filter_param(code: u32) -> Self {
        match code {
            4 => Self::Zlib,
            5 => Self::Zstd,
            _ => Self::Lz4,
        }
    }

    /// The compressor code in filter parameters and frames: the inverse of
    /// [`Self::from_filter_param`].
    pub fn to_filter_param(self) -> u8 {
        match self {
            Self::Zlib => 4,
            Self::Zstd => 5,
            _ => 1,
        }
    }

    /// Replaces the content of `out`. `level` is Blosc's, from 1 to 9.
    pub fn compress(self, input: &[u8], level: u32, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Zlib => deflate::compress(input, level, out),
            Self::Zstd => zstd::compress(input, 2 * level.min(9) as i32 - 1, out),
            _ => lz4::compress(input, out),
        }
    }

    pub fn decompress(self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        match self {
            Self::BloscLz => decompress_blosclz(input, out),
            Self::Lz4 => lz4::decompress(input, out),
            Self::Snappy => {
                let damaged = |error| Error::damaged(NAME, error);
                let out = slice_output(out, snap::raw::decompress_len(input).map_err(damaged)?)?;
                snap::raw::Decoder::new().decompress(input, out).map_err(damaged)
            }
            Self::Zlib => deflate::decompress(input, out),
            Self::Zstd => zstd::decompress(input, out),
        }
    }
}

fn decompress_blosclz(input: &[u8], out: &mut [u8]) -> Result<usize> {
    let (mut reader, mut writer) = (ByteReader::new(NAME, input), LzWriter::new(out));
    let mut control = reader.read_byte()? & 31;
    loop {
        if control < 32 {
            writer.copy_literals(&mut reader, control + 1)?;
        } else {
            let mut match_len = (control >> 5) + 2;
            let mut has_extension = control >> 5 == 7;
            while has_extension {
                let extension = reader.read_byte()?;
                (match_len, has_extension) = (match_len + extension, extension == 255);
            }
            let mut distance = (control & 31) << 8 | reader.read_byte()?;
            if distance == MAX_SHORT_DISTANCE {
                distance += reader.read_be(2)?;
            }
            writer.copy_match(&reader, distance + 1, match_len)?;
        }
        if reader.rest.is_empty() {
            return Ok(writer.len);
        }
        control = reader.read_byte()?;
    }
}
