//! SZIP: the adaptive Rice coding of CCSDS 121.0-B, in libaec's layout. Decoding only.
//!
//! Implemented here because `libaec-sys` needs CMake, and `tensogram-szip` 0.24 misdecodes
//! second-extension blocks that have a reference sample and does not bound zero-block runs.

use super::cursor::ByteReader;
use super::{Stage, shuffle, slice_output};
use crate::{Error, Result};

const MOST_SIGNIFICANT_FIRST: u32 = 16;
const NEAREST_NEIGHBOUR: u32 = 32;
/// Blocks per segment. A run of zero blocks never crosses a segment boundary.
const SEGMENT_BLOCKS: usize = 64;
/// The run length that encodes "zero blocks to the end of the segment".
const REST_OF_SEGMENT: usize = 5;

pub struct Szip {
    options: u32,
    block_len: usize,
    pixel_bits: u32,
    scanline_len: usize,
}

fn damaged(cause: &str) -> Error {
    Error::damaged("SZIP", cause)
}

impl Szip {
    pub fn new(params: &[u32]) -> Result<Self> {
        match *params {
            [
                options,
                block_len @ 2..=64,
                pixel_bits @ (1..=32 | 64),
                scanline_len @ 1..=0x4_0000,
            ] if block_len % 2 == 0 => Ok(Self {
                options,
                block_len: block_len as usize,
                pixel_bits,
                scanline_len: scanline_len as usize,
            }),
            _ => Err(Error::Invalid(format!("invalid SZIP parameters {params:?}"))),
        }
    }

    /// Decodes samples of `sample_bits` bits until `out` is full.
    fn decode_samples(&self, input: &[u8], sample_bits: u32, out: &mut [u8]) -> Result<()> {
        let sample_bytes = sample_bits.div_ceil(8).next_power_of_two() as usize;
        let mut reader = BitReader { input, bit_offset: 0 };
        let mut line = Vec::new();
        for out in out.chunks_mut(self.scanline_len * sample_bytes) {
            line.clear();
            // Scanlines are padded to whole blocks.
            while line.len() * sample_bytes < out.len() {
                self.decode_blocks(&mut reader, sample_bits, &mut line)?;
            }
            if self.options & NEAREST_NEIGHBOUR != 0 {
                invert_prediction(&mut line, (1 << sample_bits) - 1);
            }
            for (element, sample) in out.chunks_exact_mut(sample_bytes).zip(&line) {
                element.copy_from_slice(&sample.to_le_bytes()[..sample_bytes]);
                if self.options & MOST_SIGNIFICANT_FIRST != 0 {
                    element.reverse();
                }
            }
        }
        Ok(())
    }

    /// Appends one block, or a run of zero blocks.
    fn decode_blocks(
        &self,
        reader: &mut BitReader,
        sample_bits: u32,
        line: &mut Vec<u64>,
    ) -> Result<()> {
        let id_bits = sample_bits.next_power_of_two().ilog2().max(3);
        let (id, start) = (reader.read_bits(id_bits)?, line.len());
        let end = start + self.block_len;
        let is_second_extension = id == 0 && reader.read_bits(1)? == 1;
        if start == 0 && self.options & NEAREST_NEIGHBOUR != 0 {
            line.push(reader.read_bits(sample_bits)?);
        }
        if is_second_extension {
            while line.len() < end {
                let code = reader.read_unary()?;
                let sum = ((8 * code + 1).isqrt() - 1) / 2;
                let second = code - sum * (sum + 1) / 2;
                line.extend(line.len().is_multiple_of(2).then_some(sum - second));
                line.push(second);
            }
        } else if id == 0 {
            let decoded_blocks = start / self.block_len;
            let remaining_blocks = self.scanline_len.div_ceil(self.block_len) - decoded_blocks;
            let blocks = match reader.read_unary()? as usize + 1 {
                REST_OF_SEGMENT => SEGMENT_BLOCKS - decoded_blocks % SEGMENT_BLOCKS,
                count => count - usize::from(count > REST_OF_SEGMENT),
            };
            line.resize(start + blocks.min(remaining_blocks) * self.block_len, 0);
        } else if id == (1 << id_bits) - 1 {
            while line.len() < end {
                line.push(reader.read_bits(sample_bits)?);
            }
        } else {
            let (first, low_bits) = (line.len(), id as u32 - 1);
            while line.len() < end {
                line.push(reader.read_unary()? << low_bits);
            }
            for sample in &mut line[first..] {
                *sample |= reader.read_bits(low_bits)?;
            }
        }
        Ok(())
    }
}

/// Reconstructs samples in `0..=max` from mapped prediction residuals.
fn invert_prediction(line: &mut [u64], max: u64) {
    for i in 1..line.len() {
        let (previous, mapped) = (line[i - 1], line[i] & max);
        let bound_distance = previous.min(max - previous);
        line[i] = match mapped <= 2 * bound_distance {
            true if mapped % 2 == 0 => previous + mapped / 2,
            true => previous - mapped.div_ceil(2),
            false if previous == bound_distance => mapped,
            false => max - mapped,
        };
    }
}

/// Reads bits, most significant first.
struct BitReader<'a> {
    input: &'a [u8],
    bit_offset: usize,
}

impl BitReader<'_> {
    /// Returns at least the next 56 bits, left-aligned.
    fn peek(&self) -> Result<u64> {
        let rest = self
            .input
            .get(self.bit_offset / 8..)
            .ok_or_else(|| damaged("unexpected end of input"))?;
        let word = rest.first_chunk().copied();
        let word = word.unwrap_or_else(|| std::array::from_fn(|i| *rest.get(i).unwrap_or(&0)));
        Ok(u64::from_be_bytes(word) << (self.bit_offset % 8))
    }

    fn read_bits(&mut self, bit_count: u32) -> Result<u64> {
        let bits = self.peek()?.checked_shr(64 - bit_count).unwrap_or(0);
        self.bit_offset += bit_count as usize;
        Ok(bits)
    }

    /// Reads a unary code: the number of zero bits before the next one bit.
    fn read_unary(&mut self) -> Result<u64> {
        let start = self.bit_offset;
        while self.peek()? == 0 {
            self.bit_offset += 56;
        }
        self.bit_offset += self.peek()?.leading_zeros() as usize + 1;
        Ok((self.bit_offset - start - 1) as u64)
    }
}

impl Stage for Szip {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        let mut reader = ByteReader::new("SZIP", input);
        let out = slice_output(out, reader.read_le(4)?)?;
        if self.pixel_bits < 32 {
            self.decode_samples(reader.rest, self.pixel_bits, out)?;
        } else {
            // 32-bit and 64-bit pixels are byte-shuffled, and coded as 8-bit samples.
            let mut shuffled = vec![0; out.len()];
            self.decode_samples(reader.rest, 8, &mut shuffled)?;
            shuffle::unshuffle(self.pixel_bits as usize / 8, &shuffled, out);
        }
        Ok(out.len())
    }

    fn decoded_len(&self, input: &[u8]) -> Option<usize> {
        ByteReader::new("SZIP", input).read_le(4).ok()
    }

    fn can_encode(&self) -> bool {
        false
    }
}
