//! Distinct byte strings, numbered in insertion order.
//!
//! With millions of keys, a lookup is three cache misses in a row. This table, unlike a library's,
//! overlaps the misses of a block of lookups.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::sync::LazyLock;

use foldhash::quality::RandomState;

use crate::{Result, bail};

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

const BLOCK: usize = 64;
/// A table of fewer buckets stays in cache.
const CACHED_BUCKET_COUNT: usize = 1 << 15;
const MAX_KEYS: usize = 1 << 31;

/// A key's hash, and its index counted from 1. An empty bucket has the ordinal 0.
#[derive(Clone, Copy, Default)]
struct Bucket {
    hash: u32,
    ordinal: u32,
}

/// Concatenated byte strings.
#[derive(Default)]
pub(super) struct KeyTable {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// Probed linearly, and at most half full. Empty where the keys were only pushed.
    buckets: Vec<Bucket>,
}

impl KeyTable {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether the keys are known to be distinct, so that `intern` may be used.
    pub fn is_indexed(&self) -> bool {
        self.ends.is_empty() || !self.buckets.is_empty()
    }

    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Adds a key, given in parts, without looking for it.
    pub fn push(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.ends.push(self.bytes.len());
    }

    /// The index here of each of `others`. Those that are new are added.
    pub fn intern(&mut self, others: &KeyTable) -> Result<Vec<usize>> {
        self.reserve(self.len() + others.len())?;
        let hashes: Vec<_> = others.iter().map(|key| HASHER.hash_one(key) as u32).collect();
        let mut indexes = Vec::with_capacity(others.len());
        for block in hashes.chunks(BLOCK) {
            if self.buckets.len() >= CACHED_BUCKET_COUNT {
                self.prefetch_buckets(block);
            }
            for &hash in block {
                indexes.push(self.find_or_add(hash, others.get(indexes.len())));
            }
        }
        Ok(indexes)
    }

    /// Loads the buckets and the keys of `hashes` into the cache, in loops without dependent loads.
    fn prefetch_buckets(&self, hashes: &[u32]) {
        let mut offsets = [0; BLOCK];
        for (offset, &hash) in offsets.iter_mut().zip(hashes) {
            let bucket = self.buckets[hash as usize & (self.buckets.len() - 1)];
            *offset = bucket.ordinal.saturating_sub(1) as usize * usize::from(bucket.hash == hash);
        }
        offsets.iter_mut().for_each(|offset| {
            *offset = self.ends.get(*offset).map_or(0, |end| end.saturating_sub(1))
        });
        black_box(
            offsets.iter().filter_map(|&last| self.bytes.get(last)).fold(0, |all, byte| all ^ byte),
        );
    }

    fn find_or_add(&mut self, hash: u32, key: &[u8]) -> usize {
        let mask = self.buckets.len() - 1;
        let mut position = hash as usize & mask;
        while let Some(index) = (self.buckets[position].ordinal as usize).checked_sub(1) {
            if self.buckets[position].hash == hash && self.get(index) == key {
                return index;
            }
            position = (position + 1) & mask;
        }
        self.push(&[key]);
        self.buckets[position] = Bucket { hash, ordinal: self.len() as u32 };
        self.len() - 1
    }

    fn reserve(&mut self, keys: usize) -> Result<()> {
        if keys > MAX_KEYS {
            bail!(Overflow, "there are more than {MAX_KEYS} distinct values");
        }
        if 2 * keys <= self.buckets.len() {
            return Ok(());
        }
        let mut buckets = vec![Bucket::default(); (2 * keys).next_power_of_two()];
        let mask = buckets.len() - 1;
        for &bucket in self.buckets.iter().filter(|bucket| bucket.ordinal != 0) {
            let mut position = bucket.hash as usize & mask;
            while buckets[position].ordinal != 0 {
                position = (position + 1) & mask;
            }
            buckets[position] = bucket;
        }
        self.buckets = buckets;
        Ok(())
    }
}
