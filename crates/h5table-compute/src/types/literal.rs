//! Constants, and their conversion to and from Arrow arrays.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Float64Type, TimeUnit};

use crate::types::{
    TypeClass, cast, decode_dictionary, from_ticks, get_tick_nanos, to_i128_values,
};
use crate::{Result, bail, error};

/// A constant in an expression.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    /// A missing value.
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer of any width.
    Int(i128),
    /// A floating-point number.
    Float(f64),
    /// UTF-8 text.
    Text(String),
    /// A binary value.
    Bytes(Vec<u8>),
    /// `digits` divided by ten to the power of `scale`.
    Decimal {
        /// The unscaled value.
        digits: i128,
        /// The number of decimal places.
        scale: i8,
    },
    /// Days since 1970.
    Date(i32),
    /// Nanoseconds since midnight.
    Time(i64),
    /// Nanoseconds since 1970: an instant if `utc`, or else a reading of a local clock.
    Timestamp {
        /// Nanoseconds since 1970.
        nanos: i128,
        /// Whether it has a time zone.
        utc: bool,
    },
    /// Nanoseconds.
    Duration(i128),
}

macro_rules! conversions {
    ($variant:ident: $($source:ty),*) => {$(
        impl From<$source> for Literal {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
conversions!(Bool: bool);
conversions!(Int: i8, i16, i32, i64, i128, u8, u16, u32, u64);
conversions!(Float: f32, f64);
conversions!(Text: &str, String);
conversions!(Bytes: &[u8], Vec<u8>);

impl Literal {
    /// Reads a decimal number such as `-12.50`, keeping every digit.
    pub fn parse_decimal(text: &str) -> Result<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        match format!("{whole}{fraction}").parse::<i128>() {
            Ok(digits) if fraction.len() <= 38 && digits.unsigned_abs() < 10u128.pow(38) => {
                Ok(Self::Decimal { digits, scale: fraction.len() as i8 })
            }
            _ => bail!(Schema, "'{text}' is not a decimal number of at most 38 digits"),
        }
    }

    /// Reads bytes from two hex digits each.
    pub fn parse_hex(digits: &str) -> Result<Self> {
        let byte = |start| u8::from_str_radix(digits.get(start..start + 2)?, 16).ok();
        let bytes: Option<_> = (0..digits.len()).step_by(2).map(byte).collect();
        bytes.map(Self::Bytes).ok_or_else(|| error!(Schema, "'{digits}' is not whole bytes in hex"))
    }

    /// The value in one row of an array.
    pub fn from_array(array: &dyn Array, row: usize) -> Result<Self> {
        let scalar = decode_dictionary(&array.slice(row, 1))?;
        if scalar.logical_null_count() == 1 {
            return Ok(Self::Null);
        }
        let data_type = scalar.data_type();
        let raw = || to_i128_values(&scalar).map(|values| values[0]);
        let nanos = || raw().map(|ticks| ticks * get_tick_nanos(data_type));
        Ok(match TypeClass::of(data_type) {
            TypeClass::Bool => Self::Bool(scalar.as_boolean().value(0)),
            TypeClass::Int => Self::Int(raw()?),
            TypeClass::Float => Self::Float(
                cast(&scalar, &DataType::Float64)?.as_primitive::<Float64Type>().value(0),
            ),
            TypeClass::Decimal(scale) => Self::Decimal { digits: raw()?, scale },
            TypeClass::Text => {
                Self::Text(cast(&scalar, &DataType::Utf8)?.as_string::<i32>().value(0).into())
            }
            TypeClass::Bytes => {
                Self::Bytes(cast(&scalar, &DataType::Binary)?.as_binary::<i32>().value(0).into())
            }
            TypeClass::Date => {
                Self::Date(nanos()?.div_euclid(get_tick_nanos(&DataType::Date32)) as i32)
            }
            TypeClass::Time => Self::Time(nanos()? as i64),
            TypeClass::Timestamp { zoned } => Self::Timestamp { nanos: nanos()?, utc: zoned },
            TypeClass::Duration => Self::Duration(nanos()?),
            TypeClass::Null | TypeClass::Other => {
                bail!(Schema, "a {data_type} cannot be a constant")
            }
        })
    }

    /// An array of one row, of the type that holds the value exactly.
    pub fn to_array(&self) -> Result<ArrayRef> {
        let decimal = |digits: i128, scale: i8| -> Result<ArrayRef> {
            let length = digits.unsigned_abs().checked_ilog10().unwrap_or(0) as i8 + 1;
            let array = Decimal128Array::from(vec![digits]);
            Ok(Arc::new(array.with_precision_and_scale(length.max(scale) as u8, scale)?))
        };
        let temporal = |nanos: i128, typed: &dyn Fn(TimeUnit) -> DataType| {
            let whole_micros = nanos % 1000 == 0;
            let to = typed(if whole_micros { TimeUnit::Microsecond } else { TimeUnit::Nanosecond });
            let ticks = i64::try_from(nanos / get_tick_nanos(&to))
                .map_err(|_| error!(Overflow, "{self} does not fit in {to}"))?;
            from_ticks(&Int64Array::from(vec![ticks]), &to)
        };
        Ok(match self {
            Self::Null => Arc::new(NullArray::new(1)),
            Self::Bool(value) => Arc::new(BooleanArray::from(vec![*value])),
            Self::Int(value) => match (i64::try_from(*value), u64::try_from(*value)) {
                (Ok(value), _) => Arc::new(Int64Array::from(vec![value])),
                (_, Ok(value)) => Arc::new(UInt64Array::from(vec![value])),
                _ => decimal(*value, 0)?,
            },
            Self::Float(value) => Arc::new(Float64Array::from(vec![*value])),
            Self::Text(value) => Arc::new(StringArray::from(vec![value.as_str()])),
            Self::Bytes(value) => Arc::new(BinaryArray::from(vec![value.as_slice()])),
            Self::Decimal { digits, scale } => decimal(*digits, *scale)?,
            Self::Date(days) => Arc::new(Date32Array::from(vec![*days])),
            Self::Time(nanos) => temporal((*nanos).into(), &DataType::Time64)?,
            Self::Timestamp { nanos, utc } => {
                temporal(*nanos, &|unit| DataType::Timestamp(unit, utc.then(|| "UTC".into())))?
            }
            Self::Duration(nanos) => temporal(*nanos, &DataType::Duration)?,
        })
    }
}
