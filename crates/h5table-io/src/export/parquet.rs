//! Writes Parquet, encoding the columns of a row group in parallel.

use std::io::Write;
use std::sync::Arc;

use arrow::datatypes::Schema;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::BatchIterator;
use crate::combine::conform_batch;
use crate::parquet::convert_parquet_error;
use crate::parquet_types::{map_leaf_types, to_storable_type};
use crate::{Result, parallel};

const GROUP_ROWS: usize = 1 << 20;
const GROUP_BYTES: usize = 64 << 20;
const SLICE_ROWS: usize = 1 << 16;

pub(super) fn write(
    schema: &Schema,
    batches: BatchIterator,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let fields: Vec<_> = schema
        .fields()
        .iter()
        .map(|field| map_leaf_types(field, field, &to_storable_type))
        .collect();
    let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
    let properties =
        WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    let writer = ArrowWriter::try_new(out, schema.clone(), Some(properties.build()))
        .map_err(convert_parquet_error)?;
    let (mut file, factory) = writer.into_serialized_writer().map_err(convert_parquet_error)?;
    // Readers that do not use Arrow look for keys such as GeoParquet's here.
    for (key, value) in schema.metadata().iter() {
        file.append_key_value_metadata(KeyValue::new(key.clone(), value.clone()));
    }
    let (mut writers, mut row_count) = (Vec::new(), 0);
    for batch in batches {
        let batch = batch?;
        for start in (0..batch.num_rows()).step_by(SLICE_ROWS) {
            let slice = conform_batch(
                &batch.slice(start, SLICE_ROWS.min(batch.num_rows() - start)),
                &schema,
            )?;
            if row_count == 0 {
                writers = factory
                    .create_column_writers(file.flushed_row_groups().len())
                    .map_err(convert_parquet_error)?;
            }
            let mut leaves = Vec::new();
            for (field, array) in schema.fields().iter().zip(slice.columns()) {
                leaves.extend(compute_leaves(field, array).map_err(convert_parquet_error)?);
            }
            parallel::map(writers.iter_mut().zip(leaves).collect(), |(writer, leaf)| {
                writer.write(&leaf).map_err(convert_parquet_error)
            })?;
            row_count += slice.num_rows();
            if row_count >= GROUP_ROWS
                || writers.iter().map(ArrowColumnWriter::memory_size).sum::<usize>() >= GROUP_BYTES
            {
                finish_group(std::mem::take(&mut writers), &mut file)?;
                row_count = 0;
            }
        }
    }
    if row_count > 0 {
        finish_group(writers, &mut file)?;
    }
    file.close().map_err(convert_parquet_error)?;
    Ok(())
}

fn finish_group(
    writers: Vec<ArrowColumnWriter>,
    file: &mut SerializedFileWriter<&mut (dyn Write + Send)>,
) -> Result<()> {
    let mut group = file.next_row_group().map_err(convert_parquet_error)?;
    for chunk in parallel::map(writers, |writer| writer.close().map_err(convert_parquet_error))? {
        chunk.append_to_row_group(&mut group).map_err(convert_parquet_error)?;
    }
    group.close().map_err(convert_parquet_error)?;
    Ok(())
}
