//! Decodes a node to little-endian elements.
//!
//! Most chunks are blocks below a linear or decimal node. Those nodes are fused into one
//! [`KeyTransform`], so that codes are converted to elements in a single pass.

use multiversion::multiversion;

use super::blocks::Blocks;
use super::decimal::{self, Decimal};
use super::node::{BATCH_LEN, Node};
use super::numeric::{self, NumericType};
use super::{BLOCK_LEN, mask};

/// Maps a node's keys to elements: `origin + step * key`, optionally followed by decimal scaling.
#[derive(Clone, Copy)]
struct KeyTransform {
    numeric_type: NumericType,
    origin: i64,
    step: i64,
    decimal: Option<Decimal>,
}

impl KeyTransform {
    fn is_linear(self) -> bool {
        (self.origin, self.step) != (0, 1)
    }

    fn apply(self, key: i64) -> i64 {
        self.origin.wrapping_add(key.wrapping_mul(self.step))
    }

    /// Whether [`decode_codes`] supports this transform.
    fn supports_narrow_codes(self) -> bool {
        u32::try_from(self.step).is_ok() && self.decimal.is_some() == self.numeric_type.is_float()
    }

    fn decode_keys(self, keys: &mut [i64], elements: &mut [u8]) {
        if self.is_linear() {
            super::node::apply_linear(self.origin, self.step as u64, keys);
        }
        if let Some(decimal) = self.decimal {
            decimal::to_keys(decimal, keys);
        }
        numeric::store_keys(self.numeric_type, keys, elements);
    }
}

/// Fills `elements` with the node's elements from index `start`.
pub fn decode_node(node: &Node, numeric_type: NumericType, start: usize, elements: &mut [u8]) {
    decode_transformed(
        node,
        KeyTransform { numeric_type, origin: 0, step: 1, decimal: None },
        start,
        elements,
    );
}

fn decode_transformed(node: &Node, transform: KeyTransform, start: usize, elements: &mut [u8]) {
    let element_bytes = transform.numeric_type.bytes();
    let is_identity = !transform.is_linear() && transform.decimal.is_none();
    match node {
        Node::General { elements: stored, .. } if is_identity => {
            elements.copy_from_slice(&stored[start * element_bytes..][..elements.len()]);
        }
        Node::Decimal { decimal, integers } if is_identity => {
            decode_transformed(
                integers,
                KeyTransform { decimal: Some(*decimal), ..transform },
                start,
                elements,
            );
        }
        Node::Linear { origin, step, counts } if !transform.is_linear() => {
            let transform = KeyTransform { origin: *origin, step: *step as i64, ..transform };
            decode_transformed(counts, transform, start, elements);
        }
        Node::Patched { positions, base, patches } => {
            decode_transformed(base, transform, start, elements);
            let (first, len) = (positions.rank(start), elements.len() / element_bytes);
            let mut patched = vec![0; (positions.rank(start + len) - first) * element_bytes];
            decode_transformed(patches, transform, first, &mut patched);
            let words =
                (0..len).step_by(64).map(|offset| (offset, positions.get_word_at(start + offset)));
            match element_bytes {
                1 => scatter_patches::<1>(&patched, words, elements),
                2 => scatter_patches::<2>(&patched, words, elements),
                4 => scatter_patches::<4>(&patched, words, elements),
                _ => scatter_patches::<8>(&patched, words, elements),
            }
        }
        Node::Blocks(blocks) if blocks.is_narrow() && transform.supports_narrow_codes() => {
            decode_blocks(blocks, transform, start, elements);
        }
        _ => {
            let mut keys = [0; BATCH_LEN];
            for (start, elements) in split_aligned(start, BATCH_LEN, element_bytes, elements) {
                let keys = &mut keys[..elements.len() / element_bytes];
                node.read(start, keys);
                transform.decode_keys(keys, elements);
            }
        }
    }
}

/// Splits `elements`, which begins at index `start`, at each multiple of `step`. Yields each slice
/// with its start index.
fn split_aligned(
    start: usize,
    step: usize,
    element_bytes: usize,
    elements: &mut [u8],
) -> impl Iterator<Item = (usize, &mut [u8])> {
    let aligned = start.next_multiple_of(step);
    let (first, rest) =
        elements.split_at_mut(elements.len().min((aligned - start) * element_bytes));
    let first = (!first.is_empty()).then_some((start, first));
    first.into_iter().chain((aligned..).step_by(step).zip(rest.chunks_mut(step * element_bytes)))
}

/// Copies `patches` to the positions of the set bits. `words` yields `(start index, mask word)`.
fn scatter_patches<const N: usize>(
    patches: &[u8],
    words: impl Iterator<Item = (usize, u64)>,
    elements: &mut [u8],
) {
    let (mut patches, elements) =
        (patches.as_chunks::<N>().0.iter(), elements.as_chunks_mut::<N>().0);
    for (offset, word) in words {
        mask::iter_word_ones(word)
            .zip(&mut patches)
            .for_each(|(bit, patch)| elements[offset + bit] = *patch);
    }
}

fn decode_blocks(blocks: &Blocks, transform: KeyTransform, start: usize, elements: &mut [u8]) {
    let mut codes = [0; BLOCK_LEN];
    for (start, elements) in
        split_aligned(start, BLOCK_LEN, transform.numeric_type.bytes(), elements)
    {
        let base = blocks.read_codes(start / BLOCK_LEN, &mut codes);
        decode_codes(transform, base, &codes[start % BLOCK_LEN..], elements);
    }
}

/// Writes the elements for the keys `base + code`. Codes have at most 31 bits.
#[multiversion(targets("x86_64+avx2"))]
fn decode_codes(transform: KeyTransform, base: i64, codes: &[u32], elements: &mut [u8]) {
    #[inline(always)]
    fn map_codes<const N: usize>(
        codes: &[u32],
        elements: &mut [u8],
        convert: impl Fn(u32) -> [u8; N],
    ) {
        for (out, &code) in elements.as_chunks_mut().0.iter_mut().zip(codes) {
            *out = convert(code);
        }
    }
    let bias = transform.numeric_type.bias() as i64;
    let (first, step) = (transform.apply(base).wrapping_add(bias), transform.step as u32);
    let to_u32 = |code: u32| code.wrapping_mul(step).wrapping_add(first as u32);
    // Decimals stay below 2^51, so only the division rounds.
    let scale = transform.decimal.map_or(1.0, |decimal| decimal.scale);
    let to_float = |code: u32| (f64::from(code as i32) * f64::from(step) + first as f64) / scale;
    match (transform.decimal.is_some(), transform.numeric_type.bytes()) {
        (true, 4) => map_codes(codes, elements, |code| (to_float(code) as f32).to_le_bytes()),
        (true, _) => map_codes(codes, elements, |code| to_float(code).to_le_bytes()),
        (false, 1) => map_codes(codes, elements, |code| [to_u32(code) as u8]),
        (false, 2) => map_codes(codes, elements, |code| (to_u32(code) as u16).to_le_bytes()),
        (false, 4) => map_codes(codes, elements, |code| to_u32(code).to_le_bytes()),
        (false, _) => map_codes(codes, elements, |code| {
            (u64::from(code) * u64::from(step)).wrapping_add(first as u64).to_le_bytes()
        }),
    }
}
