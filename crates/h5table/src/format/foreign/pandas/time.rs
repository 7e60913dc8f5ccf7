//! pandas' times: NumPy's with a zone, Python's dates, and periods.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use chrono::{Months, NaiveDate};

use crate::compute::cast_exact;
use crate::format::foreign::elements::parse_time_unit;
use crate::format::foreign::pickle::Object;
use crate::format::foreign::series::Series;
use crate::{Result, bail};

/// Python counts days from the year 1.
const ORDINAL_OF_1970: i64 = 719_163;

/// Converts stored values to the `dtype` that pandas recorded for them.
pub(super) fn apply_dtype(stored: Series, dtype: &str, zone: Option<Object>) -> Result<Series> {
    if let Some(unit) = dtype.strip_prefix("datetime64") {
        let zone = zone.filter(|zone| !zone.is_none()).map(|zone| resolve_zone_name(zone).into());
        stored.into_temporal(DataType::Timestamp(parse_time_unit(unit)?, zone))
    } else if let Some(unit) = dtype.strip_prefix("timedelta64") {
        stored.into_temporal(DataType::Duration(parse_time_unit(unit)?))
    } else if dtype == "date" {
        Ok(convert_dates(stored, |ordinal| ordinal.checked_sub(ORDINAL_OF_1970)))
    } else if dtype == "datetime" || dtype.starts_with("period") || dtype.starts_with("interval") {
        bail!(Unsupported, "pandas values of kind {dtype:?} cannot be read");
    } else {
        Ok(stored.with_nan_as_null())
    }
}

/// Instants are stored in UTC, so an unrecognised time zone falls back to UTC.
fn resolve_zone_name(zone: Object) -> String {
    let first = |arguments: Object<'_>| {
        arguments.items().next().and_then(|first| first.as_text().map(str::to_owned))
    };
    let minutes = match zone.as_call() {
        Some(("timezone", arguments)) => arguments.items().next().and_then(|delta| {
            let mut parts = delta.as_call()?.1.items().map(Object::as_int);
            parts.next()??.checked_mul(24 * 60)?.checked_add(parts.next()?? / 60)
        }),
        Some(("FixedOffset", arguments)) => arguments.items().next().and_then(Object::as_int),
        _ => None,
    };
    let name = match minutes.filter(|&minutes| minutes != 0) {
        Some(minutes) => {
            let (sign, minutes) = (if minutes < 0 { '-' } else { '+' }, minutes.unsigned_abs());
            format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60)
        }
        None => zone
            .as_text()
            .map(str::to_owned)
            .or_else(|| first(zone.as_call()?.1))
            .unwrap_or_default(),
    };
    let name = name.trim_start_matches("dateutil/").rsplit("zoneinfo/").next().unwrap_or_default();
    if name.parse::<Tz>().is_ok() { name } else { "UTC" }.to_owned()
}

/// Converts period ordinals to the start time of each period.
pub(super) fn convert_periods(stored: Series, frequency: Option<Object>) -> Result<Series> {
    let (name, arguments) = frequency.and_then(Object::as_call).unzip();
    let last_month = frequency
        .and_then(|offset| offset.state()?.get("month").or(offset.state()?.get("startingMonth")))
        .or_else(|| arguments?.items().nth(2))
        .and_then(Object::as_int);
    let scale_to_timestamps = |seconds: i64| {
        let data_type = DataType::Timestamp(TimeUnit::Second, None);
        Ok(stored.clone().into_temporal(DataType::Int64)?.map(data_type.clone(), move |ordinals| {
            let scale =
                |ordinal: i64| ordinal.checked_mul(seconds).ok_or_else(make_out_of_range_error);
            let ticks = ordinals.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(scale)?;
            Ok(arrow::compute::cast(&ticks, &data_type)?)
        }))
    };
    let months = match (name.unwrap_or_default(), last_month) {
        ("Second", _) => return scale_to_timestamps(1),
        ("Minute", _) => return scale_to_timestamps(60),
        ("Hour", _) => return scale_to_timestamps(3600),
        ("Day", _) => return Ok(convert_dates(stored.into_temporal(DataType::Int64)?, Some)),
        // Ordinal 0 is a Thursday.
        ("BusinessDay", _) => {
            let day = |ordinal: i64| {
                let from_monday = ordinal.checked_add(3)?;
                from_monday.div_euclid(5).checked_mul(7)?.checked_add(from_monday.rem_euclid(5) - 3)
            };
            return Ok(convert_dates(stored.into_temporal(DataType::Int64)?, day));
        }
        ("MonthEnd", _) => 1,
        ("QuarterEnd", Some(12)) => 3,
        ("YearEnd", Some(12)) => 12,
        (name, _) => bail!(Unsupported, "pandas periods of this {name} frequency cannot be read"),
    };
    Ok(convert_dates(stored.into_temporal(DataType::Int64)?, move |ordinal| {
        let (epoch, months) = (NaiveDate::from_epoch_days(0)?, ordinal.checked_mul(months)?);
        let distance = Months::new(months.unsigned_abs().try_into().ok()?);
        let start = if months < 0 {
            epoch.checked_sub_months(distance)
        } else {
            epoch.checked_add_months(distance)
        };
        Some(start?.to_epoch_days().into())
    }))
}

fn make_out_of_range_error() -> ArrowError {
    ArrowError::ArithmeticOverflow("a stored date is out of range".into())
}

fn convert_dates(
    stored: Series,
    day: impl Fn(i64) -> Option<i64> + Send + Sync + 'static,
) -> Series {
    stored.map(DataType::Date32, move |ordinals| {
        let ordinals = cast_exact(&ordinals, &DataType::Int64)?;
        let day = |ordinal| {
            day(ordinal).and_then(|day| i32::try_from(day).ok()).ok_or_else(make_out_of_range_error)
        };
        Ok(Arc::new(ordinals.as_primitive::<Int64Type>().try_unary::<_, Date32Type, _>(day)?)
            as ArrayRef)
    })
}
