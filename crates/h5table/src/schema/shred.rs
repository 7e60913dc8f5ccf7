//! Shreds an array of any Arrow type into arrays that H5Col can store. `assemble` is the inverse.
//!
//! A part is an integer, a float, a boolean, large text, fixed-size binary, a dictionary of
//! numbers or text, or a large list of any of these but a dictionary.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, LargeListArray, ListArray, UInt8Array,
    new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Decimal128Type, Field, IntervalUnit};

use super::{cast, is_narrow_decimal, reinterpret_array};
use crate::Result;

/// The part of a field that one H5Col column stores.
#[derive(Clone)]
pub(crate) struct ColumnPart {
    /// The field's name, followed by the path of struct member names.
    pub name: String,
    pub values: ArrayRef,
    /// The field that the innermost values came from.
    pub source: Field,
}

/// Splits `array`, which has the type of `field`, into its parts.
pub(crate) fn shred_array(field: &Field, array: &ArrayRef) -> Result<Vec<ColumnPart>> {
    shred_nested(field, field.name(), array, false)
}

fn shred_nested(
    field: &Field,
    name: &str,
    array: &ArrayRef,
    in_list: bool,
) -> Result<Vec<ColumnPart>> {
    let part = |values| ColumnPart { name: name.to_owned(), values, source: field.clone() };
    let shred_decoded = |data_type: &DataType| {
        let field = field.clone().with_data_type(data_type.clone());
        shred_nested(&field, name, &cast(array, data_type)?, in_list)
    };
    match field.data_type() {
        DataType::Dictionary(_, label) if in_list || !super::is_label_type(label) => {
            shred_decoded(label)
        }
        DataType::RunEndEncoded(_, values) => shred_decoded(values.data_type()),
        DataType::Struct(fields) => {
            let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
            let validity = nulls
                .map_or_else(|| BooleanBuffer::new_set(array.len()), |nulls| nulls.inner().clone());
            let null_mask = BooleanArray::new(!&validity, None);
            let mut parts = vec![part(Arc::new(BooleanArray::new(validity, None)))];
            for (member, child) in fields.iter().zip(array.as_struct().columns()) {
                for mut part in
                    shred_nested(member, &format!("{name}.{}", member.name()), child, in_list)?
                {
                    if nulls.is_some() {
                        part.values = nullif(&part.values, &null_mask)?;
                    }
                    parts.push(part);
                }
            }
            Ok(parts)
        }
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => {
            let lists: ArrayRef = match array.as_map_opt() {
                Some(map) => Arc::new(ListArray::try_new(
                    item.clone(),
                    map.offsets().clone(),
                    Arc::new(map.entries().clone()),
                    map.nulls().cloned(),
                )?),
                None => array.clone(),
            };
            let nullable_item = Arc::new(item.as_ref().clone().with_nullable(true));
            let (offsets, values) =
                flatten_lists(cast(&lists, &DataType::LargeList(nullable_item))?.as_list())?;
            let wrap = |part: ColumnPart| {
                Ok(ColumnPart {
                    values: build_list_array(
                        offsets.clone(),
                        part.values.clone(),
                        array.nulls().cloned(),
                        true,
                    )?,
                    ..part
                })
            };
            shred_nested(item, name, &values, true)?.into_iter().map(wrap).collect()
        }
        _ => Ok(vec![part(shred_scalar(array)?)]),
    }
}

fn shred_scalar(array: &ArrayRef) -> Result<ArrayRef> {
    use DataType::*;
    match array.data_type() {
        Null => Ok(new_null_array(&Int8, array.len())),
        // `Float16` has no unused value for a fill value.
        Float16 => cast(array, &Float32),
        Utf8 | Utf8View => cast(array, &LargeUtf8),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(0) => to_byte_lists(array),
        Date32 | Time32(_) | Interval(IntervalUnit::YearMonth) | Decimal32(..) => {
            reinterpret_array(array, Int32)
        }
        Date64 | Time64(_) | Timestamp(..) | Duration(_) | Decimal64(..) => {
            reinterpret_array(array, Int64)
        }
        Interval(IntervalUnit::DayTime) => reinterpret_array(array, FixedSizeBinary(8)),
        Interval(IntervalUnit::MonthDayNano) => reinterpret_array(array, FixedSizeBinary(16)),
        data_type @ (Decimal128(precision, scale) | Decimal256(precision, scale))
            if is_narrow_decimal(data_type) =>
        {
            let decimals = cast(array, &Decimal128(*precision, *scale))?;
            let digits: Int64Array =
                decimals.as_primitive::<Decimal128Type>().try_unary(|value| {
                    i64::try_from(value).map_err(|_| {
                        crate::error!(Overflow, "{value} has more than {precision} digits")
                    })
                })?;
            Ok(Arc::new(digits))
        }
        Decimal128(..) | Decimal256(..) => cast(array, &LargeUtf8),
        Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            Ok(dictionary.with_values(shred_scalar(dictionary.values())?))
        }
        _ => Ok(array.clone()),
    }
}

/// Binary values as lists of bytes, which are never null themselves.
pub(crate) fn to_byte_lists(array: &ArrayRef) -> Result<ArrayRef> {
    let binary = cast(array, &DataType::LargeBinary)?;
    let (offsets, bytes, nulls) = binary.as_binary::<i64>().clone().into_parts();
    build_list_array(offsets, Arc::new(UInt8Array::new(bytes.into(), None)), nulls, false)
}

pub(crate) fn build_list_array(
    offsets: OffsetBuffer<i64>,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
    nullable: bool,
) -> Result<ArrayRef> {
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), nullable));
    Ok(Arc::new(LargeListArray::try_new(item, offsets, values, nulls)?))
}

/// Returns zero-based offsets, and the elements of the non-null lists only.
pub(crate) fn flatten_lists(lists: &LargeListArray) -> Result<(OffsetBuffer<i64>, ArrayRef)> {
    let lengths = || lists.offsets().lengths().enumerate();
    let offsets = OffsetBuffer::from_lengths(
        lengths().map(|(row, len)| if lists.is_valid(row) { len } else { 0 }),
    );
    let (first, last) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
    let values = lists.values().slice(first, last - first);
    if offsets[lists.len()] as usize == values.len() {
        return Ok((offsets, values));
    }
    let retain_mask =
        lengths().flat_map(|(row, len)| std::iter::repeat_n(lists.is_valid(row), len));
    Ok((offsets, arrow::compute::filter(&values, &BooleanArray::new(retain_mask.collect(), None))?))
}
