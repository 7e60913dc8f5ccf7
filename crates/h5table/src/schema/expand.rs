//! Replaces category codes with their labels.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericStringArray, OffsetSizeTrait, downcast_integer_array,
    new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

use crate::Result;

/// Labels up to this length are copied with one fixed-size move, where Arrow would call `memcpy`.
const MAX_SHORT_LABEL_BYTES: usize = 32;

/// The label of each code.
pub(crate) fn expand_codes(codes: &dyn Array, labels: &ArrayRef) -> Result<ArrayRef> {
    if labels.is_empty() {
        return Ok(new_null_array(labels.data_type(), codes.len()));
    }
    let nulls = codes.nulls();
    let expanded = downcast_integer_array!(
        codes => match labels.data_type() {
            DataType::Utf8 => expand_short_strings(codes.values(), nulls, labels.as_string::<i32>()),
            DataType::LargeUtf8 => expand_short_strings(codes.values(), nulls, labels.as_string::<i64>()),
            _ => None,
        },
        _ => None
    );
    Ok(expanded.map_or_else(|| arrow::compute::take(labels, codes, None), Ok)?)
}

/// The fast path for strings. Returns `None` unless the labels are short, and few relative to the
/// codes.
fn expand_short_strings<C: ArrowNativeType, O: OffsetSizeTrait>(
    codes: &[C],
    nulls: Option<&NullBuffer>,
    labels: &GenericStringArray<O>,
) -> Option<ArrayRef> {
    if 4 * labels.len() > codes.len() || codes.len() * MAX_SHORT_LABEL_BYTES > O::MAX_OFFSET {
        return None;
    }
    let pad = |label: Option<&str>| {
        let (mut padded, label) = ([0; MAX_SHORT_LABEL_BYTES], label?.as_bytes());
        padded.get_mut(..label.len())?.copy_from_slice(label);
        Some((padded, label.len()))
    };
    let padded_labels: Vec<_> = labels.iter().map(pad).collect::<Option<_>>()?;
    let get_padded_label = |row: usize| match nulls.is_some_and(|nulls| nulls.is_null(row)) {
        true => Some(&([0; MAX_SHORT_LABEL_BYTES], 0)),
        false => padded_labels.get(codes[row].as_usize()),
    };
    let (mut offsets, mut end) = (vec![O::zero(); codes.len() + 1], 0);
    for (row, offset) in offsets[1..].iter_mut().enumerate() {
        end += get_padded_label(row)?.1;
        *offset = O::usize_as(end);
    }
    let mut bytes = vec![0; end + MAX_SHORT_LABEL_BYTES];
    for (row, start) in offsets[..codes.len()].iter().enumerate() {
        bytes[start.as_usize()..][..MAX_SHORT_LABEL_BYTES]
            .copy_from_slice(&get_padded_label(row)?.0);
    }
    bytes.truncate(end);
    // SAFETY: the offsets ascend from zero to the end of the bytes, and each value is a whole
    // label.
    Some(Arc::new(unsafe {
        let offsets = OffsetBuffer::new_unchecked(offsets.into());
        GenericStringArray::<O>::new_unchecked(offsets, bytes.into(), nulls.cloned())
    }))
}
