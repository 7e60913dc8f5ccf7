//! Floats that are an integer divided by a power of ten.
//!
//! IEEE division is correctly rounded, so decoding is deterministic and monotonic.

use multiversion::multiversion;

use super::mask;
use super::numeric::{NumericType, search_first_true};

/// The largest power of ten that is exact in an `f64`.
pub const MAX_EXPONENT: u8 = 22;
/// The maximum magnitude for which adding [`ROUNDING_BIAS`] converts exactly in both directions.
const MAX_INTEGER: i64 = (1 << 51) - 1;
/// Adding this moves the integer part into the low mantissa bits. AVX2 has no conversion between
/// `i64` and `f64`.
const ROUNDING_BIAS: f64 = (3u64 << 51) as f64;

#[derive(Clone, Copy)]
pub struct Decimal {
    /// `F32` or `F64`.
    pub numeric_type: NumericType,
    pub scale: f64,
}

impl Decimal {
    pub fn new(numeric_type: NumericType, exponent: u8) -> Self {
        Self { numeric_type, scale: (0..exponent).fold(1.0, |scale, _| scale * 10.0) }
    }

    #[inline(always)]
    pub fn to_key(self, integer: i64) -> i64 {
        let value =
            f64::from_bits(ROUNDING_BIAS.to_bits().wrapping_add(integer as u64)) - ROUNDING_BIAS;
        self.numeric_type.float_to_key(value / self.scale)
    }

    /// Returns the nearest scaled integer. It represents `key` only if [`Self::is_exact`].
    #[inline(always)]
    pub fn to_integer(self, key: i64) -> i64 {
        let sum = self.numeric_type.key_to_float(key) * self.scale + ROUNDING_BIAS;
        sum.to_bits().wrapping_sub(ROUNDING_BIAS.to_bits()) as i64
    }

    #[inline(always)]
    pub fn is_exact(self, integer: i64, key: i64) -> bool {
        (self.to_key(integer) == key) & (-MAX_INTEGER..=MAX_INTEGER).contains(&integer)
    }

    /// Returns the inclusive range of the integers whose keys are in `low..=high`.
    pub fn to_integer_range(self, low: i64, high: i64) -> (i64, i64) {
        let infinity = self.numeric_type.infinity_key();
        let find_first = |estimate: i64, predicate: &dyn Fn(i64) -> bool| {
            let guess =
                self.numeric_type.key_to_float(estimate.clamp(!infinity, infinity)) * self.scale;
            search_first_true(-MAX_INTEGER, MAX_INTEGER, guess as i64, |n| {
                predicate(self.to_key(n))
            })
        };
        (find_first(low, &|key| key >= low), find_first(high, &|key| key > high) - 1)
    }

    /// Runs `operation` with the float type as a constant, so that its loops vectorise.
    #[inline(always)]
    fn dispatch_float_type(self, operation: impl FnOnce(Self)) {
        match self.numeric_type {
            NumericType::F32 => operation(Self { numeric_type: NumericType::F32, ..self }),
            _ => operation(Self { numeric_type: NumericType::F64, ..self }),
        }
    }
}

/// Replaces integers with their keys.
#[multiversion(targets("x86_64+avx2"))]
pub fn to_keys(decimal: Decimal, values: &mut [i64]) {
    decimal.dispatch_float_type(
        #[inline(always)]
        |decimal| {
            for value in values {
                *value = decimal.to_key(*value);
            }
        },
    );
}

/// Converts `keys` to `integers`, and sets the `exceptions` bits of the keys that do not
/// round-trip.
#[multiversion(targets("x86_64+avx2"))]
pub fn to_integers(decimal: Decimal, keys: &[i64], integers: &mut [i64], exceptions: &mut [u64]) {
    decimal.dispatch_float_type(
        #[inline(always)]
        |decimal| {
            for ((keys, integers), exceptions) in
                keys.chunks(64).zip(integers.chunks_mut(64)).zip(exceptions)
            {
                let mut has_exception = 0u64;
                for (integer, &key) in integers.iter_mut().zip(keys) {
                    *integer = decimal.to_integer(key);
                    has_exception |= u64::from(!decimal.is_exact(*integer, key));
                }
                *exceptions = 0;
                if has_exception != 0 {
                    let pairs = integers.iter().zip(keys);
                    *exceptions = mask::build_word(pairs, |(&n, &key)| !decimal.is_exact(n, key));
                }
            }
        },
    );
}
