//! Encodes Arrow arrays as stored elements. A null becomes the fill value; a value that is not
//! representable is rejected.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{Buffer, MutableBuffer, NullBuffer};
use arrow::datatypes::DataType;
use h5table_store::{Datatype, Padding};

use super::decode::{
    compute_member_layout, compute_validity, is_boolean_enum, swap_byte_order, to_arrow_type,
};
use super::key::strip_padding;
use crate::compute::cast_exact;
use crate::{Error, ErrorKind, Result, bail, error, memory};

/// How a dataset marks a missing value.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FillPolicy<'a> {
    pub element: Option<&'a [u8]>,
    /// Whether a value that equals the fill value is an error, and not a missing value.
    pub rejects_collisions: bool,
}

/// The bytes of a primitive or fixed-size binary array, and the width of each value.
pub(crate) fn get_fixed_width_bytes(array: &dyn Array) -> Option<(Buffer, usize)> {
    let width = match array.data_type() {
        DataType::FixedSizeBinary(width) => *width as usize,
        other => other.primitive_width()?,
    };
    let data = array.to_data();
    Some((
        data.buffers().first()?.slice_with_length(data.offset() * width, data.len() * width),
        width,
    ))
}

/// Encodes `array` as elements of `datatype`.
pub(crate) fn encode_elements(
    array: &ArrayRef,
    datatype: &Datatype,
    fill: FillPolicy,
) -> Result<Buffer> {
    let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    if let (Some(nulls), None) = (&nulls, fill.element) {
        let row = nulls.iter().position(|valid| !valid).unwrap_or_default();
        bail!(Schema, "row {row} is null, and the column has no fill value to store for it");
    }
    let elements = encode_native_order(array, datatype)?;
    let Some(fill_element) = fill.element else { return Ok(swap_byte_order(datatype, elements)) };
    if fill.rejects_collisions
        && let Some(row) = find_fill_collision(datatype, &elements, fill_element, nulls.as_ref())
    {
        bail!(
            FillValue,
            "row {row} equals the fill value, which marks a missing row; declare another fill"
        );
    }
    let elements = swap_byte_order(datatype, elements);
    let Some(nulls) = nulls else { return Ok(elements) };
    let mut filled = memory::copy_aligned(&elements);
    // A constant width turns each copy into one move.
    match fill_element.len() {
        1 => fill_nulls(1, &mut filled, fill_element, &nulls),
        2 => fill_nulls(2, &mut filled, fill_element, &nulls),
        4 => fill_nulls(4, &mut filled, fill_element, &nulls),
        8 => fill_nulls(8, &mut filled, fill_element, &nulls),
        width => fill_nulls(width, &mut filled, fill_element, &nulls),
    }
    Ok(filled.into())
}

#[inline(always)]
fn fill_nulls(width: usize, elements: &mut [u8], fill: &[u8], nulls: &NullBuffer) {
    for (start, end) in (!nulls.inner()).set_slices() {
        let run = elements[start * width..end * width].chunks_exact_mut(width);
        run.for_each(|element| element.copy_from_slice(&fill[..width]));
    }
}

/// The first row that is not null and still equals the fill value.
pub(crate) fn find_fill_collision(
    datatype: &Datatype,
    elements: &[u8],
    fill: &[u8],
    nulls: Option<&NullBuffer>,
) -> Option<usize> {
    let equal = !compute_validity(datatype, elements, fill)?.inner();
    nulls.map_or_else(|| equal.clone(), |nulls| &equal & nulls.inner()).set_indices().next()
}

