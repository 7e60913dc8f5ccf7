//! A cache of a remote file's blocks, and the requests that fill it.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;

pub const BLOCK_BYTES: u64 = 16 << 10;
/// 96 MiB.
pub const MAX_CACHED_BLOCKS: usize = 6144;
/// Fetching this many unneeded blocks takes about as long as making one more request.
const MAX_GAP_BLOCKS: u64 = 8;
/// Longer runs are split, to be fetched concurrently.
const MAX_RUN_BLOCKS: u64 = 256;

/// Blocks by index, with FIFO eviction.
#[derive(Default)]
pub struct BlockCache {
    blocks: HashMap<u64, Bytes>,
    order: VecDeque<u64>,
}

impl BlockCache {
    pub fn get(&self, block: u64) -> Option<&Bytes> {
        self.blocks.get(&block)
    }

    pub fn insert(&mut self, block: u64, bytes: Bytes) {
        if self.blocks.insert(block, bytes).is_none() {
            self.order.push_back(block);
        }
        if let Some(oldest) = self.order.pop_front_if(|_| self.blocks.len() > MAX_CACHED_BLOCKS) {
            self.blocks.remove(&oldest);
        }
    }
}

/// The blocks that contain a range of bytes.
pub fn get_block_range(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / BLOCK_BYTES..bytes.end.div_ceil(BLOCK_BYTES)
}

/// Splits bytes that start at block `first` into numbered blocks.
pub fn split(first: u64, bytes: Bytes) -> impl Iterator<Item = (u64, Bytes)> {
    let starts = (0..bytes.len()).step_by(BLOCK_BYTES as usize);
    (first..).zip(
        starts.map(move |start| bytes.slice(start..bytes.len().min(start + BLOCK_BYTES as usize))),
    )
}

/// Merges ascending blocks into runs, each for one request.
pub fn coalesce_blocks(blocks: &[u64]) -> Vec<Range<u64>> {
    let mut runs = Vec::<Range<u64>>::new();
    for &block in blocks {
        match runs.last_mut() {
            Some(run)
                if block <= run.end + MAX_GAP_BLOCKS && block < run.start + MAX_RUN_BLOCKS =>
            {
                run.end = block + 1
            }
            _ => runs.push(block..block + 1),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_merge_across_small_gaps_into_bounded_runs() {
        assert_eq!(
            coalesce_blocks(&[0, 1, 2 + MAX_GAP_BLOCKS, 4 + 2 * MAX_GAP_BLOCKS]),
            [0..3 + MAX_GAP_BLOCKS, 4 + 2 * MAX_GAP_BLOCKS..5 + 2 * MAX_GAP_BLOCKS]
        );
        assert_eq!(
            coalesce_blocks(&Vec::from_iter(0..=MAX_RUN_BLOCKS)),
            [0..MAX_RUN_BLOCKS, MAX_RUN_BLOCKS..MAX_RUN_BLOCKS + 1]
        );
    }

    #[test]
    fn full_cache_evicts_oldest_block() {
        let mut cache = BlockCache::default();
        (0..=MAX_CACHED_BLOCKS as u64).for_each(|block| cache.insert(block, Bytes::new()));
        assert!(cache.get(0).is_none() && cache.get(1).is_some());
    }
}
