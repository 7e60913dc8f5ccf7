//! Conversions that lose nothing, or fail and say which value would have been lost.

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast as cast_or_null, nullif};
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;

use super::Literal;
use super::{
    TypeClass, cast, decode_dictionary, format_value, from_ticks, get_tick_nanos, into_array_ref,
    to_f64_array, to_ticks,
};
use crate::{Error, ErrorKind, Result, error};

/// Converts `array` to the type `to`.
///
/// A value that would change is an error naming its row, except that a float rounds to a
/// narrower float. Text converts to dates and times, but never to or from numbers. No value loses
/// its unit or its time zone.
pub fn cast_exact(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_exact_from(array, to, 0)
}

/// [`cast_exact`] for a part of a longer column: messages count rows from `first_row`.
pub fn cast_exact_from(array: &ArrayRef, to: &DataType, first_row: u64) -> Result<ArrayRef> {
    if array.data_type() != to && array.logical_null_count() < array.len() {
        check_unit_and_zone(array.data_type(), to)?;
    }
    convert_from_row(array, to, first_row)
}

/// Like [`cast_exact`], for a cast that the user wrote, which may drop a unit or the zone UTC.
pub fn cast_explicit(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    convert_from_row(array, to, 0)
}

fn check_unit_and_zone(from: &DataType, to: &DataType) -> Result<()> {
    use DataType::*;
    let get_item = |data_type| match data_type {
        &(List(ref item)
        | LargeList(ref item)
        | FixedSizeList(ref item, _)
        | ListView(ref item)
        | LargeListView(ref item)
        | Map(ref item, _)) => Some(item.data_type()),
        _ => None::<&DataType>,
    };
    match (from, to) {
        (Dictionary(_, label), _) => check_unit_and_zone(label, to),
        (RunEndEncoded(_, values), _) => check_unit_and_zone(values.data_type(), to),
        (_, Dictionary(_, label)) => check_unit_and_zone(from, label),
        (Struct(old), Struct(new)) => {
            new.iter().try_for_each(|member| match old.find(member.name()) {
                Some((_, old)) => check_unit_and_zone(old.data_type(), member.data_type()),
                None => Ok(()),
            })
        }
        _ if let (Some(old), Some(new)) = (get_item(from), get_item(to)) => {
            check_unit_and_zone(old, new)
        }
        _ if from.is_temporal() && to.is_integer() => {
            Err(error!(Schema, "cannot convert {from} to {to}, which would drop its unit"))
        }
        (Timestamp(_, Some(_)), Timestamp(_, None) | Date32 | Date64) => {
            Err(error!(Schema, "cannot convert {from} to {to}: only one of them has a time zone"))
        }
        _ => Ok(()),
    }
}

fn convert_from_row(array: &ArrayRef, to: &DataType, first_row: u64) -> Result<ArrayRef> {
    convert_array(array, to).map_err(|failure| match failure {
        CastFailure::Whole(error) => error,
        CastFailure::Row(row, cause) => error!(Schema, "row {}: {cause}", first_row + row as u64),
    })
}

enum CastFailure {
    Whole(Error),
    Row(usize, String),
}

impl From<Error> for CastFailure {
    fn from(error: Error) -> Self {
        Self::Whole(error)
    }
}

impl From<ArrowError> for CastFailure {
    fn from(error: ArrowError) -> Self {
        Self::Whole(Error::new(ErrorKind::Schema, error))
    }
}

type CastResult = Result<ArrayRef, CastFailure>;

fn make_cast_error(array: &dyn Array, row: usize, to: &DataType) -> CastFailure {
    CastFailure::Row(row, format!("{} does not fit in {to}", format_value(array, row)))
}

