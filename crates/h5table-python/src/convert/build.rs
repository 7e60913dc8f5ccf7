//! Collects values into an Arrow array whose type represents all of them exactly.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal256Array, Float64Array,
    Int64Array, ListArray, MapArray, NullArray, StringArray, StructArray, UInt64Array, make_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, TimeUnit, i256};
use h5table::{Result, bail, error};

use super::build_complex_fields;
use super::value::{Value, get_item_field, get_member_fields};

/// An array of `values`. `target` is the destination column, if there is one.
pub fn build_array(values: Vec<Value>, target: Option<&Field>) -> Result<ArrayRef> {
    let Some(widest) =
        values.iter().reduce(|a, b| if get_type_rank(b) > get_type_rank(a) { b } else { a })
    else {
        return Ok(Arc::new(NullArray::new(0)));
    };
    let column = Column { values: &values, widest };
    Ok(match widest {
        Value::Null => Arc::new(NullArray::new(values.len())),
        Value::Bool(_) => Arc::new(column.collect::<BooleanArray, _>(|value| match value {
            Value::Bool(flag) => Some(*flag),
            _ => None,
        })?),
        Value::Int(_) => column.build_integers()?,
        Value::Float(_) => Arc::new(column.collect::<Float64Array, _>(|value| match value {
            // A float column rounds its input. Without a `target`, the conversion must be exact.
            Value::Int(int) if target.is_some_and(|field| field.data_type().is_floating()) => {
                Some(*int as f64)
            }
            _ => as_float(value),
        })?),
        Value::Complex(..) => column.build_complex()?,
        Value::Decimal { .. } => column.build_decimals()?,
        Value::Text(_) => {
            column.check_bytes()?;
            Arc::new(column.collect::<StringArray, _>(|value| match value {
                Value::Text(text) => Some(text),
                _ => None,
            })?)
        }
        Value::Bytes(_) => {
            column.check_bytes()?;
            Arc::new(column.collect::<BinaryArray, _>(as_bytes)?)
        }
        Value::Date(_) => Arc::new(column.collect::<Date32Array, _>(|value| match value {
            Value::Date(day) => Some(*day),
            _ => None,
        })?),
        Value::Time(_) | Value::Timestamp { .. } | Value::Duration(_) => column.build_temporal()?,
        Value::List(_) | Value::Struct(_) | Value::Map(_) => {
            let nulls = column.compute_validity()?;
            match widest {
                Value::List(_) => build_lists(values, nulls, target)?,
                Value::Struct(_) => build_structs(values, nulls, target)?,
                _ => build_maps(values, nulls, target)?,
            }
        }
    })
}

/// Rejects more text than 32-bit offsets can address.
pub fn check_text_bytes(bytes: usize) -> Result<()> {
    if i32::try_from(bytes).is_err() {
        bail!(Overflow, "more than 2 GiB of text in one batch; append smaller batches");
    }
    Ok(())
}

/// Of two types that can share a column, the one with the higher rank represents both.
fn get_type_rank(value: &Value) -> u8 {
    match value {
        Value::Null => 0,
        Value::Bool(_) => 1,
        Value::Int(_) => 2,
        Value::Complex(..) | Value::Bytes(_) => 4,
        _ => 3,
    }
}

fn as_integer(value: &Value) -> Option<i128> {
    match value {
        Value::Bool(flag) => Some(i128::from(*flag)),
        Value::Int(int) => Some(*int),
        _ => None,
    }
}

fn as_float(value: &Value) -> Option<f64> {
    match value {
        Value::Float(float) => Some(*float),
        _ => as_integer(value).filter(|int| *int as f64 as i128 == *int).map(|int| int as f64),
    }
}

