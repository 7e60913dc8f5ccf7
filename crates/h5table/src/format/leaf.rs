//! One dataset of a column. Reads only the chunks that contain the requested rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use h5table_codec::packed::{self, ValueRange};
use h5table_store::{Container, Dataset, Datatype};

use super::cache::{CachedChunk, ChunkCache};
use super::decode::{
    build_dictionary_array, compute_member_layout, decode_elements, decode_values,
    may_contain_fill, to_arrow_type,
};
use super::kernels::ElementLayout;
use super::key::{ElementKey, is_big_endian};
use super::rows::{ChunkSlice, RowSelection, RowSet};
use super::storage::{Categories, Chunking, ElementStorage};
use crate::{Result, bail, error, memory};

/// The maximum buffer size of one read, which bounds allocations for a corrupt file.
const MAX_READ_BYTES: usize = 16 << 30;
/// Up to this many elements, searching for the fill value is faster than querying the packed chunk.
const MAX_FILL_SEARCH_ELEMENTS: usize = 256;

/// A sequence of elements: a whole dataset, or one member of its records.
#[derive(Clone)]
pub(crate) struct Leaf {
    pub dataset: Arc<Dataset>,
    pub datatype: Datatype,
    pub fill: Option<Vec<u8>>,
    pub categories: Option<Categories>,
    layout: ElementLayout,
}

/// Reads the datatype and all stored elements of a one-dimensional dataset, such as an index.
pub fn read_dataset(container: &Arc<dyn Container>, path: &str) -> Result<(Datatype, Buffer)> {
    let leaf = Leaf::open(container, path)?;
    if leaf.datatype.is_variable() {
        return Err(
            error!(Unsupported, "the dataset's elements have no fixed size").in_object(path)
        );
    }
    let elements = leaf.read_elements(&(0..leaf.extent()).into(), &ChunkCache::default())?;
    Ok((leaf.datatype, elements))
}

impl Leaf {
    /// Opens a one-dimensional dataset.
    pub fn open(container: &Arc<dyn Container>, path: &str) -> Result<Self> {
        let dataset = Dataset::open(container.clone(), path)?;
        let info = dataset.info().clone();
        if info.shape.len() != 1 {
            return Err(
                error!(Conformance, "has {} dimensions, not 1", info.shape.len()).in_object(path)
            );
        }
        let has_valid_size =
            |fill: &Vec<u8>| info.datatype.is_variable() || fill.len() == info.datatype.size();
        let fill = info.fill.clone().filter(has_valid_size);
        Ok(Self { fill, ..Self::from_member(Arc::new(dataset), 0, info.datatype)? })
    }

    /// The elements at `offset` bytes in each row of `dataset`, whose chunks must contain whole
    /// rows.
    pub fn from_member(dataset: Arc<Dataset>, offset: usize, datatype: Datatype) -> Result<Self> {
        let (shape, chunk) = (&dataset.info().shape, dataset.chunk_shape());
        if shape.is_empty()
            || chunk.contains(&0)
            || chunk[1..].iter().zip(&shape[1..]).any(|(chunk, extent)| chunk < extent)
        {
            return Err(error!(Unsupported, "chunks of shape {chunk:?} do not contain whole rows")
                .in_object(dataset.path()));
        }
        let slot =
            compute_member_layout(offset, &datatype, dataset.chunk_bytes() / chunk[0] as usize)?;
        Ok(Self { dataset, datatype, fill: None, categories: None, layout: slot })
    }

    pub fn path(&self) -> &str {
        self.dataset.path()
    }

    /// Whether this is one of several members of the dataset's records.
    pub(crate) fn is_member(&self) -> bool {
        !self.layout.is_contiguous()
    }

    /// The number of elements, reserved ones included.
    pub fn extent(&self) -> u64 {
        self.dataset.info().shape[0]
    }

    /// The number of elements that are read at once.
    pub fn chunk_len(&self) -> u64 {
        self.dataset.chunk_shape()[0]
    }

    /// The chunk length for indexes. A contiguous dataset counts as one chunk.
    pub fn indexed_chunk_len(&self, nrows: u64) -> u64 {
        self.chunking().rows.unwrap_or(nrows).max(1)
    }

