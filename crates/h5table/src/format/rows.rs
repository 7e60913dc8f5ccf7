//! Row selections: ranges if the rows are clustered or few, a bitmask if they are scattered.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use arrow::util::bit_chunk_iterator::UnalignedBitChunk;
use multiversion::multiversion;

/// A selection of stored rows, in ascending order.
#[derive(Debug, Clone)]
pub(crate) enum RowSet {
    /// Sorted ranges that do not overlap.
    Ranges(Vec<Range<u64>>),
    /// Row `start + i` is selected where bit `i` is set.
    Mask { start: u64, bits: BooleanBuffer },
}

/// The selected rows of one chunk.
pub(crate) struct ChunkSlice {
    pub chunk: u64,
    pub row_count: usize,
    pub selection: RowSelection,
}

/// Positions within a chunk.
pub(crate) enum RowSelection {
    Range(Range<usize>),
    /// One bit for each element of the chunk.
    Mask(Vec<u64>),
}

impl From<Range<u64>> for RowSet {
    fn from(range: Range<u64>) -> Self {
        Self::from_ranges([range])
    }
}

impl RowSet {
    /// Merges adjacent sorted ranges, and drops empty ones.
    pub fn from_ranges(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut merged: Vec<Range<u64>> = Vec::new();
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            match merged.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => merged.push(range),
            }
        }
        Self::Ranges(merged)
    }

    /// The rows at strictly increasing positions.
    pub fn from_positions(positions: &[u64]) -> Self {
        Self::from_ranges(positions.iter().map(|&row| row..row + 1))
    }

    /// The rows whose bits are set, in the form that is cheaper to read.
    pub fn from_mask(start: u64, bits: BooleanBuffer) -> Self {
        let count = count_buffer_bits(&bits);
        let prefers_ranges = count == bits.len() || count < bits.len() / 1024;
        let rows = Self::Mask { start, bits };
        if prefers_ranges { Self::Ranges(rows.ranges().collect()) } else { rows }
    }

    /// The number of selected rows.
    pub fn count(&self) -> usize {
        match self {
            Self::Ranges(ranges) => ranges.iter().map(|run| (run.end - run.start) as usize).sum(),
            Self::Mask { bits, .. } => count_buffer_bits(bits),
        }
    }

    /// The runs of consecutive rows.
    pub fn ranges(&self) -> Box<dyn Iterator<Item = Range<u64>> + '_> {
        match self {
            Self::Ranges(ranges) => Box::new(ranges.iter().cloned()),
            Self::Mask { start, bits } => Box::new(
                bits.set_slices().map(move |(from, to)| start + from as u64..start + to as u64),
            ),
        }
    }

    /// The position of each row.
    pub fn positions(&self) -> Vec<u64> {
        let mut positions = Vec::with_capacity(self.count());
        match self {
            Self::Ranges(ranges) => ranges.iter().for_each(|run| positions.extend(run.clone())),
            Self::Mask { start, bits } => {
                positions.extend(bits.set_indices().map(|bit| start + bit as u64));
            }
        }
        positions
    }

    /// Splits the rows among chunks of `chunk_len` rows, leaving out chunks with none.
    pub(crate) fn slice_by_chunk(&self, chunk_len: u64) -> Vec<ChunkSlice> {
        match self {
            Self::Ranges(ranges) => slice_ranges_by_chunk(ranges, chunk_len),
            Self::Mask { start, bits } => {
                split_by_chunk(*start..start + bits.len() as u64, chunk_len)
                    .filter_map(|(chunk, within)| {
                        let first = (chunk * chunk_len + within.start as u64 - start) as usize;
                        let bits = bits.slice(first, within.len());
                        let count = count_buffer_bits(&bits);
                        let selection = match count {
                            0 => return None,
                            _ if count == within.len() => RowSelection::Range(within),
                            _ => RowSelection::Mask(to_mask_words(
                                &bits,
                                within.start,
                                chunk_len as usize,
                            )),
                        };
                        Some(ChunkSlice { chunk, row_count: count, selection })
                    })
                    .collect()
            }
        }
    }
}

