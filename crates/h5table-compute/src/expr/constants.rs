//! Turns a comparison with constants into the exact set of a column's values that pass it.

use std::ops::Bound::{Excluded, Included, Unbounded};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::{Comparison, Literal, ValueSet};
use crate::types::TypeClass;
use crate::{Result, bail};

fn check_comparable(value: &Literal) -> Result<()> {
    match value {
        Literal::Null => {
            bail!(Schema, "nothing compares with null; test for it with is_null() or `is null`")
        }
        Literal::Float(value) if value.is_nan() => {
            bail!(Schema, "nothing compares with NaN; test for it with is_nan()")
        }
        _ => Ok(()),
    }
}

impl ValueSet {
    /// The values of `data_type` that pass a comparison, other than `!=`, with a constant.
    pub fn passing(data_type: &DataType, comparison: Comparison, value: &Literal) -> Result<Self> {
        passing(data_type, None, comparison, value)
    }
}

/// The values of a column that equal one of `values`.
pub(super) fn build_equality_set(data_type: &DataType, values: &[Literal]) -> Result<ValueSet> {
    let is_categorical = matches!(data_type, DataType::Dictionary(..));
    let mut integers = Vec::new();
    let mut floats = Vec::new();
    let mut bytes = Vec::new();
    let class = TypeClass::of(data_type);
    if class == TypeClass::Other {
        bail!(Schema, "cannot compare a struct or list column with a constant: it is {data_type}");
    }
    for value in values.iter().filter(|value| !(is_categorical && **value == Literal::Null)) {
        check_comparable(value)?;
        let added = match class {
            TypeClass::Null => Ok(()),
            TypeClass::Float => value
                .find_nearest_floats(data_type)
                .map(|(low, high)| floats.extend((low == high).then_some(low))),
            TypeClass::Text | TypeClass::Bytes => {
                value.to_bytes(data_type).map(|value| bytes.push(value))
            }
            _ => value
                .find_nearest_integers(data_type)
                .map(|(low, high)| integers.extend((low == high).then_some(low))),
        };
        // To a categorical, a constant of another type is one more label that it lacks.
        if !is_categorical || class.is_temporal() {
            added?;
        }
    }
    Ok(match class {
        TypeClass::Float => {
            floats.sort_by(f64::total_cmp);
            floats.dedup();
            ValueSet::Floats(floats.into_iter().map(|value| (value, value)).collect())
        }
        TypeClass::Text | TypeClass::Bytes => {
            bytes.sort();
            bytes.dedup();
            ValueSet::Bytes(
                bytes.into_iter().map(|value| (Included(value.clone()), Included(value))).collect(),
            )
        }
        _ => {
            integers.sort_unstable();
            integers.dedup();
            ValueSet::Integers(integers.into_iter().map(|value| (value, value)).collect())
        }
    })
}

/// The values of a column that pass `comparison` with `value`; for `!=`, those that fail it.
///
/// A column that has `categories` is ordered as they are.
pub(super) fn passing(
    data_type: &DataType,
    categories: Option<&ArrayRef>,
    comparison: Comparison,
    value: &Literal,
) -> Result<ValueSet> {
    let upward = matches!(comparison, Comparison::Gt | Comparison::Ge);
    let strict = matches!(comparison, Comparison::Gt | Comparison::Lt);
    let class = TypeClass::of(data_type);
    if matches!(comparison, Comparison::Eq | Comparison::Ne)
        || matches!(class, TypeClass::Null | TypeClass::Other)
    {
        return build_equality_set(data_type, std::slice::from_ref(value));
    }
    if let Some(labels) = categories {
        let code = build_equality_set(data_type, std::slice::from_ref(value))?
            .matches(labels)?
            .set_indices()
            .next();
        // Null has the code before the first.
        let (before, through) = match (code, value) {
            (Some(code), _) => (code, code + 1),
            (None, Literal::Null) => (0, 0),
            (None, _) => {
                bail!(Schema, "{value} is an unknown category, so it has no place in their order")
            }
        };
        let edge = if upward == strict { through } else { before };
        let codes = if upward { edge..labels.len() } else { 0..edge };
        let labels = codes.map(|code| Literal::from_array(labels, code));
        return build_equality_set(data_type, &labels.collect::<Result<Vec<_>>>()?);
    }
    check_comparable(value)?;
    Ok(match class {
        TypeClass::Float => {
            let (below, above) = value.find_nearest_floats(data_type)?;
            let range = match (upward, strict) {
                (true, true) => (below < f64::INFINITY).then(|| (below.next_up(), f64::INFINITY)),
                (true, false) => Some((above, f64::INFINITY)),
                (false, true) => {
                    (above > -f64::INFINITY).then(|| (-f64::INFINITY, above.next_down()))
                }
                (false, false) => Some((-f64::INFINITY, below)),
            };
            ValueSet::Floats(range.into_iter().collect())
        }
        TypeClass::Text | TypeClass::Bytes => {
            let value = value.to_bytes(data_type)?;
            let edge = if strict { Excluded(value) } else { Included(value) };
            ValueSet::Bytes(vec![if upward { (edge, Unbounded) } else { (Unbounded, edge) }])
        }
        _ => {
            let (floor, ceiling) = value.find_nearest_integers(data_type)?;
            ValueSet::Integers(vec![match (upward, strict) {
                (true, true) => (floor.saturating_add(1), i128::MAX),
                (true, false) => (ceiling, i128::MAX),
                (false, true) => (i128::MIN, ceiling.saturating_sub(1)),
                (false, false) => (i128::MIN, floor),
            }])
        }
    })
}
