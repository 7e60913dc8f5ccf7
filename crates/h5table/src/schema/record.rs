//! A JSON representation of an Arrow field that is stable across Arrow releases.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{Result, bail, error};

/// Lists and structs nest at most this deep.
pub(crate) const MAX_DEPTH: usize = 32;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The types that have no parameters.
const PARAMETERLESS_TYPES: [(&str, DataType); 32] = [
    ("null", DataType::Null),
    ("bool", DataType::Boolean),
    ("int8", DataType::Int8),
    ("int16", DataType::Int16),
    ("int32", DataType::Int32),
    ("int64", DataType::Int64),
    ("uint8", DataType::UInt8),
    ("uint16", DataType::UInt16),
    ("uint32", DataType::UInt32),
    ("uint64", DataType::UInt64),
    ("float16", DataType::Float16),
    ("float32", DataType::Float32),
    ("float64", DataType::Float64),
    ("string", DataType::Utf8),
    ("large_string", DataType::LargeUtf8),
    ("string_view", DataType::Utf8View),
    ("binary", DataType::Binary),
    ("large_binary", DataType::LargeBinary),
    ("binary_view", DataType::BinaryView),
    ("date32", DataType::Date32),
    ("date64", DataType::Date64),
    ("time[s]", DataType::Time32(TimeUnit::Second)),
    ("time[ms]", DataType::Time32(TimeUnit::Millisecond)),
    ("time[us]", DataType::Time64(TimeUnit::Microsecond)),
    ("time[ns]", DataType::Time64(TimeUnit::Nanosecond)),
    ("duration[s]", DataType::Duration(TimeUnit::Second)),
    ("duration[ms]", DataType::Duration(TimeUnit::Millisecond)),
    ("duration[us]", DataType::Duration(TimeUnit::Microsecond)),
    ("duration[ns]", DataType::Duration(TimeUnit::Nanosecond)),
    ("interval[months]", DataType::Interval(IntervalUnit::YearMonth)),
    ("interval[day_time]", DataType::Interval(IntervalUnit::DayTime)),
    ("interval[month_day_nano]", DataType::Interval(IntervalUnit::MonthDayNano)),
];

