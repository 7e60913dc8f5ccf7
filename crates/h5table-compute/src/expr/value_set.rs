//! Sets of values: what a comparison with constants asks of a column.

use std::cmp::Ordering;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use arrow::array::{Array, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;

use super::range_filter::{mark_floats, mark_integers};
use crate::types::TypeClass;
use crate::{Result, bail};

/// The start and the end of a range of text or bytes.
pub type ByteRange = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// Sorted, disjoint ranges of values. NaN is in no set.
#[derive(Clone, Debug, PartialEq)]
pub enum ValueSet {
    /// Closed ranges in a column's raw units: integers, booleans as 0 and 1, ticks of time and
    /// unscaled decimals. They may reach beyond the column's type.
    Integers(Vec<(i128, i128)>),
    /// Closed ranges. Narrower floats are widened.
    Floats(Vec<(f64, f64)>),
    /// Ranges of text or bytes, in byte order.
    Bytes(Vec<ByteRange>),
}

impl ValueSet {
    /// Whether the set has no ranges.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Integers(ranges) => ranges.is_empty(),
            Self::Floats(ranges) => ranges.is_empty(),
            Self::Bytes(ranges) => ranges.is_empty(),
        }
    }

    /// The values in both sets, or `None` if the sets are of different kinds.
    pub fn intersect(&self, other: &ValueSet) -> Option<ValueSet> {
        Some(match (self, other) {
            (Self::Integers(a), Self::Integers(b)) => {
                Self::Integers(intersect_ranges(a, b, |a, b| {
                    let (low, high) = (a.0.max(b.0), a.1.min(b.1));
                    ((low <= high).then_some((low, high)), a.1 < b.1)
                }))
            }
            (Self::Floats(a), Self::Floats(b)) => Self::Floats(intersect_ranges(a, b, |a, b| {
                let (low, high) = (a.0.max(b.0), a.1.min(b.1));
                ((low <= high).then_some((low, high)), a.1 < b.1)
            })),
            (Self::Bytes(a), Self::Bytes(b)) => {
                Self::Bytes(intersect_ranges(a, b, intersect_byte_ranges))
            }
            _ => return None,
        })
    }

    /// Marks the rows whose value is in the set. The bit of a null row means nothing.
    pub fn matches(&self, array: &dyn Array) -> Result<BooleanBuffer> {
        if let Some(dictionary) = array.as_any_dictionary_opt() {
            if dictionary.values().len() > array.len() {
                return self.matches(&take(dictionary.values(), dictionary.keys(), None)?);
            }
            let labels = self.matches(dictionary.values())?;
            let codes = labels.set_slices().map(|(start, end)| (start as i128, end as i128 - 1));
            return mark_integers(dictionary.keys(), &codes.collect::<Vec<_>>());
        }
        match (self, TypeClass::of(array.data_type())) {
            (_, TypeClass::Null) => Ok(BooleanBuffer::new_unset(array.len())),
            (Self::Floats(ranges), TypeClass::Float) => mark_floats(array, ranges),
            (Self::Bytes(ranges), TypeClass::Text | TypeClass::Bytes) => {
                Ok(mark_bytes(array, ranges))
            }
            (Self::Integers(ranges), TypeClass::Bool | TypeClass::Int | TypeClass::Decimal(_)) => {
                mark_integers(array, ranges)
            }
            (Self::Integers(ranges), class) if class.is_temporal() => mark_integers(array, ranges),
            _ => bail!(Schema, "this set of values does not apply to {}", array.data_type()),
        }
    }
}

/// Walks two sorted lists. `overlap` gives what two ranges share, and whether the first ends first.
fn intersect_ranges<R>(
    mut a: &[R],
    mut b: &[R],
    overlap: impl Fn(&R, &R) -> (Option<R>, bool),
) -> Vec<R> {
    let mut shared = Vec::new();
    while let ([first, a_rest @ ..], [second, b_rest @ ..]) = (a, b) {
        let (range, first_ends) = overlap(first, second);
        shared.extend(range);
        if first_ends { a = a_rest } else { b = b_rest }
    }
    shared
}

/// Where a bound lies among the values: before all, just before or after one, or after all.
fn to_sort_key(bound: &Bound<Vec<u8>>, is_end: bool) -> (i8, &[u8], bool) {
    match bound {
        Unbounded => (if is_end { 1 } else { -1 }, &[], false),
        Included(value) => (0, value, is_end),
        Excluded(value) => (0, value, !is_end),
    }
}

fn intersect_byte_ranges(a: &ByteRange, b: &ByteRange) -> (Option<ByteRange>, bool) {
    let start = if to_sort_key(&a.0, false) > to_sort_key(&b.0, false) { &a.0 } else { &b.0 };
    let first_ends = to_sort_key(&a.1, true) < to_sort_key(&b.1, true);
    let end = if first_ends { &a.1 } else { &b.1 };
    (
        (to_sort_key(start, false) < to_sort_key(end, true)).then(|| (start.clone(), end.clone())),
        first_ends,
    )
}

fn mark_bytes(array: &dyn Array, ranges: &[ByteRange]) -> BooleanBuffer {
    fn mark<'a>(
        rows: usize,
        ranges: &[ByteRange],
        value: impl Fn(usize) -> &'a [u8],
    ) -> BooleanBuffer {
        if let [(Included(low), Included(high))] = ranges
            && low == high
        {
            return BooleanBuffer::collect_bool(rows, |row| value(row) == low);
        }
        BooleanBuffer::collect_bool(rows, |row| {
            let value = value(row);
            let compare_range = |(start, end): &ByteRange| {
                if to_sort_key(end, true) <= (0, value, false) {
                    Ordering::Less
                } else if to_sort_key(start, false) > (0, value, false) {
                    Ordering::Greater
                } else {
                    Ordering::Equal
                }
            };
            ranges.binary_search_by(compare_range).is_ok()
        })
    }
    macro_rules! over {
        ($typed:expr) => {{
            let typed = $typed;
            mark(array.len(), ranges, |row| typed.value(row).as_ref())
        }};
    }
    match array.data_type() {
        DataType::Utf8 => over!(array.as_string::<i32>()),
        DataType::LargeUtf8 => over!(array.as_string::<i64>()),
        DataType::Utf8View => over!(array.as_string_view()),
        DataType::Binary => over!(array.as_binary::<i32>()),
        DataType::LargeBinary => over!(array.as_binary::<i64>()),
        DataType::BinaryView => over!(array.as_binary_view()),
        _ => over!(array.as_fixed_size_binary()),
    }
}
