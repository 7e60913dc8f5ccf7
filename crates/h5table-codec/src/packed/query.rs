//! Searches and sums, pushed down the tree as far as each encoding allows.

use multiversion::multiversion;

use super::node::{BATCH_LEN, Node};
use super::numeric::NumericType;
use super::positions::PositionSet;
use super::{BLOCK_LEN, mask};

/// Below this many selected keys in a block, random access is faster than decoding the block.
const RANDOM_ACCESS_LIMIT: usize = 16;

impl Node<'_> {
    /// Sets the `mask` bits of the keys in `low..=high`. Bits past `len` may also be set, and keys
    /// that are not in `candidates` may be skipped.
    pub fn mark_range(
        &self,
        len: usize,
        low: i64,
        high: i64,
        candidates: Option<&[u64]>,
        mask: &mut [u64],
    ) {
        if low > high {
            return;
        }
        let mark_child = |node: &Self, len, candidates| {
            let mut marked = vec![0; mask::word_count(len)];
            node.mark_range(len, low, high, candidates, &mut marked);
            marked
        };
        match self {
            Self::Constant(key) if (low..=high).contains(key) => mask.fill(u64::MAX),
            Self::Constant(_) => {}
            Self::Blocks(blocks) => blocks.mark_range(low, high, candidates, mask),
            Self::Linear { origin, step, counts } => {
                let (first, last) = to_count_range(*origin, *step, low, high);
                counts.mark_range(len, first, last, candidates, mask);
            }
            Self::Dictionary { entries, codes } => {
                let first = entries.decode_all().partition_point(|&key| key < low);
                let end = entries.decode_all().partition_point(|&key| key <= high);
                codes.mark_range(len, first as i64, end as i64 - 1, candidates, mask);
            }
            Self::Sparse { common, present, values } => {
                if (low..=high).contains(common) {
                    mask.iter_mut()
                        .zip(present.words())
                        .for_each(|(word, present)| *word |= !present);
                }
                present.scatter_mask(&mark_child(values, present.count(), None), mask);
            }
            Self::Patched { positions, base, patches } => {
                let base_matches =
                    mark_child(base, len, candidates).into_iter().zip(positions.words());
                mask.iter_mut()
                    .zip(base_matches)
                    .for_each(|(word, (base, positions))| *word |= base & !positions);
                positions.scatter_mask(&mark_child(patches, positions.count(), None), mask);
            }
            Self::Decimal { decimal, integers } => {
                let (first, last) = decimal.to_integer_range(low, high);
                integers.mark_range(len, first, last, candidates, mask);
            }
            Self::Runs { starts, values }
                if mark_child(values, starts.count(), None).iter().all(|&word| word == 0) => {}
            Self::Runs { .. } | Self::Delta { .. } | Self::Split { .. } | Self::General { .. } => {
                let mut keys = [0; BATCH_LEN];
                for (start, mask) in
                    (0..len).step_by(BATCH_LEN).zip(mask.chunks_mut(BATCH_LEN / 64))
                {
                    self.read(start, &mut keys[..BATCH_LEN.min(len - start)]);
                    mark_keys(&keys, low, high, mask);
                }
            }
        }
    }

    /// False only if no key is in `low..=high`.
    pub fn may_contain(&self, low: i64, high: i64) -> bool {
        let child_may_contain = |node: &Self, (first, last)| node.may_contain(first, last);
        low <= high
            && match self {
                Self::Constant(key) => (low..=high).contains(key),
                Self::Blocks(blocks) => blocks.may_contain(low, high),
                Self::Linear { origin, step, counts } => {
                    child_may_contain(counts, to_count_range(*origin, *step, low, high))
                }
                Self::Dictionary { entries, .. } => {
                    entries.node.get(0) <= high && low <= entries.node.get(entries.len - 1)
                }
                Self::Runs { values, .. } => values.may_contain(low, high),
                Self::Sparse { common, values, .. } => {
                    (low..=high).contains(common) || values.may_contain(low, high)
                }
                Self::Patched { base, patches, .. } => {
                    base.may_contain(low, high) || patches.may_contain(low, high)
                }
                Self::Decimal { decimal, integers } => {
                    child_may_contain(integers, decimal.to_integer_range(low, high))
                }
                Self::Delta { .. } | Self::Split { .. } | Self::General { .. } => true,
            }
    }

    /// Passes the selected keys to `consume` in order, in batches. `mask` must have no bit set past
    /// `len`.
    pub fn select(&self, len: usize, mask: &[u64], consume: &mut dyn FnMut(&[i64])) {
        let random_access_limit = if self.is_sequential() { 2 } else { RANDOM_ACCESS_LIMIT };
        let selected_count = mask::count_ones(mask);
        if selected_count < random_access_limit {
            let mut keys = [0; RANDOM_ACCESS_LIMIT];
            mask::iter_ones(mask).zip(&mut keys).for_each(|(i, key)| *key = self.get(i));
            return consume(&keys[..selected_count]);
        }
        let (mut keys, mut buffered_count) = ([0; 2 * BLOCK_LEN], 0);
        for (start, mask) in (0..len).step_by(BLOCK_LEN).zip(mask.chunks(BLOCK_LEN / 64)) {
            if mask.iter().all(|&word| word == 0) {
                continue;
            }
            let (count, buffer) =
                (mask::count_ones(mask), &mut keys[buffered_count..][..BLOCK_LEN.min(len - start)]);
            if count < random_access_limit {
                mask::iter_ones(mask).zip(buffer).for_each(|(i, key)| *key = self.get(start + i));
            } else {
                self.read(start, buffer);
                if count < buffer.len() {
                    mask::compact_keys(mask, buffer);
                }
            }
            buffered_count += count;
            if buffered_count >= BLOCK_LEN {
                consume(&keys[..std::mem::take(&mut buffered_count)]);
            }
        }
        consume(&keys[..buffered_count]);
    }

    /// Sums the selected keys. `mask` must have no bit set past `len`.
    pub fn sum(&self, len: usize, mask: &[u64]) -> i128 {
        let multiply = |key: i64, count: usize| i128::from(key) * count as i128;
        match self {
            Self::Constant(key) => multiply(*key, mask::count_ones(mask)),
            Self::Blocks(blocks) => blocks.sum(mask),
            Self::Linear { origin, step, counts } => multiply(*origin, mask::count_ones(mask))
                .wrapping_add(counts.sum(len, mask).wrapping_mul((*step).into())),
            Self::Sparse { common, present, values } => {
                multiply(*common, mask::count_ones(&exclude_positions(mask, present)))
                    .wrapping_add(values.sum(present.count(), &present.gather_mask(mask)))
            }
            Self::Patched { positions, base, patches } => base
                .sum(len, &exclude_positions(mask, positions))
                .wrapping_add(patches.sum(positions.count(), &positions.gather_mask(mask))),
            _ => {
                let mut total = 0;
                self.select(len, mask, &mut |keys| total += sum_keys(keys));
                total
            }
        }
    }

    /// Sums the float values of the selected keys. `mask` must have no bit set past `len`.
    pub fn sum_floats(&self, numeric_type: NumericType, len: usize, mask: &[u64]) -> f64 {
        let multiply = |key, count| {
            if count == 0 { 0.0 } else { numeric_type.key_to_float(key) * count as f64 }
        };
        match self {
            Self::Constant(key) => multiply(*key, mask::count_ones(mask)),
            Self::Sparse { common, present, values } => {
                multiply(*common, mask::count_ones(&exclude_positions(mask, present)))
                    + values.sum_floats(numeric_type, present.count(), &present.gather_mask(mask))
            }
            Self::Patched { positions, base, patches } => {
                base.sum_floats(numeric_type, len, &exclude_positions(mask, positions))
                    + patches.sum_floats(
                        numeric_type,
                        positions.count(),
                        &positions.gather_mask(mask),
                    )
            }
            // For `f32`, the rounding error of each element would make the two sums differ.
            Self::Decimal { decimal, integers } if numeric_type == NumericType::F64 => {
                integers.sum(len, mask) as f64 / decimal.scale
            }
            _ => {
                let mut total = 0.0;
                self.select(len, mask, &mut |keys| total += sum_float_keys(numeric_type, keys));
                total
            }
        }
    }
}