    pub fn chunking(&self) -> Chunking {
        let info = self.dataset.info();
        let rows = info.layout.get_chunk_shape().map(|_| self.chunk_len());
        Chunking { rows, filters: info.filters.clone() }
    }

    pub(crate) fn describe_storage(&self) -> ElementStorage {
        let elements =
            ElementStorage::new(self.datatype.clone(), self.fill.clone(), self.chunking());
        ElementStorage { categories: self.categories.clone(), ..elements }
    }

    pub(crate) fn fill_key(&self) -> Option<ElementKey<'_>> {
        self.fill.as_deref().map(|fill| ElementKey::from_element(&self.datatype, fill))
    }

    /// The stored numbers that mean missing.
    pub(crate) fn fill_span(&self) -> Option<ValueRange> {
        match self.fill_key()? {
            ElementKey::Int(fill) => Some(ValueRange::Int(fill, fill)),
            ElementKey::Float(fill) if fill.is_nan() => Some(ValueRange::Nan),
            ElementKey::Float(fill) => Some(ValueRange::Float(fill, fill)),
            ElementKey::Bytes(_) => None,
        }
    }

    /// The type that [`Leaf::read`] returns.
    pub fn data_type(&self) -> Result<DataType> {
        let stored = to_arrow_type(&self.datatype)?;
        Ok(match &self.categories {
            Some(categories) if stored.is_dictionary_key_type() => {
                DataType::Dictionary(stored.into(), categories.labels.data_type().clone().into())
            }
            Some(_) => bail!(Conformance, "category codes are {stored}, not integers"),
            None => stored,
        })
    }

    /// Reads `rows`, with category codes as a dictionary.
    pub fn read(&self, rows: &RowSet, cache: &ChunkCache) -> Result<ArrayRef> {
        let stored = self.read_stored(rows, cache)?;
        let Some(categories) = &self.categories else { return Ok(stored) };
        let dictionary_array =
            self.data_type().and_then(|_| build_dictionary_array(&stored, &categories.labels));
        dictionary_array.map_err(|error| error.in_object(self.path()))
    }

    /// Reads `rows`, leaving category codes as integers.
    pub fn read_stored(&self, rows: &RowSet, cache: &ChunkCache) -> Result<ArrayRef> {
        let decoded = match self.datatype.is_variable() {
            true => self.read_variable(rows, cache),
            false => {
                let (elements, has_fill) =
                    self.read_to_buffer(rows, cache, self.fill.as_deref())?;
                decode_elements(&self.datatype, elements, self.fill.as_deref().filter(|_| has_fill))
            }
        };
        decoded.map_err(|error| error.in_object(self.path()))
    }

    pub(crate) fn decode(&self, elements: Buffer) -> Result<ArrayRef> {
        decode_elements(&self.datatype, elements, self.fill.as_deref())
    }

    /// Reads `rows` into a new buffer. Also returns whether any element may equal `fill`.
    fn read_to_buffer(
        &self,
        rows: &RowSet,
        cache: &ChunkCache,
        fill: Option<&[u8]>,
    ) -> Result<(Buffer, bool)> {
        let byte_count = rows.count().saturating_mul(self.layout.width);
        if byte_count > MAX_READ_BYTES {
            return Err(error!(Unsupported, "one batch would take {byte_count} bytes")
                .in_object(self.path()));
        }
        let mut has_fill = false;
        let initialize = |out: &mut [u8]| {
            self.read_slices(rows, cache, fill, out).map(|may_contain| has_fill = may_contain)
        };
        // SAFETY: on success `read_slices` has written all of `out`, and it searches a slice for
        // `fill` only after writing that slice.
        let buffer = unsafe { memory::try_allocate_with(byte_count, initialize) }?;
        Ok((buffer.into(), has_fill))
    }

    /// Reads the bytes of `rows` as they are stored.
    pub fn read_elements(&self, rows: &RowSet, cache: &ChunkCache) -> Result<Buffer> {
        Ok(self.read_to_buffer(rows, cache, None)?.0)
    }

    /// Like [`Leaf::read_elements`], but into `out`, which must have exactly their size.
    pub(crate) fn read_elements_into(
        &self,
        rows: &RowSet,
        cache: &ChunkCache,
        out: &mut [u8],
    ) -> Result<()> {
        self.read_slices(rows, cache, None, out).map(drop)
    }

    /// Writes all of `rest`, and returns whether any element may equal `fill`. Each slice is
    /// searched while it is in the CPU cache.
    fn read_slices(
        &self,
        rows: &RowSet,
        cache: &ChunkCache,
        fill: Option<&[u8]>,
        mut rest: &mut [u8],
    ) -> Result<bool> {
        let mut has_fill = false;
        for slice in rows.slice_by_chunk(self.chunk_len()) {
            let (out, remaining) = rest.split_at_mut(slice.row_count * self.layout.width);
            let search_fill = fill.filter(|_| !has_fill);
            let span = search_fill
                .and_then(|_| self.fill_span())
                .filter(|_| slice.row_count > MAX_FILL_SEARCH_ELEMENTS);
            let is_ruled_out = self.read_slice(&slice, span, out, cache)?;
            has_fill |= search_fill
                .is_some_and(|fill| !is_ruled_out && may_contain_fill(&self.datatype, out, fill));
            rest = remaining;
        }
        // `read_to_buffer` relies on this for soundness.
        assert!(rest.is_empty(), "the chunk slices must cover the output buffer");
        Ok(has_fill)
    }

    /// Writes all of `out`. Returns true if the chunk's encoding proves that it has no value in
    /// `span`.
    fn read_slice(
        &self,
        ChunkSlice { chunk, selection, .. }: &ChunkSlice,
        span: Option<ValueRange>,
        out: &mut [u8],
        cache: &ChunkCache,
    ) -> Result<bool> {
        let unpack = |packed: &packed::Chunk| {
            match selection {
                RowSelection::Range(range) => packed.decode(range.clone(), out),
                RowSelection::Mask(mask) => packed.select(mask, out),
            }?;
            Ok(span
                .is_some_and(|span| packed.may_contain(span).is_ok_and(|may_contain| !may_contain)))
        };
        if let Some(is_ruled_out) = self.with_packed(*chunk, cache, unpack)? {
            return Ok(is_ruled_out);
        }
        let decoded = match (cache.get(&self.dataset, *chunk), selection) {
            (Some(CachedChunk::Decoded(decoded)), _) => decoded,
            // Other members of the same records are likely to follow.
            _ if !self.layout.is_contiguous() => self.cache_decoded_chunk(*chunk, cache)?,
            _ if out.len() == self.dataset.chunk_bytes() => {
                cache.record_read();
                self.dataset.read_chunk(*chunk, out)?;
                return Ok(false);
            }
            (_, RowSelection::Range(range))
                if self.dataset.read_unfiltered(
                    *chunk,
                    range.start * self.layout.width,
                    out,
                )? =>
            {
                cache.record_read();
                return Ok(false);
            }
            _ => self.decode_chunk(*chunk, cache)?,
        };
        self.layout.gather(&decoded, selection, out);
        Ok(false)
    }

    /// Whether the packed codec's fast paths apply to this leaf.
    pub(crate) fn is_packed(&self) -> bool {
        self.dataset.is_packed() && self.layout.is_contiguous() && !is_big_endian(&self.datatype)
    }

    /// Applies `operation` to an encoded chunk. Returns `None` if the chunk is not packed, or is
    /// already decoded.
    pub(crate) fn with_packed<T>(
        &self,
        chunk: u64,
        cache: &ChunkCache,
        operation: impl FnOnce(&packed::Chunk) -> Result<T, h5table_codec::Error>,
    ) -> Result<Option<T>> {
        if !self.is_packed() {
            return Ok(None);
        }
        match cache.get(&self.dataset, chunk) {
            Some(CachedChunk::Decoded(_)) => Ok(None),
            Some(CachedChunk::Packed(cached)) => {
                Ok(self.dataset.with_verified(chunk, &cached, operation)?)
            }
            None => {
                Ok(self.dataset.with_packed(chunk, operation)?.inspect(|_| cache.record_read()))
            }
        }
    }

    /// Caches a packed chunk for subsequent calls of [`Leaf::with_packed`].
    pub(crate) fn cache_packed_chunk(&self, chunk: u64, cache: &ChunkCache) -> Result<()> {
        if cache.get(&self.dataset, chunk).is_none()
            && let Some(cached) = self.dataset.read_packed(chunk)?
        {
            cache.record_read();
            cache.insert(&self.dataset, chunk, CachedChunk::Packed(cached.into()));
        }
        Ok(())
    }

    /// Reads part of one chunk, and caches the chunk for subsequent reads.
    pub(crate) fn read_and_cache(
        &self,
        chunk: u64,
        within: std::ops::Range<usize>,
        cache: &ChunkCache,
    ) -> Result<ArrayRef> {
        let first = chunk * self.chunk_len();
        let is_direct = self.dataset.info().filters.is_empty() || self.datatype.is_variable();
        if is_direct || !self.layout.is_contiguous() {
            return self.read_stored(
                &(first + within.start as u64..first + within.end as u64).into(),
                cache,
            );
        }
        let decoded = match cache.get(&self.dataset, chunk) {
            Some(CachedChunk::Decoded(decoded)) => decoded,
            _ => self.cache_decoded_chunk(chunk, cache)?,
        };
        let width = self.layout.width;
        let elements = decoded.slice_with_length(within.start * width, within.len() * width);
        self.decode(elements).map_err(|error| error.in_object(self.path()))
    }

    fn cache_decoded_chunk(&self, chunk: u64, cache: &ChunkCache) -> Result<Buffer> {
        let decoded = self.decode_chunk(chunk, cache)?;
        cache.insert(&self.dataset, chunk, CachedChunk::Decoded(decoded.clone()));
        Ok(decoded)
    }

    fn decode_chunk(&self, chunk: u64, cache: &ChunkCache) -> Result<Buffer> {
        cache.record_read();
        let initialize = |out: &mut [u8]| self.dataset.read_chunk(chunk, out);
        // SAFETY: `read_chunk` does not read the previous content of `out`, and fails unless the
        // chunk decodes to exactly `chunk_bytes` bytes.
        let decoded = unsafe { memory::try_allocate_with(self.dataset.chunk_bytes(), initialize) }?;
        Ok(decoded.into())
    }

    /// Variable-length elements are in the global heap, which only libhdf5 reads.
    fn read_variable(&self, rows: &RowSet, cache: &ChunkCache) -> Result<ArrayRef> {
        let mut parts = vec![arrow::array::new_empty_array(&to_arrow_type(&self.datatype)?)];
        for ChunkSlice { chunk, selection, .. } in rows.slice_by_chunk(self.chunk_len()) {
            let mut indices = Vec::new();
            match selection {
                RowSelection::Range(range) => indices.extend(range.start as u64..range.end as u64),
                RowSelection::Mask(mask) => {
                    super::rows::for_each_bit(&mask, |index| indices.push(index as u64))
                }
            }
            let (first, last) = (indices[0], indices[indices.len() - 1]);
            let start = [chunk * self.chunk_len() + first];
            cache.record_read();
            let values = self.dataset.container().read(self.path(), &start, &[last - first + 1])?;
            let span = decode_values(&self.datatype, &values, self.fill.as_deref())?;
            let indices = arrow::array::UInt64Array::from_iter_values(
                indices.iter().map(|index| index - first),
            );
            parts.push(arrow::compute::take(
                &span,
                &indices,
                Some(arrow::compute::TakeOptions { check_bounds: true }),
            )?);
        }
        crate::schema::concat_arrays(&parts)
    }

    /// The byte ranges of the chunks that contain `rows`.
    pub(crate) fn locate_byte_ranges(&self, rows: &RowSet) -> Result<Vec<std::ops::Range<u64>>> {
        let chunks: Vec<_> =
            rows.slice_by_chunk(self.chunk_len()).iter().map(|slice| slice.chunk).collect();
        self.dataset.list_prefetch_ranges(&chunks)
    }
}
