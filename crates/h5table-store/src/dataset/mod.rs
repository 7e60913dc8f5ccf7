//! The one chunk reader and writer, for tables and arrays.
//!
//! Chunks are read by position and decoded outside libhdf5's lock. What our codecs cannot do falls
//! back to [`Container::read`] and [`Container::write`].

mod digest;
mod grid;
mod locate;
mod variable;
mod write;

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use h5table_codec::{Pipeline, packed};
use parking_lot::Mutex;

use self::grid::Grid;
use self::locate::{ChunkList, ChunkLocation};
pub use self::write::EncodedChunk;
use crate::bail;
use crate::{Container, DatasetInfo, Error, Layout, Result, Values};

/// The largest chunk that is read or written: 1 GiB, decoded.
pub const MAX_CHUNK_BYTES: usize = 1 << 30;
/// A thread reuses its buffer between chunks, up to this size.
const MAX_CACHED_BUFFER_BYTES: usize = 16 << 20;

/// Rejects a `stored` size that no filter can produce from `chunk_bytes`, before it is allocated.
pub(crate) fn check_stored_size(stored: u64, chunk_bytes: usize) -> Result<()> {
    if stored > 3 * chunk_bytes as u64 + (64 << 10) {
        bail!(Damaged, "{stored} bytes are stored for a chunk of {chunk_bytes} decoded bytes");
    }
    Ok(())
}

fn with_buffer<T>(operation: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    thread_local! {
        static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    }
    let mut buffer = BUFFER.take();
    let result = operation(&mut buffer);
    if buffer.capacity() <= MAX_CACHED_BUFFER_BYTES {
        BUFFER.set(buffer);
    }
    result
}

/// A dataset as a row-major grid of chunks. One that is not chunked gets a synthetic grid.
pub struct Dataset {
    container: Arc<dyn Container>,
    path: String,
    info: DatasetInfo,
    grid: Grid,
    pipeline: Result<Pipeline, h5table_codec::Error>,
    /// The container's version when `info` was read. Addresses are valid only for this version.
    version: u64,
    listing: OnceLock<Option<ChunkList>>,
    /// Held while the chunks are listed, so that one thread does it.
    listing_lock: Mutex<()>,
    is_writer: bool,
    chunks_read: AtomicU64,
}

impl Dataset {
    /// Opens the dataset at `path`. An unknown filter is no error until a chunk is read.
    pub fn open(container: Arc<dyn Container>, path: &str) -> Result<Self> {
        let (version, info) = (container.version(), container.dataset(path)?);
        Ok(Self {
            grid: Grid::new(&info)
                .map_err(|error| error.in_object(path).in_file(container.name()))?,
            pipeline: Pipeline::new(&info.filters, info.datatype.size()),
            container,
            path: path.into(),
            info,
            version,
            listing: OnceLock::new(),
            listing_lock: Mutex::new(()),
            is_writer: false,
            chunks_read: AtomicU64::new(0),
        })
    }

    /// For writers: looks up each chunk in the container, and so sees its own writes.
    pub fn into_writer(self) -> Self {
        Self { is_writer: true, ..self }
    }

    /// The dataset's path in its file.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Its type, shape and storage.
    pub fn info(&self) -> &DatasetInfo {
        &self.info
    }

    /// The file that contains it.
    pub fn container(&self) -> &Arc<dyn Container> {
        &self.container
    }

    /// Its filters, if our codecs have them all.
    pub fn pipeline(&self) -> Option<&Pipeline> {
        self.pipeline.as_ref().ok()
    }

    /// The shape of a chunk, in elements.
    pub fn chunk_shape(&self) -> &[u64] {
        &self.grid.chunk_shape
    }

    /// The size of a decoded chunk.
    pub fn chunk_bytes(&self) -> usize {
        self.grid.chunk_bytes
    }

    /// The number of chunks in the grid, stored or not.
    pub fn chunk_count(&self) -> u64 {
        self.grid.chunk_count
    }

    /// How many reads of chunks, whole or in part, this value has served.
    pub fn chunks_read(&self) -> u64 {
        self.chunks_read.load(Ordering::Relaxed)
    }

    /// Decodes a whole chunk, in the file's byte order. What was never written reads as the fill.
    pub fn read_chunk(&self, chunk: u64, out: &mut [u8]) -> Result<()> {
        self.chunks_read.fetch_add(1, Ordering::Relaxed);
        self.with_chunk_context(chunk, || self.decode(chunk, out))
    }

