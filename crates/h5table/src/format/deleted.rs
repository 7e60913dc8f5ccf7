//! The rows that are deleted but still stored, and the positions that skip them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use h5table_store::{Container, join};

use super::cache::ChunkCache;
use super::leaf::Leaf;
use super::names;
use crate::{Result, bail};

/// The number of rows per entry of the rank table.
const RANK_BLOCK_ROWS: usize = 1024;

/// Translates between stored rows and the positions that users see.
pub(crate) struct DeletionMask {
    /// One bit for each stored row, set if it is live.
    live: BooleanBuffer,
    /// The number of live rows before each block, followed by the total.
    live_before: Vec<u64>,
}

impl DeletionMask {
    pub fn read(container: &Arc<dyn Container>, table: &str, nrows: u64) -> Result<Self> {
        let mask = Leaf::open(container, &join(table, names::DELETED))?;
        if mask.datatype.size() != 1 {
            bail!(Conformance, "{} must have 1-byte elements", mask.path());
        }
        // Rows appended since the last delete lie past the mask.
        let covered_rows = mask.extent().saturating_mul(8).min(nrows) as usize;
        let bytes = mask
            .read_elements(&(0..covered_rows.div_ceil(8) as u64).into(), &ChunkCache::default())?;
        let mut live = BooleanBufferBuilder::new(nrows as usize);
        live.append_buffer(&!&BooleanBuffer::new(bytes, 0, covered_rows));
        live.append_n(nrows as usize - covered_rows, true);
        let live = live.finish();
        let mut live_before = vec![0];
        for start in (0..live.len()).step_by(RANK_BLOCK_ROWS) {
            let count = live.slice(start, RANK_BLOCK_ROWS.min(live.len() - start)).count_set_bits();
            live_before.push(live_before[live_before.len() - 1] + count as u64);
        }
        Ok(Self { live, live_before })
    }

    /// Which of the stored `rows` are live.
    pub fn slice_live_mask(&self, rows: &Range<u64>) -> BooleanBuffer {
        self.live.slice(rows.start as usize, (rows.end - rows.start) as usize)
    }

    /// The number of live rows before stored row `row`.
    pub fn to_live_position(&self, row: u64) -> u64 {
        let block = row as usize / RANK_BLOCK_ROWS;
        self.live_before[block]
            + self.slice_live_mask(&((block * RANK_BLOCK_ROWS) as u64..row)).count_set_bits() as u64
    }

    /// The stored row at `position`, or the end of the table if there is none.
    pub fn to_stored_row(&self, position: u64) -> u64 {
        let block = self.live_before.partition_point(|&before| before <= position) - 1;
        let start = (block * RANK_BLOCK_ROWS).min(self.live.len());
        let rest = self.live.slice(start, self.live.len() - start);
        let bit_index = rest.set_indices().nth((position - self.live_before[block]) as usize);
        bit_index.map_or(self.live.len(), |bit| start + bit) as u64
    }
}
