//! Decodes stored elements to Arrow arrays. An element that equals the fill value becomes null.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BooleanArray, FixedSizeBinaryArray, FixedSizeListArray, LargeBinaryArray,
    LargeListArray, LargeStringArray, StructArray, downcast_integer_array, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::{max, min};
use arrow::datatypes::{ArrowNativeType, DataType, Field, Fields};
use h5table_store::{Datatype, Member, Values};

use super::kernels::{ElementLayout, compute_fill_validity, contains_fill, with_number};
use super::key::{get_base_type, is_big_endian, strip_padding};
use super::rows::RowSelection;
use crate::{Result, bail, error, memory};

/// Whether an enumeration is H5Col's boolean, with or without a `MISSING` member.
pub(crate) fn is_boolean_enum(datatype: &Datatype) -> bool {
    let Datatype::Enum { members, .. } = datatype else { return false };
    let has_member =
        |name: &str, code| members.iter().any(|member| member.0 == name && member.1 == code);
    datatype.size() == 1
        && has_member("FALSE", 0)
        && has_member("TRUE", 1)
        && (members.len() == 2 || members.len() == 3 && has_member("MISSING", 2))
}

/// The Arrow type that elements of `datatype` are read as.
pub(crate) fn to_arrow_type(datatype: &Datatype) -> Result<DataType> {
    let get_integer_type = |bytes: usize, signed: bool| {
        use DataType::*;
        let integer_types = [(UInt8, Int8), (UInt16, Int16), (UInt32, Int32), (UInt64, Int64)];
        let (unsigned, integer_type) = integer_types
            .into_iter()
            .find(|integer_type| integer_type.0.primitive_width() == Some(bytes))?;
        Some(if signed { integer_type } else { unsigned })
    };
    let data_type = match get_base_type(datatype) {
        _ if is_boolean_enum(datatype) => Some(DataType::Boolean),
        Datatype::Int { bytes, signed, .. } => get_integer_type(*bytes, *signed),
        Datatype::Bitfield { bytes, .. } => get_integer_type(*bytes, false),
        Datatype::Time { bytes, .. } => get_integer_type(*bytes, true),
        Datatype::Float { bytes: 2, .. } => Some(DataType::Float16),
        Datatype::Float { bytes: 4, .. } => Some(DataType::Float32),
        Datatype::Float { bytes: 8, .. } => Some(DataType::Float64),
        Datatype::Text { bytes: 1.., .. } | Datatype::VarText { .. } => Some(DataType::LargeUtf8),
        Datatype::Opaque { bytes: bytes @ 1.., .. } => {
            i32::try_from(*bytes).ok().map(DataType::FixedSizeBinary)
        }
        Datatype::Compound { members, .. } => Some(DataType::Struct(to_member_fields(members)?)),
        Datatype::VarLen(item) => Some(DataType::new_large_list(to_arrow_type(item)?, true)),
        Datatype::Array { shape, base } => {
            shape.iter().rev().try_fold(to_arrow_type(base)?, |item, &len| {
                let len = i32::try_from(len).ok().filter(|&len| len > 0)?;
                Some(DataType::new_fixed_size_list(item, len, true))
            })
        }
        _ => None,
    };
    data_type.ok_or_else(|| error!(Unsupported, "elements of type {datatype} cannot be decoded"))
}

fn to_member_fields(members: &[Member]) -> Result<Fields> {
    members
        .iter()
        .map(|member| Ok(Field::new(&member.name, to_arrow_type(&member.datatype)?, true)))
        .collect()
}

/// Reverses the bytes of each element if `datatype` is big-endian.
pub(crate) fn swap_byte_order(datatype: &Datatype, elements: Buffer) -> Buffer {
    if !is_big_endian(datatype) {
        return elements;
    }
    let mut swapped = memory::copy_aligned(&elements);
    swapped.chunks_exact_mut(datatype.size()).for_each(<[u8]>::reverse);
    swapped.into()
}

