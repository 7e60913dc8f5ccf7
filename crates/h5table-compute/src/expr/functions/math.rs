//! Functions of numbers.

use arrow::array::{AsArray, BooleanArray, Decimal128Array, Float64Array};
use arrow::compute::binary;
use arrow::datatypes::{DataType, Float64Type};

use super::Function;
use crate::Result;
use crate::expr::node::Node;
use crate::expr::{Literal, Operator, arithmetic};
use crate::types::cast_explicit;
use crate::types::{TypeClass, get_label_type, into_array_ref, to_i128_values};

pub(super) fn bind(function: Function, mut arguments: Vec<Node>) -> Result<Node> {
    use Function::*;
    let operand = arguments.remove(0);
    let digits = match (function, arguments.first()) {
        (Round, Some(digits)) => function.get_integer_argument(digits)?,
        _ => 0,
    };
    match (function, operand.class()) {
        (Negate, _) => {
            return arithmetic::bind_arithmetic(
                Operator::Multiply,
                operand,
                Node::from_literal(&Literal::Int(-1))?,
            );
        }
        (Abs, TypeClass::Int | TypeClass::Decimal(_) | TypeClass::Duration)
        | (Sign | Floor | Ceil | Trunc | Round, TypeClass::Int | TypeClass::Decimal(_)) => {
            return Ok(bind_exact(function, operand, digits));
        }
        _ => {}
    }
    let operand = operand.into_float(function.name())?;
    let test = |operand: Node, test: fn(f64) -> bool| {
        Ok(operand.map(DataType::Boolean, move |array| {
            Ok(into_array_ref(BooleanArray::from_unary(array.as_primitive::<Float64Type>(), test)))
        }))
    };
    let mut apply_binary = |operand: Node, kernel: fn(f64, f64) -> f64| {
        let other = arguments.remove(0).into_float(function.name())?;
        Ok(operand.zip(other, DataType::Float64, move |a, b| {
            let result: Float64Array =
                binary(a.as_primitive::<Float64Type>(), b.as_primitive::<Float64Type>(), kernel)?;
            Ok(into_array_ref(result))
        }))
    };
    let kernel: fn(f64) -> f64 = match function {
        IsNan => return test(operand, f64::is_nan),
        IsFinite => return test(operand, f64::is_finite),
        IsInfinite => return test(operand, f64::is_infinite),
        Power => return apply_binary(operand, f64::powf),
        Hypot => return apply_binary(operand, f64::hypot),
        Atan2 => return apply_binary(operand, f64::atan2),
        Round => return Ok(map_floats(operand, round_float(digits))),
        Abs => f64::abs,
        Sign => |value| if value == 0.0 { 0.0 } else { value.signum() },
        Floor => f64::floor,
        Ceil => f64::ceil,
        Trunc => f64::trunc,
        Sqrt => f64::sqrt,
        Exp => f64::exp,
        Ln => f64::ln,
        Log2 => f64::log2,
        Log10 => f64::log10,
        Sin => f64::sin,
        Cos => f64::cos,
        Tan => f64::tan,
        Asin => f64::asin,
        Acos => f64::acos,
        Atan => f64::atan,
        Sinh => f64::sinh,
        Cosh => f64::cosh,
        Tanh => f64::tanh,
        Degrees => f64::to_degrees,
        _ => f64::to_radians,
    };
    Ok(map_floats(operand, kernel))
}

fn map_floats(operand: Node, kernel: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Node {
    operand.map(DataType::Float64, move |array| {
        Ok(into_array_ref(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(&kernel)))
    })
}

fn round_float(digits: i32) -> impl Fn(f64) -> f64 {
    let power = 10f64.powi(digits.abs().min(f64::MAX_10_EXP));
    move |value| {
        let rounded = if digits < 0 {
            (value / power).round() * power
        } else {
            (value * power).round() / power
        };
        if rounded.is_finite() { rounded } else { value }
    }
}

/// Integers, decimals and durations never pass through a float.
fn bind_exact(function: Function, operand: Node, digits: i32) -> Node {
    let scale = operand.class().scale();
    let step = 10i128.pow(i32::from(scale).saturating_sub(digits).clamp(0, 38) as u32);
    let to = match get_label_type(&operand.data_type) {
        _ if function == Function::Sign => DataType::Int64,
        unchanged @ (DataType::UInt64 | DataType::Duration(_)) => unchanged.clone(),
        other if other.is_integer() => DataType::Int64,
        _ => DataType::Decimal128(38, scale),
    };
    operand.map(to.clone(), move |array| {
        let values = to_i128_values(array)?;
        let values = values.iter().map(|&value| match function {
            Function::Abs => value.saturating_abs(),
            Function::Sign => value.signum(),
            Function::Floor => value.saturating_sub(value.rem_euclid(step)),
            Function::Ceil => value.saturating_add(value.saturating_neg().rem_euclid(step)),
            Function::Trunc => value / step * step,
            _ => value.saturating_add(value.signum() * (step / 2)) / step * step,
        });
        let scale = if function == Function::Sign { 0 } else { scale };
        let values = Decimal128Array::new(values.collect(), array.logical_nulls());
        let values = into_array_ref(values.with_precision_and_scale(38, scale)?);
        match to {
            DataType::Duration(_) => cast_explicit(&cast_explicit(&values, &DataType::Int64)?, &to),
            _ => cast_explicit(&values, &to),
        }
    })
}
