//! Functions that choose among their arguments.

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter_record_batch, interleave, is_not_null, nullif};
use arrow::datatypes::{DataType, TimeUnit};

use super::Function;
use crate::expr::arithmetic::find_finest_unit;
use crate::expr::constants::build_equality_set;
use crate::expr::node::Node;
use crate::expr::{Comparison, Literal, compare};
use crate::types::{TypeClass, get_label_type};
use crate::{Result, bail};

pub(super) fn bind(function: Function, mut arguments: Vec<Node>) -> Result<Node> {
    match function {
        Function::IfElse => bind_if_else(arguments),
        Function::NullIf => {
            let (value, other) = (arguments.remove(0), arguments.remove(0));
            let equal = match &other.constant {
                Some(constant) => value.clone().test_membership(
                    build_equality_set(&value.data_type, std::slice::from_ref(constant))?,
                    false,
                ),
                None => compare::bind_comparison(Comparison::Eq, value.clone(), other)?,
            };
            let to = value.data_type.clone();
            Ok(value.zip(equal, to, |value, equal| Ok(nullif(value, equal.as_boolean())?)))
        }
        _ => {
            let (to, values) = unify_types(function, arguments)?;
            Ok(Node::new(to, move |batch| {
                values[1..].iter().try_fold(values[0].evaluate(batch)?, |best, next| {
                    let next = next.evaluate(batch)?;
                    Ok(zip(&is_best_retained(function, &best, &next)?, &best, &next)?)
                })
            }))
        }
    }
}

/// Where `best` stays ahead of `next`. Null never wins.
fn is_best_retained(function: Function, best: &ArrayRef, next: &ArrayRef) -> Result<BooleanArray> {
    if function == Function::Coalesce {
        return Ok(is_not_null(best)?);
    }
    let options = arrow::compute::SortOptions {
        descending: function == Function::Greatest,
        nulls_first: false,
    };
    let order = make_comparator(best, next, options)?;
    Ok(BooleanBuffer::collect_bool(best.len(), |row| order(row, row).is_le()).into())
}

/// Each branch sees only the rows that reach it, so it cannot fail on the others.
fn bind_if_else(arguments: Vec<Node>) -> Result<Node> {
    let last = arguments.len() - 1;
    let (mut conditions, mut values) = (Vec::new(), Vec::new());
    for (position, argument) in arguments.into_iter().enumerate() {
        if position % 2 == 0 && position < last {
            conditions.push(argument.into_boolean("a branch")?);
        } else {
            values.push(argument);
        }
    }
    let (to, values) = unify_types(Function::IfElse, values)?;
    Ok(Node::new(to, move |batch| {
        let mut sources = vec![(0, 0); batch.num_rows()];
        let mut remaining_rows: Vec<usize> = (0..batch.num_rows()).collect();
        let mut remaining: RecordBatch = batch.clone();
        let mut results = Vec::new();
        for (branch, value) in values.iter().enumerate() {
            let taken = match conditions.get(branch) {
                Some(condition) => is_true(&condition.evaluate(&remaining)?),
                None => BooleanBuffer::new_set(remaining.num_rows()),
            };
            results.push(value.evaluate(&filter_record_batch(&remaining, &taken.clone().into())?)?);
            for (position, row) in taken.set_indices().enumerate() {
                sources[remaining_rows[row]] = (branch, position);
            }
            let left = !&taken;
            remaining_rows = left.set_indices().map(|row| remaining_rows[row]).collect();
            remaining = filter_record_batch(&remaining, &left.into())?;
        }
        Ok(interleave(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &sources)?)
    }))
}

fn is_true(flags: &ArrayRef) -> BooleanBuffer {
    match flags.nulls() {
        Some(nulls) => flags.as_boolean().values() & nulls.inner(),
        None => flags.as_boolean().values().clone(),
    }
}

/// Converts all `values` to one type that holds each of them.
fn unify_types(function: Function, values: Vec<Node>) -> Result<(DataType, Vec<Node>)> {
    // Constant text takes the type of the dates and times beside it.
    let any_temporal = values.iter().any(|value| value.class().is_temporal());
    let typed: Vec<&Node> = values
        .iter()
        .filter(|value| value.class() != TypeClass::Null)
        .filter(|value| !(any_temporal && matches!(value.constant, Some(Literal::Text(_)))))
        .collect();
    let types: Vec<&DataType> =
        typed.iter().map(|value| get_label_type(&value.data_type)).collect();
    let all = |test: fn(TypeClass) -> bool| typed.iter().all(|value| test(value.class()));
    let any = |test: fn(TypeClass) -> bool| typed.iter().any(|value| test(value.class()));
    let to = match types.first() {
        None => DataType::Null,
        Some(&first) if types.iter().all(|&other| other == first) => first.clone(),
        _ if all(TypeClass::is_number) && any(|class| class == TypeClass::Float) => {
            DataType::Float64
        }
        _ if all(TypeClass::is_number) && any(|class| matches!(class, TypeClass::Decimal(_))) => {
            DataType::Decimal128(
                38,
                typed.iter().map(|value| value.class().scale()).fold(0, i8::max),
            )
        }
        _ if all(TypeClass::is_number) => {
            let signed = |value: &&Node| {
                get_label_type(&value.data_type).is_signed_integer()
                    && !matches!(value.constant, Some(Literal::Int(0..)))
            };
            let unsigned = types.contains(&&DataType::UInt64) && !typed.iter().any(signed);
            if unsigned { DataType::UInt64 } else { DataType::Int64 }
        }
        _ if all(|class| class == TypeClass::Text) => DataType::Utf8,
        _ if all(TypeClass::is_bytes) => DataType::Binary,
        _ if all(|class| class == TypeClass::Duration) => {
            DataType::Duration(find_finest_unit(typed.iter().copied()))
        }
        _ if all(|class| class == TypeClass::Time) => DataType::Time64(TimeUnit::Nanosecond),
        _ if all(|class| class == TypeClass::Date) => DataType::Date32,
        _ if all(|class| matches!(class, TypeClass::Date | TypeClass::Timestamp { .. })) => {
            let zoned = typed.iter().filter_map(|value| match get_label_type(&value.data_type) {
                DataType::Timestamp(_, Some(zone)) => Some((value.constant.is_some(), zone)),
                _ => None,
            });
            let zone =
                zoned.min_by_key(|(is_constant, _)| *is_constant).map(|(_, zone)| zone.clone());
            DataType::Timestamp(find_finest_unit(typed.iter().copied()), zone)
        }
        _ => {
            let types: Vec<_> = types.iter().map(ToString::to_string).collect();
            bail!(Schema, "{function} cannot choose among {}", types.join(", "))
        }
    };
    let convert = |value: Node| {
        if to == DataType::Float64 { value.cast_lossy(&to) } else { value.cast_exact(&to) }
    };
    let values = values.into_iter().map(convert).collect();
    Ok((to, values))
}
