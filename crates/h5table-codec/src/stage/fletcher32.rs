//! HDF5's Fletcher-32: sums of big-endian 16-bit words, appended to the chunk.

use multiversion::multiversion;

use super::{Stage, copy_uncompressed};
use crate::{Error, Result};

/// The weighted sum of this many words fits in a `u32`.
const BATCH_WORDS: usize = 256;

pub struct Fletcher32;

#[multiversion(targets("x86_64+avx2"))]
fn compute_checksum(data: &[u8]) -> u32 {
    // The sums are in ones' complement: a multiple of 65,535 is zero only if every word was.
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 0xffff + 1 };
    let (words, remainder) = data.as_chunks::<2>();
    let (mut low, mut high) = (0u64, 0u64);
    for words in words.chunks(BATCH_WORDS) {
        let (mut word_sum, mut weighted_sum, count) = (0u32, 0u32, words.len() as u32);
        for (i, &word) in words.iter().enumerate() {
            let word = u32::from(u16::from_be_bytes(word));
            word_sum += word;
            weighted_sum += word * (count - i as u32);
        }
        high = fold(high + low * u64::from(count) + u64::from(weighted_sum));
        low = fold(low + u64::from(word_sum));
    }
    if let [byte] = remainder {
        low = fold(low + (u64::from(*byte) << 8));
        high = fold(high + low);
    }
    (high << 16 | low) as u32
}

/// Verifies the trailing checksum, and returns the data before it.
pub fn verify(input: &[u8]) -> Result<&[u8]> {
    let Some((data, &stored)) = input.split_last_chunk::<4>() else {
        return Err(Error::damaged("Fletcher-32", "the chunk is shorter than its checksum"));
    };
    let [a, b, c, d] = compute_checksum(data).to_le_bytes();
    // Before version 1.6.3, HDF5 swapped the bytes of each sum.
    if stored == [a, b, c, d] || stored == [b, a, d, c] {
        Ok(data)
    } else {
        Err(Error::damaged("Fletcher-32", "the checksum does not match"))
    }
}

impl Stage for Fletcher32 {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        copy_uncompressed(verify(input)?, out)
    }

    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        out.extend_from_slice(input);
        out.extend(compute_checksum(input).to_le_bytes());
        Ok(true)
    }
}
