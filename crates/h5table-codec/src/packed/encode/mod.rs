//! Chooses a chunk's encodings from cheap statistics, and writes them.

mod dictionary;
mod floats;
mod integers;
mod node_encoder;
mod outliers;

use super::numeric::{self, NumericType};
use super::wire::{self, ChunkHeader, tag, write_blob, write_count};
use super::{MAX_BYTES, MAX_ELEMENTS};
use crate::{ElementType, Error, Result, trim_trailing_zeros};
use node_encoder::NodeEncoder;

/// The size of the prefix that is compressed to estimate the Zstandard ratio.
const SAMPLE_BYTES: usize = 4096;

/// Writes a whole stored chunk to the empty `out`.
pub fn encode_chunk(
    element_type: ElementType,
    fill: Option<[u8; 8]>,
    raw: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    let len = raw.len() / element_type.bytes();
    let header = ChunkHeader::new(element_type, len).ok_or_else(|| {
        Error::Invalid(format!(
            "a packed chunk can contain at most {MAX_ELEMENTS} elements and {MAX_BYTES} bytes, got {len} elements and {} bytes",
            raw.len()
        ))
    })?;
    header.write(out);
    match NumericType::from_element_type(element_type) {
        Some(numeric_type) => encode_numbers(numeric_type, fill, raw, out)?,
        None => encode_strings(element_type.bytes(), raw, out)?,
    }
    wire::append_checksum(out);
    Ok(())
}

fn encode_numbers(
    numeric_type: NumericType,
    fill: Option<[u8; 8]>,
    raw: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    let to_keys = |elements: &[u8]| {
        let mut keys = vec![0; elements.len() / numeric_type.bytes()];
        numeric::load_keys(numeric_type, elements, &mut keys);
        keys
    };
    let start = out.len();
    NodeEncoder::new(numeric_type, fill.map(|fill| to_keys(&fill)[0]))
        .write(&mut to_keys(raw), out);

    // Queries cannot be pushed down into Zstandard, so it is used only if bit packing compresses
    // poorly and Zstandard is at least 25% smaller.
    let packed_len = out.len() - start;
    if packed_len > raw.len() / 5 * 3 {
        let threshold_len = packed_len / 4 * 3;
        let (sample, mut general) = (&raw[..raw.len().min(SAMPLE_BYTES)], vec![tag::GENERAL]);
        write_blob(sample, &mut general)?;
        if general.len() * raw.len() < threshold_len * sample.len() * 9 / 8 {
            general.truncate(1);
            write_blob(raw, &mut general)?;
            if general.len() < threshold_len {
                out.truncate(start);
                out.append(&mut general);
            }
        }
    }
    Ok(())
}

fn encode_strings(element_bytes: usize, raw: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let strings: Vec<_> = raw.chunks_exact(element_bytes).map(trim_trailing_zeros).collect();
    let encoded = dictionary::build_by_hashing(&strings, strings.len() / 2);
    let entries = encoded.as_ref().map_or(&strings, |(entries, _)| entries);
    let encoder = NodeEncoder::new(NumericType::U32, None);
    write_count(entries.len(), out);
    encoder.write(&mut entries.iter().map(|string| string.len() as i64).collect::<Vec<_>>(), out);
    write_blob(&entries.concat(), out)?;
    if let Some((_, mut codes)) = encoded {
        encoder.write(&mut codes, out);
    }
    Ok(())
}
