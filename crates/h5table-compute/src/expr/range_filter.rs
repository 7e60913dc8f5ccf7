//! Vector kernels that mark the numbers lying in a set of ranges.

use arrow::array::{Array, AsArray, make_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Float32Type};
use multiversion::multiversion;

use crate::Result;
use crate::types::{compute_float_rank, to_f64_array, to_i128_values, view_values};

/// Up to this many ranges get a vector pass each. More go through a table of buckets.
const FEW_RANGES: usize = 8;
const BUCKET_BITS: u32 = 17;

/// ORs into `words` a bit for each value that passes `test`.
#[multiversion(targets("x86_64+avx2"))]
fn mark_where<T: Copy>(values: &[T], words: &mut [u64], test: impl Fn(T) -> bool) {
    let (blocks, rest) = values.as_chunks::<64>();
    for (block, word) in blocks.iter().zip(&mut *words) {
        let mut bits = 0;
        for (bit, &value) in block.iter().enumerate() {
            bits |= u64::from(test(value)) << bit;
        }
        *word |= bits;
    }
    for (bit, &value) in rest.iter().enumerate() {
        words[blocks.len()] |= u64::from(test(value)) << bit;
    }
}

/// Marks the values whose `rank` is in one of many sorted, closed ranges.
fn mark_many_ranges<T: Copy>(
    values: &[T],
    words: &mut [u64],
    ranges: &[(u64, u64)],
    rank: impl Fn(T) -> u64,
) {
    let (first, last) = (ranges[0].0, ranges[ranges.len() - 1].1);
    let shift = (64 - (last - first).leading_zeros()).saturating_sub(BUCKET_BITS);
    // The bucket after the last stands for everything outside the ranges.
    let outside = ((last - first) >> shift) + 1;
    let mut buckets = vec![false; outside as usize + 1];
    for (low, high) in ranges {
        buckets[((low - first) >> shift) as usize..=((high - first) >> shift) as usize].fill(true);
    }
    mark_where(values, words, |value| {
        buckets[(rank(value).wrapping_sub(first) >> shift).min(outside) as usize]
    });
    if shift == 0 {
        return;
    }
    for (block, word) in values.chunks(64).zip(words) {
        let mut candidates = *word;
        while candidates != 0 {
            let bit = candidates.trailing_zeros();
            candidates &= candidates - 1;
            *word ^= u64::from(!is_in_ranges(ranges, rank(block[bit as usize]))) << bit;
        }
    }
}

fn is_in_ranges<T: Copy + PartialOrd>(ranges: &[(T, T)], value: T) -> bool {
    ranges
        .get(ranges.partition_point(|range| range.1 < value))
        .is_some_and(|range| range.0 <= value)
}

/// Whether building a table for the ranges would cost more than searching them for each row.
fn should_binary_search<T>(ranges: &[T], rows: usize) -> bool {
    ranges.len() > FEW_RANGES.max(8 * rows)
}

pub(super) fn mark_integers(array: &dyn Array, ranges: &[(i128, i128)]) -> Result<BooleanBuffer> {
    let rows = array.len();
    if let Some(flags) = array.as_boolean_opt() {
        return Ok(match (is_in_ranges(ranges, 0), is_in_ranges(ranges, 1)) {
            (false, false) => BooleanBuffer::new_unset(rows),
            (false, true) => flags.values().clone(),
            (true, false) => !flags.values(),
            (true, true) => BooleanBuffer::new_set(rows),
        });
    }
    let bits = 8 * array.data_type().primitive_width().unwrap_or(16);
    if bits > 64 || should_binary_search(ranges, rows) {
        let values = to_i128_values(&make_array(array.to_data()))?;
        return Ok(BooleanBuffer::collect_bool(rows, |row| is_in_ranges(ranges, values[row])));
    }
    // A value's rank is its distance from the least of its type, which makes all types unsigned.
    let least = if array.data_type().is_unsigned_integer() { 0 } else { -(1i128 << (bits - 1)) };
    let greatest = least + (1 << bits) - 1;
    let ranges: Vec<_> = ranges
        .iter()
        .filter(|(low, high)| *low <= greatest && *high >= least)
        .map(|&(low, high)| ((low.max(least) - least) as u64, (high.min(greatest) - least) as u64))
        .collect();
    let mut words = vec![0; rows.div_ceil(64)];
    macro_rules! mark {
        ($native:ty) => {{
            let (values, least) = (view_values::<$native>(array), least as $native);
            if ranges.len() > FEW_RANGES {
                mark_many_ranges(&values, &mut words, &ranges, |value| {
                    value.wrapping_sub(least).into()
                });
            } else {
                for &(low, high) in &ranges {
                    let (start, width) =
                        ((low as $native).wrapping_add(least), (high - low) as $native);
                    mark_where(&values, &mut words, move |value| {
                        value.wrapping_sub(start) <= width
                    });
                }
            }
        }};
    }
    match bits {
        8 => mark!(u8),
        16 => mark!(u16),
        32 => mark!(u32),
        _ => mark!(u64),
    }
    Ok(BooleanBuffer::new(words.into(), 0, rows))
}

pub(super) fn mark_floats(array: &dyn Array, ranges: &[(f64, f64)]) -> Result<BooleanBuffer> {
    let mut words = vec![0; array.len().div_ceil(64)];
    if *array.data_type() == DataType::Float32 && ranges.len() <= FEW_RANGES {
        let values = array.as_primitive::<Float32Type>().values();
        for &(low, high) in ranges {
            mark_where(values, &mut words, move |value| {
                (f64::from(value) >= low) & (f64::from(value) <= high)
            });
        }
        return Ok(BooleanBuffer::new(words.into(), 0, array.len()));
    }
    let widened = to_f64_array(array)?;
    let values = widened.values();
    if ranges.len() <= FEW_RANGES {
        for &(low, high) in ranges {
            mark_where(values, &mut words, move |value| (value >= low) & (value <= high));
        }
    } else if should_binary_search(ranges, values.len()) {
        mark_where(values, &mut words, |value| is_in_ranges(ranges, value));
    } else {
        let ranks: Vec<_> = ranges
            .iter()
            .map(|&(low, high)| (compute_float_rank(low), compute_float_rank(high)))
            .collect();
        mark_many_ranges(values, &mut words, &ranks, compute_float_rank);
    }
    Ok(BooleanBuffer::new(words.into(), 0, array.len()))
}
