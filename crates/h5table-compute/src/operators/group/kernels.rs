//! The loops that fold one batch's values into its slots.

use arrow::array::ArrayRef;
use multiversion::multiversion;

use crate::operators::codes::Codes;
use crate::types::{to_i128_values, view_values};
use crate::{Result, error};

/// Which slot each value belongs to.
#[derive(Clone, Copy)]
pub(super) struct Slots<'a> {
    /// `None` puts every value in the first slot.
    pub of_row: Option<&'a [u32]>,
    pub count: usize,
}

/// The number of values in each slot, once it is known.
pub(super) type Sizes = std::cell::OnceCell<Vec<u64>>;

impl<'a> Slots<'a> {
    pub const ONE: Self = Self { of_row: None, count: 1 };

    pub fn from_codes(codes: &'a Codes) -> Self {
        Self { of_row: Some(&codes.slots), count: codes.len() }
    }

    /// Calls `fold` with each value and the state of its slot.
    #[inline(always)]
    pub fn fold<S: Clone, T>(
        self,
        start: S,
        values: impl Iterator<Item = T>,
        mut fold: impl FnMut(&mut S, T),
    ) -> Vec<S> {
        let mut states = vec![start; self.count];
        match self.of_row {
            Some(slots) => slots
                .iter()
                .zip(values)
                .for_each(|(&slot, value)| fold(&mut states[slot as usize], value)),
            None => values.for_each(|value| fold(&mut states[0], value)),
        }
        states
    }

    pub fn count_rows(self, rows: usize) -> Vec<u64> {
        match self.of_row {
            Some(_) => self.fold(0, 0..rows, |size, _| *size += 1),
            None => vec![rows as u64],
        }
    }

    /// Each slot's sum and size. Side by side, one vector addition updates both.
    pub fn sum_floats(self, values: &[f64]) -> (Vec<f64>, Vec<u64>) {
        if self.of_row.is_none() {
            return (vec![sum_in_lanes(values, |value| value)], self.count_rows(values.len()));
        }
        let pairs = self
            .fold([0.0; 2], values.iter(), |pair, value| *pair = [pair[0] + value, pair[1] + 1.0]);
        pairs.into_iter().map(|[sum, size]| (sum, size as u64)).unzip()
    }

    /// The sum of squared distances from each slot's mean.
    fn sum_squares(self, values: &[f64], means: &[f64]) -> Vec<f64> {
        match self.of_row {
            Some(slots) => {
                let distances =
                    values.iter().zip(slots).map(|(value, &slot)| value - means[slot as usize]);
                self.fold(0.0, distances, |sum, distance| *sum += distance * distance)
            }
            None => {
                let mean = means[0];
                vec![sum_in_lanes(values, move |value| (value - mean) * (value - mean))]
            }
        }
    }

    /// Exact sums of the raw values of any type that is not a float.
    pub fn sum_integers(self, array: &ArrayRef) -> Result<Vec<i128>> {
        macro_rules! sums {
            ($native:ty) => {{
                let values = view_values::<$native>(array);
                match self.of_row {
                    Some(_) => self.fold(0, values.iter(), |sum, &value| *sum += i128::from(value)),
                    None => vec![sum_in_halves(&values)],
                }
            }};
        }
        Ok(match (array.data_type().primitive_width(), array.data_type().is_unsigned_integer()) {
            (Some(1), false) => sums!(i8),
            (Some(2), false) => sums!(i16),
            (Some(4), false) => sums!(i32),
            (Some(8), false) => sums!(i64),
            (Some(1), true) => sums!(u8),
            (Some(2), true) => sums!(u16),
            (Some(4), true) => sums!(u32),
            (Some(8), true) => sums!(u64),
            _ => {
                let add = |sum: &mut Option<i128>, value: &i128| {
                    *sum = sum.and_then(|sum| sum.checked_add(*value))
                };
                let sums = self.fold(Some(0), to_i128_values(array)?.iter(), add);
                let sums: Option<_> = sums.into_iter().collect();
                sums.ok_or_else(|| error!(Overflow, "the sum has more than 38 digits"))?
            }
        })
    }

    /// Each slot's mean and squares, and its size.
    pub fn compute_moments(self, values: &[f64]) -> (Vec<(f64, f64)>, Vec<u64>) {
        let (sums, sizes) = self.sum_floats(values);
        let means: Vec<_> = sums.iter().zip(&sizes).map(|(sum, &size)| sum / size as f64).collect();
        let squares = self.sum_squares(values, &means);
        (means.into_iter().zip(squares).collect(), sizes)
    }
}

/// Sums in a fixed order that vectors of any width can follow, so every CPU gives the same bits.
#[multiversion(targets("x86_64+avx2"))]
fn sum_in_lanes(values: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let mut lanes = [0.0; 16];
    let (blocks, rest) = values.as_chunks::<16>();
    for block in blocks {
        for (lane, &value) in lanes.iter_mut().zip(block) {
            *lane += term(value);
        }
    }
    rest.iter()
        .fold(lanes.iter().fold(0.0, |sum, lane| sum + lane), |sum, &value| sum + term(value))
}

/// Sums high and low halves apart. Neither can overflow in fewer than 2^31 values.
#[multiversion(targets("x86_64+avx2"))]
fn sum_in_halves<T: Copy + Into<i128>>(values: &[T]) -> i128 {
    let (mut high, mut low) = (0i64, 0u64);
    for &value in values {
        let value: i128 = value.into();
        high += (value >> 32) as i64;
        low += u64::from(value as u32);
    }
    (i128::from(high) << 32) + i128::from(low)
}
