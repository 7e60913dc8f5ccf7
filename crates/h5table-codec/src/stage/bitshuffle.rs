//! Bitshuffle: bit-transposed blocks, optionally compressed with LZ4 or Zstandard.

use super::cursor::{ByteReader, check_decoded_len};
use super::shuffle::{shuffle, unshuffle};
use super::{Stage, lz4, slice_output, zstd};
use crate::{Error, Result};

const NAME: &str = "bitshuffle";

#[derive(Clone, Copy, PartialEq)]
enum Compression {
    None,
    Lz4,
    Zstd(i32),
}

pub struct Bitshuffle {
    element_bytes: usize,
    /// The block size in elements. Zero selects the default.
    block_len: usize,
    compression: Compression,
}

impl Bitshuffle {
    /// `params` is two version numbers, the element size, the block size, the compressor and its
    /// level.
    pub fn new(params: &[u32], default_element_bytes: usize) -> Result<Self> {
        let param = |i| params.get(i).copied().unwrap_or(0);
        let element_bytes =
            params.get(2).map_or(default_element_bytes, |&element_bytes| element_bytes as usize);
        let compression = match param(4) {
            0 => Some(Compression::None),
            2 => Some(Compression::Lz4),
            3 => Some(Compression::Zstd(param(5) as i32)),
            _ => None,
        };
        match compression.filter(|_| element_bytes > 0 && param(3) % 8 == 0) {
            Some(compression) => {
                Ok(Self { element_bytes, block_len: param(3) as usize, compression })
            }
            None => Err(Error::Invalid(format!("invalid {NAME} parameters {params:?}"))),
        }
    }

    fn block_bytes(&self, block_len: usize) -> usize {
        self.element_bytes
            * if block_len == 0 { (8192 / self.element_bytes / 8 * 8).max(128) } else { block_len }
    }

    /// The length of the prefix that consists of complete groups of eight elements. The remainder
    /// is copied unchanged.
    fn transposed_len(&self, len: usize) -> usize {
        len - len % (8 * self.element_bytes)
    }
}

/// Transposes each group of eight bytes as an 8x8 bit matrix.
fn transpose_bit_matrices(bytes: &mut [u8]) {
    for matrix in bytes.as_chunks_mut().0 {
        let mut bits = u64::from_le_bytes(*matrix);
        for (shift, mask) in
            [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0xf0f0_f0f0)]
        {
            let swapped = (bits ^ bits >> shift) & mask;
            bits ^= swapped ^ swapped << shift;
        }
        *matrix = bits.to_le_bytes();
    }
}

/// Transposes the bits of complete groups of eight elements, and copies the remainder.
pub fn shuffle_bits(element_bytes: usize, input: &[u8], out: &mut [u8]) {
    let count = input.len() / element_bytes / 8 * 8;
    let mut planes = vec![0; count * element_bytes];
    shuffle(element_bytes, &input[..count * element_bytes], &mut planes);
    transpose_bit_matrices(&mut planes);
    for (plane, out) in planes.chunks(count.max(1)).zip(out.chunks_mut(count.max(1))) {
        shuffle(8, plane, out);
    }
    out[count * element_bytes..].copy_from_slice(&input[count * element_bytes..]);
}

/// The inverse of [`shuffle_bits`].
pub fn unshuffle_bits(element_bytes: usize, input: &[u8], out: &mut [u8]) {
    let count = input.len() / element_bytes / 8 * 8;
    let mut planes = vec![0; count * element_bytes];
    for (plane, rows) in planes.chunks_mut(count.max(1)).zip(input.chunks(count.max(1))) {
        unshuffle(8, rows, plane);
    }
    transpose_bit_matrices(&mut planes);
    unshuffle(element_bytes, &planes, &mut out[..count * element_bytes]);
    out[count * element_bytes..].copy_from_slice(&input[count * element_bytes..]);
}

impl Stage for Bitshuffle {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        let mut reader = ByteReader::new(NAME, input);
        let (len, block_len) = match self.compression {
            Compression::None => (input.len(), self.block_len),
            _ => (reader.read_be(8)?, reader.read_be(4)? / self.element_bytes),
        };
        let (blocks, rest) = slice_output(out, len)?.split_at_mut(self.transposed_len(len));
        let mut transposed = Vec::new();
        for block in blocks.chunks_mut(self.block_bytes(block_len)) {
            if self.compression == Compression::None {
                unshuffle_bits(self.element_bytes, reader.read_bytes(block.len())?, block);
                continue;
            }
            let stored_len = reader.read_be(4)?;
            let is_lz4 = self.compression == Compression::Lz4;
            let decompress = if is_lz4 { lz4::decompress } else { zstd::decompress };
            transposed.resize(block.len(), 0);
            check_decoded_len(
                NAME,
                decompress(reader.read_bytes(stored_len)?, &mut transposed),
                block.len(),
            )?;
            unshuffle_bits(self.element_bytes, &transposed, block);
        }
        rest.copy_from_slice(reader.read_bytes(rest.len())?);
        Ok(len)
    }

    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let block_bytes = self.block_bytes(self.block_len);
        let Ok(header_block_bytes) = u32::try_from(block_bytes) else { return Ok(false) };
        if self.compression != Compression::None {
            out.extend((input.len() as u64).to_be_bytes());
            out.extend(header_block_bytes.to_be_bytes());
        }
        let (blocks, rest) = input.split_at(self.transposed_len(input.len()));
        let (mut transposed, mut compressed) = (Vec::new(), Vec::new());
        for block in blocks.chunks(block_bytes) {
            transposed.resize(block.len(), 0);
            shuffle_bits(self.element_bytes, block, &mut transposed);
            match self.compression {
                Compression::None => {
                    out.extend_from_slice(&transposed);
                    continue;
                }
                Compression::Lz4 => lz4::compress(&transposed, &mut compressed)?,
                Compression::Zstd(level) => zstd::compress(&transposed, level, &mut compressed)?,
            }
            out.extend((compressed.len() as u32).to_be_bytes());
            out.extend_from_slice(&compressed);
        }
        out.extend_from_slice(rest);
        Ok(true)
    }

    fn decoded_len(&self, input: &[u8]) -> Option<usize> {
        match self.compression {
            Compression::None => Some(input.len()),
            _ => ByteReader::new(NAME, input).read_be(8).ok(),
        }
    }
}
