//! Writes elements to a one-dimensional dataset, encoding whole chunks on all cores.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::buffer::Buffer;
use h5table_store::{Container, Dataset, DatasetInfo, Datatype, Layout, Values};

use super::storage::Chunking;
use crate::{Result, memory, parallel};

/// Computes the zone map entry of a chunk from its datatype, fill value and elements.
pub(crate) type SummariseFn = fn(&Datatype, Option<&[u8]>, &[u8]) -> Vec<u8>;

/// Statistics of the chunks that a writer has written.
pub(crate) struct ChunkChanges {
    pub summaries: BTreeMap<u64, Vec<u8>>,
    /// The delta to add to the sum of the chunk digests.
    pub digest: u64,
    summarise: SummariseFn,
    /// The number of chunks that the digest sum covers.
    covered_chunks: u64,
}

/// Creates an empty, extendible dataset.
pub(crate) fn create_extendible_dataset(
    container: &dyn Container,
    path: &str,
    datatype: &Datatype,
    fill: Option<&[u8]>,
    chunking: &Chunking,
) -> Result<()> {
    let info = DatasetInfo {
        datatype: datatype.clone(),
        shape: vec![0],
        max_shape: vec![None],
        layout: Layout::Chunked(vec![chunking.rows.unwrap_or(1)]),
        filters: chunking.filters.clone(),
        fill: fill.map(<[u8]>::to_vec),
    };
    container.create_dataset(path, &info)
}

/// Appends to, or changes, the first `len` elements of a dataset.
pub(crate) struct ElementWriter {
    dataset: Dataset,
    width: usize,
    /// The number of valid elements in the file.
    written: u64,
    /// Buffered elements that follow the written ones.
    pending: Vec<Buffer>,
    pending_count: u64,
    pub changes: Option<ChunkChanges>,
}

/// A chunk to write: its index, its elements, and the number of valid rows.
type ChunkWriteTask = (u64, Buffer, usize);

impl ElementWriter {
    pub fn open(container: &Arc<dyn Container>, path: &str, len: u64) -> Result<Self> {
        let dataset = Dataset::open(container.clone(), path)?.into_writer();
        let width = dataset.info().datatype.size().max(1);
        Ok(Self {
            dataset,
            width,
            written: len,
            pending: Vec::new(),
            pending_count: 0,
            changes: None,
        })
    }

    /// Starts to record a summary and a digest of each chunk written.
    pub fn track_changes(&mut self, summarise: SummariseFn) {
        let covered_chunks = self.written.div_ceil(self.chunk_len());
        self.changes =
            Some(ChunkChanges { summaries: BTreeMap::new(), digest: 0, summarise, covered_chunks });
    }

    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn chunk_len(&self) -> u64 {
        self.dataset.chunk_shape()[0].max(1)
    }

    /// The number of elements, pending ones included.
    pub fn len(&self) -> u64 {
        self.written + self.pending_count
    }

    /// Queues elements. Nothing reaches the file before [`ElementWriter::flush`].
    pub fn push(&mut self, elements: Buffer) {
        self.pending_count += (elements.len() / self.width) as u64;
        self.pending.push(elements);
    }

    /// Extends the dataset to at least `element_count` elements.
    pub fn reserve(&mut self, element_count: u64) -> Result<()> {
        if self.dataset.info().shape[0] < element_count {
            self.dataset.resize(&[element_count])?;
        }
        Ok(())
    }

    /// Appends variable-length elements without buffering.
    pub fn write_variable(&mut self, elements: Vec<Vec<u8>>) -> Result<()> {
        self.write_hyperslab(elements.len() as u64, &Values::Variable(elements))
    }

    fn write_hyperslab(&mut self, count: u64, values: &Values) -> Result<()> {
        self.reserve(self.written + count)?;
        self.dataset.container().write(self.dataset.path(), &[self.written], &[count], values)?;
        self.written += count;
        Ok(())
    }

    /// Writes the queued elements: all of them if `is_final`, otherwise only complete chunks.
    pub fn flush(&mut self, is_final: bool) -> Result<()> {
        let chunk_len = self.chunk_len();
        let end = if is_final { self.len() } else { self.len() / chunk_len * chunk_len };
        if end <= self.written {
            return Ok(());
        }
        self.pending.reverse();
        // Without filters there is no need to rewrite the rest of a chunk, however large.
        if self.dataset.info().filters.is_empty()
            && !self.dataset.may_alter_elements()
            && self.changes.is_none()
        {
            let count = end - self.written;
            let elements = self.dequeue_elements(count as usize);
            self.pending.reverse();
            return self.write_hyperslab(count, &Values::Fixed(elements.to_vec()));
        }
        let mut tasks = Vec::new();
        self.reserve(end)?;
        for (chunk, within) in super::rows::split_by_chunk(self.written..end, chunk_len) {
            let mut elements = self.dequeue_elements(within.len());
            if within.len() as u64 != chunk_len {
                let mut chunk_buffer = self.create_fill_chunk();
                if within.start > 0 {
                    self.dataset.read_chunk(chunk, &mut chunk_buffer)?;
                }
                chunk_buffer[within.start * self.width..][..elements.len()]
                    .copy_from_slice(&elements);
                elements = chunk_buffer.into();
            }
            tasks.push((chunk, elements, within.end));
        }
        self.pending.reverse();
        self.written = end;
        self.write_chunks(tasks)
    }

