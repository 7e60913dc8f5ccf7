//! A Blosc chunk: a header, the offsets of its blocks, and the filtered, compressed blocks.
//!
//! Blosc2 doubles the header, to contain up to six filters and chunks of one repeated value.

use super::compressor::Compressor;
use super::{BITSHUFFLE, Blosc, DELTA, NAME, SHUFFLE, TRUNCATE_PRECISION, make_unsupported_error};
use crate::Result;
use crate::stage::bitshuffle::{shuffle_bits, unshuffle_bits};
use crate::stage::cursor::{ByteReader, check_decoded_len};
use crate::stage::shuffle::{shuffle, unshuffle};
use crate::stage::slice_output;

/// Sizes are stored as `i32`, and include the header.
pub const MAX_BYTES: usize = i32::MAX as usize - 32;
/// The target block size for encoding.
const BLOCK_BYTES: usize = 256 << 10;

const FLAG_SHUFFLE: usize = 0x01;
const FLAG_COPIED: usize = 0x02;
const FLAG_BITSHUFFLE: usize = 0x04;
const FLAG_UNSPLIT: usize = 0x10;
/// Both shuffle flags together indicate Blosc2's extended header.
const FLAGS_EXTENDED: usize = FLAG_SHUFFLE | FLAG_BITSHUFFLE;

/// Special-value codes, for chunks that consist of one repeated value.
const SPECIAL_NAN: u8 = 2;
const SPECIAL_VALUE: u8 = 3;

pub fn read_decoded_len(input: &[u8]) -> Result<usize> {
    ByteReader::new(NAME, input).at_offset(4)?.read_le(4)
}

/// Fills a special-value chunk: all zeros, all NaN, or uninitialized (read as zeros).
pub fn fill_special(special_code: u8, element_bytes: usize, out: &mut [u8]) {
    match (special_code, element_bytes) {
        (SPECIAL_NAN, 4) => out.as_chunks_mut().0.fill(f32::NAN.to_le_bytes()),
        (SPECIAL_NAN, 8) => out.as_chunks_mut().0.fill(f64::NAN.to_le_bytes()),
        _ => out.fill(0),
    }
}

/// Blosc 1 bitshuffles a block only if its element count is a multiple of eight.
fn skips_bitshuffle(is_blosc2: bool, element_bytes: usize, block: &[u8]) -> bool {
    !is_blosc2 && !(block.len() / element_bytes).is_multiple_of(8)
}

pub fn decode(input: &[u8], out: &mut [u8]) -> Result<usize> {
    let base_reader = ByteReader::new(NAME, input);
    let mut reader = base_reader;
    let (is_blosc2, _, flags) = (reader.read_byte()? > 2, reader.read_byte()?, reader.read_byte()?);
    let element_bytes = reader.read_byte()?.max(1);
    let out = slice_output(out, reader.read_le(4)?)?;
    let (block_bytes, stored_bytes) = (reader.read_le(4)?.max(1), reader.read_le(4)?);

    // Each filter with its argument, in encoding order.
    let mut filters = Vec::new();
    if flags & FLAGS_EXTENDED == FLAGS_EXTENDED {
        let extension = reader.read_bytes(16)?;
        filters.extend((0..6).map(|i| (extension[i], extension[8 + i])));
        if extension[14] & 1 != 0 || extension[15] & 1 != 0 {
            return Err(make_unsupported_error("a dictionary or variable-length blocks"));
        }
        match extension[15] >> 4 & 7 {
            0 => {}
            SPECIAL_VALUE => {
                let value = reader.read_bytes(stored_bytes.saturating_sub(32).max(1))?;
                out.iter_mut().zip(value.iter().cycle()).for_each(|(byte, value)| *byte = *value);
                return Ok(out.len());
            }
            special_code => {
                fill_special(special_code, element_bytes, out);
                return Ok(out.len());
            }
        }
    } else if flags & FLAGS_EXTENDED != 0 {
        filters.push((if flags & FLAG_SHUFFLE != 0 { SHUFFLE } else { BITSHUFFLE }, 0));
    }
    if flags & FLAG_COPIED != 0 {
        out.copy_from_slice(reader.read_bytes(out.len())?);
        return Ok(out.len());
    }
    filters.retain(|&(filter, _)| filter != 0 && filter != TRUNCATE_PRECISION);

    let compressor = Compressor::from_format_code(flags >> 5)?;
    // Blosc 1 has additional split conditions, which predate `FLAG_UNSPLIT`.
    let is_split = flags & FLAG_UNSPLIT == 0
        && (is_blosc2 || element_bytes <= 16 && block_bytes / element_bytes >= 128);
    let mut filtered = Vec::new();
    for start in (0..out.len()).step_by(block_bytes) {
        let (previous_blocks, block) = out.split_at_mut(start);
        let len = block_bytes.min(block.len());
        let block = &mut block[..len];
        let stream_count = if is_split && len == block_bytes { element_bytes } else { 1 };
        decompress_block(
            base_reader.at_offset(reader.read_le(4)?)?,
            compressor,
            stream_count,
            block,
        )?;
        for &(filter, argument) in filters.iter().rev() {
            block[..].clone_into(&mut filtered);
            match filter {
                SHUFFLE if argument > 0 => unshuffle(argument.into(), &filtered, block),
                SHUFFLE => unshuffle(element_bytes, &filtered, block),
                BITSHUFFLE if skips_bitshuffle(is_blosc2, element_bytes, block) => {}
                BITSHUFFLE => unshuffle_bits(element_bytes, &filtered, block),
                DELTA => invert_delta(element_bytes, previous_blocks, block),
                other => return Err(make_unsupported_error(format_args!("filter {other}"))),
            }
        }
    }
    Ok(out.len())
}

