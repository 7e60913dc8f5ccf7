//! Runs a planned scan, a round of blocks at a time, on all cores and in bounded memory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::buffer::BooleanBuffer;

use super::filter::{Filter, build_mask, slice_to_block};
use super::projection::Projection;
use crate::format::rows::{split_by_chunk, split_into_blocks};
use crate::format::{ChunkCache, Column, Leaf, RowSet, RowSizeEstimator, Snapshot};
use crate::{Result, parallel};

/// The target decoded size of a block, in bytes per row.
const TARGET_ROW_BYTES: u64 = 128;
/// A block contains at least one chunk, unless that would exceed this size.
const MAX_BLOCK_BYTES: u64 = 64 << 20;

/// The number of rows in a block of `columns`: about `rows`, in whole chunks where memory allows.
pub(super) fn compute_block_rows(columns: &[&Column], rows: u64) -> u64 {
    let row_bytes = columns.iter().map(|column| column.estimate_row_bytes()).sum::<u64>().max(1);
    let chunk = columns.iter().map(|column| column.chunk_len()).max().unwrap_or(1);
    let target_rows = rows.min(rows * TARGET_ROW_BYTES / row_bytes);
    match chunk.saturating_mul(row_bytes) > MAX_BLOCK_BYTES {
        true => 1 << (MAX_BLOCK_BYTES / row_bytes).max(1).ilog2(),
        false => (target_rows / chunk).max(1) * chunk,
    }
}

/// The byte limit for lists and long text in a block of about `rows` rows.
pub(super) fn get_max_block_bytes(rows: u64) -> u64 {
    rows * TARGET_ROW_BYTES
}

/// Blocks of about `rows` rows that cover the first `nrows` rows of `columns`, in bounded memory.
pub(crate) fn split_columns(
    columns: &[&Column],
    nrows: u64,
    rows: u64,
) -> impl Iterator<Item = Result<Range<u64>>> + Send + use<> {
    let blocks = split_into_blocks(nrows, compute_block_rows(columns, rows));
    RowSizeEstimator::new(columns.iter().copied()).split_blocks(
        blocks,
        get_max_block_bytes(rows),
        |_| true,
    )
}

/// The stored rows that a scan visits.
#[derive(Clone)]
pub(super) enum ScanDomain {
    /// The live rows of this range.
    Range(Range<u64>),
    /// Live rows, in increasing order.
    List(Arc<[u64]>),
}

pub(super) struct Scan {
    pub table: Arc<Snapshot>,
    pub domain: ScanDomain,
    pub filter: Option<Filter>,
    pub projection: Projection,
    /// Counts the chunks read.
    pub reads: Arc<AtomicU64>,
}

impl Scan {
    /// The columns that it decodes, to filter or to fetch.
    pub fn list_columns(&self) -> Vec<&Column> {
        let filtered = self
            .filter
            .iter()
            .flat_map(Filter::leaves)
            .flat_map(|leaf| leaf.evaluator.list_columns());
        let mut visited = std::collections::HashSet::new();
        let mut columns = self.projection.columns();
        columns.extend(filtered);
        if self.filter.is_some() {
            columns.retain(|column| visited.insert(column.field.name()));
        }
        columns
    }

    fn compute_block_rows(&self, rows: u64) -> u64 {
        let leaves =
            self.filter.iter().flat_map(Filter::leaves).flat_map(|leaf| leaf.evaluator.leaves());
        let chunk = leaves.map(Leaf::chunk_len).max().unwrap_or(1).min(1 << 22);
        compute_block_rows(&self.list_columns(), rows.max(chunk))
    }

    /// The blocks that may contain matching rows.
    fn split_into_blocks(
        self: Arc<Self>,
        rows: u64,
    ) -> impl Iterator<Item = Result<Range<u64>>> + Send {
        let step = self.compute_block_rows(rows);
        let span = match &self.domain {
            ScanDomain::Range(range) => range.clone(),
            ScanDomain::List(rows) => {
                rows.first().zip(rows.last()).map_or(0..0, |(&first, &last)| first..last + 1)
            }
        };
        let blocks = split_by_chunk(span, step).map(move |(block, rows)| {
            block * step + rows.start as u64..block * step + rows.end as u64
        });
        RowSizeEstimator::new(self.list_columns()).split_blocks(
            blocks,
            get_max_block_bytes(rows),
            move |block| {
                let is_in_domain =
                    !matches!(&self.domain, ScanDomain::List(rows) if slice_to_block(rows, block).is_empty());
                is_in_domain && self.filter.as_ref().is_none_or(|filter| filter.may_match(block))
            },
        )
    }

