//! Stores outliers as patches, so that they do not increase the bit width of their blocks.

use multiversion::multiversion;

use super::node_encoder::{EncodingPass, NodeEncoder};
use crate::packed::blocks::{self, MinMax};
use crate::packed::wire::tag;
use crate::packed::{BLOCK_LEN, bits, mask, positions};

/// The overhead of a patch in bits, excluding its key: its position and a penalty for decoding
/// time.
const PATCH_BITS: usize = 32;

/// Returns the frame that minimises the size of `block` with the keys outside it patched, and that
/// size in bits.
#[multiversion(targets("x86_64+avx2"))]
pub fn trim_frame(block: &[i64], frame: MinMax) -> (MinMax, usize) {
    let estimate_size = |width: u32, patches: usize| {
        block.len() * width as usize + patches * (PATCH_BITS + frame.width() as usize)
    };
    let mut probes = [1, 3, 5].map(|sixths| block[block.len() * sixths / 6]);
    probes.sort_unstable();
    let frame_with_radius = |radius: i64| MinMax {
        min: probes[1].saturating_sub(radius),
        max: probes[1].saturating_add(radius),
    };

    let (mut best, mut min_size) = (None, estimate_size(frame.width(), 0));
    // Each iteration measures the keys within `radius` of the median probe, and then shrinks
    // `radius`.
    let mut radius = (frame.range() / 8) as i64;
    while radius > 0 {
        let window = frame_with_radius(radius);
        let (mut outlier_count, mut offset_bits) = (0, 0);
        for &key in block {
            let is_outlier = (key < window.min) | (key > window.max);
            let offset = key.wrapping_sub(probes[1]);
            outlier_count += usize::from(is_outlier);
            offset_bits |= if is_outlier { 0 } else { offset ^ offset >> 63 };
        }
        if estimate_size(0, outlier_count) >= min_size {
            break;
        }
        let estimate = estimate_size(bits::bit_width(offset_bits as u64) + 1, outlier_count);
        if estimate > min_size + 2 * block.len() {
            break;
        }
        if estimate < min_size {
            (best, min_size) = (Some(window), estimate);
        }
        radius = offset_bits.min(radius) / 4;
    }
    let Some(window) = best else { return (frame, min_size) };
    let (mut trimmed, mut outlier_count) = (frame_with_radius(0), 0);
    for &key in block {
        let is_outlier = (key < window.min) | (key > window.max);
        let key = if is_outlier { probes[1] } else { key };
        trimmed = MinMax { min: trimmed.min.min(key), max: trimmed.max.max(key) };
        outlier_count += usize::from(is_outlier);
    }
    (trimmed, estimate_size(trimmed.width(), outlier_count))
}

/// Writes blocks with patches, unless that saves less than half a bit for each key.
pub fn write_patched_blocks(keys: &mut [i64], frames: &[MinMax], out: &mut Vec<u8>) -> bool {
    let mut saved_bits = 0;
    let trim_block = |(block, &frame): (&[i64], &MinMax)| {
        let (trimmed, size) = trim_frame(block, frame);
        saved_bits += (block.len() * frame.width() as usize).saturating_sub(size);
        trimmed
    };
    let trimmed: Vec<_> = keys.chunks(BLOCK_LEN).zip(frames).map(trim_block).collect();
    if saved_bits * 2 < keys.len() {
        return false;
    }
    let (mut patch_mask, mut patches) = (vec![0; mask::word_count(keys.len())], Vec::new());
    for (i, (keys, patch_mask)) in keys.chunks_mut(64).zip(&mut patch_mask).enumerate() {
        let (trimmed, frame) = (trimmed[i * 64 / BLOCK_LEN], frames[i * 64 / BLOCK_LEN]);
        if trimmed.range() < frame.range() {
            *patch_mask = mark_outliers(keys, trimmed);
            let patched = mask::iter_word_ones(*patch_mask);
            patches.extend(patched.map(|bit| std::mem::replace(&mut keys[bit], trimmed.min)));
        }
    }
    out.push(tag::PATCHED);
    positions::write_positions(&patch_mask, keys.len(), out);
    out.push(tag::BLOCKS);
    blocks::write_blocks(keys, &trimmed, out);
    NodeEncoder::for_child(EncodingPass::Blocks).write(&mut patches, out);
    true
}

#[multiversion(targets("x86_64+avx2"))]
fn mark_outliers(keys: &[i64], frame: MinMax) -> u64 {
    mask::build_word(keys, |&key| (key < frame.min) | (key > frame.max))
}