    /// Removes `count` elements from the end of the reversed queue, copying only if they span
    /// buffers.
    fn dequeue_elements(&mut self, count: usize) -> Buffer {
        self.pending_count -= count as u64;
        let mut remaining_bytes = count * self.width;
        let mut taken = Vec::new();
        while remaining_bytes > 0
            && let Some(next) = self.pending.pop()
        {
            let used_bytes = remaining_bytes.min(next.len());
            if used_bytes < next.len() {
                self.pending.push(next.slice(used_bytes));
            }
            taken.push(next.slice_with_length(0, used_bytes));
            remaining_bytes -= used_bytes;
        }
        match taken.as_slice() {
            [single] => single.clone(),
            parts => memory::copy_aligned(
                &parts.iter().map(Buffer::as_slice).collect::<Vec<_>>().concat(),
            )
            .into(),
        }
    }

    fn create_fill_chunk(&self) -> arrow::buffer::MutableBuffer {
        let element_count = self.chunk_len() as usize;
        match self.dataset.info().fill.as_ref().filter(|fill| fill.len() == self.width) {
            Some(fill) => memory::copy_aligned(&fill.repeat(element_count)),
            None => memory::allocate_zeroed(element_count * self.width),
        }
    }

    /// Overwrites the elements at the ascending `positions` with `elements`.
    pub fn overwrite_elements(&mut self, positions: &[u64], elements: &[u8]) -> Result<()> {
        let (chunk_len, width) = (self.chunk_len(), self.width);
        let mut elements = elements;
        let groups = positions.chunk_by(|a, b| a / chunk_len == b / chunk_len).map(|group| {
            let (group_elements, rest) = elements.split_at(group.len() * width);
            elements = rest;
            (group, group_elements)
        });
        let groups: Vec<_> = groups.collect();
        let chunks_per_batch = ((16 << 20) / self.dataset.chunk_bytes().max(1)).max(1);
        for batch in groups.chunks(chunks_per_batch) {
            parallel::check_interrupt()?;
            let tasks = parallel::map(batch.to_vec(), |(group, elements)| {
                let chunk = group[0] / chunk_len;
                let mut chunk_buffer = memory::allocate_zeroed(self.dataset.chunk_bytes());
                self.dataset.read_chunk(chunk, &mut chunk_buffer)?;
                for (position, element) in group.iter().zip(elements.chunks_exact(width)) {
                    chunk_buffer[(position % chunk_len) as usize * width..][..width]
                        .copy_from_slice(element);
                }
                Ok((
                    chunk,
                    chunk_buffer.into(),
                    (self.written - chunk * chunk_len).min(chunk_len) as usize,
                ))
            })?;
            self.write_chunks(tasks)?;
        }
        Ok(())
    }

    fn write_chunks(&mut self, tasks: Vec<ChunkWriteTask>) -> Result<()> {
        let (dataset, width) = (&self.dataset, self.width);
        let summarise = self.changes.as_ref().map(|changes| changes.summarise);
        let encoded = parallel::map(tasks, |(chunk, elements, row_count)| {
            let DatasetInfo { datatype, fill, .. } = dataset.info();
            let summary = summarise.map(|summarise| {
                summarise(datatype, fill.as_deref(), &elements[..row_count * width])
            });
            Ok((chunk, dataset.encode(chunk, &elements)?, summary))
        })?;
        for (chunk, encoded, summary) in encoded {
            if let (Some(changes), Some(summary)) = (&mut self.changes, summary) {
                let old_digest =
                    if chunk < changes.covered_chunks { dataset.chunk_digest(chunk)? } else { 0 };
                changes.digest =
                    changes.digest.wrapping_add(encoded.digest()).wrapping_sub(old_digest);
                changes.covered_chunks = changes.covered_chunks.max(chunk + 1);
                changes.summaries.insert(chunk, summary);
            }
            dataset.write(encoded)?;
        }
        Ok(())
    }
}
