//! Columns, rows and streams from Python as record batches.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{Field, FieldRef, Fields, Schema};
use h5table::compute::cast_exact;
use h5table::schema::Rules;
use h5table::{Batches, error};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFrozenSet, PyList, PyMapping, PySet, PyString, PyTuple};
use pyo3_arrow::input::{AnyArray, AnyRecordBatch};

use super::build::StructColumnsBuilder;
use super::from_numpy::{from_numpy, from_objects};
use super::value::{Value, get_dataclass_members};
use crate::error::{OrRaise, to_exception};
use crate::rows::{Rows, Stream, concat_arrays};

/// The batches of any object with Arrow's stream or array interface.
pub fn from_stream(source: &Bound<'_, PyAny>) -> PyResult<Batches> {
    // `Rows` and `Stream` bypass the C interface, which would reduce their errors to strings.
    if let Ok(rows) = source.cast::<Rows>() {
        return Ok(rows.borrow().batches());
    }
    if let Ok(stream) = source.cast::<Stream>() {
        return stream.get().take();
    }
    let batches = Batches::from_reader(source.extract::<AnyRecordBatch>()?.into_reader()?);
    // Ctrl-C in a Python generator arrives through the C interface as the text of a traceback.
    let restore_interrupt =
        |error: h5table::Error| match error.cause().to_string().contains("KeyboardInterrupt") {
            true => error!(Interrupted, "interrupted"),
            false => error,
        };
    Ok(Batches::new(batches.schema(), batches.map(move |batch| batch.map_err(restore_interrupt))))
}

/// One column from a NumPy array, an Arrow array or any iterable of values.
pub fn from_column(
    name: &str,
    values: &Bound<'_, PyAny>,
    target: Option<&Field>,
) -> PyResult<(Field, ArrayRef)> {
    let py = values.py();
    let array = if let Ok(array) = values.cast::<PyUntypedArray>() {
        from_numpy(array, target)
    } else if values.is_instance_of::<PyList>() {
        from_objects(values, target)
    } else if values.get_type().module()?.to_str()?.starts_with("pandas") {
        return from_column(
            name,
            &py.import("h5table._sources")?.call_method1("from_series", (values,))?,
            target,
        );
    } else if values.hasattr(intern!(py, "__arrow_c_array__"))?
        || values.hasattr(intern!(py, "__arrow_c_stream__"))?
    {
        let (chunks, field) = values.extract::<AnyArray>()?.into_chunked_array()?.into_inner();
        let empty = || Ok(new_empty_array(field.data_type()));
        let array = if chunks.is_empty() { empty() } else { concat_arrays(&chunks).or_raise() }?;
        return Ok((field.as_ref().clone().with_name(name).with_nullable(true), array));
    } else if values.is_instance_of::<PyString>()
        || values.is_instance_of::<PyBytes>()
        || values.is_instance_of::<PyDict>()
        || values.is_instance_of::<PySet>()
        || values.is_instance_of::<PyFrozenSet>()
        || values.try_iter().is_err()
    {
        let type_name = values.get_type().name()?;
        Err(to_exception(error!(Schema, "expected a sequence of values, not {type_name}")))
    } else if values.hasattr(intern!(py, "__array__"))? {
        from_numpy(py.import("numpy")?.call_method1("asanyarray", (values,))?.cast()?, target)
    } else {
        from_objects(values, target)
    };
    let array = array.map_err(|error| add_column_context(py, name, error))?;
    Ok((Field::new(name, array.data_type().clone(), true), array))
}

/// Prefixes the message of `error` with the column's `name`.
fn add_column_context(py: Python<'_>, name: &str, error: PyErr) -> PyErr {
    let message = format!("column {name:?}: {}", error.value(py));
    error.value(py).setattr("args", (message,)).err().unwrap_or(error)
}

fn get_target_fields(target: Option<&Schema>) -> &[FieldRef] {
    target.map_or(&[], |schema| schema.fields())
}

fn find_field<'a>(fields: &'a [FieldRef], name: &str) -> Option<&'a Field> {
    fields.iter().find(|field| field.name() == name).map(AsRef::as_ref)
}

fn extract_column_name<'a>(key: &'a Bound<'_, PyAny>) -> PyResult<&'a str> {
    let name = key.cast::<PyString>();
    name.map_err(|_| to_exception(error!(Schema, "the column name {key:?} is not text")))?.to_str()
}

fn build_batch(fields: Fields, columns: Vec<ArrayRef>, rows: usize) -> PyResult<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options).or_raise()
}

