//! A set of positions in a node: run starts, patches or the present values of a sparse node.
//!
//! A child node contains one key for each member. A member's *rank* is its position in that child.

use multiversion::multiversion;

use super::wire::{FieldReader, damaged, write_count};
use super::{bits, mask};
use crate::Result;

const BITMAP: u8 = 0;
const MEMBERS: u8 = 1;
const COMPLEMENT: u8 = 2;

pub struct PositionSet {
    words: Vec<u64>,
    /// The number of members before each word, followed by the total.
    ranks: Vec<u32>,
}

/// Writes the positions of the set bits in `set`, a mask of `len` bits.
pub fn write_positions(set: &[u64], len: usize, out: &mut Vec<u8>) {
    let member_count = mask::count_ones(set);
    // A list decodes more slowly than a bitmap, so it is used only if it is much shorter.
    let (format, listed): (_, Vec<_>) = if member_count * 64 < len {
        (MEMBERS, mask::iter_ones(set).map(|i| i as i64).collect())
    } else if (len - member_count) * 64 < len {
        let complement: Vec<_> = set.iter().map(|word| !word).collect();
        (
            COMPLEMENT,
            mask::iter_ones(&complement).take(len - member_count).map(|i| i as i64).collect(),
        )
    } else {
        out.push(BITMAP);
        return out.extend(set.iter().flat_map(|word| word.to_le_bytes()));
    };
    out.push(format);
    write_count(listed.len(), out);
    bits::pack(&listed, 0, bits::bit_width(len as u64), out);
}

impl PositionSet {
    pub fn parse(reader: &mut FieldReader, len: usize) -> Result<Self> {
        let format = reader.read_byte(COMPLEMENT)?;
        let mut words: Vec<u64>;
        if format == BITMAP {
            let stored = reader.read_bytes(mask::word_count(len) * 8)?.as_chunks().0;
            words = stored.iter().map(|&word| u64::from_le_bytes(word)).collect();
        } else {
            let (count, width) = (reader.read_count(len)?, bits::bit_width(len as u64));
            let listed = reader.skip(bits::packed_len(count, width))?;
            words = vec![if format == MEMBERS { 0 } else { u64::MAX }; mask::word_count(len)];
            for position in (0..count).map(|i| bits::get_code(listed, width, i) as usize) {
                let word = words.get_mut(position / 64);
                *word.ok_or_else(|| damaged("a position is out of range"))? ^= 1 << (position % 64);
            }
        }
        if let Some(last) = words.last_mut() {
            *last &= mask::tail_mask(len);
        }
        Ok(Self { ranks: compute_ranks(&words), words })
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn count(&self) -> usize {
        self.ranks[self.words.len()] as usize
    }

    #[inline]
    pub fn contains(&self, position: usize) -> bool {
        self.words.get(position / 64).is_some_and(|word| word >> (position % 64) & 1 == 1)
    }

    /// The number of members before `position`, which may equal the node length.
    #[inline]
    pub fn rank(&self, position: usize) -> usize {
        let word = self.words.get(position / 64).map_or(0, |w| w & !(u64::MAX << (position % 64)));
        (self.ranks[position / 64] + word.count_ones()) as usize
    }

    /// The 64 bits that start at `position`.
    #[inline]
    pub fn get_word_at(&self, position: usize) -> u64 {
        load_unaligned_word(&self.words, position)
    }

    /// ORs a mask over the members into a mask over all positions.
    pub fn scatter_mask(&self, members: &[u64], full_mask: &mut [u64]) {
        if members.iter().any(|&word| word != 0) {
            scatter_mask(self, members, full_mask);
        }
    }

    /// Converts a mask over all positions to a mask over the members.
    pub fn gather_mask(&self, full_mask: &[u64]) -> Vec<u64> {
        gather_mask(self, full_mask)
    }
}

#[inline(always)]
fn load_unaligned_word(mask: &[u64], position: usize) -> u64 {
    let word = |i| mask.get(i).copied().unwrap_or(0);
    word(position / 64) >> (position % 64) | word(position / 64 + 1) << 1 << (63 - position % 64)
}

#[multiversion(targets("x86_64+popcnt"))]
fn compute_ranks(words: &[u64]) -> Vec<u32> {
    let mut ranks = vec![0; words.len() + 1];
    let mut total = 0;
    for (rank, word) in ranks[1..].iter_mut().zip(words) {
        total += word.count_ones();
        *rank = total;
    }
    ranks
}

#[multiversion(targets("x86_64+bmi2"))]
fn scatter_mask(set: &PositionSet, members: &[u64], full_mask: &mut [u64]) {
    for ((word, &member_bits), &rank) in full_mask.iter_mut().zip(&set.words).zip(&set.ranks) {
        *word |= mask::deposit_bits(load_unaligned_word(members, rank as usize), member_bits);
    }
}

#[multiversion(targets("x86_64+bmi2"))]
fn gather_mask(set: &PositionSet, full_mask: &[u64]) -> Vec<u64> {
    let mut members = vec![0; set.count() / 64 + 2];
    for ((&word, &member_bits), &rank) in full_mask.iter().zip(&set.words).zip(&set.ranks) {
        let (bits, rank) = (mask::extract_bits(word, member_bits), rank as usize);
        members[rank / 64] |= bits << (rank % 64);
        members[rank / 64 + 1] |= bits >> 1 >> (63 - rank % 64);
    }
    members.truncate(mask::word_count(set.count()));
    members
}