    /// Reads part of an unfiltered chunk by position. Returns false if that is not possible.
    pub fn read_unfiltered(&self, chunk: u64, byte_offset: usize, out: &mut [u8]) -> Result<bool> {
        if !self.info.filters.is_empty() || self.info.datatype.is_variable() {
            return Ok(false);
        }
        self.with_chunk_context(chunk, || {
            let ChunkLocation::At(stored) = self.locate_chunk(chunk, true)? else {
                return Ok(false);
            };
            let inside = byte_offset.saturating_add(out.len()) as u64 <= stored.bytes;
            let read =
                inside && self.read_at(stored.offset.saturating_add(byte_offset as u64), out)?;
            self.chunks_read.fetch_add(read.into(), Ordering::Relaxed);
            Ok(read)
        })
    }

    /// Runs `operation` on a chunk's encoded form. Returns `None` unless the chunk is stored packed.
    pub fn with_packed<T>(
        &self,
        chunk: u64,
        operation: impl FnOnce(&packed::Chunk) -> Result<T, h5table_codec::Error>,
    ) -> Result<Option<T>> {
        if !self.is_packed() {
            return Ok(None);
        }
        self.with_chunk_context(chunk, || {
            with_buffer(|buffer| {
                let Some((stored, 0)) = self.read_stored(chunk, buffer)? else { return Ok(None) };
                self.chunks_read.fetch_add(1, Ordering::Relaxed);
                self.run_on_packed(&packed::Chunk::parse(stored)?, operation)
            })
        })
    }

    /// Reads a chunk's encoded form, for several calls of [`Dataset::with_verified`].
    pub fn read_packed(&self, chunk: u64) -> Result<Option<packed::VerifiedChunk>> {
        if !self.is_packed() {
            return Ok(None);
        }
        self.with_chunk_context(chunk, || {
            let mut stored = Vec::new();
            let Some((_, 0)) = self.read_stored(chunk, &mut stored)? else { return Ok(None) };
            self.chunks_read.fetch_add(1, Ordering::Relaxed);
            Ok(Some(packed::VerifiedChunk::new(stored)?))
        })
    }

    /// Like [`Dataset::with_packed`], on what [`Dataset::read_packed`] gave.
    pub fn with_verified<T>(
        &self,
        chunk: u64,
        verified: &packed::VerifiedChunk,
        operation: impl FnOnce(&packed::Chunk) -> Result<T, h5table_codec::Error>,
    ) -> Result<Option<T>> {
        self.with_chunk_context(chunk, || self.run_on_packed(&verified.parse()?, operation))
    }

    fn run_on_packed<T>(
        &self,
        packed: &packed::Chunk,
        operation: impl FnOnce(&packed::Chunk) -> Result<T, h5table_codec::Error>,
    ) -> Result<Option<T>> {
        let (expected, actual) =
            (self.grid.chunk_bytes, packed.len() * packed.element_type().bytes());
        if actual != expected {
            return Err(h5table_codec::Error::SizeMismatch { expected, actual }.into());
        }
        // Another program may have declared the filter for another element type. Only the bytes are valid then.
        Ok((packed.element_type() == self.info.datatype.element_type())
            .then(|| operation(packed))
            .transpose()?)
    }

    /// Whether the packed codec is its one filter.
    pub fn is_packed(&self) -> bool {
        self.chunk_pipeline().is_some_and(Pipeline::is_packed)
    }