/// Encodes `array` in native byte order. The bytes of null rows are unspecified.
fn encode_native_order(array: &ArrayRef, datatype: &Datatype) -> Result<Buffer> {
    let width = datatype.size();
    if let (Datatype::Opaque { .. }, true) = (datatype, array.data_type().is_numeric()) {
        return encode_flagged_numbers(array, width);
    }
    let array = cast_exact(array, &to_arrow_type(datatype)?)?;
    match datatype {
        _ if is_boolean_enum(datatype) => {
            Ok(Buffer::from_vec(array.as_boolean().values().iter().map(u8::from).collect()))
        }
        Datatype::Text { padding, utf8, .. } => {
            encode_fixed_strings(&array, width, *padding, *utf8)
        }
        Datatype::Compound { members, .. } => {
            let mut elements = memory::allocate_zeroed(array.len() * width);
            for (member, child) in members.iter().zip(array.as_struct().columns()) {
                let layout = compute_member_layout(member.offset, &member.datatype, width)?;
                let parts =
                    encode_nested_elements(child, &member.datatype, array.nulls().cloned())?;
                for (element, part) in
                    elements.chunks_exact_mut(width).zip(parts.chunks_exact(layout.width))
                {
                    element[layout.offset..][..layout.width].copy_from_slice(part);
                }
            }
            Ok(elements.into())
        }
        Datatype::Array { shape, base } => {
            let (mut items, mut nulls) = (array, None);
            for _ in shape {
                let list = items.as_fixed_size_list();
                nulls = nulls
                    .or(list.nulls().cloned())
                    .map(|nulls| nulls.expand(list.value_length() as usize));
                items = list.values().clone();
            }
            encode_nested_elements(&items, base, nulls)
        }
        _ => match get_fixed_width_bytes(&array) {
            Some((elements, _)) => Ok(elements),
            None => bail!(Unsupported, "elements of type {datatype} cannot be written"),
        },
    }
}

/// Encodes the members of compound or array elements, which cannot be null individually.
fn encode_nested_elements(
    parts: &ArrayRef,
    datatype: &Datatype,
    parent_nulls: Option<NullBuffer>,
) -> Result<Buffer> {
    let parent_null_count = parent_nulls.as_ref().map_or(0, NullBuffer::null_count);
    if NullBuffer::union(parts.nulls(), parent_nulls.as_ref())
        .is_some_and(|all| all.null_count() > parent_null_count)
    {
        bail!(Schema, "a part of a compound or array element is null");
    }
    Ok(swap_byte_order(datatype, encode_native_order(parts, datatype)?))
}

/// Encodes numbers that leave no value free for a fill value. Each gets a prefix byte that no fill
/// value starts with.
fn encode_flagged_numbers(array: &ArrayRef, width: usize) -> Result<Buffer> {
    let (numbers, _) =
        get_fixed_width_bytes(array).filter(|(_, bytes)| bytes + 1 == width).ok_or_else(|| {
            error!(Schema, "{} cannot be stored in opaque elements", array.data_type())
        })?;
    let mut elements = MutableBuffer::with_capacity(array.len() * width);
    for number in numbers.chunks_exact(width - 1) {
        elements.push(1u8);
        elements.extend_from_slice(number);
    }
    Ok(elements.into())
}

fn encode_fixed_strings(
    array: &ArrayRef,
    width: usize,
    padding: Padding,
    utf8: bool,
) -> Result<Buffer> {
    let max_bytes = width - usize::from(padding == Padding::NullTerminated);
    let mut elements = memory::allocate_zeroed(array.len() * width);
    if padding == Padding::Space {
        elements.fill(b' ');
    }
    let rows = elements.chunks_exact_mut(width).zip(array.as_string::<i64>()).enumerate();
    for (row, (element, text)) in rows {
        let Some(text) = text else { continue };
        if text.len() > max_bytes {
            let error_kind = ErrorKind::OversizedString { value: text.into(), max_bytes, row };
            let cause = format!(
                "row {row} has {} bytes of text, but the column's maximum is {max_bytes}",
                text.len()
            );
            return Err(Error::new(error_kind, cause));
        }
        if strip_padding(text.as_bytes(), padding).len() < text.len() {
            bail!(
                Schema,
                "row {row}, {text:?}, would be truncated, because it ends with the column's padding byte"
            );
        }
        if !utf8 && !text.is_ascii() {
            bail!(Schema, "row {row}, {text:?}, is not ASCII, as the column requires");
        }
        element[..text.len()].copy_from_slice(text.as_bytes());
    }
    Ok(elements.into())
}
