//! Formats single values as plain text, for CSV and tables, or as JSON.
//!
//! Arrow's JSON writer is not used: it rejects maps with non-string keys, and formats floats
//! differently from Arrow's display, which CSV uses.

use std::fmt::Write;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::{Result, error};

static OPTIONS: FormatOptions = FormatOptions::new();

/// Formats the values of one array.
pub(super) struct ValueFormatter<'a> {
    nulls: Option<NullBuffer>,
    representation: Representation<'a>,
}

type ItemRanges<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

enum Representation<'a> {
    /// Unquoted in JSON. The array of floats identifies the non-finite rows.
    Number(ArrayFormatter<'a>, Option<ArrayRef>),
    Text(ArrayFormatter<'a>),
    /// Temporal values: strings in JSON, but never quoted in CSV.
    Temporal(ArrayFormatter<'a>),
    Dictionary(Vec<usize>, Box<ValueFormatter<'a>>),
    List(ItemRanges<'a>, Box<ValueFormatter<'a>>),
    Struct(Vec<(String, ValueFormatter<'a>)>),
    Map(ItemRanges<'a>, Box<[ValueFormatter<'a>; 2]>),
}

impl<'a> ValueFormatter<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let formatter = || ArrayFormatter::try_new(array, &OPTIONS);
        let list = |values: &'a ArrayRef, items: ItemRanges<'a>| {
            Ok::<_, crate::Error>(Representation::List(items, Self::new(values)?.into()))
        };
        let ranges_from_offsets = |offsets: &'a [i32]| -> ItemRanges<'a> {
            Box::new(|row| offsets[row] as usize..offsets[row + 1] as usize)
        };
        let representation = match array.data_type() {
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                let keys = if dictionary.values().is_empty() {
                    Vec::new()
                } else {
                    dictionary.normalized_keys()
                };
                Representation::Dictionary(keys, Self::new(dictionary.values())?.into())
            }
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                list(lists.values(), ranges_from_offsets(lists.offsets()))?
            }
            DataType::LargeList(_) => {
                let (lists, offsets) = (array.as_list::<i64>(), array.as_list::<i64>().offsets());
                list(
                    lists.values(),
                    Box::new(|row| offsets[row] as usize..offsets[row + 1] as usize),
                )?
            }
            DataType::FixedSizeList(_, size) => {
                let size = *size as usize;
                list(
                    array.as_fixed_size_list().values(),
                    Box::new(move |row| row * size..(row + 1) * size),
                )?
            }
            DataType::Struct(fields) => {
                let mut members = Vec::new();
                for (field, values) in fields.iter().zip(array.as_struct().columns()) {
                    let mut key = String::new();
                    push_json_string(field.name(), &mut key);
                    members.push((key + ":", Self::new(values)?));
                }
                Representation::Struct(members)
            }
            DataType::Map(..) => {
                let map = array.as_map();
                Representation::Map(
                    ranges_from_offsets(map.offsets()),
                    Box::new([Self::new(map.keys())?, Self::new(map.values())?]),
                )
            }
            float if float.is_floating() => {
                Representation::Number(formatter()?, Some(cast(array, &DataType::Float64)?))
            }
            number if number.is_numeric() || *number == DataType::Boolean => {
                Representation::Number(formatter()?, None)
            }
            other if other.is_temporal() => Representation::Temporal(formatter()?),
            _ => Representation::Text(formatter()?),
        };
        Ok(Self { nulls: array.logical_nulls(), representation })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Whether the plain text of a value can contain arbitrary characters.
    pub fn is_text(&self) -> bool {
        match &self.representation {
            Representation::Number(..) | Representation::Temporal(_) => false,
            Representation::Dictionary(_, values) => values.is_text(),
            _ => true,
        }
    }

    /// Appends a value that is not null. Nested values are JSON.
    pub fn write_plain(&self, row: usize, out: &mut String) -> Result<()> {
        match &self.representation {
            Representation::Number(values, _)
            | Representation::Text(values)
            | Representation::Temporal(values) => values
                .value(row)
                .write(out)
                .map_err(|cause| error!(Invalid, "cannot write a value as text: {cause}")),
            Representation::Dictionary(keys, values) => values.write_plain(keys[row], out),
            _ => self.write_json(row, out),
        }
    }

    /// Appends a value as JSON, which has only `null` for NaN and the infinities.
    pub fn write_json(&self, row: usize, out: &mut String) -> Result<()> {
        match &self.representation {
            _ if self.is_null(row) => out.push_str("null"),
            Representation::Number(_, Some(floats))
                if !floats.as_primitive::<Float64Type>().value(row).is_finite() =>
            {
                out.push_str("null");
            }
            Representation::Number(..) => self.write_plain(row, out)?,
            Representation::Text(_) | Representation::Temporal(_) => {
                self.write_json_string(row, out)?
            }
            Representation::Dictionary(keys, values) => values.write_json(keys[row], out)?,
            Representation::List(items, values) => {
                write_delimited(['[', ']'], items(row), out, |item, out| {
                    values.write_json(item, out)
                })?
            }
            Representation::Struct(members) => {
                write_delimited(['{', '}'], 0..members.len(), out, |member, out| {
                    let (key, values) = &members[member];
                    out.push_str(key);
                    values.write_json(row, out)
                })?
            }
            Representation::Map(items, entries) => {
                write_delimited(['{', '}'], items(row), out, |item, out| {
                    entries[0].write_json_string(item, out)?;
                    out.push(':');
                    entries[1].write_json(item, out)
                })?
            }
        }
        Ok(())
    }

    fn write_json_string(&self, row: usize, out: &mut String) -> Result<()> {
        out.push('"');
        let start = out.len();
        self.write_plain(row, out)?;
        if out[start..].bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
            let text = out.split_off(start);
            out.pop();
            push_json_string(&text, out);
        } else {
            out.push('"');
        }
        Ok(())
    }
}

fn push_json_string(text: &str, out: &mut String) {
    // Writing to a string cannot fail.
    let _ = write!(out, "{}", serde_json::Value::from(text));
}

fn write_delimited(
    [open, close]: [char; 2],
    items: Range<usize>,
    out: &mut String,
    write: impl Fn(usize, &mut String) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for item in items.clone() {
        if item > items.start {
            out.push(',');
        }
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}
