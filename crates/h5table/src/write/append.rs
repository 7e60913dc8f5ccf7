//! Appends a stream of batches in rounds, encoding all columns of a round in parallel.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::Schema;

use super::column_writer::ColumnWriter;
use super::conform::BatchConformer;
use super::editor::TableEditor;
use super::rewrite::{ColumnRewrite, InferredStorage, read_stored_values};
use crate::format::manifest::ColumnEntry;
use crate::{Batches, Result, parallel};

const ROUND_BYTES: usize = 16 << 20;
const ROUND_ROWS: usize = 1 << 18;
/// Storage inferred from fewer rows is inferred again when the table reaches this row count.
const MIN_INFERENCE_ROWS: u64 = 4096;

fn get_memory_size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

/// Regroups `batches` into rounds that are large enough to parallelise, and bounded in size.
fn split_into_rounds(mut batches: Batches) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
    // The unconsumed rows of a batch, and its size per row in bytes.
    let mut remainder: Option<(RecordBatch, usize)> = None;
    std::iter::from_fn(move || {
        let (mut round, mut row_count, mut bytes) = (Vec::new(), 0, 0);
        while row_count < ROUND_ROWS / 2 && bytes < ROUND_BYTES / 2 {
            let with_row_bytes =
                |batch: RecordBatch| (get_memory_size(&batch) / batch.num_rows().max(1), batch);
            let (row_bytes, batch) = match remainder
                .take()
                .map(|(batch, size)| Ok((size, batch)))
                .or_else(|| Some(batches.next()?.map(with_row_bytes)))
            {
                Some(Ok(next)) => next,
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            };
            let max_rows = ROUND_BYTES / row_bytes.max(1);
            let step = 1usize << max_rows.clamp(MIN_INFERENCE_ROWS as usize, ROUND_ROWS).ilog2();
            let slice_rows = step.min(batch.num_rows());
            remainder = (slice_rows < batch.num_rows())
                .then(|| (batch.slice(slice_rows, batch.num_rows() - slice_rows), row_bytes));
            row_count += slice_rows;
            bytes += slice_rows * row_bytes + 256 * batch.num_columns();
            round.push(batch.slice(0, slice_rows));
        }
        (!round.is_empty()).then_some(Ok(round))
    })
}

/// A column during an append. It has no writer until its datasets exist.
struct AppendColumn {
    entry: ColumnEntry,
    writer: Option<ColumnWriter>,
}

impl TableEditor {
    /// Appends `batches`. With `maintain_indexes`, the indexes that users built stay valid.
    pub fn append(&mut self, batches: Batches, maintain_indexes: bool) -> Result<()> {
        self.resolve_null_types(&batches.schema())?;
        let entries = self.list_stored_entries();
        let columns = entries.into_iter().map(|entry| {
            Ok(AppendColumn { writer: Some(ColumnWriter::open(self, &entry)?), entry })
        });
        self.append_to_columns(columns.collect::<Result<_>>()?, batches)?;
        if maintain_indexes {
            self.reload()?;
            self.refresh_indexes()?;
        }
        Ok(())
    }

    /// Creates the columns of a new table from its first batches, and appends them all.
    pub(super) fn append_to_new(&mut self, batches: Batches) -> Result<()> {
        self.append_to_columns(
            self.list_stored_entries()
                .into_iter()
                .map(|entry| AppendColumn { entry, writer: None })
                .collect(),
            batches,
        )
    }

    fn append_to_columns(
        &mut self,
        mut columns: Vec<AppendColumn>,
        batches: Batches,
    ) -> Result<()> {
        let is_new = columns.iter().any(|column| column.writer.is_none());
        let conformer = BatchConformer::new(&self.table)?;
        // If there are no rows, an empty batch still creates the columns.
        let empty = RecordBatch::new_empty(batches.schema());
        let mut rounds = split_into_rounds(batches).peekable();
        let first = rounds.peek().is_none().then(|| Ok(vec![empty]));
        let mut row_count = self.nrows;
        let appended = first.into_iter().chain(rounds).try_for_each(|round| {
            parallel::check_interrupt()?;
            row_count += self.append_round(&conformer, &mut columns, &round?, row_count)?;
            Ok(())
        });
        let mut writers: Vec<_> = columns.into_iter().filter_map(|column| column.writer).collect();
        let flushed = appended.and_then(|()| {
            parallel::map(writers.iter_mut().collect(), |writer| writer.flush(true))
        });
        let extent = writers.iter_mut().map(ColumnWriter::extent).max().unwrap_or(0);
        if let Err(error) = flushed {
            // Without a rollback the extents must still agree, as H5Col requires.
            writers
                .iter_mut()
                .flat_map(ColumnWriter::leaves)
                .for_each(|leaf| _ = leaf.element_writer.reserve(extent));
            return Err(error);
        }
        let jobs = writers
            .into_iter()
            .map(|writer| writer.finish(self, extent))
            .collect::<Result<Vec<_>>>()?;
        if row_count > self.nrows {
            self.publish(row_count)?;
        } else if !is_new {
            return Ok(());
        }
        self.run_zone_map_jobs(jobs.into_iter().flatten())
    }

