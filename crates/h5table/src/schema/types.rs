//! Predicates on Arrow types, and lossless type conversions.

use std::sync::Arc;

use arrow::array::{ArrayRef, make_array};
use arrow::datatypes::{DataType, Field};

use crate::Result;

pub(crate) use crate::compute::types::cast;

/// Reinterprets the buffers of `array` as `data_type`, which must have the same width.
pub(crate) fn reinterpret_array(array: &ArrayRef, data_type: DataType) -> Result<ArrayRef> {
    Ok(make_array(array.to_data().into_builder().data_type(data_type).align_buffers(true).build()?))
}

/// Concatenates `arrays`.
pub(crate) fn concat_arrays(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(arrow::compute::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

/// Whether a decimal's digits fit in 64 bits. Wider ones are stored as text.
pub(crate) fn is_narrow_decimal(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Decimal128(19.., _) | DataType::Decimal256(19.., _))
}

/// Whether values of this type can be the labels of an H5Col categorical.
pub(crate) fn is_label_type(data_type: &DataType) -> bool {
    let is_text = matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
    is_text
        || data_type == &DataType::Boolean
        || data_type.is_primitive() && !matches!(data_type, DataType::Interval(_))
}

/// Whether the type is neither nested nor null.
pub(crate) fn is_scalar(data_type: &DataType) -> bool {
    !data_type.is_nested() && data_type != &DataType::Null
}

/// The type of a list's items, or of the values behind an encoding.
pub(crate) fn get_inner_type(data_type: &DataType) -> Option<&DataType> {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _)
        | RunEndEncoded(_, item) => Some(item.data_type()),
        Dictionary(_, label) => Some(label),
        _ => None,
    }
}

/// Applies `transform` to a field and, if it is a struct, to its members at every depth.
fn map_members(field: &Field, transform: &dyn Fn(Field) -> Field) -> Field {
    let DataType::Struct(members) = field.data_type() else { return transform(field.clone()) };
    let members = members.iter().map(|member| Arc::new(map_members(member, transform))).collect();
    transform(field.clone().with_data_type(DataType::Struct(members)))
}

/// Makes `field` and its struct members nullable, since rows that another program appended may
/// contain nulls.
pub(crate) fn make_nullable(field: &Field) -> Field {
    map_members(field, &|field| field.with_nullable(true))
}

/// Widens the dictionary key types in `field` to index `label_count` labels.
pub(crate) fn widen_keys(field: &Field, label_count: usize) -> Field {
    map_members(field, &|field| {
        let DataType::Dictionary(key, label) = field.data_type() else { return field };
        let bits =
            8 * key.primitive_width().unwrap_or(8) as u32 - u32::from(key.is_signed_integer());
        if bits >= 31 || label_count < 1 << bits {
            return field;
        }
        let key = if label_count <= i16::MAX as usize { DataType::Int16 } else { DataType::Int32 };
        let wider = DataType::Dictionary(key.into(), label.clone());
        field.with_data_type(wider)
    })
}
