//! NumPy arrays as Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, BooleanArray, FixedSizeListArray, Int64Array, LargeBinaryBuilder,
    StringBuilder, StructArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::{CastOptions, cast_with_options, nullif};
use arrow::datatypes::{DataType, Field, TimeUnit};
use h5table::error;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;

use super::value::Value;
use super::{buffers, build, build_complex_fields};
use crate::error::{OrRaise, to_exception};

/// One element for each index of the first axis; further axes become fixed-size lists. Masked
/// elements and NaT become nulls. Numbers in native order are not copied.
pub fn from_numpy(array: &Bound<'_, PyUntypedArray>, target: Option<&Field>) -> PyResult<ArrayRef> {
    let py = array.py();
    let shape = array.shape().to_vec();
    if shape.len() != 1 {
        let [rows, size, rest @ ..] = &shape[..] else {
            return Err(to_exception(error!(Schema, "expected an array of values, not one value")));
        };
        let flat = array.call_method1("reshape", ([&[rows * size], rest].concat(),))?;
        let items = from_numpy(flat.cast()?, None)?;
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let lists =
            FixedSizeListArray::try_new_with_length(item, (*size).try_into()?, items, None, *rows);
        return Ok(Arc::new(lists.or_raise()?));
    }
    if let Some(names) = array.dtype().names() {
        let member = |name: &String| from_numpy(array.get_item(name)?.cast()?, None);
        let columns = names.iter().map(member).collect::<PyResult<Vec<_>>>()?;
        let fields = names.iter().zip(&columns);
        let fields =
            fields.map(|(name, column)| Field::new(name, column.data_type().clone(), true));
        // As in NumPy, a record is missing where all of its members are.
        let is_row_valid = |row| columns.iter().any(|column| column.is_valid(row));
        let nulls =
            array.hasattr(intern!(py, "mask"))?.then(|| (0..shape[0]).map(is_row_valid).collect());
        let fields = fields.collect();
        return Ok(Arc::new(StructArray::try_new(fields, columns, nulls).or_raise()?));
    }
    if matches!(array.dtype().kind(), b'O' | b'T') {
        return from_objects(&array.call_method0("tolist")?, target);
    }
    let Some(mask) = array.getattr_opt(intern!(py, "mask"))? else {
        return convert_unmasked(array);
    };
    let values = convert_unmasked(array.getattr("data")?.cast()?)?;
    if mask.cast::<PyUntypedArray>().is_err() || !mask.call_method0("any")?.is_truthy()? {
        return Ok(values);
    }
    nullif(&values, &convert_booleans(&buffers::from_numpy(&mask)?)).or_raise()
}

/// One element for each object of an iterable.
pub fn from_objects(objects: &Bound<'_, PyAny>, target: Option<&Field>) -> PyResult<ArrayRef> {
    let values = objects.try_iter()?.map(|object| Value::from_python(&object?, target));
    build::build_array(values.collect::<PyResult<_>>()?, target).or_raise()
}

fn convert_booleans(bytes: &[u8]) -> BooleanArray {
    BooleanBuffer::collect_bool(bytes.len(), |row| bytes[row] != 0).into()
}

fn convert_unmasked(array: &Bound<'_, PyUntypedArray>) -> PyResult<ArrayRef> {
    use DataType::*;
    let dtype = array.dtype();
    let (rows, width) = (array.len(), dtype.itemsize());
    let data_type = match (dtype.kind(), width) {
        (b'b', _) => return Ok(Arc::new(convert_booleans(&buffers::from_numpy(array)?))),
        (b'M' | b'm', _) => return convert_temporal(array),
        (b'S' | b'U', 0) => return from_objects(&array.call_method0("tolist")?, None),
        (b'S', _) => return Ok(convert_bytes(&buffers::from_numpy(array)?, width)),
        (b'U', _) => {
            return convert_text(buffers::from_numpy(array)?.typed_data(), width / 4).or_raise();
        }
        (b'c', 8 | 16) => {
            let part = |name| convert_unmasked(array.getattr(name)?.cast()?);
            let parts = vec![part("real")?, part("imag")?];
            let fields = build_complex_fields(parts[0].data_type().clone());
            return Ok(Arc::new(StructArray::try_new(fields, parts, None).or_raise()?));
        }
        (b'i', 1) => Int8,
        (b'i', 2) => Int16,
        (b'i', 4) => Int32,
        (b'i', 8) => Int64,
        (b'u', 1) => UInt8,
        (b'u', 2) => UInt16,
        (b'u', 4) => UInt32,
        (b'u', 8) => UInt64,
        (b'f', 2) => Float16,
        (b'f', 4) => Float32,
        (b'f', 8) => Float64,
        (b'V', 1..) => FixedSizeBinary(width.try_into()?),
        _ => {
            return Err(to_exception(error!(Unsupported, "Arrow has no type for NumPy's {dtype}")));
        }
    };
    build_fixed_width(data_type, rows, buffers::from_numpy(array)?, None)
}

