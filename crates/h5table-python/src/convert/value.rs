//! One Python object as a value of Arrow's data model.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, i256};
use h5table::error;
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    IntoPyDict, PyBool, PyByteArray, PyBytes, PyComplex, PyDict, PyFloat, PyInt, PyList, PyMapping,
    PyString, PyTuple,
};

use super::is_json;
use crate::error::to_exception;

/// The maximum nesting depth of lists and dicts. It also bounds recursion on a cycle.
const MAX_DEPTH: usize = 32;
const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;
/// `date(1970, 1, 1).toordinal()`
const EPOCH_ORDINAL: i32 = 719_163;

/// A value that does not depend on the interpreter. Times count nanoseconds.
#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Complex(f64, f64),
    Decimal { digits: i256, scale: i8 },
    Text(String),
    Bytes(Vec<u8>),
    Date(i32),
    Time(i128),
    Timestamp { nanos: i128, zone: Option<Arc<str>> },
    Duration(i128),
    List(Vec<Value>),
    Struct(Vec<(String, Value)>),
    Map(Vec<(Value, Value)>),
}

impl Value {
    /// Reads `object`. The destination column `target` resolves ambiguous types: whether a
    /// dict is a struct, a map or JSON, and whether a tuple is a list or a struct.
    pub fn from_python(object: &Bound<'_, PyAny>, target: Option<&Field>) -> PyResult<Self> {
        convert_value(object, target, 0)
    }

    /// The name of the value's type, for error messages.
    pub fn describe_type(&self) -> &'static str {
        match self {
            Self::Null => "None",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Complex(..) => "a complex number",
            Self::Decimal { .. } => "a decimal",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Date(_) => "a date",
            Self::Time(_) => "a time",
            Self::Timestamp { zone: None, .. } => "a timestamp without a zone",
            Self::Timestamp { .. } => "a timestamp with a zone",
            Self::Duration(_) => "a duration",
            Self::List(_) => "a list",
            Self::Struct(_) | Self::Map(_) => "a dict",
        }
    }
}

/// The field of a list's items.
pub fn get_item_field(list: Option<&Field>) -> Option<&Field> {
    match list?.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item)
        }
        _ => None,
    }
}

/// The fields of a struct's members, or of a map's key and value.
pub fn get_member_fields(parent: Option<&Field>) -> &[Arc<Field>] {
    match parent.map(Field::data_type) {
        Some(DataType::Struct(members)) => members,
        Some(DataType::Map(entry, _)) => get_member_fields(Some(entry)),
        _ => &[],
    }
}

fn convert_value(
    object: &Bound<'_, PyAny>,
    target: Option<&Field>,
    depth: usize,
) -> PyResult<Value> {
    if object.is_none() {
        return Ok(Value::Null);
    }
    if target.is_some_and(|field| !field.metadata().is_empty() && is_json(field)) {
        return convert_json(object);
    }
    if let Ok(float) = object.cast::<PyFloat>() {
        Ok(Value::Float(float.value()))
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Ok(Value::Bool(flag.is_true()))
    } else if object.is_instance_of::<PyInt>() {
        Ok(Value::Int(object.extract::<i64>().map(i128::from).or_else(|_| object.extract())?))
    } else if let Ok(text) = object.cast::<PyString>() {
        Ok(Value::Text(text.to_str()?.to_owned()))
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        Ok(Value::Bytes(bytes.as_bytes().to_vec()))
    } else if depth == MAX_DEPTH {
        Err(to_exception(error!(Schema, "values nest deeper than {MAX_DEPTH} levels")))
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        convert_sequence(object, target, depth + 1)
    } else if object.is_instance_of::<PyDict>() {
        convert_mapping(object.cast()?, target, depth + 1)
    } else {
        convert_object(object, target, depth + 1)
    }
}

fn convert_json(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    let py = object.py();
    let options = [("allow_nan", false), ("ensure_ascii", false)].into_py_dict(py)?;
    let text = py.import("json")?.call_method("dumps", (object,), Some(&options));
    let text =
        text.map_err(|cause| to_exception(error!(Schema, "not JSON: {}", cause.value(py))))?;
    Ok(Value::Text(text.extract()?))
}

