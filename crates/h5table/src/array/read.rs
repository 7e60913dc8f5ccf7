//! Copies a selection into memory, a chunk at a time.

use rayon::prelude::*;

use super::blocks::{BlockReader, Scratch};
use super::buffer::SharedBuffer;
use super::grid::{self, AxisSlice, AxisSlicer};
use super::{AxisSelection, Frame, NdArray};
use crate::{Result, parallel};

/// The bytes that each thread decodes per round. Interrupt checks and remote fetches occur between
/// rounds.
const ROUND_BYTES: u64 = 32 << 20;
const ROUND_CHUNKS: u64 = 4096;

/// Reads what `frame` selects, on all cores.
pub(super) fn read_selection(block_reader: &BlockReader, frame: Frame) -> Result<NdArray> {
    let selections = list_selections(&frame);
    let mut array = NdArray::zeroed(frame, block_reader.dtype)?;
    BlockCopier::new(block_reader, &selections).copy_parallel(&mut array.elements)?;
    Ok(array)
}

/// The selection of each axis. A scalar is treated as one element along one axis.
pub(super) fn list_selections(frame: &Frame) -> Vec<AxisSelection> {
    match frame.axes.len() {
        0 => vec![(0..1).into()],
        _ => frame.axes.iter().map(|axis| axis.selection.clone()).collect(),
    }
}

/// Copies each block of a selection to its offset in a row-major array.
pub(super) struct BlockCopier<'a> {
    block_reader: &'a BlockReader,
    slicers: Vec<AxisSlicer<'a>>,
    grid_shape: Vec<u64>,
    shape: Vec<u64>,
}

impl<'a> BlockCopier<'a> {
    pub fn new(block_reader: &'a BlockReader, selections: &'a [AxisSelection]) -> Self {
        let slicers = block_reader.create_slicers(selections);
        let grid_shape = slicers.iter().map(AxisSlicer::count).collect();
        Self {
            block_reader,
            slicers,
            grid_shape,
            shape: selections.iter().map(AxisSelection::len).collect(),
        }
    }

    /// The number of blocks.
    pub fn block_count(&self) -> u64 {
        self.grid_shape.iter().product()
    }

    pub fn block_slices(&self, block: u64) -> Vec<AxisSlice> {
        let indexes = grid::unravel_index(block, &self.grid_shape);
        self.slicers.iter().zip(indexes).map(|(slicer, index)| slicer.get_slice(index)).collect()
    }

    pub fn copy_sequential(&self, scratch: &mut Scratch, out: &mut [u8]) -> Result<()> {
        let out = SharedBuffer::new(out);
        (0..self.block_count()).try_for_each(|block| self.copy_block(block, scratch, &out))
    }

    fn copy_parallel(&self, out: &mut [u8]) -> Result<()> {
        let count = self.block_count();
        if count <= 1 {
            return self.copy_sequential(&mut Scratch::default(), out);
        }
        let out = SharedBuffer::new(out);
        let blocks_per_thread =
            (ROUND_BYTES / self.block_reader.chunk_bytes()).clamp(1, ROUND_CHUNKS);
        let blocks_per_round = (blocks_per_thread * parallel::get_thread_count() as u64)
            .min(self.block_reader.prefetch_limit());
        for first in (0..count).step_by(blocks_per_round as usize) {
            parallel::check_interrupt()?;
            let round = first..count.min(first + blocks_per_round);
            self.block_reader.prefetch(round.clone().map(|block| self.block_slices(block)))?;
            let copy = |scratch: &mut Scratch, block| self.copy_block(block, scratch, &out);
            parallel::install(|| round.into_par_iter().try_for_each_init(Scratch::default, copy))?;
        }
        Ok(())
    }

    /// Each block is copied once, and blocks share no element, so no two calls write the same byte.
    fn copy_block(&self, block: u64, scratch: &mut Scratch, out: &SharedBuffer) -> Result<()> {
        let slices = self.block_slices(block);
        let element_size = self.block_reader.dtype.size();
        let strides = grid::compute_strides(&self.shape);
        let (outer, last) = grid::split_last(&slices);
        let is_contiguous = slices
            .iter()
            .zip(&self.shape)
            .skip(1)
            .all(|(slice, &len)| slice.selection.len() == len);
        if is_contiguous {
            let [start, len] = [slices[0].offset, slices[0].selection.len()]
                .map(|rows| (rows * strides[0]) as usize * element_size);
            // SAFETY: these rows of the result belong to this block alone.
            if self.block_reader.decode_full_chunk(&slices, unsafe { out.slice_mut(start, len) })? {
                return Ok(());
            }
        }
        let starts = grid::compute_run_offsets(outer, |axis, slice, position| {
            (slice.offset + position) * strides[axis]
        });
        self.block_reader.visit_runs(&slices, scratch, &mut |index, run| {
            let start = (starts[index] + last.offset) as usize * element_size;
            // SAFETY: this range of the result belongs to this block alone.
            unsafe { out.slice_mut(start, last.selection.len() as usize * element_size) }
                .copy_from_slice(run);
            Ok(())
        })
    }
}
