//! Finds the values of a type that are nearest to a constant, so that comparisons and casts are exact.

use arrow::datatypes::DataType;

use super::time::{get_time_zone, parse_duration, parse_time, parse_timestamp, to_instant};
use super::{Literal, NANOS_PER_DAY, TypeClass, get_label_type, get_tick_nanos};
use crate::{Error, Result, bail, error};

pub(crate) fn make_comparison_error(data_type: &DataType, value: &Literal) -> Error {
    error!(Schema, "cannot compare {} with {value}", get_label_type(data_type))
}

/// The whole numbers at or below, and at or above, `numerator / denominator`.
fn divide_floor_ceil(numerator: i128, denominator: i128) -> (i128, i128) {
    let floor = numerator.div_euclid(denominator);
    (floor, floor + i128::from(numerator.rem_euclid(denominator) != 0))
}

fn scale_floor_ceil(digits: i128, exponent: i32) -> (i128, i128) {
    let power = 10i128.saturating_pow(exponent.unsigned_abs());
    if exponent < 0 {
        return divide_floor_ceil(digits, power);
    }
    (digits.saturating_mul(power), digits.saturating_mul(power))
}

impl Literal {
    /// The raw values of `data_type` nearest below and above the constant; equal if it is one.
    pub(crate) fn find_nearest_integers(&self, data_type: &DataType) -> Result<(i128, i128)> {
        let class = TypeClass::of(data_type);
        let scale = i32::from(class.scale());
        let tick = get_tick_nanos(data_type);
        Ok(match (self, class) {
            (Self::Bool(value), _) if class.is_number() => scale_floor_ceil((*value).into(), scale),
            (Self::Int(value), _) if class.is_number() => scale_floor_ceil(*value, scale),
            (Self::Decimal { digits, scale: places }, _) if class.is_number() => {
                scale_floor_ceil(*digits, scale - i32::from(*places))
            }
            // Beside a decimal, 1.1 means the digits that were typed, not the float nearest to them.
            (Self::Float(value), TypeClass::Decimal(_)) if value.is_finite() => {
                let text = format!("{value:e}");
                let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
                let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                let digits = mantissa.replace('.', "").parse().unwrap_or(0);
                scale_floor_ceil(digits, scale + exponent.parse().unwrap_or(0) - places as i32)
            }
            (Self::Float(value), _) if class.is_number() => {
                (value.floor() as i128, value.ceil() as i128)
            }
            (Self::Text(text), TypeClass::Date | TypeClass::Timestamp { .. }) => {
                parse_timestamp(text)?.find_nearest_integers(data_type)?
            }
            (Self::Text(text), TypeClass::Time) => {
                parse_time(text)?.find_nearest_integers(data_type)?
            }
            (Self::Text(text), TypeClass::Duration) => {
                parse_duration(text)?.find_nearest_integers(data_type)?
            }
            (Self::Date(days), TypeClass::Date | TypeClass::Timestamp { .. }) => divide_floor_ceil(
                to_instant(i128::from(*days) * NANOS_PER_DAY, get_time_zone(data_type)?.as_ref())?,
                tick,
            ),
            (
                Self::Timestamp { nanos, utc: false },
                TypeClass::Date | TypeClass::Timestamp { .. },
            ) => divide_floor_ceil(to_instant(*nanos, get_time_zone(data_type)?.as_ref())?, tick),
            (Self::Timestamp { nanos, .. }, TypeClass::Timestamp { zoned: true }) => {
                divide_floor_ceil(*nanos, tick)
            }
            (Self::Timestamp { .. }, TypeClass::Date | TypeClass::Timestamp { .. }) => {
                bail!(Schema, "cannot compare {data_type}, which has no time zone, with {self}")
            }
            (Self::Time(nanos), TypeClass::Time) => divide_floor_ceil((*nanos).into(), tick),
            (Self::Duration(nanos), TypeClass::Duration) => divide_floor_ceil(*nanos, tick),
            _ => return Err(make_comparison_error(data_type, self)),
        })
    }

    /// The constant in the raw units of a temporal type, if that type can hold it.
    pub(crate) fn to_exact_ticks(&self, data_type: &DataType) -> Option<i64> {
        let (floor, ceiling) = self.find_nearest_integers(data_type).ok()?;
        i64::try_from(floor).ok().filter(|_| floor == ceiling)
    }

    /// The floats nearest below and above the constant; equal if it is one.
    pub(crate) fn find_nearest_floats(&self, data_type: &DataType) -> Result<(f64, f64)> {
        let nearest = match self {
            Self::Bool(value) => f64::from(*value),
            Self::Float(value) => *value,
            Self::Decimal { digits, scale } => {
                format!("{digits}e{}", -i32::from(*scale)).parse().unwrap_or(f64::NAN)
            }
            Self::Int(value) => {
                let nearest = *value as f64;
                return Ok(match (nearest as i128).cmp(value) {
                    std::cmp::Ordering::Less => (nearest, nearest.next_up()),
                    std::cmp::Ordering::Equal => (nearest, nearest),
                    std::cmp::Ordering::Greater => (nearest.next_down(), nearest),
                });
            }
            _ => return Err(make_comparison_error(data_type, self)),
        };
        Ok((nearest, nearest))
    }

    pub(crate) fn to_bytes(&self, data_type: &DataType) -> Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.clone().into_bytes()),
            Self::Bytes(bytes) => Ok(bytes.clone()),
            _ => Err(make_comparison_error(data_type, self)),
        }
    }
}