fn convert_sequence(
    object: &Bound<'_, PyAny>,
    target: Option<&Field>,
    depth: usize,
) -> PyResult<Value> {
    let items = object.try_iter()?;
    match target.map(Field::data_type) {
        Some(DataType::Struct(members)) if members.len() == object.len()? => {
            let members = members.iter().zip(items).map(|(member, item)| {
                Ok((member.name().clone(), convert_value(&item?, Some(member), depth)?))
            });
            Ok(Value::Struct(members.collect::<PyResult<_>>()?))
        }
        Some(DataType::Map(..)) => convert_map_entries(object, target, depth),
        _ => {
            let items = items.map(|item| convert_value(&item?, get_item_field(target), depth));
            Ok(Value::List(items.collect::<PyResult<_>>()?))
        }
    }
}

fn convert_map_entries(
    pairs: &Bound<'_, PyAny>,
    target: Option<&Field>,
    depth: usize,
) -> PyResult<Value> {
    let field = |position: usize| get_member_fields(target).get(position).map(AsRef::as_ref);
    let entries = pairs.try_iter()?.map(|pair| {
        let [key, value]: [Bound<'_, PyAny>; 2] = pair?.extract()?;
        Ok((convert_value(&key, field(0), depth)?, convert_value(&value, field(1), depth)?))
    });
    Ok(Value::Map(entries.collect::<PyResult<_>>()?))
}

fn convert_mapping(
    dict: &Bound<'_, PyMapping>,
    target: Option<&Field>,
    depth: usize,
) -> PyResult<Value> {
    let items = dict.items()?;
    if matches!(target.map(Field::data_type), Some(DataType::Map(..)))
        || !dict.keys()?.iter().all(|key| key.is_instance_of::<PyString>())
    {
        return convert_map_entries(&items, target, depth);
    }
    let members = items.iter().map(|pair| {
        let (name, value): (String, Bound<'_, PyAny>) = pair.extract()?;
        let member = get_member_fields(target).iter().find(|member| *member.name() == name);
        Ok((name, convert_value(&value, member.map(AsRef::as_ref), depth)?))
    });
    Ok(Value::Struct(members.collect::<PyResult<_>>()?))
}

/// The members of a dataclass instance, by name. Any other object has none.
pub fn get_dataclass_members<'py>(
    object: &Bound<'py, PyAny>,
) -> PyResult<Option<Bound<'py, PyDict>>> {
    let py = object.py();
    let Some(fields) = object.get_type().getattr_opt(intern!(py, "__dataclass_fields__"))? else {
        return Ok(None);
    };
    let members = PyDict::new(py);
    for (name, field) in fields.cast::<PyDict>()? {
        // Class variables and init-only arguments are listed too.
        if field
            .getattr(intern!(py, "_field_type"))?
            .getattr(intern!(py, "name"))?
            .eq(intern!(py, "_FIELD"))?
        {
            members.set_item(&name, object.getattr(name.cast::<PyString>()?)?)?;
        }
    }
    Ok(Some(members))
}

fn convert_object(
    object: &Bound<'_, PyAny>,
    target: Option<&Field>,
    depth: usize,
) -> PyResult<Value> {
    let py = object.py();
    let class = object.get_type().name()?;
    let is_instance =
        |module: &str, name: &str| object.is_instance(&py.import(module)?.getattr(name)?);
    let get_integer = |name: &str| object.getattr(name)?.extract::<i64>().map(i128::from);
    let get_time_nanos = || -> PyResult<i128> {
        let seconds =
            (get_integer("hour")? * 60 + get_integer("minute")?) * 60 + get_integer("second")?;
        Ok(seconds * NANOS_PER_SECOND + get_integer("microsecond")? * 1000)
    };
    let get_epoch_days =
        || Ok::<_, PyErr>(object.call_method0("toordinal")?.extract::<i32>()? - EPOCH_ORDINAL);
    if matches!(class.to_str()?, "NAType" | "NaTType" | "MaskedConstant") {
        Ok(Value::Null)
    } else if is_instance("numpy", "generic")? {
        convert_numpy_scalar(object, target, depth)
    } else if is_instance("datetime", "datetime")? {
        // pandas adds nanoseconds.
        let local = i128::from(get_epoch_days()?) * NANOS_PER_DAY
            + get_time_nanos()?
            + get_integer("nanosecond").unwrap_or(0);
        let offset = object.call_method0("utcoffset")?;
        if offset.is_none() {
            return Ok(Value::Timestamp { nanos: local, zone: None });
        }
        let zone = object.getattr("tzinfo")?.getattr("key").and_then(|key| key.extract::<String>());
        let zone = Some(zone.as_deref().unwrap_or("UTC").into());
        Ok(Value::Timestamp { nanos: local - convert_duration(&offset)?, zone })
    } else if is_instance("datetime", "date")? {
        Ok(Value::Date(get_epoch_days()?))
    } else if is_instance("datetime", "time")? && object.getattr("tzinfo")?.is_none() {
        Ok(Value::Time(get_time_nanos()?))
    } else if is_instance("datetime", "timedelta")? {
        Ok(Value::Duration(convert_duration(object)?))
    } else if let Ok(array) = object.cast::<PyUntypedArray>() {
        if array.ndim() == 0 {
            convert_value(&array.get_item(())?, target, depth)
        } else {
            convert_sequence(array, target, depth)
        }
    } else if let Ok(complex) = object.cast::<PyComplex>() {
        Ok(Value::Complex(complex.real(), complex.imag()))
    } else if let Ok(bytes) = object.cast::<PyByteArray>() {
        Ok(Value::Bytes(bytes.to_vec()))
    } else if let Some(members) = get_dataclass_members(object)? {
        convert_mapping(members.as_mapping(), target, depth)
    } else if let Ok(dict) = object.cast::<PyMapping>() {
        convert_mapping(dict, target, depth)
    } else if is_instance("decimal", "Decimal")? {
        convert_decimal(object)
    } else if is_instance("enum", "Enum")? {
        convert_value(&object.getattr("value")?, target, depth)
    } else if is_instance("builtins", "range")? {
        convert_sequence(object, target, depth)
    } else if object.hasattr("as_py")? {
        convert_value(&object.call_method0("as_py")?, target, depth)
    } else {
        Err(to_exception(error!(Schema, "a value of type {class} cannot be stored")))
    }
}

