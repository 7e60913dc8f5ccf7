//! Model time, as milliseconds since 1970 without a zone.
//!
//! `Run Time Window` is ignored: it is the wall-clock time of the run, not simulation time.

use chrono::NaiveDate;
use h5table::array::Source;
use h5table::{Result, error};

use crate::hdf::{self, Hdf, Records};
use crate::layout::{PLAN_INFORMATION, SERIES};

const TIMESTAMP_DATASETS: [&str; 3] =
    ["Time Date Stamp (ms)", "Time Date Stamp Milli", "Time Date Stamp"];
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const MILLISECONDS_PER_DAY: i64 = 86_400_000;

/// Parses `02JAN1900 00:05:00:000`, or a shorter form such as `31Dec2017 2400`.
fn parse_timestamp(timestamp: &str) -> Option<i64> {
    let (date, time) = timestamp.trim().split_once(' ')?;
    let (day, rest) = date.split_at_checked(date.find(char::is_alphabetic)?)?;
    let (month, year) = rest.split_at_checked(3)?;
    let month = MONTHS.iter().position(|name| name.eq_ignore_ascii_case(month))?;
    let date = NaiveDate::from_ymd_opt(year.parse().ok()?, month as u32 + 1, day.parse().ok()?)?;
    let time = time.trim();
    let (hours, rest) = time.split_once(':').or_else(|| time.split_at_checked(2))?;
    let mut units = [(25, 3_600_000), (60, 60_000), (60, 1000), (1000, 1)].into_iter();
    let mut since_midnight = 0;
    for part in [hours].into_iter().chain(rest.split(':')) {
        let (limit, milliseconds) = units.next()?;
        since_midnight += part
            .parse()
            .ok()
            .filter(|part| (0..limit).contains(part))
            .map(|part: i64| part * milliseconds)?;
    }
    let midnight = date.and_hms_opt(0, 0, 0)?.and_utc().timestamp_millis();
    (since_midnight <= MILLISECONDS_PER_DAY).then_some(midnight + since_midnight)
}

fn parse_stored_timestamp(timestamp: &str, path: &str) -> Result<i64> {
    parse_timestamp(timestamp)
        .ok_or_else(|| error!(Invalid, "{timestamp:?} is not a valid timestamp").in_object(path))
}

fn read_timestamps(hdf: &Hdf) -> Result<Option<Vec<i64>>> {
    for name in TIMESTAMP_DATASETS {
        let path = format!("{SERIES}/{name}");
        if let Some(records) = Records::read(hdf, &path)? {
            let timestamps = records.decode_strings(None)?;
            return timestamps
                .iter()
                .map(|timestamp| parse_stored_timestamp(timestamp, &path))
                .collect::<Result<_>>()
                .map(Some);
        }
    }
    Ok(None)
}

/// The start of the simulation, which days are counted from.
pub fn read_start_time(hdf: &Hdf) -> Result<Option<i64>> {
    for name in ["Simulation Start Time", "Time Window"] {
        let text = hdf::read_string_attribute(hdf, PLAN_INFORMATION, name)?.unwrap_or_default();
        if let Some(start) = text.split(" to ").next().and_then(parse_timestamp) {
            return Ok(Some(start));
        }
    }
    Ok(read_timestamps(hdf)?.and_then(|timestamps| timestamps.first().copied()))
}

/// The time `days` after `start`, rounded to `precision` milliseconds.
pub fn add_days(start: i64, days: f64, precision: i64) -> Option<i64> {
    let tick_count = (days * (MILLISECONDS_PER_DAY / precision) as f64).round();
    start
        .checked_add((tick_count as i64).checked_mul(precision)?)
        .filter(|_| tick_count.is_finite())
}

/// The time of each output step, or `None` if the file stores no times.
pub fn read_step_times(source: &Source, hdf: &Hdf) -> Result<Option<Vec<i64>>> {
    let timestamps = read_timestamps(hdf);
    let path = format!("{SERIES}/Time");
    if matches!(timestamps, Ok(Some(_))) || !hdf::object_exists(hdf, &path)? {
        return timestamps;
    }
    let Some(start) = read_start_time(hdf)? else { return timestamps };
    let time = |[days]: [f64; 1]| {
        add_days(start, days, 1).ok_or_else(|| {
            error!(Invalid, "time offset of {days} days is out of range").in_object(&path)
        })
    };
    hdf::read_rows(source, &path)?.into_iter().map(time).collect::<Result<_>>().map(Some)
}

/// Formats `time` with a `chrono` format string.
pub fn format_timestamp(time: i64, pattern: &str) -> String {
    chrono::DateTime::from_timestamp_millis(time)
        .map_or(String::new(), |time| time.format(pattern).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_timestamp_accepts_all_formats() {
        let cases = [
            ("02JAN1900 00:05:00 ", Some("1900-01-02 00:05:00.000")),
            ("02Jan1900 00:05:07:250", Some("1900-01-02 00:05:07.250")),
            ("31Dec2017 2400", Some("2018-01-01 00:00:00.000")),
            ("29dec1899 24:00:00", Some("1899-12-30 00:00:00.000")),
            ("1Mar2020 0630", Some("2020-03-01 06:30:00.000")),
            ("31Dec2017 24:00:01", None),
            ("30Feb2020 00:00:00", None),
            ("01Jän2020 00:00", None),
            ("Unknown", None),
        ];
        for (timestamp, expected) in cases {
            let actual = parse_timestamp(timestamp).map(|time| format_timestamp(time, "%F %T%.3f"));
            assert_eq!(actual.as_deref(), expected, "{timestamp}");
        }
    }
}
