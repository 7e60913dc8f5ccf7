//! Arithmetic that widens its operands, and fails rather than wrap.

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, new_empty_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::binary;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type, TimeUnit};

use super::node::Node;
use super::{Function, Literal, Operator};
use crate::types::cast_explicit;
use crate::types::{
    TypeClass, decode_dictionary, format_value, from_ticks, get_label_type, get_tick_nanos,
    into_array_ref, to_i128_values, to_ticks,
};
use crate::{Error, Result, bail, error};

pub(super) fn bind_arithmetic(operator: Operator, left: Node, right: Node) -> Result<Node> {
    use TypeClass::*;
    match (left.class(), right.class()) {
        (Null, Null) => Ok(left),
        (Null, _) => bind_arithmetic(operator, left.cast_lossy(&right.data_type), right),
        (_, Null) => bind_arithmetic(operator, left.clone(), right.cast_lossy(&left.data_type)),
        (Text, Text) if operator == Operator::Add => Function::Concat.bind(vec![left, right]),
        (a, b) if !a.is_number() || !b.is_number() => bind_temporal(operator, left, right),
        (Float, _) | (_, Float) => Ok(bind_float(operator, left, right)),
        _ if operator == Operator::Divide => Ok(bind_float(operator, left, right)),
        (Decimal(_), _) | (_, Decimal(_)) => bind_decimal(operator, left, right),
        _ => Ok(bind_integer(operator, left, right)),
    }
}

fn bind_float(operator: Operator, left: Node, right: Node) -> Node {
    let (left, right) = (left.cast_lossy(&DataType::Float64), right.cast_lossy(&DataType::Float64));
    left.zip(right, DataType::Float64, move |left, right| {
        let (a, b) = (left.as_primitive::<Float64Type>(), right.as_primitive::<Float64Type>());
        let modulo = |a: f64, b: f64| {
            let remainder = a % b;
            if remainder != 0.0 && (remainder < 0.0) != (b < 0.0) {
                remainder + b
            } else {
                remainder
            }
        };
        let result: Float64Array = match operator {
            Operator::Add => binary(a, b, |a, b| a + b),
            Operator::Subtract => binary(a, b, |a, b| a - b),
            Operator::Multiply => binary(a, b, |a, b| a * b),
            Operator::Divide => binary(a, b, |a, b| a / b),
            Operator::Modulo => binary(a, b, modulo),
            Operator::FloorDivide => binary(a, b, |a, b| match modulo(a, b) {
                remainder if remainder.is_finite() && remainder != a => {
                    ((a - remainder) / b).round()
                }
                _ => (a / b).floor(),
            }),
        }?;
        Ok(into_array_ref(result))
    })
}

/// Defines checked arithmetic on one integer type. Dividing by zero gives null.
macro_rules! checked_kernel {
    ($name:ident, $integer:ty) => {
        fn $name(
            operator: Operator,
            a: &[$integer],
            b: &[$integer],
            nulls: &mut Option<NullBuffer>,
        ) -> Result<Vec<$integer>, usize> {
            fn apply(
                a: &[$integer],
                b: &[$integer],
                nulls: Option<&NullBuffer>,
                operation: impl Fn($integer, $integer) -> ($integer, bool),
            ) -> Result<Vec<$integer>, usize> {
                let mut overflowed = false;
                let values = a.iter().zip(b).map(|(&a, &b)| {
                    let (value, overflow) = operation(a, b);
                    overflowed |= overflow;
                    value
                });
                let values = values.collect();
                let fails = |&row: &usize| {
                    operation(a[row], b[row]).1 && nulls.is_none_or(|nulls| nulls.is_valid(row))
                };
                overflowed.then(|| (0..a.len()).find(fails)).flatten().map_or(Ok(values), Err)
            }
            if matches!(operator, Operator::FloorDivide | Operator::Modulo) && b.contains(&0) {
                let divisible =
                    NullBuffer::new(BooleanBuffer::collect_bool(b.len(), |row| b[row] != 0));
                *nulls = NullBuffer::union(nulls.as_ref(), Some(&divisible));
            }
            let rounds_up = |a: $integer, b: $integer| a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
            let nulls = nulls.as_ref();
            match operator {
                Operator::Add => apply(a, b, nulls, <$integer>::overflowing_add),
                Operator::Subtract => apply(a, b, nulls, <$integer>::overflowing_sub),
                Operator::Multiply => apply(a, b, nulls, <$integer>::overflowing_mul),
                Operator::Divide | Operator::FloorDivide => apply(a, b, nulls, |a, b| match b {
                    0 => (0, false),
                    -1 => a.overflowing_neg(),
                    _ => (a / b - <$integer>::from(rounds_up(a, b)), false),
                }),
                Operator::Modulo => apply(a, b, nulls, |a, b| match b {
                    0 => (0, false),
                    _ => (a.wrapping_rem(b) + if rounds_up(a, b) { b } else { 0 }, false),
                }),
            }
        }
    };
}
checked_kernel!(checked_i64, i64);
checked_kernel!(checked_i128, i128);