fn as_bytes(value: &Value) -> Option<&[u8]> {
    match value {
        Value::Text(text) => Some(text.as_bytes()),
        Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

struct Column<'a> {
    values: &'a [Value],
    /// The value whose type determines the array's.
    widest: &'a Value,
}

impl<'a> Column<'a> {
    /// Fails at the first value that is neither null nor accepted by `read`.
    fn collect<A: FromIterator<Option<T>>, T>(
        &self,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<A> {
        let mut first_mismatch = None;
        let elements = self.values.iter().enumerate().map(|(row, value)| {
            let element = read(value);
            if element.is_none() && !matches!(value, Value::Null) {
                first_mismatch.get_or_insert((row, value));
            }
            element
        });
        let array = elements.collect();
        let Some((row, value)) = first_mismatch else { return Ok(array) };
        if value.describe_type() == self.widest.describe_type() {
            bail!(Overflow, "row {row} contains {} that is out of range", value.describe_type());
        }
        let (actual, other) = (value.describe_type(), self.widest.describe_type());
        bail!(Schema, "row {row} contains {actual} that cannot share a column with {other}")
    }

    fn check_bytes(&self) -> Result<()> {
        check_text_bytes(self.values.iter().filter_map(as_bytes).map(<[u8]>::len).sum())
    }

    /// The validity of values that must all have the type of `widest`.
    fn compute_validity(&self) -> Result<Option<NullBuffer>> {
        let variant = std::mem::discriminant(self.widest);
        let is_same_variant = |value| (std::mem::discriminant(value) == variant).then_some(true);
        Ok(self.collect::<BooleanArray, _>(is_same_variant)?.nulls().cloned())
    }

    fn build_integers(&self) -> Result<ArrayRef> {
        let all = |fits: fn(i128) -> bool| self.values.iter().filter_map(as_integer).all(fits);
        Ok(if all(|int| i64::try_from(int).is_ok()) {
            Arc::new(self.collect::<Int64Array, _>(|value| Some(as_integer(value)? as i64))?)
        } else if all(|int| u64::try_from(int).is_ok()) {
            Arc::new(self.collect::<UInt64Array, _>(|value| Some(as_integer(value)? as u64))?)
        } else {
            self.build_decimals()?
        })
    }

    fn build_complex(&self) -> Result<ArrayRef> {
        let parts = |value: &Value| match value {
            Value::Complex(real, imaginary) => Some((*real, *imaginary)),
            _ => Some((as_float(value)?, 0.0)),
        };
        let real: Float64Array = self.collect(|value| Some(parts(value)?.0))?;
        let imaginary: Float64Array = self.collect(|value| Some(parts(value)?.1))?;
        let nulls = real.nulls().cloned();
        let columns: Vec<ArrayRef> = vec![Arc::new(real), Arc::new(imaginary)];
        Ok(Arc::new(StructArray::try_new(build_complex_fields(DataType::Float64), columns, nulls)?))
    }

    fn build_decimals(&self) -> Result<ArrayRef> {
        let parts = |value: &Value| match value {
            Value::Decimal { digits, scale } => Some((*digits, *scale)),
            _ => Some((i256::from_i128(as_integer(value)?), 0)),
        };
        let scale = self.values.iter().filter_map(parts).map(|(_, scale)| scale).max().unwrap_or(0);
        let wide: Decimal256Array = self.collect(|value| {
            let (digits, own_scale) = parts(value)?;
            digits.checked_mul(i256::from_i128(10).checked_pow((scale - own_scale) as u32)?)
        })?;
        let wide = wide.with_precision_and_scale(76, scale)?;
        wide.validate_decimal_precision(76)?;
        if scale <= 38 && wide.validate_decimal_precision(38).is_ok() {
            return Ok(cast(&wide, &DataType::Decimal128(38, scale))?);
        }
        Ok(Arc::new(wide))
    }

    /// Microseconds, as in Python, unless a value has nanoseconds.
    fn build_temporal(&self) -> Result<ArrayRef> {
        let nanos = |value: &Value| match value {
            _ if value.describe_type() != self.widest.describe_type() => None,
            Value::Time(nanos) | Value::Timestamp { nanos, .. } | Value::Duration(nanos) => {
                Some(*nanos)
            }
            _ => None,
        };
        let has_nanoseconds = self.values.iter().filter_map(nanos).any(|nanos| nanos % 1000 != 0);
        let (unit, nanos_per_tick) =
            if has_nanoseconds { (TimeUnit::Nanosecond, 1) } else { (TimeUnit::Microsecond, 1000) };
        let ticks: Int64Array =
            self.collect(|value| i64::try_from(nanos(value)? / nanos_per_tick).ok())?;
        let data_type = match self.widest {
            Value::Timestamp { zone, .. } => DataType::Timestamp(unit, zone.clone()),
            Value::Time(_) => DataType::Time64(unit),
            _ => DataType::Duration(unit),
        };
        Ok(make_array(ticks.into_data().into_builder().data_type(data_type).build()?))
    }
}

fn build_offsets(lengths: Vec<usize>) -> Result<OffsetBuffer<i32>> {
    OffsetBuffer::try_from_lengths(lengths)
        .map_err(|_| error!(Overflow, "too many list items in one batch; append smaller batches"))
}

fn build_lists(
    values: Vec<Value>,
    nulls: Option<NullBuffer>,
    target: Option<&Field>,
) -> Result<ArrayRef> {
    let (mut items, mut lengths) = (Vec::new(), Vec::new());
    for value in values {
        let list = if let Value::List(list) = value { list } else { Vec::new() };
        lengths.push(list.len());
        items.extend(list);
    }
    let items = build_array(items, get_item_field(target))?;
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, build_offsets(lengths)?, items, nulls)?))
}

