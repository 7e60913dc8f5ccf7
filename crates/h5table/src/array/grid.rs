//! Splits a selection at chunk boundaries.

use super::AxisSelection;

/// The part of one axis' selection that lies in one chunk.
#[derive(Clone)]
pub(super) struct AxisSlice {
    /// The index of the chunk along this axis.
    pub chunk: u64,
    /// The offset of this slice within the selection.
    pub offset: u64,
    /// Its indexes in the source.
    pub selection: AxisSelection,
}

/// Yields the slices of one axis. They are computed on demand, since a sparse dataset can have
/// arbitrarily many chunks.
pub(super) struct AxisSlicer<'a> {
    selection: &'a AxisSelection,
    chunk_len: u64,
    /// For a list selection, the indexes of the chunks that it intersects.
    chunk_indexes: Vec<u64>,
}

impl<'a> AxisSlicer<'a> {
    pub fn new(selection: &'a AxisSelection, chunk_len: u64) -> Self {
        let mut chunk_indexes = Vec::new();
        if let AxisSelection::List(indexes) = selection {
            chunk_indexes.extend(indexes.iter().map(|index| index / chunk_len));
            chunk_indexes.dedup();
        }
        Self { selection, chunk_len, chunk_indexes }
    }

    pub fn count(&self) -> u64 {
        match *self.selection {
            AxisSelection::List(_) => self.chunk_indexes.len() as u64,
            AxisSelection::Stride { step, len, .. } if len == 0 || step >= self.chunk_len => len,
            AxisSelection::Stride { start, len, .. } => {
                self.selection.get(len - 1) / self.chunk_len - start / self.chunk_len + 1
            }
        }
    }

    pub fn get_slice(&self, index: u64) -> AxisSlice {
        let chunk = match *self.selection {
            AxisSelection::List(_) => self.chunk_indexes[index as usize],
            AxisSelection::Stride { step, .. } if step >= self.chunk_len => {
                self.selection.get(index) / self.chunk_len
            }
            AxisSelection::Stride { start, .. } => start / self.chunk_len + index,
        };
        let first = chunk * self.chunk_len;
        let offset = self.selection.count_below(first);
        let end = self.selection.count_below(first.saturating_add(self.chunk_len));
        AxisSlice { chunk, offset, selection: self.selection.slice(offset..end) }
    }
}

/// The stride of each axis of a row-major array, in elements.
pub(super) fn compute_strides(shape: &[u64]) -> Vec<u64> {
    (1..=shape.len()).map(|next| shape[next..].iter().product()).collect()
}

/// Converts the flat row-major `index` to coordinates.
pub(super) fn unravel_index(index: u64, shape: &[u64]) -> Vec<u64> {
    compute_strides(shape).iter().zip(shape).map(|(stride, len)| index / stride % len).collect()
}

/// Splits `slices` into those of the outer axes and that of the last axis, along which runs lie.
pub(super) fn split_last(slices: &[AxisSlice]) -> (&[AxisSlice], &AxisSlice) {
    (&slices[..slices.len() - 1], &slices[slices.len() - 1])
}

/// The offset of each run of a block, in row-major order: the sum over the `outer` axes of
/// `term(axis, slice, position in the slice)`.
pub(super) fn compute_run_offsets(
    outer: &[AxisSlice],
    term: impl Fn(usize, &AxisSlice, u64) -> u64,
) -> Vec<u64> {
    let mut offsets = vec![0];
    for (axis, slice) in outer.iter().enumerate() {
        let terms = (0..slice.selection.len()).map(|position| term(axis, slice, position));
        offsets =
            offsets.iter().flat_map(|base| terms.clone().map(move |term| base + term)).collect();
    }
    offsets
}
