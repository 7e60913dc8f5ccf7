//! Measures, joins and gathers the rows that a sort holds.

use arrow::array::*;
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, SchemaRef};

use crate::types::{into_array_ref, view_values};
use crate::{Result, build_batch, memory, parallel};

/// The size of a batch of sorted rows.
#[derive(Clone, Copy)]
pub(super) struct BatchLimit {
    pub rows: usize,
    /// Of its variable-length values.
    pub bytes: usize,
}

/// The bytes that a copy of these rows would take. A slice may keep many more alive.
pub(super) fn measure_batch(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| measure_array(column)).sum()
}

/// Cuts `order`, a list of rows of `batch`, into slices within `limit`. One row may exceed it.
pub(super) fn split_order(
    batch: &RecordBatch,
    order: &UInt64Array,
    limit: BatchLimit,
) -> Vec<UInt64Array> {
    let columns: Vec<_> = batch.columns().iter().filter_map(measure_rows).collect();
    let max_row_bytes: usize = columns.iter().filter_map(|sizes| sizes.iter().max()).sum();
    let (mut slices, mut start) = (Vec::new(), 0);
    while start < order.len() {
        let mut row_count = limit.rows.min(order.len() - start);
        if max_row_bytes.saturating_mul(row_count) > limit.bytes {
            let mut bytes = 0;
            let fitting = order.values()[start..][..row_count].iter().take_while(|&&row| {
                bytes += columns.iter().map(|sizes| sizes[row as usize]).sum::<usize>();
                bytes <= limit.bytes
            });
            row_count = fitting.count().max(1);
        }
        slices.push(order.slice(start, row_count));
        start += row_count;
    }
    slices
}

/// The bytes of each row, unless the type has a fixed width.
fn measure_rows(array: &ArrayRef) -> Option<Vec<usize>> {
    Some(match array.data_type() {
        DataType::Null | DataType::Boolean | DataType::FixedSizeBinary(_) => return None,
        data_type if data_type.is_primitive() => return None,
        DataType::Utf8 => array.as_string::<i32>().offsets().lengths().collect(),
        DataType::LargeUtf8 => array.as_string::<i64>().offsets().lengths().collect(),
        _ => (0..array.len()).map(|row| measure_array(&array.slice(row, 1))).collect(),
    })
}

fn measure_array(array: &dyn Array) -> usize {
    fn items<O: OffsetSizeTrait>(offsets: &[O], items: &dyn Array) -> usize {
        let (first, last) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
        size_of_val(offsets) + measure_array(&items.slice(first, last - first))
    }
    let views = |views: &[u128]| views.iter().map(|&view| 16 + view as u32 as usize).sum();
    match array.data_type() {
        DataType::List(_) => {
            items(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())
        }
        DataType::LargeList(_) => {
            items(array.as_list::<i64>().offsets(), array.as_list::<i64>().values())
        }
        DataType::Map(..) => items(array.as_map().offsets(), array.as_map().entries()),
        DataType::FixedSizeList(..) => measure_array(array.as_fixed_size_list().values()),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|member| measure_array(member)).sum()
        }
        DataType::Dictionary(..) => measure_array(array.as_any_dictionary().keys()),
        DataType::Utf8View => views(array.as_string_view().views()),
        DataType::BinaryView => views(array.as_binary_view().views()),
        _ => array
            .to_data()
            .get_slice_memory_size()
            .unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

/// Copies the chosen rows into buffers of their own.
pub(super) fn gather_rows(batch: &RecordBatch, rows: &UInt64Array) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| {
        let taken = take(column, rows, None)?;
        Ok(match taken.data_type() {
            DataType::Utf8View => into_array_ref(taken.as_string_view().gc()),
            DataType::BinaryView => into_array_ref(taken.as_binary_view().gc()),
            _ => taken,
        })
    });
    build_batch(batch.schema(), columns.collect::<Result<_>>()?, rows.len())
}

/// Joins batches, letting go of each column's slices as soon as it is copied.
pub(super) fn concat_batches(
    schema: &SchemaRef,
    mut batches: Vec<RecordBatch>,
) -> Result<RecordBatch> {
    if batches.len() <= 1 {
        return Ok(batches.pop().unwrap_or_else(|| RecordBatch::new_empty(schema.clone())));
    }
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    let slices = |column| batches.iter().map(|batch| batch.column(column).clone()).collect();
    let columns: Vec<Vec<ArrayRef>> = (0..schema.fields().len()).map(slices).collect();
    drop(batches);
    build_batch(schema.clone(), parallel::map(columns, |slices| concat_column(slices, rows))?, rows)
}

fn concat_column(slices: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
    let data_type = slices[0].data_type().clone();
    let Some(width) = data_type.primitive_width().filter(|width| *width <= 16) else {
        return Ok(concat(&slices.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
    };
    // Huge pages make both this copy and the scattered reads that follow much cheaper.
    let mut values = memory::allocate_zeroed(rows * width);
    let mut nulls = NullBufferBuilder::new(rows);
    for slice in slices {
        let start = nulls.len() * width;
        values[start..start + slice.len() * width].copy_from_slice(&view_values::<u8>(&slice));
        match slice.nulls() {
            Some(validity) => nulls.append_buffer(validity),
            None => nulls.append_n_non_nulls(slice.len()),
        }
    }
    let data =
        ArrayData::builder(data_type).len(rows).add_buffer(values.into()).nulls(nulls.finish());
    Ok(make_array(data.build()?))
}
