//! Reading dates and times from text, and moving between local clocks and instants.

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::{
    parse_interval_month_day_nano, string_to_datetime, string_to_time_nanoseconds,
};
use arrow::datatypes::DataType;
use chrono::{DateTime, FixedOffset, NaiveDateTime, Offset, TimeZone, Utc};

use super::Literal;
use crate::types::{NANOS_PER_DAY, NANOS_PER_SECOND, get_label_type};
use crate::{Result, bail, error};

pub(crate) fn to_nanos(time: NaiveDateTime) -> i128 {
    let time = time.and_utc();
    i128::from(time.timestamp()) * NANOS_PER_SECOND + i128::from(time.timestamp_subsec_nanos())
}

pub(crate) fn from_nanos(nanos: i128) -> Result<NaiveDateTime> {
    i64::try_from(nanos.div_euclid(NANOS_PER_SECOND))
        .ok()
        .and_then(|seconds| {
            DateTime::from_timestamp(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32)
        })
        .map(|time| time.naive_utc())
        .ok_or_else(|| {
            error!(
                Overflow,
                "{} seconds from 1970 is outside the calendar",
                nanos / NANOS_PER_SECOND
            )
        })
}

/// The time zone of a timestamp type, if it has one.
pub(crate) fn get_time_zone(data_type: &DataType) -> Result<Option<Tz>> {
    match get_label_type(data_type) {
        DataType::Timestamp(_, Some(zone)) => Ok(Some(zone.parse()?)),
        _ => Ok(None),
    }
}

/// What a clock in `zone` shows at an instant.
pub(crate) fn to_local(instant: i128, zone: Option<&Tz>) -> Result<i128> {
    let Some(zone) = zone else { return Ok(instant) };
    let offset = zone.offset_from_utc_datetime(&from_nanos(instant)?).fix();
    Ok(instant + i128::from(offset.local_minus_utc()) * NANOS_PER_SECOND)
}

/// The first instant at which a clock in `zone` shows `local`. A reading that the clock skips
/// counts as if it had not yet been put forward.
pub(crate) fn to_instant(local: i128, zone: Option<&Tz>) -> Result<i128> {
    let Some(zone) = zone else { return Ok(local) };
    let offset = match zone.offset_from_local_datetime(&from_nanos(local)?).earliest() {
        Some(offset) => offset,
        None => zone.offset_from_utc_datetime(&from_nanos(local - NANOS_PER_DAY)?),
    };
    Ok(local - i128::from(offset.fix().local_minus_utc()) * NANOS_PER_SECOND)
}

/// Reads `2024-03-01`, with an optional time and an optional offset.
pub(crate) fn parse_timestamp(text: &str) -> Result<Literal> {
    let text = text.trim();
    let lacks_seconds = text.len() >= 16
        && text.as_bytes()[13] == b':'
        && text.as_bytes().get(16) != Some(&b':')
        && text.is_char_boundary(16);
    let full =
        if lacks_seconds { format!("{}:00{}", &text[..16], &text[16..]) } else { text.into() };
    let Ok(time) = string_to_datetime(&Utc, &full) else {
        bail!(Schema, "'{text}' is not a date or a timestamp such as '2024-03-01 17:30:00'");
    };
    // Text with an offset of its own means the same instant whichever zone is assumed.
    let elsewhere =
        FixedOffset::east_opt(3600).and_then(|zone| string_to_datetime(&zone, &full).ok());
    let utc = elsewhere.is_some_and(|other| other == time);
    Ok(Literal::Timestamp { nanos: to_nanos(time.naive_utc()), utc })
}

pub(crate) fn parse_date(text: &str) -> Result<Literal> {
    match parse_timestamp(text)? {
        Literal::Timestamp { nanos, utc: false } if nanos % NANOS_PER_DAY == 0 => {
            Ok(Literal::Date((nanos / NANOS_PER_DAY) as i32))
        }
        _ => bail!(Schema, "'{text}' is not a date such as '2024-03-01'"),
    }
}

pub(crate) fn parse_time(text: &str) -> Result<Literal> {
    string_to_time_nanoseconds(text)
        .map(Literal::Time)
        .map_err(|_| error!(Schema, "'{text}' is not a time such as '17:30:00'"))
}

/// Reads `90 minutes` or `1 day 2 hours`. Months and years have no fixed length.
pub(crate) fn parse_duration(text: &str) -> Result<Literal> {
    match parse_interval_month_day_nano(text) {
        Ok(span) if span.months == 0 && text.contains(char::is_alphabetic) => Ok(
            Literal::Duration(i128::from(span.days) * NANOS_PER_DAY + i128::from(span.nanoseconds)),
        ),
        _ => bail!(
            Schema,
            "'{text}' is not a duration in weeks or smaller units, such as '90 minutes'"
        ),
    }
}
