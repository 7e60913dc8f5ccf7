//! The explicit `cast`. It is exact, but also rounds to floats, and reads and writes text.

use arrow::array::Array;
use arrow::compute::can_cast_types;
use arrow::datatypes::DataType;

use super::{Function, calendar};
use crate::expr::node::Node;
use crate::types::cast_explicit;
use crate::types::{TypeClass, decode_dictionary, format_value, get_label_type};
use crate::{Result, bail};

pub(in crate::expr) fn bind_cast(operand: Node, to: &DataType) -> Result<Node> {
    let (old, new) = (operand.class(), TypeClass::of(to));
    Ok(match (old, new) {
        (TypeClass::Null, _)
        | (TypeClass::Text | TypeClass::Bytes, TypeClass::Text | TypeClass::Bytes) => {
            operand.cast_exact(to)
        }
        (_, TypeClass::Text) if can_cast_types(get_label_type(&operand.data_type), to) => {
            operand.cast_lossy(to)
        }
        (TypeClass::Timestamp { .. }, TypeClass::Date) => {
            calendar::bind(Function::Date, vec![operand])?.cast_exact(to)
        }
        (_, TypeClass::Float) if old.is_number() => {
            operand.cast_lossy(&DataType::Float64).cast_exact(to)
        }
        (TypeClass::Text, _) if new.is_number() => parse_numbers(operand, to),
        (TypeClass::Text | TypeClass::Int, _) if new.is_temporal() => operand.cast_exact(to),
        (_, TypeClass::Int) if old.is_temporal() => operand.cast_exact(to),
        (TypeClass::Date | TypeClass::Timestamp { .. }, TypeClass::Timestamp { .. }) => {
            operand.cast_exact(to)
        }
        _ if old == new || (old.is_number() && new.is_number()) => operand.cast_exact(to),
        _ => bail!(Schema, "cannot cast {} to {to}", operand.data_type),
    })
}

fn parse_numbers(texts: Node, to: &DataType) -> Node {
    let to = to.clone();
    // Arrow rounds the digits beyond a decimal's scale, so read more of them first.
    let read_as = match to {
        DataType::Decimal128(..) => DataType::Decimal256(76, 38),
        _ if to.is_floating() => DataType::Float64,
        _ => to.clone(),
    };
    texts.map(to.clone(), move |array| {
        let texts = decode_dictionary(array)?;
        let numbers = arrow::compute::cast(&texts, &read_as)?;
        match (0..texts.len()).find(|&row| numbers.is_null(row) && texts.is_valid(row)) {
            Some(row) => bail!(Schema, "cannot read {} as {to}", format_value(&texts, row)),
            None => cast_explicit(&numbers, &to),
        }
    })
}