/// Yields the index of each chunk that overlaps `rows`, and the overlap relative to that chunk.
pub(crate) fn split_by_chunk(
    rows: Range<u64>,
    chunk_len: u64,
) -> impl Iterator<Item = (u64, Range<usize>)> {
    let end = if rows.is_empty() { 0 } else { rows.end.div_ceil(chunk_len) };
    (rows.start / chunk_len..end).map(move |chunk| {
        let base = chunk * chunk_len;
        (chunk, rows.start.saturating_sub(base) as usize..(rows.end - base).min(chunk_len) as usize)
    })
}

/// Consecutive ranges of at most `block_rows` rows that cover `0..row_count`.
pub(crate) fn split_into_blocks(
    row_count: u64,
    block_rows: u64,
) -> impl Iterator<Item = Range<u64>> + Send + Clone {
    (0..row_count.div_ceil(block_rows))
        .map(move |block| block * block_rows..row_count.min((block + 1) * block_rows))
}

fn slice_ranges_by_chunk(ranges: &[Range<u64>], chunk_len: u64) -> Vec<ChunkSlice> {
    let mut slices: Vec<ChunkSlice> = Vec::new();
    for (chunk, within) in ranges.iter().flat_map(|range| split_by_chunk(range.clone(), chunk_len))
    {
        let Some(slice) = slices.last_mut().filter(|slice| slice.chunk == chunk) else {
            slices.push(ChunkSlice {
                chunk,
                row_count: within.len(),
                selection: RowSelection::Range(within),
            });
            continue;
        };
        if let RowSelection::Range(first) = &slice.selection {
            let mut mask = vec![0; chunk_len.div_ceil(64) as usize];
            set_bits(&mut mask, first.clone());
            slice.selection = RowSelection::Mask(mask);
        }
        slice.row_count += within.len();
        if let RowSelection::Mask(mask) = &mut slice.selection {
            set_bits(mask, within);
        }
    }
    slices
}

/// The number of set bits.
#[multiversion(targets("x86_64+avx2+popcnt"))]
pub(crate) fn count_bits(mask: &[u64]) -> usize {
    mask.iter().map(|word| word.count_ones() as usize).sum()
}

/// Arrow does not use `popcnt`, which measurably slows a scan of packed chunks.
fn count_buffer_bits(bits: &BooleanBuffer) -> usize {
    let words = UnalignedBitChunk::new(bits.values(), bits.offset(), bits.len());
    let ends = words.prefix().into_iter().chain(words.suffix());
    count_bits(words.chunks()) + ends.map(|word| word.count_ones() as usize).sum::<usize>()
}

/// Sets a range of bits.
pub(crate) fn set_bits(mask: &mut [u64], bits: Range<usize>) {
    for (word, within) in split_by_chunk(bits.start as u64..bits.end as u64, 64) {
        mask[word as usize] |= (u64::MAX >> (64 - within.len())) << within.start;
    }
}

/// Copies `bits` to `offset` in a zeroed mask of `len` bits.
pub(crate) fn to_mask_words(bits: &BooleanBuffer, offset: usize, len: usize) -> Vec<u64> {
    let mut mask = Vec::with_capacity(len.div_ceil(64) + 1);
    if offset == 0 {
        mask.extend(bits.bit_chunks().iter_padded());
    } else {
        let mut shifted = BooleanBufferBuilder::new(len);
        shifted.append_n(offset, false);
        shifted.append_buffer(bits);
        mask.extend(shifted.finish().bit_chunks().iter_padded());
    }
    mask.resize(len.div_ceil(64), 0);
    mask
}

/// Calls `visit` with the position of each set bit.
#[inline]
pub(crate) fn for_each_bit(mask: &[u64], mut visit: impl FnMut(usize)) {
    for (index, &word) in mask.iter().enumerate() {
        let mut rest = word;
        while rest != 0 {
            visit(index * 64 + rest.trailing_zeros() as usize);
            rest &= rest - 1;
        }
    }
}
