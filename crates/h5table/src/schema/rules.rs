//! A column's constraints, default value and null sentinel, stored in its field's metadata.

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{concat, nullif, take};
use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::compute::cast_exact;
use crate::compute::types::{TypeClass, get_label_type, into_array_ref};
use crate::expr::{Function, Literal, field};
use crate::{Result, bail, error};

/// The key of a field's metadata that contains its [`Rules`], as JSON.
const RULES_KEY: &str = "h5table.rules";

/// The constraints on a column's values. List items and struct members have their own rules.
///
/// Values are JSON. Dates, times, decimals and floats that are not finite are text; bytes are hex.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// The inclusive lower bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ge: Option<Value>,
    /// The exclusive lower bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gt: Option<Value>,
    /// The inclusive upper bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub le: Option<Value>,
    /// The exclusive upper bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lt: Option<Value>,
    /// The minimum length, in characters, bytes or items.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_length: Option<u64>,
    /// The maximum length, in characters, bytes or items.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_length: Option<u64>,
    /// A regular expression that must match somewhere in the text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    /// The value of rows that omit the column.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Value>,
    /// A value that means null when it is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub null_value: Option<Value>,
}

impl Rules {
    /// Parses the rules in the metadata of `field`. Returns empty rules if there is no entry.
    pub fn from_field(field: &Field) -> Result<Self> {
        let Some(json) = field.metadata().get(RULES_KEY) else { return Ok(Self::default()) };
        serde_json::from_str(json).map_err(|cause| {
            error!(Schema, "the rules of column '{}' are malformed: {cause}", field.name())
        })
    }

    /// Stores the rules in the metadata of `field`, replacing any existing rules.
    pub fn attach(&self, mut field: Field) -> Field {
        match serde_json::to_string(self) {
            Ok(json) if *self != Self::default() => {
                field.metadata_mut().insert(RULES_KEY.to_owned(), json)
            }
            _ => field.metadata_mut().remove(RULES_KEY),
        };
        field
    }

    /// Builds the array for `row_count` rows that omit the column: its default value, or null if it
    /// is nullable.
    pub fn build_default_array(field: &Field, row_count: usize) -> Result<ArrayRef> {
        let rules = Self::from_field(field)?;
        match &rules.default {
            Some(value) => {
                let default = build_scalar_array(value, field.data_type()).map_err(|error| {
                    error!(Schema, "the default of column '{}': {}", field.name(), error.cause())
                })?;
                Ok(take(
                    &rules.replace_null_sentinels(&default)?,
                    &UInt32Array::from_value(0, row_count),
                    None,
                )?)
            }
            None if field.is_nullable() || row_count == 0 => {
                Ok(new_null_array(field.data_type(), row_count))
            }
            None => bail!(
                Constraint,
                "column '{}' needs a value: it has no default and cannot be null",
                field.name()
            ),
        }
    }

    /// Replaces each value that equals `null_value` with null. `array` must have the column's type.
    pub fn replace_null_sentinels(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let Some(value) = &self.null_value else { return Ok(array.clone()) };
        let is_sentinel = match parse_literal(value, array.data_type())? {
            Literal::Float(value) if value.is_nan() => {
                Function::IsNan.call(vec![field("value")])?
            }
            sentinel => field("value").eq(sentinel),
        };
        let batch = RecordBatch::try_from_iter([("value", array.clone())])?;
        let matches = is_sentinel.bind(&*batch.schema())?.evaluate(&batch)?;
        Ok(nullif(array, matches.as_boolean())?)
    }
}

/// Reads a bound, a default or a sentinel for a column of `data_type`.
pub(super) fn parse_literal(value: &Value, data_type: &DataType) -> Result<Literal> {
    let make_type_error = || error!(Schema, "{value} is not a value of {data_type}");
    let literal = match (value, TypeClass::of(data_type)) {
        (Value::Null, _) => Literal::Null,
        (Value::Bool(flag), _) => Literal::Bool(*flag),
        (Value::Number(number), _) => number
            .as_i128()
            .map(Literal::Int)
            .or(number.as_f64().map(Literal::Float))
            .ok_or_else(make_type_error)?,
        (Value::String(text), TypeClass::Float) => {
            Literal::Float(text.parse().map_err(|_| make_type_error())?)
        }
        (Value::String(text), TypeClass::Decimal(_)) => Literal::parse_decimal(text)?,
        (Value::String(hex), TypeClass::Bytes) => Literal::parse_hex(hex)?,
        (Value::String(text), _) => Literal::Text(text.clone()),
        _ => return Err(make_type_error()),
    };
    // With `le=0.1`, a float32 column must take 0.1, which it rounds upward.
    match (&literal, get_label_type(data_type)) {
        (Literal::Float(_), narrow @ (DataType::Float16 | DataType::Float32)) => {
            Literal::from_array(&arrow::compute::cast(&literal.to_array()?, narrow)?, 0)
        }
        _ => Ok(literal),
    }
}

/// An array of one row that contains `value`.
fn build_scalar_array(value: &Value, data_type: &DataType) -> Result<ArrayRef> {
    let array = match (value, data_type) {
        (
            Value::Array(values),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _),
        ) => {
            let mut items = vec![new_empty_array(item.data_type())];
            for value in values {
                items.push(build_scalar_array(value, item.data_type())?);
            }
            let items = concat(&items.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            into_array_ref(LargeListArray::try_new(
                item.clone(),
                OffsetBuffer::from_lengths([values.len()]),
                items,
                None,
            )?)
        }
        (Value::Object(values), DataType::Struct(fields)) => {
            if let Some(name) = values.keys().find(|name| fields.find(name).is_none()) {
                bail!(Schema, "the struct has no member '{name}'");
            }
            let members = fields.iter().map(|member| {
                build_scalar_array(
                    values.get(member.name()).unwrap_or(&Value::Null),
                    member.data_type(),
                )
            });
            into_array_ref(StructArray::try_new_with_length(
                fields.clone(),
                members.collect::<Result<_>>()?,
                None::<NullBuffer>,
                1,
            )?)
        }
        _ => parse_literal(value, data_type)?.to_array()?,
    };
    cast_exact(&array, data_type)
}
