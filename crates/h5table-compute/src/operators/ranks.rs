//! Unsigned integers that order as the values they stand for.

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;

use crate::Result;
use crate::types::{
    TypeClass, cast, compute_float_rank, from_ticks, into_array_ref, to_f64_array, view_values,
};

const SIGN: u64 = 1 << 63;

/// Whether values of this type map to ranks and back.
pub(super) fn has_ranks(data_type: &DataType) -> bool {
    let class = TypeClass::of(data_type);
    !matches!(data_type, DataType::Dictionary(..))
        && (matches!(class, TypeClass::Bool | TypeClass::Int | TypeClass::Float)
            || class.is_temporal())
}

/// Writes the rank of each value of a type that [`has_ranks`]. Null rows get any rank.
pub(super) fn write_ranks(array: &ArrayRef, out: &mut [u64]) -> Result<()> {
    fn fill<T: Copy>(out: &mut [u64], values: &[T], rank: impl Fn(T) -> u64) {
        out.iter_mut().zip(values).for_each(|(out, &value)| *out = rank(value));
    }
    let data_type = array.data_type();
    let signed = |value: i64| value as u64 ^ SIGN;
    match (data_type.primitive_width(), data_type.is_unsigned_integer()) {
        _ if data_type.is_floating() => {
            fill(out, to_f64_array(array)?.values(), compute_float_rank)
        }
        (Some(1), true) => fill(out, &view_values::<u8>(array), u64::from),
        (Some(2), true) => fill(out, &view_values::<u16>(array), u64::from),
        (Some(4), true) => fill(out, &view_values::<u32>(array), u64::from),
        (Some(_), true) => out.copy_from_slice(&view_values(array)),
        (Some(1), false) => fill(out, &view_values::<i8>(array), |value| signed(value.into())),
        (Some(2), false) => fill(out, &view_values::<i16>(array), |value| signed(value.into())),
        (Some(4), false) => fill(out, &view_values::<i32>(array), |value| signed(value.into())),
        (Some(_), false) => fill(out, &view_values::<i64>(array), signed),
        (None, _) => {
            out.iter_mut()
                .zip(array.as_boolean().values())
                .for_each(|(out, flag)| *out = signed(flag.into()));
        }
    }
    Ok(())
}

pub(super) fn compute_ranks(array: &ArrayRef) -> Result<Vec<u64>> {
    let mut out = vec![0; array.len()];
    write_ranks(array, &mut out)?;
    Ok(out)
}

/// The values that have these ranks.
pub(super) fn from_ranks(
    ranks: Vec<u64>,
    nulls: Option<NullBuffer>,
    to: &DataType,
) -> Result<ArrayRef> {
    if to.is_floating() {
        let value = |rank: u64| match rank {
            0 | u64::MAX => f64::NAN,
            SIGN.. => f64::from_bits(rank ^ SIGN),
            _ => f64::from_bits(!rank),
        };
        cast(&Float64Array::new(ranks.into_iter().map(value).collect(), nulls), to)
    } else if to.is_unsigned_integer() {
        cast(&into_array_ref(UInt64Array::new(ranks.into(), nulls)), to)
    } else {
        from_ticks(
            &Int64Array::new(ranks.into_iter().map(|rank| (rank ^ SIGN) as i64).collect(), nulls),
            to,
        )
    }
}
