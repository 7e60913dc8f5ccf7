//! Assembles an array of a field's logical type from the H5Col columns that store it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, Decimal128Array, LargeBinaryArray, LargeListArray,
    MapArray, NullArray, StructArray, make_array,
};
use arrow::buffer::{MutableBuffer, NullBuffer};
use arrow::datatypes::{DataType, Field, Int64Type, IntervalUnit, UInt8Type};

use super::{cast, reinterpret_array};
use crate::{Error, Result, error};

fn make_type_mismatch_error(actual: &DataType, expected: &DataType) -> Error {
    error!(Conformance, "is stored as {actual}, which cannot represent {expected}")
}

/// Assembles `parts`, which `shred_array` produced, after they are read from storage.
pub(crate) fn assemble_array(field: &Field, parts: Vec<ArrayRef>) -> Result<ArrayRef> {
    match parts.as_slice() {
        [single] if single.data_type() == field.data_type() => Ok(single.clone()),
        _ => assemble_nested(field.data_type(), &parts),
    }
}

/// The number of parts that a type is split into.
fn count_parts(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => {
            1 + fields.iter().map(|member| count_parts(member.data_type())).sum::<usize>()
        }
        other => super::get_inner_type(other).map_or(1, count_parts),
    }
}

fn assemble_nested(data_type: &DataType, parts: &[ArrayRef]) -> Result<ArrayRef> {
    if parts.len() != count_parts(data_type) {
        return Err(error!(Conformance, "{data_type} is not stored in {} columns", parts.len()));
    }
    let first = &parts[0];
    match data_type {
        DataType::Dictionary(_, label)
            if first.as_any_dictionary_opt().is_some() && parts.len() == 1 =>
        {
            let dictionary = first.as_any_dictionary();
            cast(
                &dictionary.with_values(restore_logical_type(dictionary.values().clone(), label)?),
                data_type,
            )
        }
        DataType::Dictionary(_, label) => cast(&assemble_nested(label, parts)?, data_type),
        DataType::RunEndEncoded(_, values) => {
            cast(&assemble_nested(values.data_type(), parts)?, data_type)
        }
        DataType::Struct(fields) => {
            let validity = first
                .as_boolean_opt()
                .ok_or_else(|| make_type_mismatch_error(first.data_type(), data_type))?;
            let nulls = NullBuffer::union(
                Some(&NullBuffer::new(validity.values().clone())),
                validity.nulls(),
            );
            let mut rest = &parts[1..];
            let children = fields.iter().map(|member| {
                let (member_parts, remaining) = rest.split_at(count_parts(member.data_type()));
                rest = remaining;
                assemble_nested(member.data_type(), member_parts)
            });
            let children = children.collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                children,
                nulls,
                first.len(),
            )?))
        }
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => {
            let lists = parts.iter().map(|part| {
                part.as_list_opt::<i64>()
                    .ok_or_else(|| make_type_mismatch_error(part.data_type(), data_type))
            });
            let lists = lists.collect::<Result<Vec<_>>>()?;
            let values: Vec<_> = lists.iter().map(|list| list.values().clone()).collect();
            let values = assemble_nested(item.data_type(), &values)?;
            let large: ArrayRef = Arc::new(LargeListArray::try_new(
                item.clone(),
                lists[0].offsets().clone(),
                values,
                first.nulls().cloned(),
            )?);
            let DataType::Map(_, sorted) = data_type else { return cast(&large, data_type) };
            let (item, offsets, entries, nulls) =
                cast(&large, &DataType::List(item.clone()))?.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(MapArray::try_new(
                item,
                offsets,
                entries.as_struct().clone(),
                nulls,
                *sorted,
            )?))
        }
        _ => restore_logical_type(first.clone(), data_type),
    }
}