/// The validity mask of `elements`, which are in native byte order: unset where one equals `fill`.
pub(crate) fn compute_validity(
    datatype: &Datatype,
    elements: &[u8],
    fill: &[u8],
) -> Option<NullBuffer> {
    let fill = swap_byte_order(datatype, Buffer::from(fill));
    with_number!(datatype, T => {
        compute_fill_validity::<T>(bytemuck::cast_slice(elements), bytemuck::pod_read_unaligned(&fill))
    }, _ => {
        let is_valid = elements.chunks_exact(fill.len()).map(|element| element != fill.as_slice());
        Some(NullBuffer::from_iter(is_valid)).filter(|nulls| nulls.null_count() > 0)
    })
}

/// False only if none of the stored `elements` is the `fill`.
pub(super) fn may_contain_fill(datatype: &Datatype, elements: &[u8], fill: &[u8]) -> bool {
    is_big_endian(datatype)
        || with_number!(datatype, T => {
            contains_fill::<T>(bytemuck::cast_slice(elements), bytemuck::pod_read_unaligned(fill))
        }, _ => true)
}

/// Attaches `labels` to integer `codes`.
pub(super) fn build_dictionary_array(codes: &ArrayRef, labels: &ArrayRef) -> Result<ArrayRef> {
    let is_label = |code: Option<usize>| code.is_some_and(|code| code < labels.len());
    let is_in_range = downcast_integer_array!(
        codes => [min(codes), max(codes)].iter().flatten().all(|code| is_label(code.to_usize())),
        _ => false
    );
    if !is_in_range {
        bail!(Conformance, "a code has no category: expected codes in 0..{}", labels.len());
    }
    let data_type =
        DataType::Dictionary(codes.data_type().clone().into(), labels.data_type().clone().into());
    let data =
        codes.to_data().into_builder().data_type(data_type).child_data(vec![labels.to_data()]);
    // SAFETY: both arrays are valid, and every code has a label. Arrow would check them one by one.
    Ok(make_array(unsafe { data.build_unchecked() }))
}

/// Decodes fixed-size elements, which must be aligned for their type.
pub(crate) fn decode_elements(
    datatype: &Datatype,
    elements: Buffer,
    fill: Option<&[u8]>,
) -> Result<ArrayRef> {
    let data_type = to_arrow_type(datatype)?;
    if let Datatype::Text { bytes, padding, .. } = *datatype {
        let strings = elements.chunks_exact(bytes).map(|element| strip_padding(element, padding));
        return decode_strings(strings, fill.map(|fill| strip_padding(fill, padding)));
    }
    let width = datatype.size().max(1);
    let len = elements.len() / width;
    let elements = swap_byte_order(datatype, elements);
    let nulls = fill.and_then(|fill| compute_validity(datatype, &elements, fill));
    Ok(match (datatype, data_type) {
        (_, DataType::Boolean) => Arc::new(decode_booleans(datatype, &elements, nulls)?),
        (_, DataType::FixedSizeBinary(width)) => {
            Arc::new(FixedSizeBinaryArray::try_new(width, elements, nulls)?)
        }
        (Datatype::Compound { members, .. }, DataType::Struct(fields)) => {
            let children = members.iter().map(|member| {
                let layout = compute_member_layout(member.offset, &member.datatype, width)?;
                let mut child = memory::allocate_zeroed(len * layout.width);
                layout.gather(&elements, &RowSelection::Range(0..len), &mut child);
                decode_elements(&member.datatype, child.into(), None)
            });
            let children = children.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields, children, nulls, len)?)
        }
        (Datatype::Array { shape, base }, DataType::FixedSizeList(item, size)) => {
            let inner = match &shape[1..] {
                [] => (**base).clone(),
                rest => Datatype::Array { shape: rest.to_vec(), base: base.clone() },
            };
            let items = decode_elements(&inner, elements, None)?;
            Arc::new(FixedSizeListArray::try_new(item, size, items, nulls)?)
        }
        (_, data_type) => make_array(
            ArrayData::builder(data_type).len(len).add_buffer(elements).nulls(nulls).build()?,
        ),
    })
}

