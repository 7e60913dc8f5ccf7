//! Reads Parquet page by page, decoding columns in parallel.
//!
//! Parallelizing over row groups would keep whole groups in memory, and a file may have only one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit, TimestampSecondType};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;

use super::ReadOptions;
use super::combine::build_batch;
use super::import::{BatchStream, SourceReader};
use super::parquet_types::to_pyarrow_schema;
use super::read_ahead::read_ahead;
use super::source::InputFile;
use crate::{Error, ErrorKind, Message, Result, bail, parallel};

const BATCH_BYTES: u64 = 4 << 20;
const SAMPLE_ROWS: u64 = 256;
const MAX_BATCH_ROWS: u64 = 1 << 16;

#[derive(Clone)]
pub(super) struct ParquetReader {
    input: InputFile,
    metadata: ArrowReaderMetadata,
    warnings: Vec<Message>,
}

pub(crate) fn convert_parquet_error(error: ParquetError) -> Error {
    match error {
        ParquetError::External(inner) => match inner.downcast::<std::io::Error>() {
            Ok(io_error) => (*io_error).into(),
            Err(other) => Error::from_source(ErrorKind::Invalid, other),
        },
        other => Error::from_source(ErrorKind::Invalid, other),
    }
}

impl ParquetReader {
    pub fn open(input: InputFile, options: &ReadOptions) -> Result<Self> {
        let metadata = ArrowReaderMetadata::load(&input.open_file()?, ArrowReaderOptions::new())
            .map_err(convert_parquet_error)?;
        let mut file = Self { input, metadata, warnings: Vec::new() };
        let roots = file.metadata.parquet_schema().root_schema().get_fields().to_vec();
        for (column, root) in roots.iter().enumerate() {
            if !root.is_primitive() || root.get_physical_type() != Type::INT96 {
                continue;
            }
            let name = root.name();
            if let Some(DataType::Timestamp(unit, _)) = options.explicit_type(name) {
                file = file.with_unit(column, *unit)?;
            } else if file.overflows_nanoseconds(column)? {
                file = file.with_unit(column, TimeUnit::Microsecond)?;
                file.warnings.push(Message::new(format_args!(
                    "column {name:?} has INT96 times outside the years 1677 to 2262, \
                     so it is read in microseconds"
                )));
            }
        }
        Ok(file)
    }

