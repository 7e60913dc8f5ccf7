//! Deflate, in zlib streams.
//!
//! libdeflate handles the general case. At level 1, numeric columns use an element-aware encoder
//! and a matching inflater. The encoder's output is a standard zlib stream.

mod alphabet;
mod huffman;
mod matches;
mod reader;
mod table;
mod writer;

use std::cell::RefCell;

use libdeflater::{CompressionLvl, Compressor, DecompressionError, Decompressor};

use super::{InputLayout, Stage};
use crate::{Error, Result};
use writer::ZlibWriter;

/// Below this element count, the header of one block per plane outweighs the savings.
const MIN_ELEMENTS: usize = 512;
/// 1-byte elements with more estimated bits than this may be text, which needs libdeflate's match
/// finder.
const MAX_CODE_BITS: f32 = 3.0;

thread_local! {
    static INFLATER: RefCell<Decompressor> = RefCell::new(Decompressor::new());
    static DEFLATERS: RefCell<[Option<Compressor>; 10]> = RefCell::default();
}

pub struct Deflate {
    pub level: u32,
    pub layout: InputLayout,
}

/// Replaces the content of `out` with a zlib stream.
pub fn compress(input: &[u8], level: u32, out: &mut Vec<u8>) -> Result<()> {
    let level = level.min(9);
    DEFLATERS.with_borrow_mut(|deflaters| {
        let deflater = deflaters[level as usize].get_or_insert_with(|| {
            Compressor::new(CompressionLvl::new(level as i32).unwrap_or_default())
        });
        out.resize(deflater.zlib_compress_bound(input.len()), 0);
        let len = deflater.zlib_compress(input, out);
        out.truncate(len.map_err(|error| Error::Invalid(error.to_string()))?);
        Ok(())
    })
}

pub fn decompress(input: &[u8], out: &mut [u8]) -> Result<usize> {
    if let Some(len) = reader::inflate(input, out) {
        return Ok(len);
    }
    let limit = out.len();
    INFLATER.with_borrow_mut(|inflater| inflater.zlib_decompress(input, out)).map_err(|error| {
        match error {
            DecompressionError::InsufficientSpace => Error::TooLong { limit },
            DecompressionError::BadData => Error::damaged("deflate", "invalid stream or checksum"),
        }
    })
}

/// Splits `input` into `plane_count` equal byte planes, and writes one block for each.
fn compress_planes(input: &[u8], plane_count: usize, writer: &mut ZlibWriter) {
    let mut lz_matches = Vec::new();
    for (i, plane) in input.chunks(input.len() / plane_count).enumerate() {
        let (literal_bits, is_final) =
            (matches::estimate_literal_bits(plane), i + 1 == plane_count);
        lz_matches.clear();
        matches::find_in_plane(plane, literal_bits, &mut lz_matches);
        // Stored blocks decode about 20 times faster, so Huffman coding must save at least 30%.
        let max_bytes = plane.len() / 10 * 7;
        let literal_count =
            plane.len() - lz_matches.iter().map(|m| usize::from(m.len)).sum::<usize>();
        if literal_count as f32 * literal_bits / 8.0 > max_bytes as f32 {
            writer.write_stored(plane, is_final);
        } else {
            writer.write_block(plane, &lz_matches, max_bytes, is_final);
        }
    }
}

fn compress_elements(input: &[u8], writer: &mut ZlibWriter) {
    let mut lz_matches = Vec::with_capacity(input.len() / 8);
    matches::find_in_elements(input, &mut lz_matches);
    writer.write_block(input, &lz_matches, input.len() / 8 * 7, true);
}

impl Stage for Deflate {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        decompress(input, out)
    }

    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let InputLayout { element_bytes, shuffled } = self.layout;
        let is_column = self.level == 1
            && (element_bytes.saturating_mul(MIN_ELEMENTS)..=u32::MAX as usize)
                .contains(&input.len())
            && input.len().is_multiple_of(element_bytes)
            && match element_bytes {
                1 => matches::estimate_literal_bits(input) <= MAX_CODE_BITS,
                8 => true,
                _ => shuffled && element_bytes > 0,
            };
        if !is_column {
            return compress(input, self.level, out).map(|()| true);
        }
        out.resize(ZlibWriter::max_encoded_len(input.len(), element_bytes), 0);
        let mut writer = ZlibWriter::new(out);
        if element_bytes == 8 && !shuffled {
            compress_elements(input, &mut writer);
        } else {
            compress_planes(input, element_bytes, &mut writer);
        }
        let len = writer.finish(libdeflater::adler32(input));
        out.truncate(len);
        Ok(true)
    }
}