fn convert_array(array: &ArrayRef, to: &DataType) -> CastResult {
    use DataType::*;
    let from = array.data_type();
    if from == to {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    match (from, to) {
        (Dictionary(..), Dictionary(_, label_type)) => {
            let dictionary = array.as_any_dictionary();
            // A label that does not fit matters only if some row uses it.
            match convert_array(dictionary.values(), label_type) {
                Ok(labels) => Ok(cast(&dictionary.with_values(labels), to)?),
                Err(_) => convert_array(&decode_dictionary(array)?, to),
            }
        }
        (Dictionary(..), _) => convert_array(&decode_dictionary(array)?, to),
        (_, Dictionary(_, label_type)) => Ok(cast(&convert_array(array, label_type)?, to)?),
        (RunEndEncoded(_, values), _) => convert_array(&cast(array, values.data_type())?, to),
        (Struct(_), Struct(fields)) => convert_struct(array.as_struct(), fields),
        (
            List(old) | LargeList(old) | FixedSizeList(old, _) | ListView(old) | LargeListView(old),
            List(new) | LargeList(new) | FixedSizeList(new, _) | ListView(new) | LargeListView(new),
        ) => convert_list(cast(array, &LargeList(old.clone()))?.as_list(), new, to),
        (Map(old, _), Map(new, sorted)) => {
            let map = array.as_map();
            let lists = ListArray::try_new(
                old.clone(),
                map.offsets().clone(),
                into_array_ref(map.entries().clone()),
                map.nulls().cloned(),
            )?;
            let lists = convert_array(&into_array_ref(lists), &List(new.clone()))?;
            let (entry, offsets, entries, nulls) = lists.as_list::<i32>().clone().into_parts();
            let entries = entries.as_struct().clone();
            Ok(into_array_ref(MapArray::try_new(entry, offsets, entries, nulls, *sorted)?))
        }
        _ => convert_scalars(array, to),
    }
}

fn convert_struct(array: &StructArray, fields: &Fields) -> CastResult {
    if let Some(extra) = array.fields().iter().find(|old| fields.find(old.name()).is_none()) {
        return Err(error!(Schema, "the struct has no member '{}'", extra.name()).into());
    }
    let null_mask = arrow::compute::is_null(array)?;
    let members = fields.iter().map(|field| match array.column_by_name(field.name()) {
        Some(member) if member.data_type() == field.data_type() => Ok(member.clone()),
        Some(member) => convert_array(&nullif(member, &null_mask)?, field.data_type()),
        None => Ok(new_null_array(field.data_type(), array.len())),
    });
    let members: Vec<_> = members.collect::<Result<_, _>>()?;
    for (field, member) in fields.iter().zip(&members) {
        if !field.is_nullable()
            && member.null_count() > 0
            && let Some(row) = (0..array.len()).find(|&i| array.is_valid(i) && member.is_null(i))
        {
            return Err(CastFailure::Row(row, format!("member '{}' cannot be null", field.name())));
        }
    }
    let nulls = array.nulls().cloned();
    Ok(into_array_ref(StructArray::try_new_with_length(
        fields.clone(),
        members,
        nulls,
        array.len(),
    )?))
}

fn convert_list(array: &LargeListArray, item: &FieldRef, to: &DataType) -> CastResult {
    if let DataType::FixedSizeList(_, size) = to {
        let differs = |&row: &usize| array.is_valid(row) && array.value_length(row) != *size as i64;
        if let Some(row) = (0..array.len()).find(differs) {
            return Err(make_cast_error(array, row, to));
        }
    }
    // Items outside the slice, or under a null list, are not data.
    let hidden = |row| array.is_null(row) && array.value_length(row) > 0;
    let array = if array.null_count() > 0 && (0..array.len()).any(hidden) {
        let rows: UInt64Array =
            (0..array.len()).map(|row| array.is_valid(row).then_some(row as u64)).collect();
        arrow::compute::take(array, &rows, None)?.as_list::<i64>().clone()
    } else {
        array.clone()
    };
    let first = array.offsets()[0];
    let offsets = OffsetBuffer::new(array.offsets().iter().map(|end| end - first).collect());
    let row_of = |item: usize| offsets.partition_point(|&start| start <= item as i64) - 1;
    let items = array.values().slice(first as usize, offsets[array.len()] as usize);
    let items = convert_array(&items, item.data_type()).map_err(|failure| match failure {
        CastFailure::Row(item, cause) => CastFailure::Row(row_of(item), cause),
        whole => whole,
    })?;
    if !item.is_nullable()
        && items.null_count() > 0
        && let Some(null) = (0..items.len()).find(|&item| items.is_null(item))
    {
        return Err(CastFailure::Row(row_of(null), "an item of this list cannot be null".into()));
    }
    let lists = LargeListArray::try_new(item.clone(), offsets, items, array.nulls().cloned())?;
    Ok(cast(&lists, to)?)
}

fn convert_scalars(array: &ArrayRef, to: &DataType) -> CastResult {
    use TypeClass::*;
    let from = array.data_type();
    let is_utc = |data_type: &DataType| match data_type {
        DataType::Timestamp(_, Some(zone)) => ["UTC", "Etc/UTC", "+00:00"].contains(&&**zone),
        _ => true,
    };
    match (TypeClass::of(from), TypeClass::of(to)) {
        (Text | Bytes, Text | Bytes) => {
            let fixed = [from, to].iter().any(|t| matches!(t, DataType::FixedSizeBinary(_)));
            let source = if fixed { cast(array, &DataType::LargeBinary)? } else { array.clone() };
            check_no_new_nulls(array, cast_or_null(&source, to)?)
        }
        (Int, Int) => check_no_new_nulls(array, cast_or_null(array, to)?),
        (Float, Float) => {
            let converted = cast(array, to)?;
            if to.primitive_width() > from.primitive_width() {
                return Ok(converted);
            }
            let (old, new) = (to_f64_array(array)?, to_f64_array(&converted)?);
            check_unchanged(array, converted, |row| {
                new.value(row).is_infinite() && old.value(row).is_finite()
            })
        }
        (Bool, Decimal(_)) | (Decimal(_), Bool) => {
            convert_array(&convert_array(array, &DataType::Int8)?, to)
        }
        (Float, new) if new.is_number() => {
            let converted = check_no_new_nulls(array, cast_or_null(array, to)?)?;
            let (old, back) =
                (to_f64_array(array)?, to_f64_array(&cast_or_null(&converted, from)?)?);
            check_unchanged(array, converted, |row| old.value(row) != back.value(row))
        }
        (old, new) if old.is_number() && new.is_number() => {
            let converted = check_no_new_nulls(array, cast_or_null(array, to)?)?;
            let changed = distinct(array, &cast_or_null(&converted, from)?)?;
            match changed.values().set_indices().next() {
                Some(row) => Err(make_cast_error(array, row, to)),
                None => Ok(converted),
            }
        }
        (Text, new) if new.is_temporal() => {
            let texts = cast(array, &DataType::LargeUtf8)?;
            let parse = |(row, text): (usize, Option<&str>)| {
                text.map(|text| {
                    Literal::Text(text.into())
                        .to_exact_ticks(to)
                        .ok_or_else(|| make_cast_error(array, row, to))
                })
                .transpose()
            };
            let parsed = texts.as_string::<i64>().iter().enumerate().map(parse);
            Ok(from_ticks(&parsed.collect::<Result<_, _>>()?, to)?)
        }
        (Int, new) if new.is_temporal() => {
            let ticks = convert_array(array, &DataType::Int64)?;
            Ok(from_ticks(ticks.as_primitive(), to)?)
        }
        (old, Int) if old.is_temporal() => convert_array(&into_array_ref(to_ticks(array)?), to),
        (old, new) if old == new && old.is_temporal() => convert_time_unit(array, to),
        (Date | Timestamp { .. }, Date | Timestamp { .. }) if is_utc(from) && is_utc(to) => {
            convert_time_unit(array, to)
        }
        (Date | Timestamp { .. }, Date | Timestamp { .. }) => Err(CastFailure::Whole(error!(
            Schema,
            "cannot convert {from} to {to}: only one of them has a time zone"
        ))),
        _ => {
            let row = (0..array.len()).find(|&row| array.is_valid(row)).unwrap_or(0);
            Err(CastFailure::Row(
                row,
                format!("cannot convert {} from {from} to {to}", format_value(array, row)),
            ))
        }
    }
}

/// Changes the unit of a temporal array.
fn convert_time_unit(array: &ArrayRef, to: &DataType) -> CastResult {
    let (old, new) = (get_tick_nanos(array.data_type()) as i64, get_tick_nanos(to) as i64);
    let narrow = to.primitive_width() == Some(4);
    let fits = |value: &i64| !narrow || i32::try_from(*value).is_ok();
    let mut values = to_ticks(array)?;
    if old > new {
        values = values.unary_opt(|value| value.checked_mul(old / new).filter(fits));
    } else if old < new {
        let step = new / old;
        values = values.unary_opt(|value| (value % step == 0).then_some(value / step).filter(fits));
    }
    check_no_new_nulls(array, from_ticks(&values, to)?)
}

fn check_no_new_nulls(array: &ArrayRef, converted: ArrayRef) -> CastResult {
    if converted.null_count() == array.null_count() {
        return Ok(converted);
    }
    check_unchanged(array, converted.clone(), |row| converted.is_null(row))
}

fn check_unchanged(
    array: &ArrayRef,
    converted: ArrayRef,
    changed: impl Fn(usize) -> bool,
) -> CastResult {
    match (0..array.len()).find(|&row| changed(row) && array.is_valid(row)) {
        Some(row) => Err(make_cast_error(array, row, converted.data_type())),
        None => Ok(converted),
    }
}
