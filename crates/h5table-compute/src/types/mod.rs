//! Arrow's many types, reduced to the few classes that computations distinguish.

pub(crate) mod bracket;
mod cast;
mod literal;
mod names;
pub(crate) mod time;

use std::sync::Arc;

pub use self::cast::{cast_exact, cast_exact_from, cast_explicit};
pub use self::literal::Literal;
pub use self::names::{parse_type, type_name};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, downcast_primitive_array, make_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit, UInt64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::Result;

/// Nanoseconds in a second.
pub const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// Nanoseconds in a day of 24 hours.
pub const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

/// What a type means, whatever its width or encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    /// The type that has only nulls.
    Null,
    /// Booleans.
    Bool,
    /// Signed and unsigned integers.
    Int,
    /// Floating-point numbers.
    Float,
    /// With its scale.
    Decimal(i8),
    /// UTF-8 text.
    Text,
    /// Binary values.
    Bytes,
    /// Calendar dates.
    Date,
    /// Times of day.
    Time,
    /// Dates with a time.
    Timestamp {
        /// Whether the type has a time zone.
        zoned: bool,
    },
    /// Lengths of time.
    Duration,
    /// Lists, structs, maps and intervals.
    Other,
}

impl TypeClass {
    /// The class of `data_type`, or of its labels if it is a dictionary.
    pub fn of(data_type: &DataType) -> Self {
        use DataType::*;
        match get_label_type(data_type) {
            Null => Self::Null,
            Boolean => Self::Bool,
            other if other.is_integer() => Self::Int,
            Float16 | Float32 | Float64 => Self::Float,
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => {
                Self::Decimal(*scale)
            }
            Decimal256(_, scale) => Self::Decimal(*scale),
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Bytes,
            Date32 | Date64 => Self::Date,
            Time32(_) | Time64(_) => Self::Time,
            Timestamp(_, zone) => Self::Timestamp { zoned: zone.is_some() },
            Duration(_) => Self::Duration,
            _ => Self::Other,
        }
    }

    /// Booleans count as 0 and 1.
    pub fn is_number(self) -> bool {
        matches!(self, Self::Bool | Self::Int | Self::Float | Self::Decimal(_))
    }

    /// Whether values count ticks of time.
    pub fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Time | Self::Timestamp { .. } | Self::Duration)
    }

    /// Whether values compare as byte strings.
    pub fn is_bytes(self) -> bool {
        matches!(self, Self::Text | Self::Bytes)
    }

    /// The number of decimal places in a raw value.
    pub fn scale(self) -> i8 {
        if let Self::Decimal(scale) = self { scale } else { 0 }
    }
}

/// The type of a dictionary's labels; any other type is itself.
pub fn get_label_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, labels) => labels,
        other => other,
    }
}

/// Replaces a dictionary's codes by its labels.
pub fn decode_dictionary(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.as_any_dictionary_opt() {
        Some(dictionary) => take(dictionary.values(), dictionary.keys(), None)?,
        None => array.clone(),
    })
}

/// Arrow's cast, failing on a value that is out of range.
pub fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })?)
}

/// Nanoseconds in one raw unit of a temporal type; 1 for other types.
pub fn get_tick_nanos(data_type: &DataType) -> i128 {
    use DataType::*;
    match get_label_type(data_type) {
        Date32 => NANOS_PER_DAY,
        Date64 => 1_000_000,
        Time32(unit) | Time64(unit) | Timestamp(unit, _) | Duration(unit) => match unit {
            TimeUnit::Second => NANOS_PER_SECOND,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        },
        _ => 1,
    }
}

fn get_same_width_integer(data_type: &DataType) -> DataType {
    if data_type.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 }
}

/// The raw values of an integer, boolean or temporal array.
pub fn to_ticks(array: &ArrayRef) -> Result<Int64Array> {
    let mut array = decode_dictionary(array)?;
    if TypeClass::of(array.data_type()).is_temporal() {
        array = cast(&array, &get_same_width_integer(array.data_type()))?;
    }
    Ok(cast(&array, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// The reverse of [`to_ticks`].
pub fn from_ticks(ticks: &Int64Array, to: &DataType) -> Result<ArrayRef> {
    if !TypeClass::of(to).is_temporal() {
        return cast(ticks, to);
    }
    let data = cast(ticks, &get_same_width_integer(to))?.to_data();
    Ok(make_array(data.into_builder().data_type(to.clone()).build()?))
}

/// The raw values of any array that holds whole numbers of some unit, decimals included.
pub fn to_i128_values(array: &ArrayRef) -> Result<ScalarBuffer<i128>> {
    let array = decode_dictionary(array)?;
    Ok(if let TypeClass::Decimal(scale) = TypeClass::of(array.data_type()) {
        let decimals = cast(&array, &DataType::Decimal128(38, scale))?;
        decimals.as_primitive::<Decimal128Type>().values().clone()
    } else if let Some(unsigned) = array.as_primitive_opt::<UInt64Type>() {
        unsigned.values().iter().map(|&value| i128::from(value)).collect()
    } else {
        to_ticks(&array)?.values().iter().map(|&value| i128::from(value)).collect()
    })
}

/// The values of any numeric array, as the nearest floats.
pub fn to_f64_array(array: &dyn Array) -> Result<arrow::array::Float64Array> {
    if let Some(floats) = array.as_primitive_opt::<Float64Type>() {
        return Ok(floats.clone());
    }
    Ok(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

/// The values of a primitive array, seen as bytes or as another type of the same width.
pub fn view_values<T: arrow::datatypes::ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    downcast_primitive_array!(array => array.values().inner().clone().into(), _ => Vec::new().into())
}

/// One value as a message shows it: text in quotes, and truncated if it is long.
pub fn format_value(array: &dyn Array, row: usize) -> String {
    const MAX_CHARACTERS: usize = 60;
    if array.is_null(row) {
        return "null".into();
    }
    let formatted = ArrayFormatter::try_new(array, &FormatOptions::new())
        .and_then(|formatter| formatter.value(row).try_to_string());
    // A time outside the calendar has only its raw value.
    let mut text = formatted.unwrap_or_else(|error| {
        to_ticks(&array.slice(row, 1)).map_or(error.to_string(), |raw| raw.value(0).to_string())
    });
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARACTERS) {
        text.replace_range(end.., "...");
    }
    if TypeClass::of(array.data_type()) == TypeClass::Text { format!("{text:?}") } else { text }
}

/// Wraps a concrete array.
pub fn into_array_ref(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

/// An integer that orders as the float does, with -0 equal to 0 and every NaN last.
#[inline(always)]
pub fn compute_float_rank(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    let rank = bits ^ (((bits as i64) >> 63) as u64 | 1 << 63);
    if value.is_nan() { u64::MAX } else { rank }
}
