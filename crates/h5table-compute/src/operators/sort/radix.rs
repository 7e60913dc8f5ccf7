//! A parallel radix sort of 64-bit words, most significant digit first.

use rayon::prelude::*;

use crate::operators::codes::find_min_max;

const DIGIT_BITS: u32 = 11;
const MAX_COMPARISON_SORT_WORDS: usize = 48;
/// Below this many words, threads cost more than they save.
pub(super) const MIN_PARALLEL_WORDS: usize = 1 << 17;

/// The leading bits in which some words differ.
#[derive(Clone, Copy)]
struct Digit {
    least: u64,
    shift: u32,
    buckets: usize,
}

impl Digit {
    fn new((least, greatest): (u64, u64), words: usize) -> Self {
        let bits = (words.ilog2() + 1).min(DIGIT_BITS + u32::from(words < MIN_PARALLEL_WORDS) * 2);
        let shift = (64 - (greatest - least).leading_zeros()).saturating_sub(bits);
        Self { least, shift, buckets: ((greatest - least) >> shift) as usize + 1 }
    }

    #[inline(always)]
    fn get_bucket(self, word: u64) -> usize {
        ((word - self.least) >> self.shift) as usize
    }

    fn count_buckets(self, words: &[u64]) -> Vec<u32> {
        let mut counts = vec![0; self.buckets];
        words.iter().for_each(|&word| counts[self.get_bucket(word)] += 1);
        counts
    }
}

/// Sorts fewer than 2^32 words. If there are [`MIN_PARALLEL_WORDS`] or more, it must run on the pool.
pub(super) fn sort_words(words: &mut [u64], scratch: &mut [u64]) {
    if words.len() <= MAX_COMPARISON_SORT_WORDS {
        words.sort_unstable();
    } else if !words.is_sorted() {
        if words.len() < MIN_PARALLEL_WORDS {
            sort_in_cache(words, scratch)
        } else {
            sort_on_all_cores(words, scratch)
        }
    }
}

fn sort_in_cache(words: &mut [u64], scratch: &mut [u64]) {
    let digit = Digit::new(find_min_max(words, words[0]), words.len());
    let mut ends = digit.count_buckets(words);
    let mut total = 0;
    let mut largest = 0;
    for end in &mut ends {
        largest = largest.max(*end);
        total += std::mem::replace(end, total);
    }
    for &word in &*words {
        let end = &mut ends[digit.get_bucket(word)];
        scratch[*end as usize] = word;
        *end += 1;
    }
    if largest as usize > MAX_COMPARISON_SORT_WORDS / 2 {
        let mut start = 0;
        for end in ends.into_iter().map(|end| end as usize) {
            if end - start > MAX_COMPARISON_SORT_WORDS / 2 {
                sort_words(&mut scratch[start..end], &mut words[start..end]);
            }
            start = end;
        }
    }
    // Every word is now near its final index, so an insertion sort is cheap.
    for (position, &word) in scratch[..words.len()].iter().enumerate() {
        let mut index = position;
        while index > 0 && words[index - 1] > word {
            words[index] = words[index - 1];
            index -= 1;
        }
        words[index] = word;
    }
}

fn sort_on_all_cores(words: &mut [u64], scratch: &mut [u64]) {
    let part_len = words.len().div_ceil(rayon::current_num_threads());
    let range = words
        .par_chunks(part_len)
        .map(|part| find_min_max(part, part[0]))
        .reduce(|| (u64::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1)));
    let digit = Digit::new(range, words.len());
    let counts: Vec<_> = words.par_chunks(part_len).map(|part| digit.count_buckets(part)).collect();

    // Each thread gets its own range of each bucket.
    let mut cursors: Vec<Vec<_>> =
        counts.iter().map(|_| Vec::with_capacity(digit.buckets)).collect();
    let mut rest = &mut *scratch;
    for bucket in 0..digit.buckets {
        for (cursors, counts) in cursors.iter_mut().zip(&counts) {
            cursors.push(split_front(&mut rest, counts[bucket] as usize).iter_mut());
        }
    }
    words.par_chunks(part_len).zip(cursors).for_each(|(part, mut cursors)| {
        for &word in part {
            if let Some(slot) = cursors[digit.get_bucket(word)].next() {
                *slot = word;
            }
        }
    });

    let (mut words, mut scratch) = (words, scratch);
    let sizes =
        (0..digit.buckets).map(|bucket| counts.iter().map(|counts| counts[bucket] as usize).sum());
    let buckets: Vec<_> = sizes
        .map(|size| (split_front(&mut words, size), split_front(&mut scratch, size)))
        .collect();
    buckets.into_par_iter().for_each(|(target, scattered)| {
        target.copy_from_slice(scattered);
        sort_words(target, scattered);
    });
}

pub(super) fn split_front<'a>(words: &mut &'a mut [u64], length: usize) -> &'a mut [u64] {
    let (front, rest) = std::mem::take(words).split_at_mut(length);
    *words = rest;
    front
}