    /// Appends `round` after the first `row_count` rows, and returns the number of rows added.
    fn append_round(
        &self,
        conformer: &BatchConformer,
        columns: &mut [AppendColumn],
        round: &[RecordBatch],
        row_count: u64,
    ) -> Result<u64> {
        let mut column_arrays = vec![Vec::new(); columns.len()];
        let mut added_rows = 0;
        for batch in round {
            let conformed = conformer.conform(batch, row_count - self.nrows + added_rows)?;
            column_arrays
                .iter_mut()
                .zip(conformed)
                .for_each(|(arrays, values)| arrays.push(values));
            added_rows += batch.num_rows() as u64;
        }
        let needs_inference = added_rows > 0
            && (row_count == 0
                || row_count < MIN_INFERENCE_ROWS && row_count + added_rows >= MIN_INFERENCE_ROWS);
        let stage_arrays = |writer: &mut ColumnWriter, arrays: &[ArrayRef]| {
            arrays
                .iter()
                .filter(|values| !values.is_empty())
                .try_for_each(|values| writer.stage(values))
        };
        let is_small = added_rows < 256;
        let try_stage = |(column, arrays): (&mut AppendColumn, &Vec<ArrayRef>)| {
            let is_staged = match &mut column.writer {
                Some(writer) if column.entry.field.is_none() => {
                    stage_arrays(writer, arrays).map(|()| true)?
                }
                Some(writer) => !needs_inference && stage_arrays(writer, arrays).is_ok(),
                None => false,
            };
            let is_first = column.writer.is_none();
            let inferred = is_first
                .then(|| self.infer_storage(&column.entry, std::iter::empty(), arrays, false));
            Ok((is_staged, inferred.transpose()?))
        };
        let stage_results =
            parallel::map_unless(is_small, columns.iter_mut().zip(&column_arrays), try_stage)?;

        let mut rewritten = Vec::new();
        for ((column, arrays), (is_staged, inferred)) in
            columns.iter_mut().zip(&column_arrays).zip(stage_results)
        {
            if !is_staged {
                let (entry, old) = (&column.entry, column.writer.take());
                let writer =
                    self.rewrite_to_fit(entry, old, row_count, arrays, inferred.as_deref())?;
                rewritten.push((column.writer.insert(writer), arrays));
            }
        }
        parallel::map_unless(is_small, rewritten, |(writer, arrays)| stage_arrays(writer, arrays))?;
        if !is_small {
            parallel::map(
                columns.iter_mut().filter_map(|column| column.writer.as_mut()).collect(),
                |writer| writer.flush(false),
            )?;
        }
        Ok(added_rows)
    }

    /// Rewrites a column with storage that can represent its first `row_count` rows and `upcoming`.
    pub(super) fn rewrite_to_fit(
        &self,
        entry: &ColumnEntry,
        writer: Option<ColumnWriter>,
        row_count: u64,
        upcoming: &[ArrayRef],
        inferred: Option<&[InferredStorage]>,
    ) -> Result<ColumnWriter> {
        let Some(mut writer) = writer else {
            return self.rewrite_column(ColumnRewrite {
                upcoming,
                inferred,
                ..ColumnRewrite::new(entry, None, &|| Box::new(std::iter::empty()))
            });
        };
        writer.flush(true)?;
        writer.finish(self, 0)?;
        let old = self.table.open_column(entry, row_count)?;
        self.rewrite_column(ColumnRewrite {
            upcoming,
            inferred,
            ..ColumnRewrite::new(entry, Some(&old), &|| read_stored_values(&old, row_count))
        })
    }

    /// Gives each column that contains only untyped nulls its type in the `incoming` schema.
    pub(super) fn resolve_null_types(&mut self, incoming: &Schema) -> Result<()> {
        for entry in self.list_stored_entries() {
            let Some(record) = entry.field.as_ref().filter(|record| record.contains_type("null"))
            else {
                continue;
            };
            let old = record.to_field(&entry.name)?;
            let mut merged = old.clone();
            let is_merged = incoming
                .field_with_name(&entry.name)
                .is_ok_and(|incoming_field| merged.try_merge(incoming_field).is_ok());
            if is_merged && merged.data_type() != old.data_type() {
                self.retype_column(&entry, &merged)?;
            }
        }
        Ok(())
    }
}