fn build_fixed_width(
    data_type: DataType,
    rows: usize,
    values: Buffer,
    nulls: Option<NullBuffer>,
) -> PyResult<ArrayRef> {
    let data = ArrayData::builder(data_type).len(rows).add_buffer(values).nulls(nulls);
    Ok(make_array(data.align_buffers(true).build().or_raise()?))
}

fn trim_padding<T: Default + PartialEq>(element: &[T]) -> &[T] {
    &element[..element.iter().rposition(|unit| *unit != T::default()).map_or(0, |last| last + 1)]
}

fn convert_bytes(elements: &[u8], width: usize) -> ArrayRef {
    let mut builder = LargeBinaryBuilder::with_capacity(elements.len() / width, elements.len());
    elements.chunks_exact(width).for_each(|element| builder.append_value(trim_padding(element)));
    Arc::new(builder.finish())
}

fn convert_text(elements: &[u32], width: usize) -> h5table::Result<ArrayRef> {
    let mut builder = StringBuilder::with_capacity(elements.len() / width, 0);
    let mut value = String::new();
    for (row, element) in elements.chunks_exact(width).enumerate() {
        value.clear();
        for &code in trim_padding(element) {
            let character = char::from_u32(code);
            value.push(character.ok_or_else(|| error!(Schema, "row {row} is not valid Unicode"))?);
        }
        build::check_text_bytes(builder.values_slice().len() + value.len())?;
        builder.append_value(&value);
    }
    Ok(Arc::new(builder.finish()))
}

fn convert_temporal(array: &Bound<'_, PyUntypedArray>) -> PyResult<ArrayRef> {
    let dtype = array.dtype();
    let is_datetime = dtype.kind() == b'M';
    let datetime_data = array.py().import("numpy")?.call_method1("datetime_data", (&dtype,))?;
    let (unit, _): (String, i64) = datetime_data.extract()?;
    let of_unit =
        |unit| if is_datetime { DataType::Timestamp(unit, None) } else { DataType::Duration(unit) };
    let (tick, data_type) = match unit.as_str() {
        "Y" | "M" | "W" | "D" if is_datetime => ("D", DataType::Date32),
        "W" | "D" | "h" | "m" | "s" | "generic" => ("s", of_unit(TimeUnit::Second)),
        "ms" => ("ms", of_unit(TimeUnit::Millisecond)),
        "us" => ("us", of_unit(TimeUnit::Microsecond)),
        "ns" => ("ns", of_unit(TimeUnit::Nanosecond)),
        _ => {
            return Err(to_exception(error!(Unsupported, "Arrow has no type for NumPy's {dtype}")));
        }
    };
    let tick_dtype = format!("{}8[{tick}]", dtype.kind() as char);
    let ticks = array.py().import("numpy")?.call_method1("asarray", (array, tick_dtype))?;
    let ticks = ScalarBuffer::<i64>::from(buffers::from_numpy(&ticks)?);
    let validity = BooleanBuffer::collect_bool(ticks.len(), |row| ticks[row] != i64::MIN);
    let nulls = Some(NullBuffer::new(validity)).filter(|nulls| nulls.null_count() > 0);
    if data_type != DataType::Date32 {
        return build_fixed_width(data_type, ticks.len(), ticks.into_inner(), nulls);
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let days = cast_with_options(&Int64Array::new(ticks, nulls), &DataType::Int32, &strict);
    cast_with_options(&days.or_raise()?, &data_type, &strict).or_raise()
}
