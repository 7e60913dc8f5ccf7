//! Columns of Python objects, which the fixed format keeps as one pickled NumPy array.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Float64Array, Int64Array, StringArray,
};
use chrono::NaiveDate;
use h5table_store::{Container, Values};

use crate::format::foreign::pickle::{Object, Pickle, Value, decode_signed};
use crate::format::foreign::series::Series;
use crate::{Result, bail};

/// A pickle can reference one long string many times, so its size does not bound the column's size.
const MAX_TEXT_BYTES: usize = 1 << 30;

/// The `column_count` columns of the array at `path`.
pub(super) fn read_columns(
    container: &dyn Container,
    path: &str,
    column_count: usize,
) -> Result<Vec<Result<Series>>> {
    let Values::Variable(elements) = container.read(path, &[0], &[1])? else {
        bail!(Conformance, "{path} contains no pickle");
    };
    let pickle = Pickle::parse(elements.first().map_or(&[], Vec::as_slice))?;
    // NumPy's state is the version, the shape, the dtype, the order and the items in row order.
    let items = pickle.root().state().and_then(|state| state.items().nth(4));
    let Some(items) = items.filter(|items| matches!(items.value, Value::Sequence(_))) else {
        bail!(Unsupported, "{path} contains a pickle that is not a NumPy array of objects");
    };
    let column =
        |index| build_array(&items.items().skip(index).step_by(column_count).collect::<Vec<_>>());
    Ok((0..column_count).map(|index| column(index).map(Series::from_array)).collect())
}

/// The plain value in a NumPy scalar, or `None` for pandas' missing values.
pub(super) fn unbox_scalar(object: Object) -> Option<Value> {
    if matches!(object.value, Value::Global(name) if name.rsplit('.').next() == Some("NA")) {
        return Some(Value::None);
    }
    let (name, arguments) = object.as_call()?;
    if name.ends_with("nat_unpickle") {
        return Some(Value::None);
    }
    let mut arguments = arguments.items().filter(|_| name == "scalar");
    let (dtype, element) =
        (arguments.next()?.as_call()?.1.items().next()?.as_text()?, arguments.next()?);
    let bytes = match element.value {
        Value::Bytes(bytes) => bytes.clone(),
        // Old protocols write bytes as a call that encodes Latin-1.
        _ => element
            .as_call()?
            .1
            .items()
            .next()?
            .as_text()?
            .chars()
            .map(|character| character as u8)
            .collect(),
    };
    Some(match dtype {
        "b1" => Value::Bool(bytes != [0]),
        "i1" | "i2" | "i4" | "i8" => decode_signed(&bytes),
        "f8" => Value::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
        text if text.starts_with('U') => {
            let characters =
                bytes.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code)));
            Value::Text(characters.collect::<Option<String>>()?.trim_end_matches('\0').to_owned())
        }
        _ => return None,
    })
}

fn parse_date(object: Object) -> Option<i32> {
    let ("date", arguments) = object.as_call()? else { return None };
    let Value::Bytes(bytes) = arguments.items().next()?.value else { return None };
    let &[high, low, month, day] = bytes.as_slice() else { return None };
    let year = u16::from_be_bytes([high, low]);
    Some(NaiveDate::from_ymd_opt(year.into(), month.into(), day.into())?.to_epoch_days())
}

/// The objects as an array, if those that are not missing have one plain type.
fn build_array(objects: &[Object]) -> Result<ArrayRef> {
    fn try_convert_all<'a, T>(
        elements: &[Option<(Object<'a>, &'a Value)>],
        read: impl Fn(Object<'a>, &'a Value) -> Option<T>,
    ) -> Option<Vec<Option<T>>> {
        elements
            .iter()
            .map(|element| {
                element.map_or(Some(None), |(object, value)| read(object, value).map(Some))
            })
            .collect()
    }
    let (mut scalars, mut bytes) = (Vec::new(), 0);
    for &object in objects {
        let scalar = unbox_scalar(object);
        bytes += match scalar.as_ref().unwrap_or(object.value) {
            Value::Text(text) => text.len(),
            Value::Bytes(element) => element.len(),
            _ => 0,
        };
        if bytes > MAX_TEXT_BYTES {
            bail!(
                Unsupported,
                "pickled columns of more than {} GiB cannot be read",
                MAX_TEXT_BYTES >> 30
            );
        }
        scalars.push(scalar);
    }
    let is_present = |value: &Value| {
        !matches!(value, Value::None) && !matches!(value, Value::Float(nan) if nan.is_nan())
    };
    let elements = objects
        .iter()
        .zip(&scalars)
        .map(|(&object, scalar)| (object, scalar.as_ref().unwrap_or(object.value)));
    let elements: Vec<_> =
        elements.map(|element| is_present(element.1).then_some(element)).collect();
    let number = |value: &Value| match *value {
        Value::Float(number) => Some(number),
        Value::Int(number) if number.unsigned_abs() <= 1 << 53 => Some(number as f64),
        _ => None,
    };
    Ok(
        if let Some(texts) = try_convert_all(&elements, |object, value| {
            if let Value::Text(text) = value { Some(text.as_str()) } else { object.as_text() }
        }) {
            Arc::new(StringArray::from(texts))
        } else if let Some(bytes) = try_convert_all(&elements, |_, value| {
            if let Value::Bytes(bytes) = value { Some(bytes.as_slice()) } else { None }
        }) {
            Arc::new(BinaryArray::from(bytes))
        } else if let Some(flags) = try_convert_all(&elements, |_, value| {
            if let Value::Bool(flag) = *value { Some(flag) } else { None }
        }) {
            Arc::new(BooleanArray::from(flags))
        } else if let Some(integers) = try_convert_all(&elements, |_, value| {
            if let Value::Int(number) = *value { Some(number) } else { None }
        }) {
            Arc::new(Int64Array::from(integers))
        } else if let Some(numbers) = try_convert_all(&elements, |_, value| number(value)) {
            Arc::new(Float64Array::from(numbers))
        } else if let Some(days) = try_convert_all(&elements, |object, _| parse_date(object)) {
            Arc::new(Date32Array::from(days))
        } else {
            bail!(
                Unsupported,
                "the column contains pickled Python objects of mixed or unknown types"
            );
        },
    )
}
