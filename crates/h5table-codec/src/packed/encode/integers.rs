//! The encodings that treat keys as plain integers.

use multiversion::multiversion;

use super::node_encoder::{EncodingPass, NodeEncoder, sample_keys};
use super::{dictionary, floats, outliers};
use crate::packed::BLOCK_LEN;
use crate::packed::blocks::{self, MinMax};
use crate::packed::wire::{tag, write_key};

/// Below this key count, a transform does not offset the cost of its header.
const MIN_KEYS: usize = 32;
/// The stride between the blocks that are sampled to estimate the delta width.
const BLOCK_SAMPLE_STRIDE: usize = 8;

pub fn write_integers(
    encoder: NodeEncoder,
    keys: &mut [i64],
    frames: &[MinMax],
    out: &mut Vec<u8>,
) {
    let bounds = MinMax::merge_all(frames);
    if keys.len() >= MIN_KEYS {
        if encoder.allows(EncodingPass::Linear) && write_linear(keys, frames, bounds.min, out) {
            return;
        }
        if encoder.allows(EncodingPass::Transform)
            && write_transformed(encoder, keys, frames, bounds, out)
        {
            return;
        }
        if encoder.allows(EncodingPass::Outliers)
            && outliers::write_patched_blocks(keys, frames, out)
        {
            return;
        }
    }
    out.push(tag::BLOCKS);
    blocks::write_blocks(keys, frames, out);
}

/// Factors out the GCD of the offsets from `origin`, as in timestamps with whole seconds.
fn write_linear(keys: &mut [i64], frames: &[MinMax], origin: i64, out: &mut Vec<u8>) -> bool {
    let mut step = sample_keys(keys).fold(0, |step, key| gcd(step, key.abs_diff(origin)));
    step = frames.iter().fold(step, |step, frame| gcd(step, frame.max.abs_diff(origin)));
    while step > 1 {
        let divisor = ExactDivisor::new(step);
        if let Some(key) = keys.iter().find(|key| !divisor.divides(key.wrapping_sub(origin))) {
            step = gcd(step, key.abs_diff(origin));
            continue;
        }
        let to_count = |key: i64| divisor.quotient(key.wrapping_sub(origin)) as i64;
        keys.iter_mut().for_each(|key| *key = to_count(*key));
        let frames: Vec<_> = frames
            .iter()
            .map(|frame| MinMax { min: to_count(frame.min), max: to_count(frame.max) })
            .collect();
        out.push(tag::LINEAR);
        write_key(origin, out);
        write_key(step as i64, out);
        NodeEncoder::for_child(EncodingPass::Transform).write_with_frames(keys, &frames, out);
        return true;
    }
    false
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while a > 1 {
        (a, b) = (b % a, a);
    }
    if a == 0 { b } else { 1 }
}

/// Exact division as one multiplication: by the inverse, modulo 2^64, of the divisor's odd part.
struct ExactDivisor {
    inverse: u64,
    trailing_zeros: u32,
    largest_quotient: u64,
}

impl ExactDivisor {
    fn new(divisor: u64) -> Self {
        let trailing_zeros = divisor.trailing_zeros();
        let odd = divisor >> trailing_zeros;
        // Each Newton iteration doubles the number of correct bits, starting from three.
        let refine = |x: u64, _| x.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(x)));
        Self {
            inverse: (0..5).fold(odd, refine),
            trailing_zeros,
            largest_quotient: u64::MAX / divisor,
        }
    }

    fn quotient(&self, unsigned: i64) -> u64 {
        (unsigned as u64).wrapping_mul(self.inverse).rotate_right(self.trailing_zeros)
    }

    fn divides(&self, unsigned: i64) -> bool {
        self.quotient(unsigned) <= self.largest_quotient
    }
}

/// Writes a delta, dictionary or split node if one is significantly smaller than blocks.
fn write_transformed(
    encoder: NodeEncoder,
    keys: &mut [i64],
    frames: &[MinMax],
    bounds: MinMax,
    out: &mut Vec<u8>,
) -> bool {
    let (block_bits, delta_bits) = estimate_bits(keys, frames);
    // Blocks are the fastest to search, so another encoding must be about 25% smaller.
    let mut threshold_bits = block_bits - (block_bits / 4.0).clamp(2.0, 5.0);
    let use_deltas = delta_bits < threshold_bits;
    threshold_bits = threshold_bits.min(delta_bits);

    let max_entries = (keys.len() / 4).min(threshold_bits.floor().exp2() as usize);
    let dictionary = dictionary::build_dictionary(keys, bounds, max_entries);
    if let Some(dictionary) =
        dictionary.filter(|dictionary| dictionary.bits_per_key(keys.len()) < threshold_bits)
    {
        dictionary.write(keys, out);
    } else if use_deltas {
        out.push(tag::DELTA);
        let mut anchors: Vec<_> = keys.iter().copied().step_by(BLOCK_LEN).collect();
        NodeEncoder::for_child(EncodingPass::Blocks).write(&mut anchors, out);
        keys.chunks_mut(BLOCK_LEN).for_each(to_deltas);
        NodeEncoder::for_child(EncodingPass::Outliers).write(keys, out);
    } else if let Some(numeric_type) = encoder.float_type
        && floats::estimate_split_bits(numeric_type, bounds)
            .is_some_and(|bits| f64::from(bits) + 1.0 < block_bits)
    {
        floats::write_split(numeric_type, keys, out);
    } else {
        return false;
    }
    true
}

/// Estimates the bits per key as `(blocks, deltas)`, both with outliers patched.
fn estimate_bits(keys: &[i64], frames: &[MinMax]) -> (f64, f64) {
    let (mut count, mut block_bits, mut delta_bits) = (0, 0, 0);
    for (block, &frame) in keys.chunks(BLOCK_LEN).zip(frames).step_by(BLOCK_SAMPLE_STRIDE) {
        let mut scratch = [0; BLOCK_LEN];
        let scratch = &mut scratch[..block.len()];
        scratch.copy_from_slice(block);
        to_deltas(scratch);
        count += block.len();
        block_bits += outliers::trim_frame(block, frame).1;
        delta_bits += outliers::trim_frame(scratch, MinMax::from_keys(scratch)).1;
    }
    (block_bits as f64 / count as f64, delta_bits as f64 / count as f64)
}

/// Replaces keys with deltas. The unused first delta copies the second, so the frame is unchanged.
#[multiversion(targets("x86_64+avx2"))]
fn to_deltas(block: &mut [i64]) {
    let mut previous = block[0];
    for key in block.iter_mut() {
        (*key, previous) = (key.wrapping_sub(previous), *key);
    }
    block[0] = block[1 % block.len()];
}