fn convert_duration(delta: &Bound<'_, PyAny>) -> PyResult<i128> {
    let get_integer = |name: &str| delta.getattr(name)?.extract::<i64>().map(i128::from);
    let whole = get_integer("days")? * NANOS_PER_DAY + get_integer("seconds")? * NANOS_PER_SECOND;
    Ok(whole + get_integer("microseconds")? * 1000 + get_integer("nanoseconds").unwrap_or(0))
}

fn convert_decimal(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    let overflow_error =
        || to_exception(error!(Overflow, "the decimal {object} does not fit 76 digits"));
    let exponent = object.call_method0("as_tuple")?.getattr("exponent")?;
    let exponent = exponent.extract::<i8>().ok().filter(|exponent| (-76..=76).contains(exponent));
    let scale = (-exponent.ok_or_else(overflow_error)?).max(0);
    let text: String = object.call_method1("__format__", ("f",))?.extract()?;
    let digits = i256::from_string(&text.replace('.', "")).ok_or_else(overflow_error)?;
    Ok(Value::Decimal { digits, scale })
}

fn convert_numpy_scalar(
    scalar: &Bound<'_, PyAny>,
    target: Option<&Field>,
    depth: usize,
) -> PyResult<Value> {
    let dtype = scalar.getattr("dtype")?;
    let kind: char = dtype.getattr("kind")?.extract()?;
    if let Some(names) = dtype.getattr("names")?.extract::<Option<Vec<String>>>()? {
        let members = PyDict::new(scalar.py());
        names.iter().try_for_each(|name| members.set_item(name, scalar.get_item(name)?))?;
        return convert_mapping(members.as_mapping(), target, depth);
    }
    if !matches!(kind, 'M' | 'm') {
        return convert_value(&scalar.call_method0("item")?, target, depth);
    }
    let numpy = scalar.py().import("numpy")?;
    if numpy.call_method1("isnat", (scalar,))?.is_truthy()? {
        return Ok(Value::Null);
    }
    let ticks = |unit: &str| -> PyResult<i128> {
        let converted = scalar.call_method1("astype", (format!("{kind}8[{unit}]"),))?;
        converted.call_method1("astype", ("i8",))?.extract::<i64>().map(i128::from)
    };
    let (unit, _): (String, i64) = numpy.call_method1("datetime_data", (&dtype,))?.extract()?;
    let nanos = match unit.as_str() {
        "Y" | "M" | "W" | "D" if kind == 'M' => {
            return Ok(Value::Date(ticks("D")?.try_into()?));
        }
        "W" | "D" | "h" | "m" | "s" => ticks("s")? * NANOS_PER_SECOND,
        "ms" => ticks("ms")? * 1_000_000,
        "us" => ticks("us")? * 1000,
        "ns" => ticks("ns")?,
        _ => {
            return Err(to_exception(error!(Unsupported, "Arrow has no type for NumPy's {dtype}")));
        }
    };
    Ok(if kind == 'M' { Value::Timestamp { nanos, zone: None } } else { Value::Duration(nanos) })
}
