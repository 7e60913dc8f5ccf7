//! A stable sort on several keys, with a top-k path, that spills to disk past a budget.

mod order;
mod radix;
mod rows;
mod sorter;
mod spill;

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::compute::filter_record_batch;

use self::order::{KeyValues, compute_order};
use self::rows::{BatchLimit, gather_rows, measure_batch};
use self::sorter::{BatchSorter, resolve_keys};
use self::spill::{Merge, Run};
use super::ranks::has_ranks;
use crate::expr::Bound;
use crate::{Batches, Result, parallel};

/// The bytes that a sort may hold, by default, before it spills to the temporary directory.
pub const SORT_MEMORY: usize = 768 << 20;

const BATCH_ROWS: usize = 1 << 16;
const OUTPUT_LIMIT: BatchLimit = BatchLimit { rows: BATCH_ROWS, bytes: 16 << 20 };
/// This many runs of one generation are merged into one of the next.
const FAN_IN: usize = 64;
/// A merge holds two blocks of each run, which must take less memory than one run did.
const BLOCKS_IN_RUN: usize = 4 * FAN_IN;

/// A column to sort by.
///
/// NaN and then null come last in both directions, and -0 equals 0. An ordered dictionary sorts
/// by its codes, and any other by its labels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortKey {
    /// The column's name.
    pub column: String,
    /// Whether the largest value comes first.
    pub descending: bool,
}

impl SortKey {
    /// Smallest first.
    pub fn ascending(column: impl Into<String>) -> Self {
        Self { column: column.into(), descending: false }
    }

    /// Largest first.
    pub fn descending(column: impl Into<String>) -> Self {
        Self { column: column.into(), descending: true }
    }
}

/// The positions of a batch's rows, in sorted order.
pub fn sort_indices(batch: &RecordBatch, keys: &[SortKey]) -> Result<UInt64Array> {
    let keys = resolve_keys(batch.schema_ref(), keys)?;
    let keys = keys
        .iter()
        .map(|key| KeyValues::new(batch.column(key.column), key.descending, key.by_code));
    compute_order(&keys.collect::<Result<Vec<_>>>()?, batch.num_rows())
}

/// Sorts one batch in memory, and keeps its first `limit` rows.
pub fn sort_batch(
    batch: &RecordBatch,
    keys: &[SortKey],
    limit: Option<usize>,
) -> Result<RecordBatch> {
    let rows = sort_indices(batch, keys)?;
    gather_rows(batch, &rows.slice(0, rows.len().min(limit.unwrap_or(usize::MAX))))
}

/// Sorts a stream, and keeps its first `limit` rows. All of `input` is read before this returns.
pub fn sort(
    input: Batches,
    keys: &[SortKey],
    limit: Option<usize>,
    memory_budget: usize,
) -> Result<Batches> {
    let mut external_sort = ExternalSort {
        sorter: BatchSorter::new(input.schema(), keys)?,
        limit: limit.unwrap_or(usize::MAX),
        // The rest is for the batches that are being read and returned.
        budget: memory_budget / 8 * 7,
        pending: PendingRows::default(),
        cutoff: None,
        runs: Vec::new(),
        block_rows: BATCH_ROWS,
    };
    if external_sort.limit > 0 {
        for batch in input {
            parallel::check_interrupt()?;
            external_sort.add_batch(batch?)?;
        }
    }
    external_sort.finish()
}

#[derive(Default)]
struct PendingRows {
    batches: Vec<RecordBatch>,
    rows: usize,
    /// What they hold, and what sorting them will need.
    bytes: usize,
}

struct ExternalSort {
    sorter: BatchSorter,
    limit: usize,
    budget: usize,
    pending: PendingRows,
    /// The condition that a row must meet to be among the first `limit`.
    cutoff: Option<Bound>,
    /// Each run, with the number of merges that made it.
    runs: Vec<(Run, u32)>,
    block_rows: usize,
}

impl ExternalSort {
    fn add_batch(&mut self, mut batch: RecordBatch) -> Result<()> {
        if let Some(cutoff) = &self.cutoff {
            let passes = cutoff.evaluate(&batch)?;
            if !passes.as_boolean().values().has_true() {
                return Ok(());
            }
            batch = filter_record_batch(&batch, passes.as_boolean())?;
        }
        let rows = batch.num_rows();
        let trim_at = self.limit.saturating_mul(2).max(4096);
        let batch = match rows {
            0 => return Ok(()),
            1 => batch,
            _ if self.estimate_bytes(&batch) <= self.budget / 16
                && (rows <= trim_at || self.cutoff.is_some()) =>
            {
                batch
            }
            _ => {
                self.add_batch(batch.slice(0, rows / 2))?;
                return self.add_batch(batch.slice(rows / 2, rows - rows / 2));
            }
        };
        let batch = self.sorter.encode_batch(&batch)?;
        if self.pending.bytes + self.estimate_bytes(&batch) > self.budget
            || self.pending.rows >= 1 << 31
        {
            self.spill()?;
        }
        self.buffer_batch(batch)?;
        if self.pending.rows >= trim_at { self.trim_to_limit() } else { Ok(()) }
    }