fn make_overflow_error(
    operator: Operator,
    left: &ArrayRef,
    right: &ArrayRef,
    row: usize,
    to: &DataType,
) -> Error {
    error!(
        Overflow,
        "{} {} {} overflows {to}",
        format_value(left, row),
        operator.symbol(),
        format_value(right, row)
    )
}

/// Works on the raw 64-bit values of both sides, and gives them the type `to`.
fn bind_i64_kernel(operator: Operator, left: Node, right: Node, to: DataType) -> Node {
    left.zip(right, to.clone(), move |left, right| {
        let (a, b) = (to_ticks(left)?, to_ticks(right)?);
        let mut nulls = NullBuffer::union(a.nulls(), b.nulls());
        let values = checked_i64(operator, a.values(), b.values(), &mut nulls)
            .map_err(|row| make_overflow_error(operator, left, right, row, &to))?;
        from_ticks(&Int64Array::new(values.into(), nulls), &to)
    })
}

/// Works on the raw 128-bit values of both sides, which gives decimals of `scale` places.
fn bind_i128_kernel(operator: Operator, left: Node, right: Node, scale: i8, to: DataType) -> Node {
    left.zip(right, to.clone(), move |left, right| {
        let mut nulls =
            NullBuffer::union(left.logical_nulls().as_ref(), right.logical_nulls().as_ref());
        let values =
            checked_i128(operator, &to_i128_values(left)?, &to_i128_values(right)?, &mut nulls)
                .map_err(|row| make_overflow_error(operator, left, right, row, &to))?;
        let values =
            Decimal128Array::new(values.into(), nulls).with_precision_and_scale(38, scale)?;
        let result = arrow::compute::cast(&values, &to)?;
        match (0..values.len()).find(|&row| result.is_null(row) && values.is_valid(row)) {
            Some(row) => Err(make_overflow_error(operator, left, right, row, &to)),
            None => Ok(result),
        }
    })
}

fn bind_integer(operator: Operator, left: Node, right: Node) -> Node {
    let is_u64 = |node: &Node| *get_label_type(&node.data_type) == DataType::UInt64;
    if !is_u64(&left) && !is_u64(&right) {
        return bind_i64_kernel(operator, left, right, DataType::Int64);
    }
    let unsigned = |node: &Node| {
        !get_label_type(&node.data_type).is_signed_integer()
            || matches!(node.constant, Some(Literal::Int(0..)))
    };
    let is_difference = operator == Operator::Subtract && right.constant.is_none();
    let stays_unsigned = unsigned(&left) && unsigned(&right) && !is_difference;
    bind_i128_kernel(
        operator,
        left,
        right,
        0,
        if stays_unsigned { DataType::UInt64 } else { DataType::Int64 },
    )
}