/// The layout of a member in records of `stride` bytes.
pub(crate) fn compute_member_layout(
    offset: usize,
    datatype: &Datatype,
    stride: usize,
) -> Result<ElementLayout> {
    let width = datatype.size();
    if width == 0 || offset.saturating_add(width) > stride {
        bail!(
            Conformance,
            "{width} bytes at offset {offset} lie outside an element of {stride} bytes"
        );
    }
    Ok(ElementLayout { offset, width, stride })
}

fn decode_booleans(
    datatype: &Datatype,
    elements: &[u8],
    nulls: Option<NullBuffer>,
) -> Result<BooleanArray> {
    let has_missing = matches!(datatype, Datatype::Enum { members, .. } if members.len() == 3);
    let missing = has_missing.then(|| compute_fill_validity(elements, 2)).flatten();
    let nulls = NullBuffer::union(nulls.as_ref(), missing.as_ref());
    if elements.iter().fold(0, |bits, element| bits | element) > 1 {
        let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        if let Some(row) = (0..elements.len()).find(|&row| elements[row] > 1 && is_valid(row)) {
            bail!(Conformance, "a boolean element is {}, expected 0 or 1", elements[row]);
        }
    }
    let values = compute_fill_validity(elements, 0)
        .map_or_else(|| BooleanBuffer::new_set(elements.len()), NullBuffer::into_inner);
    Ok(BooleanArray::new(values, nulls))
}

fn decode_strings<'a>(
    strings: impl ExactSizeIterator<Item = &'a [u8]>,
    fill: Option<&[u8]>,
) -> Result<ArrayRef> {
    let mut builder =
        arrow::array::LargeBinaryBuilder::with_capacity(strings.len(), strings.len() * 8);
    strings.for_each(|string| builder.append_option((Some(string) != fill).then_some(string)));
    validate_utf8(builder.finish())
}

/// Validates `bytes` as UTF-8.
pub(crate) fn validate_utf8(bytes: LargeBinaryArray) -> Result<ArrayRef> {
    let text = LargeStringArray::try_from_binary(bytes);
    Ok(Arc::new(text.map_err(|cause| error!(Conformance, "stored text is not UTF-8: {cause}"))?))
}

/// Decodes the result of `Container::read`, or the value of an attribute.
pub(crate) fn decode_values(
    datatype: &Datatype,
    values: &Values,
    fill: Option<&[u8]>,
) -> Result<ArrayRef> {
    match (datatype, values) {
        (_, Values::Fixed(elements)) => {
            decode_elements(datatype, memory::copy_aligned(elements).into(), fill)
        }
        (Datatype::VarText { .. }, Values::Variable(elements)) => {
            decode_strings(elements.iter().map(Vec::as_slice), fill)
        }
        (Datatype::VarLen(item), Values::Variable(elements)) => {
            let lengths = elements.iter().map(|element| element.len() / item.size().max(1));
            let items = decode_values(item, &Values::Fixed(elements.concat()), None)?;
            let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
            Ok(Arc::new(LargeListArray::try_new(
                field,
                OffsetBuffer::from_lengths(lengths),
                items,
                None,
            )?))
        }
        (Datatype::Compound { members, .. }, Values::Members(parts)) => {
            let children = members.iter().zip(parts);
            let children =
                children.map(|(member, part)| decode_values(&member.datatype, part, None));
            Ok(Arc::new(StructArray::try_new(
                to_member_fields(members)?,
                children.collect::<Result<_>>()?,
                None,
            )?))
        }
        _ => bail!(Unsupported, "elements of type {datatype} cannot be decoded"),
    }
}
