//! Selects the encoding of each node, and writes the encodings that apply to all numeric types.

use multiversion::multiversion;

use super::{floats, integers};
use crate::packed::blocks::{MinMax, compute_frames};
use crate::packed::numeric::NumericType;
use crate::packed::wire::{tag, write_key};
use crate::packed::{mask, positions};

/// The minimum average run length. Run-length encoding is slower to search than packed codes.
const MIN_MEAN_RUN_LEN: usize = 24;
/// Up to this bit width, the fill value or a common value is cheapest as an ordinary code.
const MAX_NARROW_WIDTH: u32 = 4;
/// A value in at most one of this many elements is stored as a patch.
const MIN_PATCH_INTERVAL: usize = 12;
/// The number of keys sampled for statistics.
const SAMPLE_LEN: usize = 32;

/// The encodings in the order they are tried. Children use only later ones, which bounds the depth.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum EncodingPass {
    Fill,
    Runs,
    Common,
    Decimal,
    Linear,
    /// Delta, dictionary and split, which compete on size.
    Transform,
    Outliers,
    Blocks,
}

/// Encodes a sequence of keys as a node, trying the encodings from `first_pass` onward.
#[derive(Clone, Copy)]
pub struct NodeEncoder {
    first_pass: EncodingPass,
    /// The float type, if the keys represent floats.
    pub float_type: Option<NumericType>,
    fill: Option<i64>,
}

impl NodeEncoder {
    pub fn new(numeric_type: NumericType, fill: Option<i64>) -> Self {
        Self {
            first_pass: EncodingPass::Fill,
            float_type: numeric_type.mantissa_bits().map(|_| numeric_type),
            fill,
        }
    }

    /// Creates an encoder for the child integers of another encoding.
    pub fn for_child(first_pass: EncodingPass) -> Self {
        Self { first_pass, float_type: None, fill: None }
    }

    pub fn starting_at(self, first_pass: EncodingPass) -> Self {
        Self { first_pass, ..self }
    }

    pub fn allows(self, pass: EncodingPass) -> bool {
        self.first_pass <= pass
    }

    /// Writes a node for the keys, which it uses as scratch space.
    pub fn write(self, keys: &mut [i64], out: &mut Vec<u8>) {
        self.write_with_frames(keys, &compute_frames(keys), out);
    }

    pub fn write_with_frames(self, keys: &mut [i64], frames: &[MinMax], out: &mut Vec<u8>) {
        let bounds = MinMax::merge_all(frames);
        if bounds.min >= bounds.max {
            out.push(tag::CONSTANT);
            return write_key(bounds.min, out);
        }
        let is_wide = bounds.width() > MAX_NARROW_WIDTH;
        if self.allows(EncodingPass::Fill) && is_wide {
            // An integer fill value strictly inside the key range does not increase the bit width.
            let widens_frame = |&fill: &i64| match self.float_type {
                Some(_) => (bounds.min..=bounds.max).contains(&fill),
                None => fill == bounds.min || fill == bounds.max,
            };
            if let Some(fill) = self.fill.filter(widens_frame).filter(|fill| keys.contains(fill)) {
                return self.starting_at(EncodingPass::Runs).write_sparse(fill, keys, out);
            }
        }
        if self.allows(EncodingPass::Runs) && has_long_runs(keys) {
            let mut starts = mark_changes(keys);
            starts[0] |= 1;
            out.push(tag::RUNS);
            positions::write_positions(&starts, keys.len(), out);
            return self
                .starting_at(EncodingPass::Common)
                .write(retain_selected(&starts, keys), out);
        }
        let float_type = self.float_type.filter(|_| self.allows(EncodingPass::Decimal));
        let decimal = float_type.and_then(|numeric_type| {
            Some((numeric_type, floats::choose_exponent(numeric_type, keys)?))
        });
        // Among non-decimal floats, the key of zero or NaN is an outlier, so the threshold is
        // lower.
        let min_eighths = if float_type.is_some() && decimal.is_none() { 1 } else { 6 };
        if self.allows(EncodingPass::Common)
            && is_wide
            && let Some(common) = find_common_key(keys, min_eighths)
        {
            return self.starting_at(EncodingPass::Decimal).write_sparse(common, keys, out);
        }
        match decimal {
            Some((numeric_type, exponent)) => {
                floats::write_decimal(numeric_type, exponent, keys, out)
            }
            None => integers::write_integers(self, keys, frames, out),
        }
    }