    fn compute_candidates(&self, block: &Range<u64>) -> Result<BooleanBuffer> {
        Ok(match (&self.domain, self.table.get_deletion_mask()?) {
            (ScanDomain::List(rows), _) => {
                build_mask(block, slice_to_block(rows, block).iter().map(|&row| row..row + 1))
            }
            (_, Some(deleted)) => deleted.slice_live_mask(block),
            (_, None) => BooleanBuffer::new_set((block.end - block.start) as usize),
        })
    }

    fn select(&self, block: &Range<u64>, cache: &ChunkCache) -> Result<RowSet> {
        Ok(match (&self.filter, &self.domain) {
            (Some(filter), _) => RowSet::from_mask(
                block.start,
                filter.evaluate(block, self.compute_candidates(block)?, cache)?,
            ),
            (None, ScanDomain::List(rows)) => RowSet::from_positions(slice_to_block(rows, block)),
            (None, _) if self.table.has_deleted_rows => {
                RowSet::from_mask(block.start, self.compute_candidates(block)?)
            }
            (None, _) => block.clone().into(),
        })
    }

    /// Applies `operation` to the matching rows of each block that has any, and yields the results
    /// in order. Blocks have about `rows` rows; a round has `blocks_per_thread` for each thread.
    pub fn run<T, W>(
        self,
        rows: u64,
        blocks_per_thread: usize,
        operation: W,
    ) -> impl Iterator<Item = Result<T>> + Send + use<T, W>
    where
        T: Send,
        W: Fn(&Self, &RowSet, &ChunkCache) -> Result<T> + Send + Sync,
    {
        let scan = Arc::new(self);
        let mut blocks = scan.clone().split_into_blocks(rows);
        // Rounds start small, for the callers that stop after a few rows.
        let mut round_size = parallel::get_thread_count() * blocks_per_thread.div_ceil(8);
        let rounds = std::iter::from_fn(move || {
            let round: Result<Vec<_>> = blocks.by_ref().take(round_size).collect();
            round_size = (round_size * 4).min(parallel::get_thread_count() * blocks_per_thread);
            (!round.as_ref().is_ok_and(Vec::is_empty)).then(|| {
                parallel::check_interrupt().and_then(|()| scan.run_round(round?, &operation))
            })
        });
        rounds.flat_map(|round| match round {
            Ok(results) => results.into_iter().flatten().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    fn run_round<T: Send>(
        &self,
        blocks: Vec<Range<u64>>,
        operation: &(impl Fn(&Self, &RowSet, &ChunkCache) -> Result<T> + Sync),
    ) -> Result<Vec<Option<T>>> {
        let select = |block: Range<u64>| {
            let cache = ChunkCache::default();
            Ok((self.select(&block, &cache)?, cache))
        };
        let finish = |(rows, cache): (RowSet, ChunkCache)| {
            let result = (rows.count() > 0).then(|| operation(self, &rows, &cache)).transpose();
            self.reads.fetch_add(cache.read_count(), Ordering::Relaxed);
            result
        };
        if !self.table.container.is_remote() {
            return parallel::map(blocks, |block| finish(select(block)?));
        }
        // On object storage, the filter and the projection each prefetch all their chunks.
        if let Some(filter) = &self.filter {
            let reads = blocks
                .iter()
                .map(|block| Ok(filter.list_reads(block, &self.compute_candidates(block)?)));
            self.prefetch(
                reads
                    .collect::<Result<Vec<_>>>()?
                    .iter()
                    .flatten()
                    .map(|(leaf, rows)| (*leaf, rows)),
            )?;
        }
        let selected = parallel::map(blocks, select)?;
        let leaves: Vec<_> =
            self.projection.columns().into_iter().flat_map(Column::row_leaves).collect();
        self.prefetch(
            selected.iter().flat_map(|(rows, _)| leaves.iter().map(move |&leaf| (leaf, rows))),
        )?;
        parallel::map(selected, finish)
    }

    fn prefetch<'a>(&self, reads: impl Iterator<Item = (&'a Leaf, &'a RowSet)>) -> Result<()> {
        let ranges =
            reads.map(|(leaf, rows)| leaf.locate_byte_ranges(rows)).collect::<Result<Vec<_>>>()?;
        self.table.container.prefetch(&ranges.concat())
    }
}
