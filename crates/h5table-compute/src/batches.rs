//! A stream of record batches: how rows travel between the layers.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;

use crate::Result;

/// A batch of `row_count` rows, which may have no columns.
pub fn build_batch(
    schema: SchemaRef,
    columns: Vec<ArrayRef>,
    row_count: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// Record batches of one schema, made on demand.
pub struct Batches {
    schema: SchemaRef,
    batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
}

impl Batches {
    /// Wraps an iterator whose batches all have `schema`.
    pub fn new(
        schema: SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Self {
        Self { schema, batches: Box::new(batches) }
    }

    /// Streams batches that are in memory.
    pub fn from_vec(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self::new(schema, batches.into_iter().map(Ok))
    }

    /// Wraps any Arrow reader.
    pub fn from_reader(reader: impl RecordBatchReader + Send + 'static) -> Self {
        Self::new(reader.schema(), reader.map(|batch| Ok(batch?)))
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Offers the stream as an Arrow reader.
    pub fn into_reader(self) -> Box<dyn RecordBatchReader + Send> {
        let batches = self.batches.map(|batch| batch.map_err(ArrowError::from));
        Box::new(arrow::array::RecordBatchIterator::new(batches, self.schema))
    }

    /// Reads the rest of the stream into one batch.
    pub fn concat(self) -> Result<RecordBatch> {
        let batches: Vec<_> = self.batches.collect::<Result<_>>()?;
        Ok(arrow::compute::concat_batches(&self.schema, &batches)?)
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.next()
    }
}

impl From<RecordBatch> for Batches {
    fn from(batch: RecordBatch) -> Self {
        Self::from_vec(batch.schema(), vec![batch])
    }
}
