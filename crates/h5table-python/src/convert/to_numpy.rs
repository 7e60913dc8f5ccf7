//! Arrow arrays as NumPy arrays.

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimeUnit};
use h5table::error;
use numpy::PyArray1;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use super::buffers::into_numpy;
use super::is_json;
use crate::error::{OrRaise, to_exception};

/// A decomposed array for `h5table._arrays`: its type tag, its null mask, and that type's data.
pub type Parts<'py> = (&'static str, Option<Bound<'py, PyArray1<bool>>>, Bound<'py, PyAny>);

/// Text is converted through a fixed-width array if the mean padding is at most this many bytes.
const MAX_PADDING: usize = 64;

/// The values of a flat array, without a copy where the layouts agree. Null slots are arbitrary.
pub fn to_numpy(py: Python<'_>, array: ArrayRef) -> PyResult<Bound<'_, PyAny>> {
    use DataType::*;
    let unit_symbol = |unit: &TimeUnit| match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    };
    let data_type = array.data_type().clone();
    let width = data_type.primitive_width().unwrap_or(0);
    let (dtype, width) = match &data_type {
        Boolean => return Ok(PyArray1::from_iter(py, array.as_boolean().values()).into_any()),
        Utf8 | LargeUtf8 | Utf8View => {
            return convert_text(py, cast(&array, &LargeUtf8).or_raise()?.as_string());
        }
        Date32 => return to_numpy_as(py, &array, "M8[D]"),
        Time32(unit) => return to_numpy_as(py, &array, &format!("m8[{}]", unit_symbol(unit))),
        Int8 | Int16 | Int32 | Int64 => (format!("i{width}"), width),
        UInt8 | UInt16 | UInt32 | UInt64 => (format!("u{width}"), width),
        Float16 | Float32 | Float64 => (format!("f{width}"), width),
        Date64 => ("M8[ms]".to_owned(), width),
        Timestamp(unit, _) => (format!("M8[{}]", unit_symbol(unit)), width),
        Duration(unit) | Time64(unit) => (format!("m8[{}]", unit_symbol(unit)), width),
        FixedSizeBinary(bytes @ 1..) => (format!("V{bytes}"), *bytes as usize),
        _ => return Err(to_exception(error!(Unsupported, "NumPy has no type for {data_type}"))),
    };
    into_numpy(py, into_value_buffer(array, width), &dtype)
}

/// Consumes `array`, so that its buffer is unshared unless another reference exists.
fn into_value_buffer(array: ArrayRef, width: usize) -> Buffer {
    let data = array.to_data();
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

/// Widens 32-bit ticks to NumPy's 64.
fn to_numpy_as<'py>(py: Python<'py>, array: &ArrayRef, dtype: &str) -> PyResult<Bound<'py, PyAny>> {
    into_numpy(py, into_value_buffer(array.clone(), 4), "i4")?.call_method1("astype", (dtype,))
}

fn convert_text<'py>(py: Python<'py>, array: &LargeStringArray) -> PyResult<Bound<'py, PyAny>> {
    let values = || array.iter().map(Option::unwrap_or_default);
    let width = values().map(str::len).max().unwrap_or(0).max(1);
    let mean = array.values().len() / array.len().max(1);
    if width > mean + MAX_PADDING || values().any(|value| value.ends_with('\0')) {
        return py.import("numpy")?.call_method1("array", (PyList::new(py, values())?, "T"));
    }
    let mut elements = h5table::memory::allocate_zeroed(width * array.len());
    for (element, value) in elements.chunks_exact_mut(width).zip(values()) {
        element[..value.len()].copy_from_slice(value.as_bytes());
    }
    into_numpy(py, elements.into(), &format!("S{width}"))?.call_method1("astype", ("T",))
}

/// Decomposes any array into NumPy arrays.
pub fn to_parts<'py>(py: Python<'py>, field: &Field, array: ArrayRef) -> PyResult<Parts<'py>> {
    use DataType::*;
    let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    let mask = nulls.map(|nulls| PyArray1::from_iter(py, nulls.iter().map(|valid| !valid)));
    let cast_to = |data_type: &DataType| cast(&array, data_type).or_raise();
    let (kind, data) = match &array.data_type().clone() {
        Utf8 | LargeUtf8 | Utf8View if is_json(field) => ("json", to_numpy(py, array)?),
        Null => ("objects", PyList::new(py, (0..array.len()).map(|_| py.None()))?.into_any()),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(0) => {
            let bytes = cast_to(&LargeBinary)?;
            let rows = bytes.as_binary::<i64>().iter();
            let rows = rows.map(|row| PyBytes::new(py, row.unwrap_or_default()));
            ("objects", PyList::new(py, rows)?.into_any())
        }
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => {
            ("decimal", to_numpy(py, cast_to(&LargeUtf8)?)?)
        }
        Dictionary(_, label_type) => {
            let dictionary = array.as_any_dictionary();
            let codes = to_numpy(py, cast(dictionary.keys(), &Int64).or_raise()?)?;
            let label = Field::new("", label_type.as_ref().clone(), true);
            let labels = to_parts(py, &label, dictionary.values().clone())?;
            ("dictionary", (codes, labels).into_bound_py_any(py)?)
        }
        FixedSizeList(item, size)
            if !matches!(item.data_type(), Struct(_))
                && array.as_fixed_size_list().values().null_count()
                    <= array.null_count() * *size as usize =>
        {
            let items = to_parts(py, item, array.as_fixed_size_list().values().clone())?;
            ("fixed_list", (array.len(), size, items).into_bound_py_any(py)?)
        }
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _) => {
            let lists = cast_to(&LargeList(item.clone()))?;
            let lists = lists.as_list::<i64>();
            let offsets = PyArray1::from_slice(py, lists.value_offsets());
            ("list", (offsets, to_parts(py, item, lists.values().clone())?).into_bound_py_any(py)?)
        }
        Map(entry, _) => {
            let map = array.as_map();
            let offsets = PyArray1::from_slice(py, map.value_offsets());
            let entries = to_parts(py, entry, std::sync::Arc::new(map.entries().clone()))?;
            ("map", (offsets, entries).into_bound_py_any(py)?)
        }
        Struct(fields) => {
            let columns = array.as_struct().columns();
            let is_complex = fields.iter().map(|field| field.name()).eq(["r", "i"])
                && fields.iter().all(|field| field.data_type().is_floating());
            if is_complex {
                let parts = (to_numpy(py, columns[0].clone())?, to_numpy(py, columns[1].clone())?);
                ("complex", parts.into_bound_py_any(py)?)
            } else {
                let members = fields.iter().zip(columns).map(|(member, column)| {
                    Ok((member.name(), to_parts(py, member, column.clone())?))
                });
                let members = members.collect::<PyResult<Vec<_>>>()?;
                ("struct", (array.len(), members).into_bound_py_any(py)?)
            }
        }
        Timestamp(_, Some(zone)) => {
            ("zoned", (to_numpy(py, array)?, zone.as_ref()).into_bound_py_any(py)?)
        }
        Time32(_) | Time64(_) => ("time", to_numpy(py, array)?),
        _ => ("plain", to_numpy(py, array)?),
    };
    Ok((kind, mask, data))
}
