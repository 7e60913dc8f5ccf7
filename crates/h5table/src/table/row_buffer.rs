//! Buffers single-row appends, in a transaction or to an in-memory file.
//!
//! Every read and write flushes the buffer first, so each handle sees the rows in order. Rows are
//! removed only once written, and none is accepted while a writer could change its table.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use h5table_store::{self as store, Container};
use parking_lot::{Mutex, MutexGuard};

use crate::format::Snapshot;
use crate::write::{BatchConformer, TableEditor};
use crate::{Batches, Error, ErrorKind, Result, schema};

const MAX_BUFFERED_ROWS: usize = 16_384;
const MAX_BUFFERED_VALUES: usize = 1 << 18;
const MAX_BUFFERED_BYTES: usize = 16 << 20;
/// A one-row array takes hundreds of bytes, so arrays are concatenated while still in cache.
const MAX_UNMERGED_BATCHES: usize = 32;
/// Only a signal handler or a forked child finds the buffer locked for this long.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Rows that have passed every check of one table, so that it cannot reject them later.
struct ValidatedRows {
    table_path: String,
    conformer: BatchConformer,
    input_schema: SchemaRef,
    /// For each column, the concatenated arrays, then `unmerged_count` arrays as appended.
    columns: Vec<Vec<ArrayRef>>,
    unmerged_count: usize,
    row_count: usize,
    merged_bytes: usize,
}

impl ValidatedRows {
    /// Returns `None` for a table whose storage may still reject a row that has passed the checks.
    fn try_new(table: &Snapshot) -> Result<Option<Self>> {
        let conformer = BatchConformer::new(table)?;
        Ok(conformer.can_defer_write().then_some(Self {
            table_path: table.path.clone(),
            conformer,
            input_schema: table.input_schema()?,
            columns: Vec::new(),
            unmerged_count: 0,
            row_count: 0,
            merged_bytes: 0,
        }))
    }

    fn is_full(&self) -> bool {
        self.row_count >= MAX_BUFFERED_ROWS
            || self.row_count * self.columns.len() >= MAX_BUFFERED_VALUES
            || self.merged_bytes >= MAX_BUFFERED_BYTES
    }

    /// Adds all of `rows` or, after an error, none.
    fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        if self.unmerged_count == MAX_UNMERGED_BATCHES {
            let merge_tail = |parts: &Vec<_>| {
                schema::concat_arrays(&parts[parts.len() - MAX_UNMERGED_BATCHES..])
            };
            let merged = self.columns.iter().map(merge_tail).collect::<Result<Vec<_>>>()?;
            for (parts, merged) in self.columns.iter_mut().zip(merged) {
                self.merged_bytes += merged.get_buffer_memory_size();
                parts.splice(parts.len() - MAX_UNMERGED_BATCHES.., [merged]);
            }
            self.unmerged_count = 0;
        }
        let values = self.conformer.conform(rows, 0)?;
        self.columns.resize_with(values.len(), Vec::new);
        self.columns.iter_mut().zip(values).for_each(|(parts, values)| parts.push(values));
        self.row_count += rows.num_rows();
        self.unmerged_count += 1;
        Ok(())
    }

    fn write(&self, container: &Arc<dyn Container>) -> Result<()> {
        let columns = self.columns.iter().map(|parts| schema::concat_arrays(parts));
        let batch = self.conformer.to_batch(columns.collect::<Result<_>>()?, self.row_count)?;
        let table = Snapshot::open(container, &self.table_path)?;
        TableEditor::open(table.into())?.append(Batches::from(batch), false)
    }
}

#[derive(Default)]
struct BufferState {
    tables: Vec<ValidatedRows>,
    /// The number of active or waiting writers. While it is nonzero, `tables` is empty.
    writer_count: usize,
}

impl BufferState {
    fn write_rows(&self, container: &Arc<dyn Container>) -> Result<()> {
        self.tables.iter().filter(|rows| rows.row_count > 0).try_for_each(|rows| {
            rows.write(container).map_err(|error| error.in_object(&rows.table_path))
        })
    }

    fn flush(&mut self, file: &store::File) -> Result<()> {
        if self.tables.iter().any(|rows| rows.row_count > 0) {
            let transaction = file.write()?;
            self.write_rows(transaction.container())?;
            transaction.commit()?;
        }
        self.tables.clear();
        Ok(())
    }
}

pub(super) struct RowBuffer {
    /// The destination of a flush.
    file: store::File,
    state: Mutex<BufferState>,
}

/// Disables buffering while a write is in progress.
pub(super) struct WriterGuard(Arc<RowBuffer>);

impl Drop for WriterGuard {
    fn drop(&mut self) {
        if let Ok(mut state) = self.0.lock() {
            state.writer_count -= 1;
        }
    }
}

impl RowBuffer {
    pub fn new(file: store::File) -> Self {
        Self { file, state: Mutex::default() }
    }

    fn lock(&self) -> Result<MutexGuard<'_, BufferState>> {
        self.state.try_lock().or_else(|| self.state.try_lock_for(LOCK_TIMEOUT)).ok_or_else(|| {
            let cause = format!("buffered rows are still being written after {LOCK_TIMEOUT:?}");
            Error::new(ErrorKind::Busy, cause)
        })
    }

    pub fn flush(&self) -> Result<()> {
        self.lock()?.flush(&self.file)
    }

    /// Flushes, and disables buffering until the guard is dropped.
    pub fn register_writer(self: &Arc<Self>) -> Result<WriterGuard> {
        let mut state = self.lock()?;
        state.flush(&self.file)?;
        state.writer_count += 1;
        Ok(WriterGuard(self.clone()))
    }

    /// Disables buffering. Buffered rows are written to `container`, or discarded if it is `None`.
    pub fn close(&self, container: Option<&Arc<dyn Container>>) -> Result<()> {
        let mut state = self.lock()?;
        let written = container.map_or(Ok(()), |container| state.write_rows(container));
        state.tables.clear();
        state.writer_count += 1;
        written
    }

    /// Validates `rows` against the table at `path`, and buffers them. Returns false if they must
    /// be written immediately.
    pub fn try_push(&self, path: &str, rows: &RecordBatch) -> Result<bool> {
        let mut state = self.lock()?;
        if state.writer_count > 0 {
            return Ok(false);
        }
        let mut index = state.tables.iter().position(|rows| rows.table_path == path);
        if index.is_some_and(|index| state.tables[index].is_full()) {
            state.flush(&self.file)?;
            index = None;
        }
        let validated = match index {
            Some(index) => &mut state.tables[index],
            None => {
                let reader = self.file.read()?;
                let table = Snapshot::open(reader.container(), path)?;
                let Some(validated) = ValidatedRows::try_new(&table)? else { return Ok(false) };
                state.tables.push_mut(validated)
            }
        };
        validated.push(rows).map(|()| true)
    }

    /// The fields that a new row of the table at `path` has, if they are known without a flush.
    pub fn get_input_schema(&self, path: &str) -> Option<SchemaRef> {
        let state = self.lock().ok()?;
        state
            .tables
            .iter()
            .find(|rows| rows.table_path == path)
            .map(|rows| rows.input_schema.clone())
    }
}
