//! The names of types, in `cast` and in the options of an import.

use arrow::datatypes::{DataType, TimeUnit};

use crate::{Result, bail};

/// Each type with its names. The first is the one we write.
const NAMES: &[(DataType, &[&str])] = &[
    (DataType::Boolean, &["bool", "boolean"]),
    (DataType::Int8, &["int8", "tinyint"]),
    (DataType::Int16, &["int16", "smallint"]),
    (DataType::Int32, &["int32"]),
    (DataType::Int64, &["int64", "int", "integer", "bigint"]),
    (DataType::UInt8, &["uint8"]),
    (DataType::UInt16, &["uint16"]),
    (DataType::UInt32, &["uint32"]),
    (DataType::UInt64, &["uint64"]),
    (DataType::Float16, &["float16"]),
    (DataType::Float32, &["float32", "real"]),
    (DataType::Float64, &["float64", "float", "double"]),
    (DataType::Utf8, &["text", "string", "str", "varchar"]),
    (DataType::Binary, &["bytes", "binary", "blob"]),
    (DataType::Date32, &["date", "date32"]),
    (DataType::Time64(TimeUnit::Microsecond), &["time"]),
    (DataType::Timestamp(TimeUnit::Microsecond, None), &["timestamp", "datetime"]),
    (DataType::Duration(TimeUnit::Microsecond), &["duration"]),
];

/// Reads a type's name: `int32`, `decimal(9, 2)`, `category`, `timestamp[ms, UTC]`, or
/// Arrow's own spelling, as in `Timestamp(ms)`.
pub fn parse_type(name: &str) -> Result<DataType> {
    let lower = name.to_lowercase();
    if let Some((data_type, _)) = NAMES.iter().find(|(_, names)| names.contains(&lower.as_str())) {
        return Ok(data_type.clone());
    }
    if lower == "category" {
        return Ok(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()));
    }
    if let Some(arguments) = name.strip_prefix("timestamp[").and_then(|rest| rest.strip_suffix(']'))
    {
        return parse_timestamp_type(name, arguments);
    }
    let arrow_name = match lower.strip_prefix("decimal(") {
        Some(rest) => format!("Decimal128({rest}"),
        None => name.to_owned(),
    };
    // Arrow's parser recurses, and no type that `cast` takes has a long name.
    match (name.len() <= 100).then(|| arrow_name.parse::<DataType>()) {
        Some(Ok(data_type)) if !data_type.is_nested() => {
            super::time::get_time_zone(&data_type)
                .map_err(|error| crate::error!(Schema, "{}", error.cause()))?;
            Ok(data_type)
        }
        _ => {
            let known: Vec<_> = NAMES.iter().map(|(_, names)| names[0]).collect();
            bail!(Schema, "unknown type '{name}'; use {} or decimal(p, s)", known.join(", "))
        }
    }
}

fn parse_timestamp_type(name: &str, arguments: &str) -> Result<DataType> {
    let mut arguments = arguments.splitn(2, ',').map(str::trim);
    let unit = match arguments.next() {
        Some("s") => TimeUnit::Second,
        Some("ms") => TimeUnit::Millisecond,
        Some("us") => TimeUnit::Microsecond,
        Some("ns") => TimeUnit::Nanosecond,
        _ => bail!(Invalid, "the unit in {name:?} must be s, ms, us or ns"),
    };
    let zone = arguments.next().map(|zone| zone.trim_start_matches("tz="));
    zone.map(str::parse::<arrow::array::timezone::Tz>).transpose()?;
    Ok(DataType::Timestamp(unit, zone.map(Into::into)))
}

/// The type as `cast(x as ...)` spells it.
pub fn type_name(data_type: &DataType) -> String {
    match (NAMES.iter().find(|(known, _)| known == data_type), data_type) {
        (Some((_, names)), _) => names[0].into(),
        (_, DataType::Decimal128(precision, scale @ 0..)) => {
            format!("decimal({precision}, {scale})")
        }
        _ => format!("`{data_type}`"),
    }
}
