//! A value set as intervals of stored values: the query form for indexes and packed chunks.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use arrow::datatypes::DataType;
use h5table_store::Datatype;

use crate::expr::ValueSet;
use crate::format::key::{ElementKey, get_base_type, is_orderable};
use crate::format::{Column, Leaf};
use crate::{Result, schema};

/// The stored values of `column` whose logical values are in `set`, if the two can be compared.
pub(crate) fn to_stored_value_set(
    column: &Column,
    leaf: &Leaf,
    set: &ValueSet,
) -> Result<Option<ValueSet>> {
    if let Some(categories) = &leaf.categories {
        let label_type = match column.field.data_type() {
            DataType::Dictionary(_, label) => label,
            other => other,
        };
        let matches =
            set.matches(&schema::restore_logical_type(categories.labels.clone(), label_type)?)?;
        let runs = matches.set_slices().map(|(start, end)| (start as i128, end as i128 - 1));
        return Ok(Some(ValueSet::Integers(runs.collect())));
    }
    let is_comparable = matches!(
        (set, get_base_type(&leaf.datatype)),
        (ValueSet::Integers(_), Datatype::Int { .. })
            | (ValueSet::Floats(_), Datatype::Float { .. })
            | (ValueSet::Bytes(_), Datatype::Text { .. } | Datatype::Opaque { .. })
    );
    Ok((is_comparable && is_orderable(&leaf.datatype)).then(|| set.clone()))
}

pub(crate) struct Interval {
    low: Bound<ElementKey<'static>>,
    high: Bound<ElementKey<'static>>,
}

impl Interval {
    /// Whether `key` lies below every value of the interval.
    pub fn is_above(&self, key: &ElementKey) -> bool {
        match &self.low {
            Included(low) => key < low,
            Excluded(low) => key <= low,
            Unbounded => false,
        }
    }

    /// Whether `key` lies above every value of the interval.
    pub fn is_below(&self, key: &ElementKey) -> bool {
        match &self.high {
            Included(high) => key > high,
            Excluded(high) => key >= high,
            Unbounded => false,
        }
    }

    /// The only value of the interval, if it has just one.
    pub fn as_point(&self) -> Option<&ElementKey<'static>> {
        match (&self.low, &self.high) {
            (Included(low), Included(high)) if low == high => Some(low),
            _ => None,
        }
    }
}

/// Sorted intervals that do not overlap.
pub(crate) struct Intervals(pub Vec<Interval>);

/// The overlap between a range of values and a set.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overlap {
    None,
    Partial,
    Full,
}

impl Intervals {
    pub fn from_value_set(set: &ValueSet) -> Self {
        let closed = |low, high| Interval { low: Included(low), high: Included(high) };
        let bytes =
            |bound: &Bound<Vec<u8>>| bound.clone().map(|bytes| ElementKey::Bytes(bytes.into()));
        Self(match set {
            ValueSet::Integers(ranges) => ranges
                .iter()
                .map(|&(low, high)| closed(ElementKey::Int(low), ElementKey::Int(high)))
                .collect(),
            ValueSet::Floats(ranges) => ranges
                .iter()
                .map(|&(low, high)| closed(ElementKey::Float(low), ElementKey::Float(high)))
                .collect(),
            ValueSet::Bytes(ranges) => ranges
                .iter()
                .map(|(low, high)| Interval { low: bytes(low), high: bytes(high) })
                .collect(),
        })
    }

    /// How much of `min..=max` is in the set.
    pub fn compute_overlap(&self, min: &ElementKey, max: &ElementKey) -> Overlap {
        match self.0.get(self.0.partition_point(|interval| interval.is_below(min))) {
            Some(first) if !first.is_above(min) && !first.is_below(max) => Overlap::Full,
            Some(first) if !first.is_above(max) => Overlap::Partial,
            _ => Overlap::None,
        }
    }

    pub fn contains(&self, key: &ElementKey) -> bool {
        !key.is_nan() && self.compute_overlap(key, key) == Overlap::Full
    }

    /// The values of the set, if it is a list of single values and not of ranges.
    pub fn to_points(&self) -> Option<Vec<ElementKey<'static>>> {
        let mut points = Vec::new();
        for interval in &self.0 {
            match (interval.as_point(), &interval.low, &interval.high) {
                (Some(point), ..) => points.push(point.clone()),
                // Consecutive integers of a list are merged into one interval.
                (_, &Included(ElementKey::Int(low)), &Included(ElementKey::Int(high)))
                    if high.saturating_sub(low) < 64 =>
                {
                    points.extend((low..=high).map(ElementKey::Int));
                }
                _ => return None,
            }
        }
        Some(points)
    }
}