fn bind_decimal(operator: Operator, left: Node, right: Node) -> Result<Node> {
    let as_decimal = |node: Node| {
        let to = match *get_label_type(&node.data_type) {
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale)
            | DataType::Decimal256(precision, scale) => {
                DataType::Decimal128(precision.min(38), scale)
            }
            _ => DataType::Decimal128(20, 0),
        };
        node.cast_exact(&to)
    };
    let (left, right) = (as_decimal(left), as_decimal(right));
    let kernel = match operator {
        Operator::Add => numeric::add,
        Operator::Subtract => numeric::sub,
        Operator::Multiply => numeric::mul,
        _ => {
            let scale = left.class().scale().max(right.class().scale());
            let common = DataType::Decimal128(38, scale);
            let scale = if operator == Operator::Modulo { scale } else { 0 };
            let to = DataType::Decimal128(38, scale);
            return Ok(bind_i128_kernel(
                operator,
                left.cast_exact(&common),
                right.cast_exact(&common),
                scale,
                to,
            ));
        }
    };
    let to = kernel(&new_empty_array(&left.data_type), &new_empty_array(&right.data_type))?
        .data_type()
        .clone();
    Ok(left.zip(right, to, move |left, right| {
        let result = kernel(left, right)?;
        let digits: &Decimal128Array = result.as_primitive();
        match digits.validate_decimal_precision(digits.precision()) {
            Ok(()) => Ok(result),
            Err(_) => bail!(Overflow, "the result has more than {} digits", digits.precision()),
        }
    }))
}

/// The unit that holds both sides exactly. A constant asks for no finer a unit than it needs.
pub(super) fn find_finest_unit<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> TimeUnit {
    let nanos: Vec<i128> = nodes
        .into_iter()
        .map(|node| match node.constant {
            Some(Literal::Duration(nanos) | Literal::Timestamp { nanos, .. }) => nanos,
            _ if node.class().is_temporal() => get_tick_nanos(&node.data_type),
            _ => 0,
        })
        .collect();
    [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond]
        .into_iter()
        .find(|unit| {
            nanos.iter().all(|nanos| nanos % get_tick_nanos(&DataType::Duration(*unit)) == 0)
        })
        .unwrap_or(TimeUnit::Nanosecond)
}

fn bind_temporal(operator: Operator, left: Node, right: Node) -> Result<Node> {
    use {Operator::*, TypeClass::*};
    let unit = find_finest_unit([&left, &right]);
    let span = DataType::Duration(unit);
    let in_unit = |node: Node| {
        let to = match get_label_type(&node.data_type) {
            DataType::Timestamp(_, zone) => DataType::Timestamp(unit, zone.clone()),
            DataType::Date32 | DataType::Date64 => DataType::Timestamp(unit, None),
            _ => span.clone(),
        };
        node.cast_exact(&to)
    };
    let days = |node: Node| node.cast_exact(&DataType::Date32);
    let count = |node: Node| {
        node.map(DataType::Int64, |array| {
            cast_explicit(&decode_dictionary(array)?, &DataType::Int64)
        })
    };
    let zoned = |node: &Node| node.class() == Timestamp { zoned: true };
    Ok(match (left.class(), operator, right.class()) {
        (Date, Subtract, Date) => {
            bind_i64_kernel(operator, days(left), days(right), DataType::Int64)
        }
        (Date, Add | Subtract, Int) => {
            bind_i64_kernel(operator, days(left), right, DataType::Date32)
        }
        (Date | Timestamp { .. }, Subtract, Date | Timestamp { .. })
            if zoned(&left) == zoned(&right) =>
        {
            bind_i64_kernel(operator, in_unit(left), in_unit(right), span.clone())
        }
        (Date | Timestamp { .. } | Duration, Add | Subtract, Duration)
        | (Duration, Modulo, Duration) => {
            let left = in_unit(left);
            let to = left.data_type.clone();
            bind_i64_kernel(operator, left, in_unit(right), to)
        }
        (Duration, Multiply | FloorDivide, Int) => {
            let to = get_label_type(&left.data_type).clone();
            bind_i64_kernel(operator, left, right, to)
        }
        (Duration, FloorDivide, Duration) => {
            bind_i64_kernel(operator, in_unit(left), in_unit(right), DataType::Int64)
        }
        (Duration, Divide, Duration) => {
            bind_float(operator, count(in_unit(left)), count(in_unit(right)))
        }
        (Duration, Add, Date | Timestamp { .. }) | (Int, Add, Date) | (Int, Multiply, Duration) => {
            bind_temporal(operator, right, left)?
        }
        _ => bail!(
            Schema,
            "cannot compute {} {} {}",
            get_label_type(&left.data_type),
            operator.symbol(),
            get_label_type(&right.data_type)
        ),
    })
}
