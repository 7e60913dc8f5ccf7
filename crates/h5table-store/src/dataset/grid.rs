//! The grid of chunks over a dataset, numbered row-major.

use crate::bail;
use crate::{Coordinates, DatasetInfo, MAX_CHUNK_BYTES, Result};

/// The size of a synthetic chunk, for a dataset that has none.
const SYNTHETIC_CHUNK_BYTES: u64 = 256 << 10;
/// A synthetic chunk contains whole rows, unless one is larger than this.
const MAX_ROW_BYTES: u64 = 16 << 20;

pub struct Grid {
    pub chunk_shape: Vec<u64>,
    pub chunk_bytes: usize,
    pub chunk_count: u64,
    shape: Vec<u64>,
    /// The number of chunks along each axis.
    axis_chunk_counts: Vec<u64>,
    element_bytes: usize,
}

fn multiply_saturating(first: u64, factors: &[u64]) -> u64 {
    factors.iter().fold(first, |product, &factor| product.saturating_mul(factor))
}

/// A chunk shape whose chunks are runs of a row-major array.
fn compute_synthetic_chunk_shape(shape: &[u64], element_bytes: u64) -> Vec<u64> {
    let mut chunk: Vec<_> = shape.iter().map(|&len| len.max(1)).collect();
    for axis in 0..chunk.len() {
        let row_bytes = multiply_saturating(element_bytes, &chunk[axis + 1..]).max(1);
        chunk[axis] = (SYNTHETIC_CHUNK_BYTES / row_bytes).clamp(1, chunk[axis]);
        if row_bytes <= MAX_ROW_BYTES {
            break;
        }
    }
    chunk
}

impl Grid {
    pub fn new(info: &DatasetInfo) -> Result<Self> {
        let (shape, element_bytes) = (info.shape.clone(), info.datatype.size());
        let chunk_shape = match info.layout.get_chunk_shape() {
            Some(chunk_shape) => chunk_shape.into(),
            None => compute_synthetic_chunk_shape(&shape, element_bytes as u64),
        };
        let chunk_bytes = multiply_saturating(element_bytes as u64, &chunk_shape);
        if chunk_shape.len() != shape.len() || !(1..=MAX_CHUNK_BYTES as u64).contains(&chunk_bytes)
        {
            bail!(
                Unsupported,
                "a chunk of shape {chunk_shape:?} is empty, or has more than {MAX_CHUNK_BYTES} bytes"
            );
        }
        if multiply_saturating(element_bytes as u64, &shape) > i64::MAX as u64 {
            bail!(Unsupported, "the shape {shape:?} is too large");
        }
        let counts: Vec<_> =
            shape.iter().zip(&chunk_shape).map(|(len, &chunk)| len.div_ceil(chunk)).collect();
        Ok(Self {
            chunk_shape,
            chunk_bytes: chunk_bytes as usize,
            chunk_count: multiply_saturating(1, &counts),
            shape,
            axis_chunk_counts: counts,
            element_bytes,
        })
    }

    /// The coordinates of a chunk's first element. Numbers past the end continue along the first axis.
    pub fn get_chunk_start(&self, mut chunk: u64) -> Coordinates {
        let mut start = Coordinates::from(&self.chunk_shape[..]);
        for (axis, coordinate) in start.iter_mut().enumerate().rev() {
            let count = if axis == 0 { u64::MAX } else { self.axis_chunk_counts[axis].max(1) };
            *coordinate = coordinate.saturating_mul(chunk % count);
            chunk /= count;
        }
        start
    }

    /// The chunk that starts at `start`, unless that lies outside the dataset.
    pub fn get_chunk_index(&self, start: &[u64]) -> Option<u64> {
        let mut axes = start.iter().zip(&self.chunk_shape).zip(&self.axis_chunk_counts);
        axes.try_fold(0, |number, ((start, len), &count)| {
            (start / len < count).then(|| number * count + start / len)
        })
    }

    /// The shape of the part of a chunk that lies inside the dataset.
    pub fn get_chunk_extent(&self, start: &[u64]) -> Coordinates {
        let axes = start.iter().zip(&self.chunk_shape).zip(&self.shape);
        axes.map(|((&start, &chunk), len)| len.saturating_sub(start).min(chunk)).collect()
    }

    pub fn count_bytes(&self, extent: &[u64]) -> usize {
        multiply_saturating(self.element_bytes as u64, extent) as usize
    }

    /// The byte offset of an element in a row-major array of the whole dataset.
    pub fn get_byte_offset(&self, start: &[u64]) -> u64 {
        start.iter().zip(&self.shape).fold(0, |offset, (start, len)| offset * len + start)
            * self.element_bytes as u64
    }

    /// The byte ranges, within a chunk, of the rows of a hyperslab of `extent` at its origin.
    pub fn iterate_row_ranges<'a>(
        &'a self,
        extent: &'a [u64],
    ) -> impl Iterator<Item = std::ops::Range<usize>> + 'a {
        // The axes after the last one that is truncated are whole, and belong to the row.
        let last =
            (0..extent.len()).rfind(|&axis| extent[axis] != self.chunk_shape[axis]).unwrap_or(0);
        let row_bytes = self.count_bytes(&extent[last..]);
        (0..multiply_saturating(1, &extent[..last])).map(move |mut row| {
            let mut offset = 0;
            for axis in (0..last).rev() {
                offset +=
                    (row % extent[axis]) as usize * self.count_bytes(&self.chunk_shape[axis + 1..]);
                row /= extent[axis];
            }
            offset..offset + row_bytes
        })
    }

    /// The elements of a whole chunk that lie inside the dataset.
    pub fn crop(&self, chunk: u64, chunk_bytes: &[u8]) -> Vec<u8> {
        self.iterate_row_ranges(&self.get_chunk_extent(&self.get_chunk_start(chunk)))
            .map(|row| &chunk_bytes[row])
            .collect::<Vec<_>>()
            .concat()
    }
}
