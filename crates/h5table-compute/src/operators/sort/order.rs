//! Finds the order of a batch's rows.
//!
//! Each key becomes ranks of as few bits as its range needs, and together they make one string of
//! bits for each row. A word holds the leading bits above the row's number, which makes the sort
//! stable. Rows that tie are sorted again on the bits that follow.

use std::cmp::Ordering;

use arrow::array::{
    Array, ArrayRef, AsArray, UInt32Array, UInt64Array, make_array, make_comparator,
};
use arrow::buffer::MutableBuffer;
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use rayon::prelude::*;

use super::radix::{MIN_PARALLEL_WORDS, sort_words, split_front};
use crate::operators::codes::{Codes, find_min_max};
use crate::operators::ranks::{compute_ranks, has_ranks, write_ranks};
use crate::types::{decode_dictionary, into_array_ref};
use crate::{Result, bail, memory, parallel};

/// The values of one sort key.
pub(super) struct KeyValues {
    values: ArrayRef,
    descending: bool,
}

impl KeyValues {
    /// An ordered dictionary is compared `by_code`.
    pub fn new(values: &ArrayRef, descending: bool, by_code: bool) -> Result<Self> {
        let values = match values.as_any_dictionary_opt() {
            Some(dictionary) if by_code => make_array(dictionary.keys().to_data()),
            Some(dictionary) if has_ranks(dictionary.values().data_type()) => {
                decode_dictionary(values)?
            }
            _ => values.clone(),
        };
        Ok(Self { values, descending })
    }

    /// Inverts the ranks of a descending key. NaN stays last, with one rank left after it for null.
    fn apply_direction(&self, ranks: &mut [u64]) {
        let flip = if self.descending { u64::MAX } else { 0 };
        if self.values.data_type().is_floating() {
            ranks.iter_mut().for_each(|rank| {
                *rank = if *rank == u64::MAX { u64::MAX - 1 } else { *rank ^ flip }
            });
        } else if self.descending {
            ranks.iter_mut().for_each(|rank| *rank = !*rank);
        }
    }

    /// Compares the first values of two keys, in the order that sorting gives.
    pub fn compare_first(&self, other: &KeyValues) -> Result<Ordering> {
        if !has_ranks(self.values.data_type()) {
            let options = SortOptions { descending: self.descending, nulls_first: false };
            return Ok(make_comparator(&self.values, &other.values, options)?(0, 0));
        }
        let rank = |key: &KeyValues| -> Result<_> {
            let mut ranks = compute_ranks(&key.values)?;
            key.apply_direction(&mut ranks);
            Ok(if key.values.is_null(0) { (true, 0) } else { (false, ranks[0]) })
        };
        Ok(rank(self)?.cmp(&rank(other)?))
    }

