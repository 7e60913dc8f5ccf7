//! LZO1X, which old PyTables files use. Decoding only.
//!
//! Implemented here because the `lzo` and `lzokay` crates take at least 1.5 times as long on
//! numeric columns, and `rust-lzo` and `lzo1x` are under the GPL.

use super::Stage;
use super::cursor::{ByteReader, LzWriter};
use crate::Result;

/// The base distance of long-range matches. A match at exactly this distance ends the stream.
const FAR_DISTANCE: usize = 0x4000;

pub struct Lzo;

/// Decodes the length in `instruction & field_mask`. If that is zero, extension bytes follow.
fn read_length(reader: &mut ByteReader, instruction: usize, field_mask: usize) -> Result<usize> {
    if instruction & field_mask != 0 {
        return Ok(instruction & field_mask);
    }
    let mut total = field_mask;
    loop {
        match reader.read_byte()? {
            0 => total += 255,
            last => return Ok(total + last),
        }
    }
}

impl Stage for Lzo {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        let (mut reader, mut writer) = (ByteReader::new("LZO", input), LzWriter::new(out));
        // The meaning of an instruction below 16 depends on the number of preceding literals.
        let mut literal_count = 0;
        if input.first().is_some_and(|&first| first > 17) {
            literal_count = reader.read_byte()? - 17;
            writer.copy_literals(&mut reader, literal_count)?;
        }
        loop {
            let instruction = reader.read_byte()?;
            let (distance, match_len, low_bits) = match instruction {
                0..16 if literal_count == 0 => {
                    literal_count = read_length(&mut reader, instruction, 15)? + 3;
                    writer.copy_literals(&mut reader, literal_count)?;
                    continue;
                }
                0..16 => {
                    let distance = (reader.read_byte()? << 2) + (instruction >> 2) + 1;
                    if literal_count < 4 {
                        (distance, 2, instruction)
                    } else {
                        (distance + 2048, 3, instruction)
                    }
                }
                16..32 => {
                    let match_len = read_length(&mut reader, instruction, 7)? + 2;
                    let word = reader.read_le(2)?;
                    match FAR_DISTANCE + ((instruction & 8) << 11) + (word >> 2) {
                        FAR_DISTANCE => return Ok(writer.len),
                        distance => (distance, match_len, word),
                    }
                }
                32..64 => {
                    let match_len = read_length(&mut reader, instruction, 31)? + 2;
                    let word = reader.read_le(2)?;
                    ((word >> 2) + 1, match_len, word)
                }
                _ => {
                    let distance = (reader.read_byte()? << 3) + (instruction >> 2 & 7) + 1;
                    (distance, (instruction >> 5) + 1, instruction)
                }
            };
            writer.copy_match(&reader, distance, match_len)?;
            literal_count = low_bits & 3;
            writer.copy_literals(&mut reader, literal_count)?;
        }
    }

    fn can_encode(&self) -> bool {
        false
    }
}
