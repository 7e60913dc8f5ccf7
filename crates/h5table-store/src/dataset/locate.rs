//! Finds a chunk's stored bytes.
//!
//! Looking up one chunk in the container costs as much as listing a hundred, and takes its lock. So the
//! first few chunks are looked up individually, and then all are listed, once.

use super::{Dataset, check_stored_size};
use crate::bail;
use crate::{Layout, Result};

/// Listing this many chunks costs about as much as looking up one.
const CHUNKS_PER_LOOKUP: u64 = 64;

#[derive(Clone, Copy)]
pub struct StoredChunk {
    chunk: u64,
    pub offset: u64,
    pub bytes: u64,
    pub filter_mask: u32,
}

/// The stored chunks, in order.
pub struct ChunkList(Vec<StoredChunk>);

pub enum ChunkLocation {
    At(StoredChunk),
    Unallocated,
    /// Only the container can read it.
    Unknown,
}

impl ChunkList {
    fn find(&self, chunk: u64) -> Option<StoredChunk> {
        let dense = self.0.get(chunk as usize).filter(|stored| stored.chunk == chunk);
        dense
            .or_else(|| {
                self.0.get(self.0.binary_search_by_key(&chunk, |stored| stored.chunk).ok()?)
            })
            .copied()
    }
}

impl Dataset {
    /// Whether nothing has been written since the dataset was opened.
    fn is_current(&self) -> bool {
        self.container.version() == self.version
    }

    /// A transaction may write while it reads. It may add rows, but the elements must retain their type and encoding.
    pub(super) fn check_not_replaced(&self) -> Result<()> {
        if !self.is_writer && !self.is_current() {
            let (current, original) = (self.container.dataset(&self.path)?, &self.info);
            if current.layout.get_chunk_shape() != original.layout.get_chunk_shape()
                || (&current.datatype, &current.filters, &current.fill)
                    != (&original.datatype, &original.filters, &original.fill)
            {
                bail!(Changed, "the dataset was replaced while it was being read");
            }
        }
        Ok(())
    }

    /// A failure is not cached, since the next try may succeed.
    fn get_listing(&self) -> Result<Option<&ChunkList>> {
        if self.listing.get().is_none() {
            let _guard = self.listing_lock.lock();
            if self.listing.get().is_none() {
                let _ = self.listing.set(self.list_chunks()?);
            }
        }
        Ok(self.listing.get().and_then(Option::as_ref))
    }

    fn list_chunks(&self) -> Result<Option<ChunkList>> {
        let Some(addresses) = self.container.chunks(&self.path)? else { return Ok(None) };
        let mut chunks = Vec::with_capacity(addresses.len());
        for address in addresses {
            let stored = |chunk| StoredChunk {
                chunk,
                offset: address.offset,
                bytes: address.bytes,
                filter_mask: address.filter_mask,
            };
            chunks.extend(self.grid.get_chunk_index(&address.start).map(stored));
        }
        chunks.sort_unstable_by_key(|stored| stored.chunk);
        Ok(Some(ChunkList(chunks)))
    }

    /// Locates `chunk`. Unless `must_list`, the result may be `Unknown` while few chunks have been read.
    pub(super) fn locate_chunk(&self, chunk: u64, must_list: bool) -> Result<ChunkLocation> {
        if self.is_writer || !self.is_current() {
            return Ok(ChunkLocation::Unknown);
        }
        match self.info.layout {
            Layout::Chunked(_) => {
                let is_below_list_threshold =
                    self.chunks_read() <= self.grid.chunk_count / CHUNKS_PER_LOOKUP;
                if self.listing.get().is_none()
                    && !must_list
                    && is_below_list_threshold
                    && !self.container.is_remote()
                {
                    return Ok(ChunkLocation::Unknown);
                }
                Ok(match self.get_listing()? {
                    Some(listing) => {
                        listing.find(chunk).map_or(ChunkLocation::Unallocated, ChunkLocation::At)
                    }
                    None => ChunkLocation::Unknown,
                })
            }
            Layout::Contiguous { offset: Some(offset) } if chunk < self.grid.chunk_count => {
                let start = self.grid.get_chunk_start(chunk);
                let offset = offset.saturating_add(self.grid.get_byte_offset(&start));
                Ok(ChunkLocation::At(StoredChunk {
                    chunk,
                    offset,
                    bytes: self.grid.count_bytes(&self.grid.get_chunk_extent(&start)) as u64,
                    filter_mask: 0,
                }))
            }
            _ => Ok(ChunkLocation::Unknown),
        }
    }

    /// Reads by position. Returns false if a write may have moved the chunk meanwhile.
    pub(super) fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<bool> {
        let read = self.container.read_at(offset, out);
        if self.is_current() { read.map(|()| true) } else { Ok(false) }
    }

    /// The stored bytes of a chunk of a chunked dataset, and its filter mask.
    pub(super) fn read_stored<'a>(
        &self,
        chunk: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<(&'a [u8], u32)>> {
        match self.locate_chunk(chunk, false)? {
            ChunkLocation::Unallocated => return Ok(None),
            ChunkLocation::At(stored) => {
                check_stored_size(stored.bytes, self.grid.chunk_bytes)?;
                let len = stored.bytes as usize;
                buffer.resize(len.max(buffer.len()), 0);
                if self.read_at(stored.offset, &mut buffer[..len])? {
                    return Ok(Some((&buffer[..len], stored.filter_mask)));
                }
            }
            ChunkLocation::Unknown if chunk >= self.grid.chunk_count => return Ok(None),
            ChunkLocation::Unknown => {}
        }
        let filter_mask =
            self.container.read_chunk(&self.path, &self.grid.get_chunk_start(chunk), buffer)?;
        self.check_not_replaced()?;
        Ok(filter_mask.map(|filter_mask| (&buffer[..], filter_mask)))
    }
}
