//! The chunks that one scan task reuses, and the task's read count.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::buffer::Buffer;
use h5table_codec::packed::VerifiedChunk;
use h5table_store::Dataset;
use parking_lot::Mutex;

/// A cached chunk, in the representation that was requested first.
#[derive(Clone)]
pub(super) enum CachedChunk {
    Decoded(Buffer),
    Packed(Arc<VerifiedChunk>),
}

/// Cached chunks, keyed by dataset and chunk index.
#[derive(Default)]
pub struct ChunkCache {
    chunks: Mutex<HashMap<(usize, u64), CachedChunk, foldhash::fast::RandomState>>,
    read_count: AtomicU64,
}

impl ChunkCache {
    /// The number of chunks read from the file.
    pub fn read_count(&self) -> u64 {
        self.read_count.load(Ordering::Relaxed)
    }

    pub(super) fn record_read(&self) {
        self.read_count.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn get(&self, dataset: &Arc<Dataset>, chunk: u64) -> Option<CachedChunk> {
        self.chunks.lock().get(&(Arc::as_ptr(dataset) as usize, chunk)).cloned()
    }

    pub(super) fn insert(&self, dataset: &Arc<Dataset>, chunk: u64, cached: CachedChunk) {
        self.chunks.lock().insert((Arc::as_ptr(dataset) as usize, chunk), cached);
    }
}
