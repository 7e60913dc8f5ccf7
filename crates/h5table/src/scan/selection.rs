//! Compiles the steps of a view into scans. Filters are fused, and reads are deferred.

use std::num::NonZeroI64;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::UInt64Type;

use super::explain::{QueryPlan, expand_terms};
use super::plan::Planner;
use super::projection::{POSITION_COLUMN, Projection};
use super::run::{Scan, ScanDomain, compute_block_rows, get_max_block_bytes};
use crate::compute::{self, SortKey};
use crate::expr::{Expr, Predicate};
use crate::format::{RowSizeEstimator, Snapshot};
use crate::{Batches, Result, bail};

/// Rows in a block whose decoded columns should stay in cache.
pub(super) const BLOCK_ROWS: u64 = 1 << 16;
/// Rows in a block that is returned as is, where large buffers are cheaper.
const RESULT_BLOCK_ROWS: u64 = 1 << 20;

/// One operation of a view.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Step {
    Filter(Expr),
    Sort(Vec<SortKey>),
    Slice {
        offset: u64,
        len: u64,
    },
    Tail(u64),
    /// As Python's `start:stop:step`.
    Stride {
        start: Option<i64>,
        stop: Option<i64>,
        step: NonZeroI64,
    },
    /// One bit per input row.
    Mask(BooleanBuffer),
    /// Positions in the input rows. Negative ones count from the end.
    Take(Arc<[i64]>),
    /// Exactly these stored rows.
    Stored(Arc<[u64]>),
}

impl Step {
    /// Whether the selected rows depend on column values.
    pub fn reads_values(&self) -> bool {
        matches!(self, Self::Filter(_) | Self::Sort(_))
    }
}

#[derive(Clone)]
pub(super) enum BaseRows {
    /// The live rows of a range of stored rows.
    Range(Range<u64>),
    /// Stored rows in any order, with repeats.
    List(Arc<[u64]>),
}

/// The rows of `base` that pass `filters`, in the order of `sort`.
#[derive(Clone)]
pub(crate) struct Query {
    pub(super) table: Arc<Snapshot>,
    pub(super) base: BaseRows,
    pub(super) filters: Vec<Predicate>,
    pub(super) sort: Vec<SortKey>,
    pub(super) use_indexes: bool,
    reads: Arc<AtomicU64>,
}

pub(super) fn collect_positions(batches: Batches) -> Result<Vec<u64>> {
    let mut positions = Vec::new();
    for batch in batches {
        positions.extend(batch?.column(0).as_primitive::<UInt64Type>().values());
    }
    Ok(positions)
}

