//! Exact comparisons between two computed values, whatever their types.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType, i256};

use super::Comparison;
use super::node::Node;
use super::time::{get_time_zone, to_local};
use crate::types::{
    TypeClass, get_label_type, get_tick_nanos, into_array_ref, to_f64_array, to_i128_values,
};
use crate::{Result, bail};

pub(super) fn bind_comparison(comparison: Comparison, left: Node, right: Node) -> Result<Node> {
    use TypeClass::*;
    let (a, b) = (left.class(), right.class());
    let fits_i64 = |node: &Node| {
        matches!(node.class(), Bool | Int) && *get_label_type(&node.data_type) != DataType::UInt64
    };
    let fits_f64 = |node: &Node| {
        node.class() != Int || get_label_type(&node.data_type).primitive_width() < Some(8)
    };
    let common = match (a, b) {
        (Null, _) | (_, Null) => {
            return Ok(left.map(DataType::Boolean, |array| {
                Ok(new_null_array(&DataType::Boolean, array.len()))
            }));
        }
        (Float, _) | (_, Float) if a.is_number() && b.is_number() => {
            return Ok(if !fits_f64(&left) {
                compare_integer_with_float(comparison, left, right)
            } else if !fits_f64(&right) {
                compare_integer_with_float(comparison.mirrored(), right, left)
            } else {
                left.zip(right, DataType::Boolean, move |left, right| {
                    let (a, b) = (to_f64_array(left)?, to_f64_array(right)?);
                    let (a, b) = (a.values(), b.values());
                    Ok(compare_by_order(comparison, left, right, |row| a[row].partial_cmp(&b[row])))
                })
            });
        }
        _ if a != Other && get_label_type(&left.data_type) == get_label_type(&right.data_type) => {
            get_label_type(&left.data_type).clone()
        }
        (Text | Bytes, Text | Bytes) => DataType::LargeBinary,
        _ if fits_i64(&left) && fits_i64(&right) => DataType::Int64,
        _ if a.is_number() && b.is_number() => return compare_scaled(comparison, left, right),
        _ if a == b && a.is_temporal() => return compare_scaled(comparison, left, right),
        (Date, Timestamp { .. }) | (Timestamp { .. }, Date) => {
            return compare_scaled(comparison, left, right);
        }
        _ => bail!(Schema, "cannot compare {} with {}", left.data_type, right.data_type),
    };
    let kernel = match comparison {
        Comparison::Eq => cmp::eq,
        Comparison::Ne => cmp::neq,
        Comparison::Lt => cmp::lt,
        Comparison::Le => cmp::lt_eq,
        Comparison::Gt => cmp::gt,
        Comparison::Ge => cmp::gt_eq,
    };
    Ok(left.cast_lossy(&common).zip(right.cast_lossy(&common), DataType::Boolean, move |a, b| {
        Ok(into_array_ref(kernel(a, b)?))
    }))
}

/// Applies `comparison` to each row's order. Unordered values, as NaN is, pass only `!=`.
fn compare_by_order(
    comparison: Comparison,
    left: &ArrayRef,
    right: &ArrayRef,
    order: impl Fn(usize) -> Option<Ordering>,
) -> ArrayRef {
    let [less, equal, greater] = match comparison {
        Comparison::Eq | Comparison::Ne => [false, true, false],
        Comparison::Lt => [true, false, false],
        Comparison::Le => [true, true, false],
        Comparison::Gt => [false, false, true],
        Comparison::Ge => [false, true, true],
    };
    let passes = BooleanBuffer::collect_bool(left.len(), |row| {
        let order = order(row);
        let is_match = (less & (order == Some(Ordering::Less)))
            | (equal & (order == Some(Ordering::Equal)))
            | (greater & (order == Some(Ordering::Greater)));
        is_match != (comparison == Comparison::Ne)
    });
    let nulls = NullBuffer::union(left.logical_nulls().as_ref(), right.logical_nulls().as_ref());
    into_array_ref(BooleanArray::new(passes, nulls))
}

fn compare_integer_with_float(comparison: Comparison, integer: Node, float: Node) -> Node {
    integer.zip(float, DataType::Boolean, move |left, right| {
        let (exact, rounded, other) =
            (to_i128_values(left)?, to_f64_array(left)?, to_f64_array(right)?);
        // Rounding keeps the order, so only a tie needs an exact comparison.
        Ok(compare_by_order(comparison, left, right, |row| {
            let order = rounded.value(row).partial_cmp(&other.value(row))?;
            Some(order.then_with(|| exact[row].cmp(&(other.value(row) as i128))))
        }))
    })
}

/// Compares whole numbers of two different units.
fn compare_scaled(comparison: Comparison, left: Node, right: Node) -> Result<Node> {
    let scale = i32::from(left.class().scale().max(right.class().scale()));
    let beside_date = left.class() == TypeClass::Date || right.class() == TypeClass::Date;
    let in_common_unit = |node: &Node| -> Result<_> {
        let tick = get_tick_nanos(&node.data_type);
        let zone = get_time_zone(&node.data_type)?.filter(|_| beside_date);
        let exponent = (scale - i32::from(node.class().scale())).min(38) as u32;
        let factor = i256::from_i128(10i128.pow(exponent));
        Ok(move |array: &ArrayRef| -> Result<Vec<i256>> {
            // A null row may hold a value outside the calendar; its result is never seen.
            let local = |value: i128| to_local(value, zone.as_ref()).unwrap_or(value);
            Ok(to_i128_values(array)?
                .iter()
                .map(|value| i256::from_i128(local(value * tick)).wrapping_mul(factor))
                .collect())
        })
    };
    let (of_left, of_right) = (in_common_unit(&left)?, in_common_unit(&right)?);
    Ok(left.zip(right, DataType::Boolean, move |left, right| {
        let (a, b) = (of_left(left)?, of_right(right)?);
        Ok(compare_by_order(comparison, left, right, |row| Some(a[row].cmp(&b[row]))))
    }))
}