/// A batch from a dict of columns of equal length.
pub fn from_columns(dict: &Bound<'_, PyDict>, target: Option<&Schema>) -> PyResult<RecordBatch> {
    let (mut fields, mut columns) = (Vec::<Field>::new(), Vec::<ArrayRef>::new());
    for (key, values) in dict.copy()? {
        let name = extract_column_name(&key)?;
        let (field, array) =
            from_column(name, &values, find_field(get_target_fields(target), name))?;
        if let Some(first) = columns.first().filter(|first| first.len() != array.len()) {
            let (first_name, expected_rows, actual_rows) =
                (fields[0].name(), first.len(), array.len());
            let cause = error!(
                Schema,
                "column {name:?} has {actual_rows} rows, but {first_name:?} has {expected_rows}"
            );
            return Err(to_exception(cause));
        }
        fields.push(field);
        columns.push(array);
    }
    let rows = columns.first().map_or(0, Array::len);
    build_batch(fields.into(), columns, rows)
}

/// A batch from dicts, dataclass instances, named tuples, records, or values in column order.
pub fn from_rows(rows: &[Bound<'_, PyAny>], target: Option<&Schema>) -> PyResult<RecordBatch> {
    let declared = get_target_fields(target);
    let mut members = StructColumnsBuilder::new(rows.len());
    let (mut targets, mut is_provided) = (Vec::new(), Vec::new());
    for (row, object) in rows.iter().enumerate() {
        visit_row_fields(object, declared, &mut |name, element| {
            let position = members.find_or_insert(name);
            if position == targets.len() {
                targets.push(find_field(declared, name));
                is_provided.push(vec![false; rows.len()]);
            }
            is_provided[position][row] = true;
            let value = Value::from_python(element, targets[position]);
            members.set(
                position,
                row,
                value.map_err(|error| add_column_context(element.py(), name, error))?,
            );
            Ok(())
        })?;
    }
    let (fields, mut columns) = members.finish(declared).or_raise()?;
    if is_provided.iter().flatten().all(|&is_provided| is_provided) {
        return build_batch(fields, columns, rows.len());
    }
    for ((column, target), is_provided) in columns.iter_mut().zip(targets).zip(is_provided) {
        if let Some(field) = target.filter(|_| is_provided.contains(&false)) {
            *column = apply_defaults(column, field, is_provided).or_raise()?;
        }
    }
    let fields = fields.iter().zip(&columns);
    let fields =
        fields.map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true));
    build_batch(fields.collect(), columns, rows.len())
}

/// Substitutes the default of `field` in the rows where `is_provided` is false.
fn apply_defaults(
    values: &ArrayRef,
    field: &Field,
    is_provided: Vec<bool>,
) -> h5table::Result<ArrayRef> {
    if Rules::from_field(field)?.default.is_none() {
        return Ok(values.clone());
    }
    let values = cast_exact(values, field.data_type());
    let values =
        values.map_err(|error| error.in_object(format_args!("column {:?}", field.name())))?;
    Ok(zip(&is_provided.into(), &values, &Rules::build_default_array(field, values.len())?)?)
}

fn visit_row_fields(
    row: &Bound<'_, PyAny>,
    declared: &[FieldRef],
    visit: &mut dyn FnMut(&str, &Bound<'_, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    let py = row.py();
    if let Ok(dict) = row.cast::<PyDict>() {
        return dict
            .iter()
            .try_for_each(|(key, element)| visit(extract_column_name(&key)?, &element));
    }
    if row.is_exact_instance_of::<PyTuple>() || row.is_instance_of::<PyList>() {
        return visit_positional_fields(row, declared, visit);
    }
    if let Some(members) = get_dataclass_members(row)? {
        return visit_row_fields(&members, declared, visit);
    }
    if let Some(as_dict) = row.getattr_opt(intern!(py, "_asdict"))? {
        return visit_row_fields(as_dict.call0()?.cast::<PyDict>()?, declared, visit);
    }
    if row.cast::<PyMapping>().is_ok() {
        return visit_row_fields(&py.get_type::<PyDict>().call1((row,))?, declared, visit);
    }
    let dtype = row.getattr_opt(intern!(py, "dtype"))?;
    if let Some(names) =
        dtype.and_then(|dtype| dtype.cast_into::<numpy::PyArrayDescr>().ok()?.names())
    {
        return names.iter().try_for_each(|name| visit(name, &row.get_item(name)?));
    }
    if row.cast::<PyUntypedArray>().is_ok_and(|array| array.ndim() == 1) {
        return visit_positional_fields(row, declared, visit);
    }
    let type_name = row.get_type().name()?;
    Err(to_exception(error!(
        Schema,
        "a row is a dict, a dataclass instance or a tuple, not {type_name}"
    )))
}

fn visit_positional_fields(
    row: &Bound<'_, PyAny>,
    declared: &[FieldRef],
    visit: &mut dyn FnMut(&str, &Bound<'_, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    let (value_count, column_count) = (row.len()?, declared.len());
    if column_count == 0 {
        return Err(to_exception(error!(Schema, "rows without column names need a target schema")));
    }
    if value_count != column_count {
        return Err(to_exception(error!(
            Schema,
            "a row has {value_count} values for {column_count} columns"
        )));
    }
    declared
        .iter()
        .zip(row.try_iter()?)
        .try_for_each(|(field, element)| visit(field.name(), &element?))
}