    /// The bytes that holding and sorting these rows takes: the rows twice, while they are
    /// joined, and the words of the sort. Keys that need hashing take a table and a copy too.
    fn estimate_bytes(&self, batch: &RecordBatch) -> usize {
        let hashed = self
            .sorter
            .keys
            .iter()
            .filter(|key| !has_ranks(self.sorter.buffered_schema.field(key.column).data_type()))
            .count();
        let copies = if hashed > 0 { 3 } else { 2 };
        copies * measure_batch(batch)
            + batch.num_rows() * (16 + 8 * self.sorter.keys.len() + 96 * hashed.min(1))
    }

    fn buffer_batch(&mut self, mut batch: RecordBatch) -> Result<()> {
        let needed = measure_batch(&batch);
        if batch.get_array_memory_size() > 2 * needed + 1024 * batch.num_columns() {
            batch =
                gather_rows(&batch, &UInt64Array::from_iter_values(0..batch.num_rows() as u64))?;
        }
        self.pending.bytes +=
            self.estimate_bytes(&batch) + batch.get_array_memory_size().saturating_sub(needed);
        self.pending.rows += batch.num_rows();
        self.pending.batches.push(batch);
        Ok(())
    }

    /// Drops the rows that cannot be among the first `limit`.
    fn trim_to_limit(&mut self) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        let one_batch = BatchLimit { rows: self.limit, bytes: usize::MAX };
        let best = self.sorter.sort(pending.batches, self.limit, one_batch)?.concat()?;
        // NaN cannot be compared with, and then gives no cutoff.
        self.cutoff = self
            .sorter
            .build_cutoff(&best)
            .and_then(|cutoff| cutoff.bind(&*self.sorter.schema).ok());
        self.buffer_batch(best)
    }

    fn spill(&mut self) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if pending.rows == 0 {
            return Ok(());
        }
        let fitting = pending.rows as f64 * self.budget as f64 / pending.bytes as f64;
        let block_rows = (fitting as usize / BLOCKS_IN_RUN).clamp(16, BATCH_ROWS);
        self.block_rows = self.block_rows.min(block_rows);
        let block_limit =
            BatchLimit { rows: block_rows, bytes: (self.budget / BLOCKS_IN_RUN).max(1 << 16) };
        let mut sorted = self.sorter.sort(pending.batches, self.limit, block_limit)?;
        self.runs.push((Run::write(&self.sorter.buffered_schema, || sorted.next())?, 0));
        drop(sorted);
        while let Some(first) = self.runs.len().checked_sub(FAN_IN)
            && let generation = self.runs[first].1
            && generation == self.runs[self.runs.len() - 1].1
        {
            let mut merge = Merge::new(
                self.runs.drain(first..).map(|(run, _)| run).collect(),
                BatchLimit { rows: self.block_rows, ..block_limit },
            );
            self.runs.push((
                Run::write(&self.sorter.buffered_schema, || merge.next(&self.sorter))?,
                generation + 1,
            ));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Batches> {
        let schema = self.sorter.schema.clone();
        if self.runs.is_empty() {
            let sorted = self.sorter.sort(self.pending.batches, self.limit, OUTPUT_LIMIT)?;
            return Ok(Batches::new(
                schema,
                sorted.map(move |batch| self.sorter.decode_batch(&batch?)),
            ));
        }
        self.spill()?;
        let mut merge = Merge::new(
            self.runs.into_iter().map(|(run, _)| run).collect(),
            BatchLimit { rows: BATCH_ROWS.min(16 * self.block_rows), ..OUTPUT_LIMIT },
        );
        let (sorter, mut remaining_rows) = (self.sorter, self.limit);
        let merged = std::iter::from_fn(move || {
            let batch = (remaining_rows > 0).then(|| merge.next(&sorter))??;
            Some(batch.and_then(|batch| {
                let rows = batch.num_rows().min(remaining_rows);
                remaining_rows -= rows;
                sorter.decode_batch(&batch.slice(0, rows))
            }))
        });
        Ok(Batches::new(schema, merged))
    }
}