fn decompress_block(
    mut reader: ByteReader,
    compressor: Compressor,
    stream_count: usize,
    block: &mut [u8],
) -> Result<()> {
    if !block.len().is_multiple_of(stream_count) {
        return Err(reader.damaged("the block size is not a multiple of the element size"));
    }
    for stream in block.chunks_mut(block.len() / stream_count) {
        match reader.read_le(4)? as i32 {
            0 => stream.fill(0),
            run @ ..0 => {
                reader.read_byte()?;
                stream.fill(run.unsigned_abs() as u8);
            }
            len if len as usize == stream.len() => {
                stream.copy_from_slice(reader.read_bytes(stream.len())?)
            }
            len => {
                let result = compressor.decompress(reader.read_bytes(len as usize)?, stream);
                check_decoded_len(NAME, result, stream.len())?;
            }
        }
    }
    Ok(())
}

/// Inverts the delta filter, which XORs the first block with its own preceding elements and every
/// other block with the first.
fn invert_delta(element_bytes: usize, previous_blocks: &[u8], block: &mut [u8]) {
    let word_bytes = match element_bytes {
        2 | 4 => element_bytes,
        _ if element_bytes.is_multiple_of(8) => 8,
        _ => 1,
    };
    for i in 0..block.len() / word_bytes * word_bytes {
        block[i] ^= previous_blocks
            .get(i)
            .or(i.checked_sub(word_bytes).map(|i| &block[i]))
            .copied()
            .unwrap_or(0);
    }
}

/// Selects the filter for encoding. Delta and precision truncation are omitted, which is valid
/// because a chunk records its filters.
pub fn select_filter(settings: &Blosc) -> u8 {
    [SHUFFLE, BITSHUFFLE].into_iter().find(|&filter| settings.filter == filter.into()).unwrap_or(0)
}

/// Appends a chunk.
pub fn encode(
    settings: &Blosc,
    compressor: Compressor,
    input: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    let (element_bytes, filter, start) =
        (settings.element_bytes, select_filter(settings), out.len());
    let block_bytes =
        (BLOCK_BYTES / (8 * element_bytes) * 8 * element_bytes).min(input.len()).max(1);
    let shuffle_flags = match filter {
        _ if settings.is_blosc2 => FLAGS_EXTENDED,
        SHUFFLE => FLAG_SHUFFLE,
        BITSHUFFLE => FLAG_BITSHUFFLE,
        _ => 0,
    };
    let flags = (compressor as usize) << 5 | FLAG_UNSPLIT | shuffle_flags;
    out.extend([if settings.is_blosc2 { 5 } else { 2 }, 1, flags as u8, element_bytes as u8]);
    out.extend([input.len(), block_bytes, 0].into_iter().flat_map(|n| (n as u32).to_le_bytes()));
    if settings.is_blosc2 {
        out.extend([
            0,
            0,
            0,
            0,
            0,
            filter,
            compressor.to_filter_param(),
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
        ]);
    }
    let body_start = out.len();
    let patch_offset = |out: &mut Vec<u8>, field_offset: usize| {
        let len = (out.len() - start) as u32;
        out[field_offset..field_offset + 4].copy_from_slice(&len.to_le_bytes());
    };

    if settings.level > 0 {
        out.resize(body_start + 4 * input.len().div_ceil(block_bytes), 0);
        let (mut filtered, mut compressed) = (Vec::new(), Vec::new());
        for (i, block) in input.chunks(block_bytes).enumerate() {
            block.clone_into(&mut filtered);
            if filter == SHUFFLE {
                shuffle(element_bytes, block, &mut filtered);
            } else if filter == BITSHUFFLE
                && !skips_bitshuffle(settings.is_blosc2, element_bytes, block)
            {
                shuffle_bits(element_bytes, block, &mut filtered);
            }
            compressor.compress(&filtered, settings.level, &mut compressed)?;
            let stored = if compressed.len() < block.len() { &compressed } else { &filtered };
            patch_offset(out, body_start + 4 * i);
            out.extend((stored.len() as u32).to_le_bytes());
            out.extend_from_slice(stored);
        }
    }
    if settings.level == 0 || out.len() - body_start >= input.len() {
        out.truncate(body_start);
        out.extend_from_slice(input);
        out[start + 2] |= FLAG_COPIED as u8;
    }
    patch_offset(out, start + 12);
    Ok(())
}