/// Returns the inclusive range of the counts for which `origin + step * count` is in `low..=high`.
fn to_count_range(origin: i64, step: u64, low: i64, high: i64) -> (i64, i64) {
    match low.max(origin).abs_diff(origin).div_ceil(step).try_into() {
        Ok(first) if high >= origin => {
            (first, (high.abs_diff(origin) / step).try_into().unwrap_or(i64::MAX))
        }
        _ => (0, -1),
    }
}

fn exclude_positions(mask: &[u64], set: &PositionSet) -> Vec<u64> {
    mask.iter().zip(set.words()).map(|(word, members)| word & !members).collect()
}

#[multiversion(targets("x86_64+avx2"))]
fn mark_keys(keys: &[i64; BATCH_LEN], low: i64, high: i64, mask: &mut [u64]) {
    for (word, keys) in mask.iter_mut().zip(keys.as_chunks::<64>().0) {
        *word |= mask::build_word(keys, |key| key.wrapping_sub(low) as u64 <= high.abs_diff(low));
    }
}

/// Sums the high and low 32 bits separately, because 128-bit addition does not vectorise.
#[multiversion(targets("x86_64+avx2"))]
fn sum_keys(keys: &[i64]) -> i128 {
    let high: i64 = keys.iter().map(|key| key >> 32).sum();
    let low: i64 = keys.iter().map(|key| key & 0xffff_ffff).sum();
    (i128::from(high) << 32) + i128::from(low)
}

#[multiversion(targets("x86_64+avx2"))]
fn sum_float_keys(numeric_type: NumericType, keys: &[i64]) -> f64 {
    #[inline(always)]
    fn sum_lanes(numeric_type: NumericType, keys: &[i64]) -> f64 {
        let (groups, rest) = keys.as_chunks::<16>();
        let mut lanes = [0.0; 16];
        for group in groups {
            for (lane, &key) in lanes.iter_mut().zip(group) {
                *lane += numeric_type.key_to_float(key);
            }
        }
        rest.iter().map(|&key| numeric_type.key_to_float(key)).chain(lanes).sum()
    }
    match numeric_type {
        NumericType::F64 => sum_lanes(NumericType::F64, keys),
        NumericType::F32 => sum_lanes(NumericType::F32, keys),
        _ => sum_lanes(NumericType::F16, keys),
    }
}
