//! Infers the narrowest lossless Arrow type for JSON values, and builds arrays of that type.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, StringArray,
    StructArray, UInt64Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use serde_json::{Map, Value};

use crate::{Result, bail};

const MAX_MEMBERS: usize = 20_000;

#[derive(Clone, Default)]
enum JsonType {
    #[default]
    Null,
    Bool,
    Number {
        negative: bool,
        exceeds_i64: bool,
        exceeds_float: bool,
        fraction: bool,
    },
    /// Strings, or values of several types, which are kept as their JSON text.
    Text,
    List(Box<JsonType>),
    Object(ObjectType),
}

/// The members of objects, in order of appearance.
#[derive(Clone, Default)]
pub(super) struct ObjectType {
    types: Vec<(String, JsonType)>,
    indices: HashMap<String, usize>,
}

impl ObjectType {
    pub fn infer(rows: &[Value]) -> Result<Self> {
        let mut members = Self::default();
        rows.iter().filter_map(Value::as_object).try_for_each(|row| members.add(row))?;
        Ok(members)
    }

    fn add(&mut self, object: &Map<String, Value>) -> Result<()> {
        let mut members = object.iter().enumerate();
        members.try_for_each(|(index, (name, value))| self.get_or_insert(name, index)?.add(value))
    }

    fn get_or_insert(&mut self, name: &str, index_hint: usize) -> Result<&mut JsonType> {
        let index = if self.types.get(index_hint).is_some_and(|(existing, _)| existing == name) {
            index_hint
        } else if let Some(&index) = self.indices.get(name) {
            index
        } else if self.types.len() < MAX_MEMBERS {
            self.indices.insert(name.to_owned(), self.types.len());
            self.types.push((name.to_owned(), JsonType::Null));
            self.types.len() - 1
        } else {
            bail!(Unsupported, "the objects have more than {MAX_MEMBERS} different members");
        };
        Ok(&mut self.types[index].1)
    }

    /// Merges `other` into `self`. Returns whether any type changed.
    pub fn merge(&mut self, other: Self) -> Result<bool> {
        let before = self.fields();
        for (index, (name, json_type)) in other.types.into_iter().enumerate() {
            self.get_or_insert(&name, index)?.merge(json_type)?;
        }
        Ok(self.fields() != before)
    }

    pub fn fields(&self) -> Vec<Field> {
        self.types
            .iter()
            .map(|(name, json_type)| Field::new(name, json_type.data_type(), true))
            .collect()
    }
}

impl JsonType {
    fn add(&mut self, value: &Value) -> Result<()> {
        self.merge(match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::Number(number) => {
                let integer = number.as_i128();
                Self::Number {
                    negative: integer.is_some_and(|integer| integer < 0),
                    exceeds_i64: integer.is_some() && !number.is_i64(),
                    exceeds_float: integer.is_some_and(|integer| integer.abs() > 1 << 53),
                    fraction: integer.is_none(),
                }
            }
            Value::String(_) => Self::Text,
            Value::Array(items) => {
                let mut item = Self::Null;
                items.iter().try_for_each(|value| item.add(value))?;
                Self::List(item.into())
            }
            Value::Object(object) => {
                if let Self::Object(members) = self {
                    return members.add(object);
                }
                Self::Object(ObjectType::infer(std::slice::from_ref(value))?)
            }
        })
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        match (&mut *self, other) {
            (_, Self::Null) | (Self::Bool, Self::Bool) => {}
            (Self::Null, other) => *self = other,
            (
                Self::Number { negative, exceeds_i64, exceeds_float, fraction },
                Self::Number { negative: a, exceeds_i64: b, exceeds_float: c, fraction: d },
            ) => {
                *negative |= a;
                *exceeds_i64 |= b;
                *exceeds_float |= c;
                *fraction |= d;
            }
            (Self::List(item), Self::List(other)) => item.merge(*other)?,
            (Self::Object(members), Self::Object(other)) => {
                for (index, (name, json_type)) in other.types.into_iter().enumerate() {
                    members.get_or_insert(&name, index)?.merge(json_type)?;
                }
            }
            _ => *self = Self::Text,
        }
        Ok(())
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Number { fraction: false, exceeds_i64: false, .. } => DataType::Int64,
            Self::Number { fraction: false, negative: false, .. } => DataType::UInt64,
            Self::Number { exceeds_float: false, .. } => DataType::Float64,
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Object(members) if !members.types.is_empty() => {
                DataType::Struct(members.fields().into())
            }
            _ => DataType::Utf8,
        }
    }
}

/// Builds an array of `data_type`, which is a string type or was inferred from `values` by
/// [`ObjectType::fields`].
pub(super) fn build_array(data_type: &DataType, values: &[&Value]) -> Result<ArrayRef> {
    let iter_values = || values.iter().copied();
    let nulls = || Some(iter_values().map(|value| !value.is_null()).collect::<NullBuffer>());
    Ok(match data_type {
        DataType::Null => Arc::new(NullArray::new(values.len())),
        DataType::Boolean => Arc::new(iter_values().map(Value::as_bool).collect::<BooleanArray>()),
        DataType::Int64 => Arc::new(iter_values().map(Value::as_i64).collect::<Int64Array>()),
        DataType::UInt64 => Arc::new(iter_values().map(Value::as_u64).collect::<UInt64Array>()),
        DataType::Float64 => Arc::new(iter_values().map(Value::as_f64).collect::<Float64Array>()),
        DataType::List(item) => {
            let lists =
                || iter_values().map(|value| value.as_array().map_or(&[][..], Vec::as_slice));
            let items = build_array(item.data_type(), &lists().flatten().collect::<Vec<_>>())?;
            let offsets = OffsetBuffer::from_lengths(lists().map(<[Value]>::len));
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls())?)
        }
        DataType::Struct(fields) => {
            let member = |field: &Arc<Field>| {
                let values: Vec<_> = iter_values().map(|value| &value[field.name()]).collect();
                build_array(field.data_type(), &values)
            };
            let members = fields.iter().map(member).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), members, nulls())?)
        }
        _ => {
            let strings = iter_values().map(|value| match value {
                Value::Null => None,
                Value::String(text) => Some(Cow::Borrowed(text.as_str())),
                other => Some(Cow::Owned(other.to_string())),
            });
            Arc::new(strings.collect::<StringArray>())
        }
    })
}