const TIMESTAMPS: [(&str, TimeUnit); 4] = [
    ("timestamp[s]", TimeUnit::Second),
    ("timestamp[ms]", TimeUnit::Millisecond),
    ("timestamp[us]", TimeUnit::Microsecond),
    ("timestamp[ns]", TimeUnit::Nanosecond),
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FieldRecord {
    /// Empty for a column, whose entry has the name.
    #[serde(skip_serializing_if = "is_default")]
    name: String,
    #[serde(rename = "type")]
    type_name: String,
    #[serde(skip_serializing_if = "is_default")]
    required: bool,
    #[serde(skip_serializing_if = "is_default")]
    zone: Option<String>,
    /// The length of a fixed-size type, or the precision of a decimal.
    #[serde(skip_serializing_if = "is_default")]
    size: i32,
    #[serde(skip_serializing_if = "is_default")]
    scale: i8,
    /// Whether a dictionary's labels, or a map's keys, are ordered.
    #[serde(skip_serializing_if = "is_default")]
    ordered: bool,
    #[serde(skip_serializing_if = "is_default")]
    children: Vec<FieldRecord>,
    #[serde(skip_serializing_if = "is_default")]
    metadata: BTreeMap<String, String>,
}

impl FieldRecord {
    /// Records a column's field. Fails for a type that cannot be stored.
    pub fn from_field(field: &Field) -> Result<Self> {
        let record = Self::from_nested_field(field, 0)
            .map_err(|error| error.in_object(format_args!("column {:?}", field.name())))?;
        Ok(Self { name: String::new(), ..record })
    }

    fn from_nested_field(field: &Field, depth: usize) -> Result<Self> {
        if depth > MAX_DEPTH {
            bail!(Unsupported, "the type nests deeper than {MAX_DEPTH} levels");
        }
        let mut record = Self {
            name: field.name().clone(),
            required: !field.is_nullable(),
            metadata: field
                .metadata()
                .iter()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            ..Self::default()
        };
        let unnamed = |data_type: &DataType| Arc::new(Field::new("", data_type.clone(), true));
        let mut decimal = |type_name, precision: &u8, scale: &i8| {
            (record.size, record.scale) = (i32::from(*precision), *scale);
            (Some(type_name), vec![])
        };
        let (type_name, children): (Option<&str>, Vec<FieldRef>) = match field.data_type() {
            DataType::Decimal32(precision, scale) => decimal("decimal32", precision, scale),
            DataType::Decimal64(precision, scale) => decimal("decimal64", precision, scale),
            DataType::Decimal128(precision, scale) => decimal("decimal128", precision, scale),
            DataType::Decimal256(precision, scale) => decimal("decimal256", precision, scale),
            DataType::Timestamp(unit, zone) => {
                record.zone = zone.as_deref().map(str::to_owned);
                (TIMESTAMPS.iter().find(|entry| entry.1 == *unit).map(|entry| entry.0), vec![])
            }
            DataType::FixedSizeBinary(size) => {
                record.size = *size;
                (Some("fixed_size_binary"), vec![])
            }
            DataType::FixedSizeList(item, size) => {
                record.size = *size;
                (Some("fixed_size_list"), vec![item.clone()])
            }
            DataType::Dictionary(key, label) => {
                record.ordered = field.dict_is_ordered() == Some(true);
                (Some("dictionary"), vec![unnamed(key), unnamed(label)])
            }
            DataType::Map(entries, sorted) => {
                record.ordered = *sorted;
                (Some("map"), vec![entries.clone()])
            }
            DataType::List(item) => (Some("list"), vec![item.clone()]),
            DataType::LargeList(item) => (Some("large_list"), vec![item.clone()]),
            DataType::ListView(item) => (Some("list_view"), vec![item.clone()]),
            DataType::LargeListView(item) => (Some("large_list_view"), vec![item.clone()]),
            DataType::Struct(fields) => (Some("struct"), fields.to_vec()),
            DataType::RunEndEncoded(ends, values) => {
                (Some("run_end_encoded"), vec![ends.clone(), values.clone()])
            }
            other => (
                PARAMETERLESS_TYPES.iter().find(|entry| entry.1 == *other).map(|entry| entry.0),
                vec![],
            ),
        };
        record.type_name = type_name
            .ok_or_else(|| error!(Unsupported, "the type {} cannot be stored", field.data_type()))?
            .to_owned();
        record.children = children
            .iter()
            .map(|child| Self::from_nested_field(child, depth + 1))
            .collect::<Result<_>>()?;
        Ok(record)
    }

    pub fn to_field(&self, name: &str) -> Result<Field> {
        let children = self.children.iter().map(|child| child.to_field(&child.name).map(Arc::new));
        let children = children.collect::<Result<Vec<_>>>()?;
        let data_type = self.to_data_type(&children).ok_or_else(|| {
            error!(Conformance, "column {name:?} has a malformed type {:?}", self.type_name)
        })?;
        let metadata: HashMap<_, _> = self.metadata.clone().into_iter().collect();
        Ok(Field::new(name, data_type, !self.required)
            .with_dict_is_ordered(self.ordered)
            .with_metadata(metadata))
    }

    fn to_data_type(&self, children: &[FieldRef]) -> Option<DataType> {
        let precision = |max_precision| {
            u8::try_from(self.size).ok().filter(|digits| (1..=max_precision).contains(digits))
        };
        let is_pair = |entries: &Field| matches!(entries.data_type(), DataType::Struct(pair) if pair.len() == 2);
        Some(match (self.type_name.as_str(), children) {
            ("decimal32", []) => DataType::Decimal32(precision(9)?, self.scale),
            ("decimal64", []) => DataType::Decimal64(precision(18)?, self.scale),
            ("decimal128", []) => DataType::Decimal128(precision(38)?, self.scale),
            ("decimal256", []) => DataType::Decimal256(precision(76)?, self.scale),
            ("fixed_size_binary", []) if self.size >= 0 => DataType::FixedSizeBinary(self.size),
            ("fixed_size_list", [item]) if self.size >= 0 => {
                DataType::FixedSizeList(item.clone(), self.size)
            }
            ("dictionary", [key, label]) if key.data_type().is_dictionary_key_type() => {
                DataType::Dictionary(
                    key.data_type().clone().into(),
                    label.data_type().clone().into(),
                )
            }
            ("map", [entries]) if is_pair(entries) => DataType::Map(entries.clone(), self.ordered),
            ("list", [item]) => DataType::List(item.clone()),
            ("large_list", [item]) => DataType::LargeList(item.clone()),
            ("list_view", [item]) => DataType::ListView(item.clone()),
            ("large_list_view", [item]) => DataType::LargeListView(item.clone()),
            ("struct", fields) => DataType::Struct(fields.into()),
            ("run_end_encoded", [ends, values]) if ends.data_type().is_run_ends_type() => {
                DataType::RunEndEncoded(ends.clone(), values.clone())
            }
            (type_name, _) => match TIMESTAMPS.iter().find(|entry| entry.0 == type_name) {
                Some((_, unit)) => DataType::Timestamp(*unit, self.zone.as_deref().map(Arc::from)),
                None => PARAMETERLESS_TYPES.iter().find(|entry| entry.0 == type_name)?.1.clone(),
            },
        })
    }

    /// Whether the type, or any nested type, has the name `type_name`.
    pub fn contains_type(&self, type_name: &str) -> bool {
        self.type_name == type_name
            || self.children.iter().any(|child| child.contains_type(type_name))
    }
}