    fn write_sparse(self, common: i64, keys: &mut [i64], out: &mut Vec<u8>) {
        let present = mark_not_equal(common, keys);
        if (keys.len() - mask::count_ones(&present)) * MIN_PATCH_INTERVAL <= keys.len() {
            return self.write_rare_as_patches(common, present, keys, out);
        }
        out.push(tag::SPARSE);
        write_key(common, out);
        positions::write_positions(&present, keys.len(), out);
        self.write(retain_selected(&present, keys), out);
    }

    /// Writes the occurrences of `rare` as patches, which decode faster than a sparse node.
    fn write_rare_as_patches(
        self,
        rare: i64,
        mut patch_mask: Vec<u64>,
        keys: &mut [i64],
        out: &mut Vec<u8>,
    ) {
        patch_mask.iter_mut().for_each(|word| *word = !*word);
        patch_mask[keys.len().div_ceil(64) - 1] &= mask::tail_mask(keys.len());
        out.push(tag::PATCHED);
        positions::write_positions(&patch_mask, keys.len(), out);
        overwrite_patched(&patch_mask, keys);
        self.write(keys, out);
        out.push(tag::CONSTANT);
        write_key(rare, out);
    }
}

/// Overwrites each patched key with its predecessor, so that it widens neither frames nor deltas.
pub fn overwrite_patched(patch_mask: &[u64], keys: &mut [i64]) {
    let first_unpatched = (0..keys.len()).find(|i| patch_mask[i / 64] >> (i % 64) & 1 == 0);
    let first_unpatched = first_unpatched.map_or(0, |i| keys[i]);
    for i in mask::iter_ones(patch_mask) {
        keys[i] = if i == 0 { first_unpatched } else { keys[i - 1] };
    }
}

/// Returns about [`SAMPLE_LEN`] evenly spaced keys. The stride is odd to avoid aliasing with
/// periodic data.
pub fn sample_keys(keys: &[i64]) -> impl ExactSizeIterator<Item = i64> + Clone {
    keys.iter().copied().step_by((keys.len() / SAMPLE_LEN) | 1)
}

/// Returns the most frequent sampled key, if it is at least `min_eighths / 8` of the sample.
fn find_common_key(keys: &[i64], min_eighths: usize) -> Option<i64> {
    let mut sampled: Vec<_> = sample_keys(keys).collect();
    sampled.sort_unstable();
    let longest = sampled.chunk_by(|a, b| a == b).max_by_key(|equal| equal.len())?;
    (longest.len() > 2 && longest.len() * 8 >= sampled.len() * min_eighths).then_some(longest[0])
}

#[multiversion(targets("x86_64+avx2"))]
fn has_long_runs(keys: &[i64]) -> bool {
    let mut runs = 1;
    for start in (1..keys.len()).step_by(1024) {
        let end = keys.len().min(start + 1024);
        runs += keys[start..end].iter().zip(&keys[start - 1..]).filter(|(a, b)| a != b).count();
        if runs * MIN_MEAN_RUN_LEN > keys.len() {
            return false;
        }
    }
    true
}

/// The positions whose key differs from the one before.
#[multiversion(targets("x86_64+avx2"))]
fn mark_changes(keys: &[i64]) -> Vec<u64> {
    let mut change_mask = vec![0; mask::word_count(keys.len())];
    let mut previous = keys[0];
    for (word, keys) in change_mask.iter_mut().zip(keys.chunks(64)) {
        *word = mask::build_word(keys[1..].iter().zip(keys), |(a, b)| a != b) << 1;
        *word |= u64::from(keys[0] != previous);
        previous = keys[keys.len() - 1];
    }
    change_mask
}

#[multiversion(targets("x86_64+avx2"))]
fn mark_not_equal(common: i64, keys: &[i64]) -> Vec<u64> {
    let mut not_equal = vec![0; mask::word_count(keys.len())];
    for (word, keys) in not_equal.iter_mut().zip(keys.chunks(64)) {
        *word = mask::build_word(keys, |&key| key != common);
    }
    not_equal
}

/// Moves the selected keys to the front, and returns them.
fn retain_selected<'k>(selection: &[u64], keys: &'k mut [i64]) -> &'k mut [i64] {
    mask::compact_keys(selection, keys);
    &mut keys[..mask::count_ones(selection)]
}