/// The first position and the length of the Python slice `start:stop:step` of `row_count` rows.
pub(crate) fn resolve_slice(
    start: Option<i64>,
    stop: Option<i64>,
    step: i64,
    row_count: u64,
) -> (i64, u64) {
    let row_count = row_count as i64;
    let (lowest, highest) = if step > 0 { (0, row_count) } else { (-1, row_count - 1) };
    let resolve =
        |bound: i64| (if bound < 0 { bound + row_count } else { bound }).clamp(lowest, highest);
    let (first, last) = if step > 0 { (lowest, highest) } else { (highest, lowest) };
    let (start, stop) = (start.map_or(first, resolve), stop.map_or(last, resolve));
    (start, (((stop - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs()))
}

fn sort_and_dedup(rows: &[u64]) -> Arc<[u64]> {
    let mut sorted = rows.to_vec();
    sorted.sort_unstable();
    sorted.dedup();
    sorted.into()
}

impl Query {
    /// The first `rows` stored rows of `table`, after `steps`. Reads of chunks are added to `reads`.
    pub fn new(
        table: Arc<Snapshot>,
        rows: u64,
        steps: &[Step],
        use_indexes: bool,
        reads: Arc<AtomicU64>,
    ) -> Result<Self> {
        let query = Self {
            table,
            base: BaseRows::Range(0..rows),
            filters: Vec::new(),
            sort: Vec::new(),
            use_indexes,
            reads,
        };
        steps.iter().try_fold(query, Self::apply)
    }

    fn with_row_list(self, rows: impl Into<Arc<[u64]>>) -> Self {
        Self { base: BaseRows::List(rows.into()), filters: Vec::new(), sort: Vec::new(), ..self }
    }

    fn apply(mut self, step: &Step) -> Result<Self> {
        match step {
            Step::Filter(expr) => {
                self.filters.push(
                    self.table.resolve_expression(expr)?.bind_predicate(self.table.as_ref())?,
                );
                let BaseRows::List(rows) = self.base.clone() else { return Ok(self) };
                let matches = self.stream_in_stored_order(
                    ScanDomain::List(sort_and_dedup(&rows)),
                    &[POSITION_COLUMN.to_owned()],
                    false,
                )?;
                let matches = collect_positions(matches)?;
                let retained: Vec<_> =
                    rows.iter().copied().filter(|row| matches.binary_search(row).is_ok()).collect();
                Ok(Self { base: BaseRows::List(retained.into()), filters: Vec::new(), ..self })
            }
            Step::Sort(keys) => {
                // The sort is stable, so an earlier order breaks the ties of a later one.
                self.sort.retain(|earlier| keys.iter().all(|key| key.column != earlier.column));
                self.sort.splice(..0, keys.iter().cloned());
                Ok(self)
            }
            Step::Slice { offset, len } => self.slice(*offset, *len),
            Step::Tail(len) => {
                let offset = self.count()?.saturating_sub(*len);
                self.slice(offset, *len)
            }
            Step::Stride { start, stop, step } => self.stride(*start, *stop, step.get()),
            Step::Mask(mask) => {
                let row_count = self.count()?;
                if mask.len() as u64 != row_count {
                    bail!(OutOfRange, "the mask has {} entries for {row_count} rows", mask.len());
                }
                self.take(&mask.set_indices().map(|position| position as i64).collect::<Vec<_>>())
            }
            Step::Take(indices) => self.take(indices),
            Step::Stored(rows) => Ok(self.with_row_list(rows.clone())),
        }
    }

    /// The stored rows, if they are just the live ones of a range.
    pub(super) fn get_plain_range(&self) -> Option<Range<u64>> {
        match &self.base {
            BaseRows::Range(range) if self.filters.is_empty() && self.sort.is_empty() => {
                Some(range.clone())
            }
            _ => None,
        }
    }

    /// The stored row that is `position` live rows into `range`, or the range's end.
    fn find_stored_row(&self, range: &Range<u64>, position: u64) -> Result<u64> {
        let row = match self.table.get_deletion_mask()? {
            Some(deleted) => deleted
                .to_stored_row(deleted.to_live_position(range.start).saturating_add(position)),
            None => range.start.saturating_add(position),
        };
        Ok(row.min(range.end))
    }

    fn slice(self, offset: u64, len: u64) -> Result<Self> {
        let end = offset.saturating_add(len);
        if let Some(range) = self.get_plain_range() {
            let range = self.find_stored_row(&range, offset)?..self.find_stored_row(&range, end)?;
            return Ok(Self { base: BaseRows::Range(range), ..self });
        }
        let first = self.find_first_rows(usize::try_from(end).unwrap_or(usize::MAX))?;
        Ok(self.with_row_list(&first[first.len().min(offset as usize)..]))
    }

    fn stride(self, start: Option<i64>, stop: Option<i64>, step: i64) -> Result<Self> {
        let (start, len) = resolve_slice(start, stop, step, self.count()?);
        match step {
            1 => self.slice(start as u64, len),
            _ => self.take(&(0..len as i64).map(|index| start + index * step).collect::<Vec<_>>()),
        }
    }

    /// The first `limit` stored rows, in order.
    pub(super) fn find_first_rows(&self, limit: usize) -> Result<Vec<u64>> {
        if !self.sort.is_empty() {
            return self.find_top_rows(limit);
        }
        let (mut batches, mut rows) =
            (self.stream_unsorted(&[POSITION_COLUMN.to_owned()], false)?, Vec::new());
        while rows.len() < limit
            && let Some(batch) = batches.next()
        {
            rows.extend(batch?.column(0).as_primitive::<UInt64Type>().values());
        }
        rows.truncate(limit);
        Ok(rows)
    }

    fn take(self, indices: &[i64]) -> Result<Self> {
        let range = self.get_plain_range();
        let stored_rows = if range.is_some() { Vec::new() } else { self.collect_stored_rows()? };
        let count = if range.is_some() { self.count()? } else { stored_rows.len() as u64 };
        let rows = indices.iter().map(|&index| {
            let position = if index < 0 {
                count.checked_sub(index.unsigned_abs())
            } else {
                Some(index as u64)
            };
            match (position.filter(|&position| position < count), &range) {
                (Some(position), Some(range)) => self.find_stored_row(range, position),
                (Some(position), None) => Ok(stored_rows[position as usize]),
                (None, _) => bail!(OutOfRange, "there is no row {index}: the row count is {count}"),
            }
        });
        let rows = rows.collect::<Result<Vec<_>>>()?;
        Ok(self.with_row_list(rows))
    }

    pub(super) fn scan(
        &self,
        domain: ScanDomain,
        columns: &[String],
        coded: bool,
        is_explaining: bool,
    ) -> Result<Scan> {
        let planner = Planner {
            table: &self.table,
            fetched: columns,
            use_indexes: self.use_indexes,
            is_explaining,
        };
        let filter = (!self.filters.is_empty())
            .then(|| planner.plan(&Predicate::All(self.filters.clone())))
            .transpose()?;
        let projection = Projection::new(&self.table, columns, coded)?;
        Ok(Scan {
            table: self.table.clone(),
            domain,
            filter,
            projection,
            reads: self.reads.clone(),
        })
    }

    /// The matching rows of `domain` in stored order. `eager` means that the caller retains every
    /// batch.
    fn stream_in_stored_order(
        &self,
        domain: ScanDomain,
        columns: &[String],
        eager: bool,
    ) -> Result<Batches> {
        let is_dense = self.filters.is_empty() && matches!(domain, ScanDomain::Range(_));
        let scan = self.scan(domain, columns, false, false)?;
        let (rows, blocks_per_thread) = match (eager, is_dense) {
            (true, true) => (RESULT_BLOCK_ROWS, 8),
            (true, false) => (2 * BLOCK_ROWS, 256),
            (false, _) if scan.projection.columns().len() <= 1 => (BLOCK_ROWS, 8),
            (false, _) => (BLOCK_ROWS, 2),
        };
        let schema = scan.projection.schema.clone();
        Ok(Batches::new(
            schema,
            scan.run(rows, blocks_per_thread, |scan, rows, cache| {
                scan.projection.fetch(rows, cache)
            }),
        ))
    }

    fn stream_unsorted(&self, columns: &[String], eager: bool) -> Result<Batches> {
        let rows = match &self.base {
            BaseRows::Range(range) => {
                return self.stream_in_stored_order(
                    ScanDomain::Range(range.clone()),
                    columns,
                    eager,
                );
            }
            BaseRows::List(rows) if rows.is_sorted_by(|a, b| a < b) => {
                return self.stream_in_stored_order(ScanDomain::List(rows.clone()), columns, eager);
            }
            BaseRows::List(rows) => rows.clone(),
        };
        // Each block of the list is read in stored order, then permuted into list order.
        let projection = Projection::new(&self.table, columns, false)?;
        let step = compute_block_rows(&projection.columns(), RESULT_BLOCK_ROWS / 2) as usize;
        let (query, columns) = (self.clone(), columns.to_vec());
        let (sizes, mut runs) = (RowSizeEstimator::new(projection.columns()), Vec::new());
        for (start, block) in (0..).step_by(step).zip(rows.chunks(step)) {
            let block_runs = sizes.split_row_list(block, get_max_block_bytes(RESULT_BLOCK_ROWS))?;
            runs.extend(block_runs.into_iter().map(|run| start + run.start..start + run.end));
        }
        let blocks = runs.into_iter().map(move |run| {
            let block = &rows[run];
            let distinct = sort_and_dedup(block);
            let indices =
                block.iter().map(|row| distinct.partition_point(|other| other < row) as u64);
            let indices = UInt64Array::from_iter_values(indices);
            let batch = query
                .stream_in_stored_order(ScanDomain::List(distinct), &columns, true)?
                .concat()?;
            let taken = arrow::compute::take_arrays(batch.columns(), &indices, None)?;
            h5table_compute::build_batch(batch.schema(), taken, block.len())
        });
        Ok(Batches::new(projection.schema, blocks))
    }

    pub(super) fn stream_sorted(
        &self,
        columns: &[String],
        limit: Option<usize>,
    ) -> Result<Batches> {
        let mut input_columns = columns.to_vec();
        input_columns.extend(
            self.sort.iter().map(|key| key.column.clone()).filter(|key| !columns.contains(key)),
        );
        let sorted = compute::sort(
            self.stream_unsorted(&input_columns, false)?,
            &self.sort,
            limit,
            compute::SORT_MEMORY,
        )?;
        let output_indices: Vec<_> = (0..columns.len()).collect();
        let schema = Arc::new(sorted.schema().project(&output_indices)?);
        Ok(Batches::new(schema, sorted.map(move |batch| Ok(batch?.project(&output_indices)?))))
    }

    /// Streams `columns`.
    pub fn batches(&self, columns: &[String]) -> Result<Batches> {
        if self.sort.is_empty() {
            self.stream_unsorted(columns, false)
        } else {
            self.stream_sorted(columns, None)
        }
    }

    /// Reads `columns` into few batches, and at least one.
    pub fn collect(&self, columns: &[String]) -> Result<Vec<RecordBatch>> {
        let batches = if self.sort.is_empty() {
            self.stream_unsorted(columns, true)
        } else {
            self.stream_sorted(columns, None)
        }?;
        let schema = batches.schema();
        let batches = batches.collect::<Result<Vec<_>>>()?;
        let is_small =
            batches.iter().map(RecordBatch::num_rows).sum::<usize>() as u64 <= BLOCK_ROWS;
        // Concatenation fails only if text exceeds 2 GiB; the batches then stay separate.
        let joined = (is_small && batches.len() != 1)
            .then(|| arrow::compute::concat_batches(&schema, &batches).ok());
        Ok(joined.flatten().map_or(batches, |batch| vec![batch]))
    }

    /// The stored index of each row.
    pub fn collect_stored_rows(&self) -> Result<Vec<u64>> {
        match &self.base {
            BaseRows::List(rows) if self.sort.is_empty() => Ok(rows.to_vec()),
            _ => collect_positions(self.batches(&[POSITION_COLUMN.to_owned()])?),
        }
    }

    /// The position of each row in the table.
    pub fn positions(&self) -> Result<Vec<u64>> {
        let mut rows = self.collect_stored_rows()?;
        if let Some(deleted) = self.table.get_deletion_mask()? {
            rows.iter_mut().for_each(|row| *row = deleted.to_live_position(*row));
        }
        Ok(rows)
    }

    pub fn count(&self) -> Result<u64> {
        match &self.base {
            BaseRows::List(rows) => Ok(rows.len() as u64),
            BaseRows::Range(range) if self.filters.is_empty() => {
                Ok(self.table.count_live_rows_before(range.end)?
                    - self.table.count_live_rows_before(range.start)?)
            }
            BaseRows::Range(range) => {
                count_matches(self.scan(ScanDomain::Range(range.clone()), &[], false, false)?)
            }
        }
    }

    /// Runs the filters, and returns the execution report.
    pub fn explain(&self) -> Result<QueryPlan> {
        let nrows = self.table.count_live_rows_before(self.table.nrows)?;
        let mut plan =
            QueryPlan { nrows, matched: 0, terms: Vec::new(), chunks_read: 0, chunks: 0 };
        let (BaseRows::Range(range), false) = (&self.base, self.filters.is_empty()) else {
            return Ok(QueryPlan { matched: self.count()?, ..plan });
        };
        let reads = Arc::new(AtomicU64::new(0));
        let scan = Scan {
            reads: reads.clone(),
            ..self.scan(ScanDomain::Range(range.clone()), &[], false, true)?
        };
        if let Some(filter) = &scan.filter {
            plan.terms = expand_terms(filter)?;
            let leaves: std::collections::HashMap<_, _> = filter
                .leaves()
                .into_iter()
                .flat_map(|leaf| leaf.evaluator.leaves())
                .map(|leaf| (leaf.path(), leaf.chunk_len()))
                .collect();
            plan.chunks =
                leaves.values().map(|&chunk_len| self.table.nrows.div_ceil(chunk_len)).sum();
        }
        Ok(QueryPlan {
            matched: count_matches(scan)?,
            chunks_read: reads.load(Ordering::Relaxed),
            ..plan
        })
    }
}

fn count_matches(scan: Scan) -> Result<u64> {
    scan.run(2 * BLOCK_ROWS, 256, |_, rows, _| Ok(rows.count() as u64)).sum()
}
