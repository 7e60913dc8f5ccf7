//! Finds LZ77 matches in a column, searching only where the element layout makes them likely.

use multiversion::multiversion;

use super::alphabet::{MAX_MATCH, WINDOW_BYTES};

const HASH_BITS: u32 = 13;
/// The estimated cost of a match in bits, including a penalty for its decoding time.
const MATCH_BITS: f32 = 32.0;

/// An LZ77 match: `len` bytes at `start` equal the bytes `distance` earlier.
#[derive(Clone, Copy)]
pub struct Match {
    pub start: u32,
    pub len: u16,
    pub distance: u16,
}

impl Match {
    #[inline(always)]
    fn new(start: usize, len: usize, distance: usize) -> Self {
        Self { start: start as u32, len: len as u16, distance: distance as u16 }
    }
}

/// The last offset of each hash, modulo 2^16. Candidates are verified, so stale entries are
/// harmless.
struct MatchTable<const SLOTS: usize>([u16; SLOTS]);

impl<const SLOTS: usize> MatchTable<SLOTS> {
    /// Records `key` at `offset`. Returns the distance to a match candidate, in `1..=offset`.
    #[inline(always)]
    fn insert(&mut self, key: u64, offset: usize) -> usize {
        let slot = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2());
        let previous = std::mem::replace(&mut self.0[slot as usize], offset as u16);
        (offset.wrapping_sub(previous.into()).wrapping_sub(1) % WINDOW_BYTES + 1).min(offset)
    }
}

#[inline(always)]
fn load_word(data: &[u8], offset: usize) -> u64 {
    bytemuck::pod_read_unaligned::<u64>(&data[offset..offset + 8]).to_le()
}

/// The length of the match at `offset` with the given `distance`.
#[inline(always)]
fn measure_match(data: &[u8], offset: usize, distance: usize) -> usize {
    let mut end = offset;
    while end + 8 <= data.len() {
        match load_word(data, end) ^ load_word(data, end - distance) {
            0 => end += 8,
            differing => return end - offset + differing.trailing_zeros() as usize / 8,
        }
    }
    end - offset + (end..data.len()).take_while(|&i| data[i] == data[i - distance]).count()
}

/// Appends a match of at least three bytes, split into matches of at most [`MAX_MATCH`] bytes.
#[inline(always)]
fn push_match(matches: &mut Vec<Match>, mut start: usize, mut len: usize, distance: usize) {
    while len > 0 {
        let segment_len = if len > MAX_MATCH { MAX_MATCH.min(len - 3) } else { len };
        matches.push(Match::new(start, segment_len, distance));
        (start, len) = (start + segment_len, len - segment_len);
    }
}

/// Estimates the bits per literal from the collision entropy of a sample of `bytes`.
pub fn estimate_literal_bits(bytes: &[u8]) -> f32 {
    let sample = bytes.iter().step_by((bytes.len() / 192) | 1);
    let (mut counts, mut equal_pairs, len) = ([0u16; 256], 1, sample.len());
    for &byte in sample {
        equal_pairs += usize::from(counts[usize::from(byte)]);
        counts[usize::from(byte)] += 1;
    }
    ((len * len / 2) as f32 / equal_pairs as f32).log2().clamp(1.0, 8.0)
}

/// Finds the matches in one byte plane that cost fewer bits than the literals they replace.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2"))]
pub fn find_in_plane(plane: &[u8], literal_bits: f32, matches: &mut Vec<Match>) {
    let min_len = (MATCH_BITS / literal_bits) as usize;
    let key_mask = u64::MAX >> (64 - 8 * min_len.min(8));
    let mut table = MatchTable([0; 1 << (HASH_BITS - 2)]);
    let (mut match_end, mut offset) = (0, 1);
    while offset + 8 <= plane.len() {
        let key = load_word(plane, offset) & key_mask;
        let candidate_distance = table.insert(key, offset);
        let distance =
            if load_word(plane, offset - 1) & key_mask == key { 1 } else { candidate_distance };
        if load_word(plane, offset - distance) & key_mask == key {
            let is_repeat = |&i: &usize| plane[i] == plane[i - distance];
            let start =
                offset - (match_end.max(distance)..offset).rev().take_while(is_repeat).count();
            let end = offset + measure_match(plane, offset, distance);
            if end - start >= min_len {
                push_match(matches, start, end - start, distance);
                (match_end, offset) = (end, end);
                continue;
            }
            offset = end - 1;
        }
        // The stride grows with the distance from the last match.
        offset += 1 + ((offset - match_end) / 16).min(60);
    }
}

/// Finds matches in 8-byte elements, in order of preference: an equal earlier element, the low
/// bytes of an earlier element (common in decimals), or the high bytes of the previous one.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
pub fn find_in_elements(elements: &[u8], matches: &mut Vec<Match>) {
    let (mut element_table, mut low_bytes_table) =
        (MatchTable([0; 1 << HASH_BITS]), MatchTable([0; 1 << (HASH_BITS - 2)]));
    let mut offset = 8;
    while offset + 8 <= elements.len() {
        let element = load_word(elements, offset);
        let (distance, low_distance) =
            (element_table.insert(element, offset), low_bytes_table.insert(element << 24, offset));
        if load_word(elements, offset - distance) == element {
            // Single-element matches inflate fastest, so a match is extended only if it covers at
            // least four elements.
            let xor_at = |delta| {
                load_word(elements, offset + delta) ^ load_word(elements, offset + delta - distance)
            };
            if offset + 32 <= elements.len() && xor_at(8) | xor_at(16) | xor_at(24) == 0 {
                let len = measure_match(elements, offset, distance) / 8 * 8;
                push_match(matches, offset, len, distance);
                offset += len;
                continue;
            }
            matches.push(Match::new(offset, 8, distance));
        } else {
            let low = (element ^ load_word(elements, offset - low_distance)).trailing_zeros()
                as usize
                / 8;
            let high = (element ^ load_word(elements, offset - 8)).leading_zeros() as usize / 8;
            if low >= 4 {
                matches.push(Match::new(offset, low, low_distance));
            } else if high >= 3 {
                matches.push(Match::new(offset + 8 - high, high, 8));
            }
        }
        offset += 8;
    }
}
