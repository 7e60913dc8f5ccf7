//! Writes Arrow IPC.

use std::collections::HashMap;
use std::io::Write;

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array, make_array};
use arrow::compute::{concat, take};
use arrow::datatypes::Schema;
use arrow::ipc::writer::{DictionaryHandling, FileWriter, IpcWriteOptions, StreamWriter};
use arrow::row::{RowConverter, SortField};

use super::BatchIterator;
use crate::Result;
use crate::combine::build_batch;
use h5table_compute::types::cast_exact;

pub(super) fn write_stream(
    schema: &Schema,
    batches: BatchIterator,
    out: &mut dyn Write,
) -> Result<()> {
    let mut writer = StreamWriter::try_new(out, schema)?;
    for batch in batches {
        writer.write(&batch?)?;
    }
    Ok(writer.finish()?)
}

pub(super) fn write_file(
    schema: &Schema,
    batches: BatchIterator,
    out: &mut dyn Write,
) -> Result<()> {
    let options = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
    let mut writer = FileWriter::try_new_with_options(out, schema, options)?;
    let mut dictionaries = vec![None; schema.fields().len()];
    for batch in batches {
        let batch = batch?;
        let columns = batch.columns().iter().zip(&mut dictionaries);
        let columns = columns
            .map(|(array, written)| extend_dictionary(array, written))
            .collect::<Result<_>>()?;
        writer.write(&build_batch(batch.schema_ref(), columns, batch.num_rows())?)?;
    }
    Ok(writer.finish()?)
}

/// Re-encodes a dictionary array so that its values extend `written`. The IPC file format allows
/// dictionary deltas but not replacements.
fn extend_dictionary(array: &ArrayRef, written: &mut Option<ArrayRef>) -> Result<ArrayRef> {
    let Some(dictionary) = array.as_any_dictionary_opt() else { return Ok(array.clone()) };
    let values = dictionary.values();
    let written = written.get_or_insert_with(|| values.clone());
    if written.to_data().ptr_eq(&values.to_data()) || written.as_ref() == values.as_ref() {
        return Ok(array.clone());
    }
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let written_rows = converter.convert_columns(std::slice::from_ref(written))?;
    let indices: HashMap<_, _> = written_rows.iter().zip(0u64..).collect();
    let (mut key_map, mut added) = (Vec::new(), Vec::new());
    for (value, index) in
        converter.convert_columns(std::slice::from_ref(values))?.iter().zip(0u64..)
    {
        key_map.push(indices.get(&value).copied().unwrap_or_else(|| {
            added.push(index);
            (written.len() + added.len() - 1) as u64
        }));
    }
    *written = concat(&[written, &take(values, &UInt64Array::from(added), None)?])?;
    let keys = cast_exact(
        &take(&UInt64Array::from(key_map), dictionary.keys(), None)?,
        dictionary.keys().data_type(),
    )?;
    let data = keys.to_data().into_builder().data_type(array.data_type().clone());
    Ok(make_array(data.child_data(vec![written.to_data()]).build()?))
}