    /// Appends the key's part of each row's bits.
    fn encode(&self, parts: &mut Vec<RankBits>) -> Result<()> {
        let rows = self.values.len();
        let values = if has_ranks(self.values.data_type()) {
            self.values.clone()
        } else {
            compute_dense_ranks(&self.values)?
        };
        let nulls = self.values.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let mut buffer = memory::allocate_zeroed(8 * rows);
        let slices =
            buffer.typed_data_mut::<u64>().chunks_mut(MIN_PARALLEL_WORDS).enumerate().collect();
        let ranges = parallel::map(slices, |(number, ranks): (usize, &mut [u64])| {
            let start = number * MIN_PARALLEL_WORDS;
            write_ranks(&values.slice(start, ranks.len()), ranks)?;
            self.apply_direction(ranks);
            let Some(nulls) = &nulls else { return Ok(find_min_max(ranks, ranks[0])) };
            let validity = nulls.slice(start, ranks.len());
            Ok(validity.valid_indices().fold((u64::MAX, 0), |(low, high), row| {
                (ranks[row].min(low), ranks[row].max(high))
            }))
        })?;
        let (least, mut greatest) =
            ranges.into_iter().fold((u64::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        if least > greatest {
            return Ok(());
        }
        if let Some(nulls) = nulls {
            let null_mask = !nulls.inner();
            if greatest == u64::MAX {
                let flags: Vec<u64> = null_mask.iter().map(u64::from).collect();
                parts.push(RankBits { ranks: flags.into(), least: 0, bits: 1 });
            }
            greatest = greatest.saturating_add(1);
            let ranks = buffer.typed_data_mut::<u64>();
            null_mask.set_indices().for_each(|row| ranks[row] = greatest);
        }
        parts.push(RankBits {
            ranks: buffer,
            least,
            bits: 64 - (greatest - least).leading_zeros(),
        });
        Ok(())
    }
}

/// For values of any type, their ranks among the distinct values.
fn compute_dense_ranks(values: &ArrayRef) -> Result<ArrayRef> {
    let codes = Codes::from_key(values)?;
    let converter = RowConverter::new(vec![SortField::new(codes.labels[0].data_type().clone())])?;
    let rows = converter.convert_columns(&codes.labels)?;
    // The leading bytes decide most comparisons.
    let prefix = |bytes: &[u8]| {
        bytes
            .iter()
            .chain(&[0; 16])
            .take(16)
            .fold(0u128, |word, &byte| word << 8 | u128::from(byte))
    };
    let mut labels: Vec<_> =
        rows.iter().zip(0u32..).map(|(row, slot)| (prefix(row.data()), slot)).collect();
    let order = |a: &(u128, u32), b: &(u128, u32)| {
        a.0.cmp(&b.0).then_with(|| rows.row(a.1 as usize).cmp(&rows.row(b.1 as usize)))
    };
    if labels.len() < MIN_PARALLEL_WORDS {
        labels.sort_unstable_by(order);
    } else {
        parallel::install(|| {
            labels.par_sort_unstable_by(order);
            Ok(())
        })?;
    }
    let mut slot_ranks = vec![0; labels.len()];
    for (rank, equal) in (0..).zip(labels.chunk_by(|a, b| order(a, b).is_eq())) {
        equal.iter().for_each(|&(_, slot)| slot_ranks[slot as usize] = rank);
    }
    Ok(into_array_ref(UInt32Array::from_iter_values(
        codes.slots.iter().map(|&slot| slot_ranks[slot as usize]),
    )))
}

/// Some consecutive bits of each row: its rank, less the least.
struct RankBits {
    ranks: MutableBuffer,
    least: u64,
    bits: u32,
}

struct WordSorter {
    parts: Vec<RankBits>,
    row_bits: u32,
}

impl WordSorter {
    fn row_mask(&self) -> u64 {
        (1 << self.row_bits) - 1
    }

    /// Puts each row's bits from `start` on above its number, as many as fit.
    fn load_key_bits(&self, words: &mut [u64], start: u32) {
        let row_mask = self.row_mask();
        words.iter_mut().for_each(|word| *word &= row_mask);
        let end = start + 64 - self.row_bits;
        let mut part_start = 0;
        for part in &self.parts {
            let part_end = part_start + part.bits;
            let (from, to) = (part_start.max(start), part_end.min(end));
            if from < to {
                let (ranks, mask) =
                    (part.ranks.typed_data::<u64>(), u64::MAX >> (64 - (to - from)));
                let (down, up) = (part_end - to, self.row_bits + end - to);
                for word in &mut *words {
                    *word |=
                        ((ranks[(*word & row_mask) as usize] - part.least) >> down & mask) << up;
                }
            }
            part_start = part_end;
        }
    }

    /// Sorts rows that are equal in their first `start` bits.
    fn sort(&self, words: &mut [u64], scratch: &mut [u64], start: u32) {
        let is_large = words.len() >= MIN_PARALLEL_WORDS;
        if is_large {
            words
                .par_chunks_mut(MIN_PARALLEL_WORDS / 16)
                .for_each(|words| self.load_key_bits(words, start));
        } else {
            self.load_key_bits(words, start);
        }
        sort_words(words, scratch);
        let next = start + 64 - self.row_bits;
        if next >= self.parts.iter().map(|part| part.bits).sum() {
            return;
        }
        let tie = |a: &u64, b: &u64| (a ^ b) >> self.row_bits == 0;
        let sort_ties = |(words, mut scratch): (&mut [u64], &mut [u64])| {
            for tied in words.chunk_by_mut(tie) {
                let scratch = split_front(&mut scratch, tied.len());
                if tied.len() > 1 {
                    self.sort(tied, scratch, next);
                }
            }
        };
        if !is_large {
            return sort_ties((words, scratch));
        }
        let (mut words, mut scratch, mut slices) = (words, scratch, Vec::new());
        while !words.is_empty() {
            let last = words[words.len().min(MIN_PARALLEL_WORDS / 4) - 1] | self.row_mask();
            let length = words.partition_point(|&word| word <= last);
            slices.push((split_front(&mut words, length), split_front(&mut scratch, length)));
        }
        slices.into_par_iter().for_each(sort_ties);
    }
}

/// The positions of `rows` rows, in the order of their keys.
pub(super) fn compute_order(keys: &[KeyValues], rows: usize) -> Result<UInt64Array> {
    if u32::try_from(rows).is_err() {
        bail!(Overflow, "one batch of {rows} rows is too long to sort");
    }
    let mut sorter =
        WordSorter { parts: Vec::new(), row_bits: rows.max(2).next_power_of_two().ilog2() };
    for key in keys {
        key.encode(&mut sorter.parts)?;
        parallel::check_interrupt()?;
    }
    let (mut buffer, mut scratch) =
        (memory::allocate_zeroed(8 * rows), memory::allocate_zeroed(8 * rows));
    let (words, scratch) = (buffer.typed_data_mut::<u64>(), scratch.typed_data_mut::<u64>());
    let for_each_slice = |words: &mut [u64], edit: &(dyn Fn(&mut [u64], u64) + Sync)| {
        let slices =
            words.chunks_mut(MIN_PARALLEL_WORDS).zip((0..).step_by(MIN_PARALLEL_WORDS)).collect();
        parallel::map(slices, |(slice, first)| {
            edit(slice, first);
            Ok(())
        })
    };
    for_each_slice(words, &|slice, first| {
        slice.iter_mut().zip(first..).for_each(|(word, row)| *word = row)
    })?;
    let mut sort = || {
        sorter.sort(words, scratch, 0);
        Ok(())
    };
    if rows < MIN_PARALLEL_WORDS {
        sort()?
    } else {
        parallel::install(sort)?
    }
    let row_mask = sorter.row_mask();
    for_each_slice(words, &|slice, _| slice.iter_mut().for_each(|word| *word &= row_mask))?;
    Ok(UInt64Array::new(buffer.into(), None))
}