fn build_structs(
    values: Vec<Value>,
    nulls: Option<NullBuffer>,
    target: Option<&Field>,
) -> Result<ArrayRef> {
    let row_count = values.len();
    let declared = get_member_fields(target);
    let mut members = StructColumnsBuilder::new(row_count);
    for member in declared {
        members.find_or_insert(member.name());
    }
    for (row, value) in values.into_iter().enumerate() {
        let Value::Struct(named) = value else { continue };
        for (name, value) in named {
            let position = members.find_or_insert(&name);
            members.set(position, row, value);
        }
    }
    let (fields, columns) = members.finish(declared)?;
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls, row_count)?))
}

fn build_maps(
    values: Vec<Value>,
    nulls: Option<NullBuffer>,
    target: Option<&Field>,
) -> Result<ArrayRef> {
    let (mut keys_and_values, mut lengths) = ((Vec::new(), Vec::new()), Vec::new());
    for value in values {
        let entries = if let Value::Map(entries) = value { entries } else { Vec::new() };
        lengths.push(entries.len());
        keys_and_values.extend(entries);
    }
    let declared = |position: usize| get_member_fields(target).get(position).map(AsRef::as_ref);
    let (keys, items) = (
        build_array(keys_and_values.0, declared(0))?,
        build_array(keys_and_values.1, declared(1))?,
    );
    let field = |position, name, array: &ArrayRef| {
        let name = declared(position).map_or(name, |field| field.name().as_str());
        Field::new(name, array.data_type().clone(), position == 1)
    };
    let fields = Fields::from(vec![field(0, "key", &keys), field(1, "value", &items)]);
    let entries = StructArray::try_new(fields, vec![keys, items], None)?;
    let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
    Ok(Arc::new(MapArray::try_new(entry, build_offsets(lengths)?, entries, nulls, false)?))
}

/// Named columns that are filled row by row. An element that is never set is null.
pub struct StructColumnsBuilder {
    row_count: usize,
    names: Vec<String>,
    columns: Vec<Vec<Value>>,
    /// Rows tend to name their members in one order, so a search starts after the last hit.
    search_start: usize,
}

impl StructColumnsBuilder {
    pub fn new(rows: usize) -> Self {
        Self { row_count: rows, names: Vec::new(), columns: Vec::new(), search_start: 0 }
    }

    /// The position of the column of that name, which is added if it is new.
    pub fn find_or_insert(&mut self, name: &str) -> usize {
        let mut order = (self.search_start..self.names.len()).chain(0..self.search_start);
        let position = order.find(|&position| self.names[position] == name).unwrap_or_else(|| {
            self.names.push(name.to_owned());
            self.columns.push(vec![Value::Null; self.row_count]);
            self.names.len() - 1
        });
        self.search_start = position + 1;
        position
    }

    pub fn set(&mut self, position: usize, row: usize, value: Value) {
        self.columns[position][row] = value;
    }

    /// The arrays. `declared` has the destination fields.
    pub fn finish(self, declared: &[Arc<Field>]) -> Result<(Fields, Vec<ArrayRef>)> {
        let columns = self.names.into_iter().zip(self.columns).map(|(name, values)| {
            let target = declared.iter().find(|field| *field.name() == name);
            let array = build_array(values, target.map(AsRef::as_ref));
            let array = array.map_err(|error| error.in_object(format_args!("column {name:?}")))?;
            Ok((Field::new(name, array.data_type().clone(), true), array))
        });
        let (fields, arrays): (Vec<_>, _) = columns.collect::<Result<_>>()?;
        Ok((fields.into(), arrays))
    }
}
