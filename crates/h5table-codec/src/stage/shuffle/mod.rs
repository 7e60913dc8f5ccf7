//! The byte shuffle: first bytes of all elements, then second bytes, and so on.
//!
//! Bytes after the last complete element are copied unchanged.

#[cfg(target_arch = "x86_64")]
mod avx2;

use super::{Stage, slice_output};
use crate::Result;

/// Elements per iteration of the scalar loops, small enough to stay in cache.
const TILE_LEN: usize = 256;

/// The shuffle filter, with the element size in bytes.
pub struct Shuffle(pub usize);

impl Stage for Shuffle {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        unshuffle(self.0, input, slice_output(out, input.len())?);
        Ok(input.len())
    }

    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        out.resize(input.len(), 0);
        shuffle(self.0, input, out);
        Ok(true)
    }
}

/// Shuffles into `out`, which is as long as `input`.
pub fn shuffle(element_bytes: usize, input: &[u8], out: &mut [u8]) {
    let count = copy_remainder(element_bytes, input, out);
    let vectorized_count = cfg_select! {
        target_arch = "x86_64" => avx2::shuffle(element_bytes, count, input, out),
        _ => 0,
    };
    for start in (vectorized_count..count).step_by(TILE_LEN) {
        let elements = input[start * element_bytes..count.min(start + TILE_LEN) * element_bytes]
            .chunks_exact(element_bytes);
        for plane in 0..element_bytes {
            let bytes = out[plane * count + start..].iter_mut();
            bytes.zip(elements.clone()).for_each(|(byte, element)| *byte = element[plane]);
        }
    }
}

/// The inverse of [`shuffle`].
pub fn unshuffle(element_bytes: usize, input: &[u8], out: &mut [u8]) {
    let count = copy_remainder(element_bytes, input, out);
    let vectorized_count = cfg_select! {
        target_arch = "x86_64" => avx2::unshuffle(element_bytes, count, input, out),
        _ => 0,
    };
    for start in (vectorized_count..count).step_by(TILE_LEN) {
        for plane in 0..element_bytes {
            let elements = out[start * element_bytes..count.min(start + TILE_LEN) * element_bytes]
                .chunks_exact_mut(element_bytes);
            elements
                .zip(&input[plane * count + start..])
                .for_each(|(element, byte)| element[plane] = *byte);
        }
    }
}

/// Copies the trailing bytes that are not shuffled, and returns the number of elements to shuffle.
fn copy_remainder(element_bytes: usize, input: &[u8], out: &mut [u8]) -> usize {
    let count = if element_bytes < 2 { 0 } else { input.len() / element_bytes };
    out[count * element_bytes..].copy_from_slice(&input[count * element_bytes..]);
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shuffle_transposes_bytes_and_round_trips() {
        for (element_bytes, count) in [(2, 100), (3, 300), (4, 64), (8, 333), (16, 70), (8, 5)] {
            let input: Vec<u8> =
                (0..element_bytes * count + 1).map(|i| (i * 7 + i / 251) as u8).collect();
            let (mut planes, mut restored) = (vec![0; input.len()], vec![0; input.len()]);
            shuffle(element_bytes, &input, &mut planes);
            assert!(
                (0..element_bytes * count)
                    .all(|i| planes[i % element_bytes * count + i / element_bytes] == input[i])
            );
            unshuffle(element_bytes, &planes, &mut restored);
            assert_eq!(restored, input, "{count} elements of {element_bytes} bytes");
        }
    }
}