/// Converts stored values of any representation to the scalar type `data_type`.
pub(crate) fn restore_logical_type(stored: ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    match (stored.data_type(), data_type) {
        (actual, _) if actual == data_type => Ok(stored),
        (_, Null) => Ok(Arc::new(NullArray::new(stored.len()))),
        (Dictionary(..), _) => {
            let dictionary = stored.as_any_dictionary();
            super::expand_codes(
                dictionary.keys(),
                &restore_logical_type(dictionary.values().clone(), data_type)?,
            )
        }
        (LargeList(_), _) => {
            restore_logical_type(unwrap_list(stored.as_list(), data_type)?, data_type)
        }
        (LargeBinary, Interval(_)) => restore_logical_type(
            cast(&stored, &FixedSizeBinary(data_type.primitive_width().unwrap_or(0) as i32))?,
            data_type,
        ),
        (FixedSizeBinary(_), Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano)) => {
            reinterpret_array(&stored, data_type.clone())
        }
        (FixedSizeBinary(width), _) if data_type.is_primitive() => restore_logical_type(
            decode_flagged_numbers(&stored, *width as usize, data_type)?,
            data_type,
        ),
        (actual, Decimal128(precision, scale) | Decimal256(precision, scale))
            if actual.is_integer() =>
        {
            let digits: Decimal128Array =
                cast(&stored, &Int64)?.as_primitive::<Int64Type>().unary(i128::from);
            cast(
                &(Arc::new(digits.with_precision_and_scale(*precision, *scale)?) as ArrayRef),
                data_type,
            )
        }
        (actual, _)
            if actual.is_integer()
                && (data_type.is_temporal()
                    || matches!(data_type, Decimal32(..) | Decimal64(..))) =>
        {
            let ticks = if data_type.primitive_width() == Some(4) { Int32 } else { Int64 };
            reinterpret_array(&cast(&stored, &ticks)?, data_type.clone())
        }
        _ => cast(&stored, data_type),
    }
}

/// Binary values from lists of bytes, or text from lists of one string.
fn unwrap_list(lists: &LargeListArray, data_type: &DataType) -> Result<ArrayRef> {
    if let Some(bytes) = lists.values().as_primitive_opt::<UInt8Type>() {
        let bytes = bytes.values().inner().clone();
        return Ok(Arc::new(LargeBinaryArray::try_new(
            lists.offsets().clone(),
            bytes,
            lists.nulls().cloned(),
        )?));
    }
    let strings = lists
        .values()
        .as_string_opt::<i64>()
        .ok_or_else(|| make_type_mismatch_error(lists.data_type(), data_type))?;
    if lists
        .offsets()
        .lengths()
        .enumerate()
        .any(|(row, len)| len != usize::from(lists.is_valid(row)))
    {
        return Err(error!(Conformance, "each non-null row must contain exactly one string"));
    }
    if lists.null_count() == 0 {
        return Ok(lists.values().clone());
    }
    let offsets: Vec<_> =
        lists.offsets().iter().map(|&string| strings.offsets()[string as usize]).collect();
    let offsets = arrow::buffer::OffsetBuffer::new(offsets.into());
    Ok(Arc::new(arrow::array::LargeStringArray::try_new(
        offsets,
        strings.values().clone(),
        lists.nulls().cloned(),
    )?))
}

/// Decodes numbers from opaque elements that have a one-byte prefix.
fn decode_flagged_numbers(
    elements: &ArrayRef,
    width: usize,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let number = match (width, data_type) {
        (5, _) if data_type.is_floating() => DataType::Float32,
        (9, DataType::Float64 | DataType::UInt64) => data_type.clone(),
        (9, _) => DataType::Int64,
        _ => return Err(make_type_mismatch_error(elements.data_type(), data_type)),
    };
    let mut numbers = MutableBuffer::with_capacity(elements.len() * (width - 1));
    for element in elements.as_fixed_size_binary().value_data().chunks_exact(width) {
        numbers.extend_from_slice(&element[1..]);
    }
    let data = ArrayData::builder(number).len(elements.len()).add_buffer(numbers.into());
    Ok(make_array(data.nulls(elements.nulls().cloned()).build()?))
}