    /// The byte ranges to pass to [`Container::prefetch`] before reading `chunks`. None for a local file.
    pub fn list_prefetch_ranges(&self, chunks: &[u64]) -> Result<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        for &chunk in chunks.iter().filter(|_| self.container.is_remote()) {
            if let ChunkLocation::At(stored) =
                self.with_chunk_context(chunk, || self.locate_chunk(chunk, true))?
            {
                ranges.push(stored.offset..stored.offset.saturating_add(stored.bytes));
            }
        }
        Ok(ranges)
    }

    /// The space that the elements take in the file.
    pub fn stored_bytes(&self) -> Result<u64> {
        if !matches!(self.info.layout, Layout::Chunked(_)) {
            return Ok(self.grid.count_bytes(&self.info.shape) as u64);
        }
        if let Some(chunks) = self.container.chunks(&self.path)? {
            return Ok(chunks.iter().map(|chunk| chunk.bytes).sum());
        }
        with_buffer(|buffer| {
            let size = |chunk| {
                Ok(self.read_stored(chunk, buffer)?.map_or(0, |(stored, _)| stored.len() as u64))
            };
            (0..self.grid.chunk_count).map(size).sum()
        })
    }

    /// Whether writes go through a conversion or a filter of HDF5's that may not store every value.
    pub fn may_alter_elements(&self) -> bool {
        self.encoder().is_none() && !matches!(self.info.layout, Layout::Contiguous { .. })
    }

    /// The pipeline, where stored chunks exist and it turns them into values.
    fn chunk_pipeline(&self) -> Option<&Pipeline> {
        self.pipeline().filter(|_| {
            matches!(self.info.layout, Layout::Chunked(_)) && !self.info.datatype.is_variable()
        })
    }

    /// Names the file, the dataset and the chunk in an error.
    fn with_chunk_context<T>(
        &self,
        chunk: u64,
        operation: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        operation().map_err(|error| self.add_chunk_context(chunk, error))
    }

    #[cold]
    fn add_chunk_context(&self, chunk: u64, error: Error) -> Error {
        let error = Error::wrap(error.kind().clone(), format_args!("chunk {chunk}"), error);
        error.in_object(&self.path).in_file(self.container.name())
    }

    fn check_whole_chunk(&self, bytes: &[u8]) -> Result<()> {
        if self.info.datatype.is_variable() {
            bail!(Unsupported, "elements of type {} have no fixed size", self.info.datatype);
        }
        if bytes.len() != self.grid.chunk_bytes {
            bail!(Unsupported, "a chunk has {} bytes, not {}", self.grid.chunk_bytes, bytes.len());
        }
        Ok(())
    }

    fn write_fill_value(&self, out: &mut [u8]) {
        match self.info.fill.as_ref().filter(|fill| fill.len() == self.info.datatype.size()) {
            Some(fill) => {
                out.chunks_exact_mut(fill.len()).for_each(|element| element.copy_from_slice(fill))
            }
            None => out.fill(0),
        }
    }

    fn decode(&self, chunk: u64, out: &mut [u8]) -> Result<()> {
        self.check_whole_chunk(out)?;
        if self.info.filters.is_empty()
            && let ChunkLocation::At(stored) = self.locate_chunk(chunk, false)?
            && (stored.bytes == out.len() as u64 || self.chunk_pipeline().is_none())
        {
            // The last synthetic chunk of a contiguous dataset is short.
            let (inside, rest) =
                out.split_at_mut(stored.bytes.min(self.grid.chunk_bytes as u64) as usize);
            self.write_fill_value(rest);
            if self.read_at(stored.offset, inside)? {
                return Ok(());
            }
        }
        let Some(pipeline) = self.chunk_pipeline() else { return self.read_elements(chunk, out) };
        with_buffer(|buffer| {
            match self.read_stored(chunk, buffer)? {
                Some((stored, filter_mask)) => pipeline.decode(stored, filter_mask, out)?,
                None => self.write_fill_value(out),
            }
            Ok(())
        })
    }

    /// Reads a chunk through HDF5's own pipeline.
    fn read_elements(&self, chunk: u64, out: &mut [u8]) -> Result<()> {
        let start = self.grid.get_chunk_start(chunk);
        let extent = self.grid.get_chunk_extent(&start);
        self.write_fill_value(out);
        if chunk >= self.grid.chunk_count {
            return Ok(());
        }
        self.check_not_replaced()?;
        let values =
            self.container.read(&self.path, &start, &extent).map_err(|error| {
                match &self.pipeline {
                    Err(unknown)
                        if error.cause().to_string().contains("filter")
                            || error.cause().to_string().contains("plugin") =>
                    {
                        unknown.clone().into()
                    }
                    _ => error,
                }
            })?;
        let mut elements = match &values {
            Values::Fixed(bytes) if bytes.len() == self.grid.count_bytes(&extent) => &bytes[..],
            _ => bail!(Changed, "the dataset was replaced while it was being read"),
        };
        for row in self.grid.iterate_row_ranges(&extent) {
            let (bytes, rest) = elements.split_at(row.len());
            out[row].copy_from_slice(bytes);
            elements = rest;
        }
        Ok(())
    }
}