    /// Returns a reader that decodes the INT96 `column` in `unit`.
    fn with_unit(&self, column: usize, unit: TimeUnit) -> Result<Self> {
        let schema = self.metadata.schema();
        let mut fields = schema.fields().to_vec();
        Arc::make_mut(&mut fields[column]).set_data_type(DataType::Timestamp(unit, None));
        let schema = Schema::new_with_metadata(fields, schema.metadata().clone());
        let options = ArrowReaderOptions::new().with_schema(schema.into());
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)
            .map_err(convert_parquet_error)?;
        Ok(Self { metadata, ..self.clone() })
    }

    /// Whether the INT96 `column` has a timestamp that overflows 64-bit nanoseconds.
    fn overflows_nanoseconds(&self, column: usize) -> Result<bool> {
        let in_seconds = self.with_unit(column, TimeUnit::Second)?;
        for group in 0..self.metadata.metadata().num_row_groups() {
            for batch in in_seconds.open_reader(group, vec![column], MAX_BATCH_ROWS)? {
                let batch = batch?;
                let mut seconds =
                    batch.column(0).as_primitive::<TimestampSecondType>().iter().flatten();
                if seconds.any(|second| second.saturating_abs() >= i64::MAX / 1_000_000_000) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn open_reader(
        &self,
        group: usize,
        columns: Vec<usize>,
        row_count: u64,
    ) -> Result<ParquetRecordBatchReader> {
        let columns = ProjectionMask::roots(self.metadata.parquet_schema(), columns);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.input.open_file()?,
            self.metadata.clone(),
        );
        let builder = builder.with_row_groups(vec![group]).with_projection(columns);
        builder.with_batch_size(row_count as usize).build().map_err(convert_parquet_error)
    }

    /// Estimates the decoded bytes per row from the first rows. Not every writer records the
    /// decoded size of dictionary-encoded strings.
    fn estimate_row_bytes(&self) -> Result<u64> {
        let metadata = self.metadata.metadata();
        let Some(group) = metadata.row_groups().iter().position(|group| group.num_rows() > 0)
        else {
            return Ok(0);
        };
        let fields = self.metadata.schema().fields().iter().enumerate();
        let variable_width =
            fields.filter(|(_, field)| !field.data_type().is_primitive()).map(|(column, _)| column);
        let Some(sample) =
            self.open_reader(group, variable_width.collect(), SAMPLE_ROWS)?.next().transpose()?
        else {
            return Ok(0);
        };
        let is_dictionary = |column: &&ArrayRef| column.as_any_dictionary_opt().is_some();
        let plain = sample.columns().iter().filter(|column| !is_dictionary(column));
        let bytes = plain
            .map(|column| column.to_data().get_slice_memory_size())
            .sum::<Result<usize, _>>()?;
        Ok((bytes / sample.num_rows().max(1)) as u64)
    }

    /// Opens readers for disjoint column ranges of row group `group`. A batch never spans row
    /// groups, because the `parquet` crate would then renumber the dictionary keys.
    fn open_readers(
        &self,
        group: usize,
        sampled_row_bytes: u64,
    ) -> Result<Vec<ParquetRecordBatchReader>> {
        let chunks = self.metadata.metadata().row_group(group);
        let decoded_bytes = chunks.columns().iter().fold(1u64, |sum, chunk| {
            let string_bytes = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            let estimated_bytes = chunk.num_values().saturating_mul(8).saturating_add(string_bytes);
            sum.saturating_add(estimated_bytes.max(chunk.uncompressed_size()).max(0) as u64)
        });
        let row_bytes = decoded_bytes.div_ceil(chunks.num_rows().max(1) as u64);
        let row_count = (BATCH_BYTES / row_bytes.max(sampled_row_bytes)).clamp(1, MAX_BATCH_ROWS);
        let columns: Vec<_> = (0..self.metadata.schema().fields().len()).collect();
        let columns_per_reader =
            columns.len().div_ceil(8 * parallel::get_thread_count().min(16)).max(1);
        columns
            .chunks(columns_per_reader)
            .map(|projection| self.open_reader(group, projection.to_vec(), row_count))
            .collect()
    }
}

impl SourceReader for ParquetReader {
    fn schema(&self) -> SchemaRef {
        to_pyarrow_schema(self.metadata.schema(), self.metadata.metadata().file_metadata())
    }

    fn read(&self, _: &Schema) -> Result<BatchStream> {
        let mut pass = ParquetPass {
            file: self.clone(),
            sampled_row_bytes: None,
            next_group: 0,
            readers: Vec::new(),
            row_count: 0,
        };
        read_ahead(Box::new(std::iter::from_fn(move || pass.next_batch().transpose())))
    }

    fn warnings(&self) -> Vec<Message> {
        self.warnings.clone()
    }
}

struct ParquetPass {
    file: ParquetReader,
    sampled_row_bytes: Option<u64>,
    next_group: usize,
    readers: Vec<ParquetRecordBatchReader>,
    row_count: u64,
}

impl ParquetPass {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let metadata = self.file.metadata.metadata();
        loop {
            let readers = self.readers.iter_mut().collect();
            let batches = parallel::map(readers, |reader| Ok(reader.next().transpose()?))?;
            let batches: Vec<_> = batches.into_iter().flatten().collect();
            if let Some(row_count) = batches.first().map(RecordBatch::num_rows) {
                self.row_count += row_count as u64;
                let fraction = self.row_count as f64 / metadata.file_metadata().num_rows() as f64;
                let InputFile { position, bytes, .. } = &self.file.input;
                position.store((fraction * *bytes as f64) as u64, Ordering::Relaxed);
                let columns: Vec<_> = batches
                    .iter()
                    .flat_map(|projection| projection.columns().iter().cloned())
                    .collect();
                return build_batch(self.file.metadata.schema(), columns, row_count).map(Some);
            }
            let groups = &metadata.row_groups()[..self.next_group];
            if self.next_group == metadata.num_row_groups() {
                let expected: i128 = groups.iter().map(|group| i128::from(group.num_rows())).sum();
                if expected != i128::from(self.row_count) && !self.readers.is_empty() {
                    bail!(
                        Invalid,
                        "the metadata declares {expected} rows, but the file contains {}",
                        self.row_count
                    );
                }
                return Ok(None);
            }
            let sampled =
                self.sampled_row_bytes.map_or_else(|| self.file.estimate_row_bytes(), Ok)?;
            self.sampled_row_bytes = Some(sampled);
            self.readers = self.file.open_readers(self.next_group, sampled)?;
            self.next_group += 1;
        }
    }
}
