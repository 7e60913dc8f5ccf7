//! Dictionary encoding for low-cardinality chunks.

use std::hash::Hash;

use foldhash::HashMap;

use super::node_encoder::{EncodingPass, NodeEncoder};
use crate::packed::bits;
use crate::packed::blocks::MinMax;
use crate::packed::wire::{tag, write_count};

/// Hashing stops if nearly all of the first `PROBE_LEN` values are distinct.
const PROBE_LEN: usize = 512;
/// A direct lookup table replaces hashing if the key range is at most this multiple of the key
/// count.
const MAX_DIRECT_RANGE_FACTOR: u64 = 8;

/// The distinct keys in ascending order, and their codes if hashing computed them.
pub struct KeyDictionary {
    entries: Vec<i64>,
    /// `None` if the key range is small enough for a direct lookup table.
    codes: Option<Vec<i64>>,
}

/// Builds the dictionary of `keys`. `None` if there are more than `max_entries` distinct keys.
pub fn build_dictionary(keys: &[i64], bounds: MinMax, max_entries: usize) -> Option<KeyDictionary> {
    if max_entries < 2 {
        return None;
    }
    if bounds.range() > MAX_DIRECT_RANGE_FACTOR * keys.len() as u64 {
        return build_by_hashing(keys, max_entries)
            .map(|(entries, codes)| KeyDictionary { entries, codes: Some(codes) });
    }
    // One byte per key: a bitset would create a store-to-load dependency between keys.
    let mut seen = vec![false; bounds.range() as usize + 1];
    let (mut entries, mut count) = (vec![0; max_entries + PROBE_LEN + 1], 0);
    for batch in keys.chunks(PROBE_LEN) {
        for &key in batch {
            entries[count] = key;
            let was_seen =
                std::mem::replace(&mut seen[key.wrapping_sub(bounds.min) as usize], true);
            count += usize::from(!was_seen);
        }
        if count > max_entries {
            return None;
        }
    }
    entries.truncate(count);
    entries.sort_unstable();
    Some(KeyDictionary { entries, codes: None })
}

/// Returns the distinct values in ascending order, and each value's code. `None` if there are more
/// than `max_entries`.
pub fn build_by_hashing<T: Copy + Hash + Ord>(
    values: &[T],
    max_entries: usize,
) -> Option<(Vec<T>, Vec<i64>)> {
    let mut ids =
        HashMap::with_capacity_and_hasher(PROBE_LEN.min(values.len()), Default::default());
    let mut codes = Vec::with_capacity(values.len());
    for (i, &value) in values.iter().enumerate() {
        let next = ids.len();
        codes.push(*ids.entry(value).or_insert(next as i64));
        if ids.len() > max_entries || (i == PROBE_LEN && next > PROBE_LEN * 31 / 32) {
            return None;
        }
    }
    let mut entries: Vec<_> = ids.into_iter().collect();
    entries.sort_unstable_by_key(|&(value, _)| value);
    let mut ranks = vec![0; entries.len()];
    for (rank, &(_, id)) in entries.iter().enumerate() {
        ranks[id as usize] = rank as i64;
    }
    codes.iter_mut().for_each(|code| *code = ranks[*code as usize]);
    (!codes.is_empty()).then(|| (entries.into_iter().map(|(value, _)| value).collect(), codes))
}

impl KeyDictionary {
    /// The encoded bits per key for `len` keys, including the amortised size of the entries.
    pub fn bits_per_key(&self, len: usize) -> f64 {
        let entry_bits = self.entries.len() * MinMax::from_keys(&self.entries).width() as usize;
        f64::from(bits::bit_width(self.entries.len() as u64 - 1)) + entry_bits as f64 / len as f64
    }

    /// Writes the dictionary node. `keys` must be the keys that the dictionary was built from.
    pub fn write(mut self, keys: &mut [i64], out: &mut Vec<u8>) {
        if self.codes.is_none() {
            let bounds = MinMax::from_keys(&self.entries);
            let mut table = vec![0u32; bounds.range() as usize + 1];
            for (code, entry) in self.entries.iter().enumerate() {
                table[(entry - bounds.min) as usize] = code as u32;
            }
            keys.iter_mut().for_each(|key| *key = table[(*key - bounds.min) as usize].into());
        }
        out.push(tag::DICTIONARY);
        write_count(self.entries.len(), out);
        NodeEncoder::for_child(EncodingPass::Blocks).write(&mut self.entries, out);
        NodeEncoder::for_child(EncodingPass::Blocks)
            .write(self.codes.as_deref_mut().unwrap_or(keys), out);
    }
}
