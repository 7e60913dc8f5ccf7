//! Parses dates and times in ISO 8601 and common regional formats.

use chrono::NaiveDate;

use crate::DateOrder;

pub(super) const NANOS_PER_SECOND: i64 = 1_000_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A date and a time of day.
#[derive(Debug, PartialEq)]
pub(super) struct DateTime {
    /// Since 1970; in UTC if `zoned`.
    pub seconds: i64,
    pub nanos: i64,
    pub zoned: bool,
}

impl DateTime {
    /// Converts to ticks since the epoch, or returns `None` if that overflows or loses precision.
    #[inline]
    pub fn to_ticks(&self, per_second: i64) -> Option<i64> {
        let fraction = self.nanos * per_second;
        let whole = self.seconds.checked_mul(per_second)?;
        whole.checked_add(fraction / NANOS_PER_SECOND).filter(|_| fraction % NANOS_PER_SECOND == 0)
    }
}

/// Days since 1970.
pub(super) fn parse_date(field: &[u8], order: DateOrder) -> Option<i32> {
    let mut text = Cursor(field);
    text.parse_date(order).filter(|_| text.0.is_empty())
}

/// Parses a time of day, as a date-time on 1970-01-01.
pub(super) fn parse_time(field: &[u8]) -> Option<DateTime> {
    // `1:30` is as likely a ratio or a score.
    let mut text = Cursor(field);
    let (seconds, nanos) = text.parse_time().filter(|_| field.len() >= 5 && text.0.is_empty())?;
    (seconds < SECONDS_PER_DAY).then_some(DateTime { seconds, nanos, zoned: false })
}

/// A date, with or without a time and an offset from UTC.
#[inline]
pub(super) fn parse_date_time(field: &[u8], order: DateOrder) -> Option<DateTime> {
    let mut text = Cursor(field);
    let midnight = i64::from(text.parse_date(order)?) * SECONDS_PER_DAY;
    if text.0.is_empty() {
        return Some(DateTime { seconds: midnight, nanos: 0, zoned: false });
    }
    if !text.consume_byte(b"T") && !text.skip_bytes(b", ") {
        return None;
    }
    let (seconds, nanos) = text.parse_time()?;
    let zoned = !text.0.is_empty();
    let offset = if zoned { text.parse_utc_offset()? } else { 0 };
    text.0.is_empty().then_some(DateTime { seconds: midnight + seconds - offset, nanos, zoned })
}

/// Whether the field starts with a date whose meaning depends on the order: no month name, and
/// no four-digit year in front.
pub(super) fn depends_on_order(field: &[u8]) -> bool {
    let mut text = Cursor(field);
    text.parse_digits(2).is_some() && text.consume_byte(b"/.-") && text.parse_digits(2).is_some()
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline]
    fn consume_byte(&mut self, any_of: &[u8]) -> bool {
        let matched = self.0.first().is_some_and(|byte| any_of.iter().any(|other| other == byte));
        self.0 = &self.0[usize::from(matched)..];
        matched
    }

    fn skip_bytes(&mut self, any_of: &[u8]) -> bool {
        let matched = self.consume_byte(any_of);
        while self.consume_byte(any_of) {}
        matched
    }

    fn consume_word(&mut self, word: &str) -> bool {
        let start = self.0.get(..word.len());
        let matched = start.is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if matched { word.len() } else { 0 }..];
        matched
    }

    /// Parses up to `max_digits` digits. Returns their value and their count.
    #[inline]
    fn parse_digits(&mut self, max_digits: usize) -> Option<(u32, usize)> {
        let (mut value, mut digits) = (0, 0);
        while let Some(digit @ b'0'..=b'9') = self.0.get(digits).filter(|_| digits < max_digits) {
            value = value * 10 + u32::from(digit - b'0');
            digits += 1;
        }
        self.0 = &self.0[digits..];
        (digits > 0).then_some((value, digits))
    }

    #[inline]
    fn parse_two_digits(&mut self, limit: u32) -> Option<i64> {
        let (value, digits) = self.parse_digits(2)?;
        (digits == 2 && value < limit).then_some(value.into())
    }

    fn parse_month_name(&mut self) -> Option<u32> {
        let letters = self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word, rest) = self.0.split_at(letters);
        let starts = |name: &&str| {
            name.as_bytes().get(..letters).is_some_and(|s| s.eq_ignore_ascii_case(word))
        };
        let month = MONTHS.iter().position(starts).filter(|_| letters >= 3)?;
        self.0 = rest;
        Some(month as u32 + 1)
    }

    #[inline]
    fn parse_date(&mut self, order: DateOrder) -> Option<i32> {
        let (year, month, day) = match self.parse_digits(4) {
            None => {
                let month = self.parse_month_name()?;
                self.skip_bytes(b" .-");
                let day = self.parse_digits(2)?;
                self.skip_bytes(b" ,-").then_some(())?;
                (self.parse_digits(4)?, month, day)
            }
            Some(first) => self.parse_date_rest(first, order)?,
        };
        let year = match year {
            (year, 4) => year,
            (year @ 69.., 2) => 1900 + year,
            (year, 2) => 2000 + year,
            _ => return None,
        };
        let date = NaiveDate::from_ymd_opt(year as i32, month, day.0).filter(|_| day.1 <= 2)?;
        Some(date.to_epoch_days())
    }

    /// The year, month and day of a date that starts with the number `first`.
    #[inline]
    fn parse_date_rest(
        &mut self,
        first: Digits,
        order: DateOrder,
    ) -> Option<(Digits, u32, Digits)> {
        let separator = *self.0.first()?;
        if let (b'-' | b'/' | b'.', Some(b'0'..=b'9')) = (separator, self.0.get(1)) {
            self.0 = &self.0[1..];
            let second = self.parse_digits(2)?;
            self.consume_byte(&[separator]).then_some(())?;
            let third = self.parse_digits(4)?;
            // 1.2.10 is a version number.
            if separator == b'.' && first.1 < 4 && third.1 < 4 && first.1 + second.1 < 4 {
                return None;
            }
            return match order {
                _ if first.1 == 4 => Some((first, second.0, third)),
                DateOrder::YearFirst => Some((first, second.0, third)),
                DateOrder::DayFirst => Some((third, second.0, first)),
                DateOrder::MonthFirst => (first.1 <= 2).then_some((third, first.0, second)),
            };
        }
        self.skip_bytes(b" ./-");
        let month = self.parse_month_name()?;
        self.skip_bytes(b" .,/-");
        let third = self.parse_digits(4)?;
        Some(if first.1 == 4 { (first, month, third) } else { (third, month, first) })
    }

    /// Seconds since midnight, and nanoseconds.
    #[inline]
    fn parse_time(&mut self) -> Option<(i64, i64)> {
        let mut hour = i64::from(self.parse_digits(2)?.0);
        self.consume_byte(b":").then_some(())?;
        let minute = self.parse_two_digits(60)?;
        let (mut second, mut nanos) = (0, 0);
        if self.consume_byte(b":") {
            second = self.parse_two_digits(60)?;
            if self.consume_byte(b".,") {
                let (fraction, digits) = self.parse_digits(9)?;
                nanos = i64::from(fraction) * 10i64.pow(9 - digits as u32);
            }
        }
        if !self.0.is_empty() {
            let _ = self.skip_bytes(b" ") || self.consume_word("\u{202f}");
            let afternoon = self.consume_word("pm");
            if afternoon || self.consume_word("am") {
                (1..=12).contains(&hour).then_some(())?;
                hour = hour % 12 + if afternoon { 12 } else { 0 };
            }
        }
        let seconds = hour * 3600 + minute * 60 + second;
        ((seconds, nanos) <= (SECONDS_PER_DAY, 0)).then_some((seconds, nanos))
    }

    /// Seconds ahead of UTC.
    fn parse_utc_offset(&mut self) -> Option<i64> {
        self.skip_bytes(b" ");
        if (self.consume_byte(b"Zz") || self.consume_word("utc") || self.consume_word("gmt"))
            && self.0.is_empty()
        {
            return Some(0);
        }
        let sign =
            if self.consume_byte(b"-") { -1 } else { self.consume_byte(b"+").then_some(1)? };
        let hours = self.parse_two_digits(24)?;
        let minutes = if self.consume_byte(b":") || !self.0.is_empty() {
            self.parse_two_digits(60)?
        } else {
            0
        };
        Some(sign * (hours * 3600 + minutes * 60))
    }
}

/// A number, and how many digits it was written with.
type Digits = (u32, usize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equivalent_formats_parse_to_the_same_instant() {
        let cases = [
            ("2024-01-31T13:05:00", DateOrder::YearFirst),
            ("2024/1/31 13:05", DateOrder::DayFirst),
            ("31.01.2024, 13:05", DateOrder::DayFirst),
            ("1/31/24 1:05 PM", DateOrder::MonthFirst),
            ("31 Jan 2024 13:05:00.000", DateOrder::MonthFirst),
            ("31JAN2024 13:05", DateOrder::YearFirst),
            ("January 31, 2024 1:05pm", DateOrder::YearFirst),
            ("2024-01-31 14:35:00+01:30", DateOrder::YearFirst),
            ("2024-01-31 13:05:00 UTC", DateOrder::YearFirst),
        ];
        for (field, order) in cases {
            let seconds =
                parse_date_time(field.as_bytes(), order).map(|date_time| date_time.seconds);
            assert_eq!(seconds, Some(1_706_706_300), "{field}");
        }
    }

    #[test]
    fn malformed_date_times_are_rejected() {
        for field in
            ["2023-02-29", "1.2.10", "2024-01", "2024-01-31 25:00", "1/2-2024", "5 Maybe 2020"]
        {
            assert_eq!(parse_date_time(field.as_bytes(), DateOrder::DayFirst), None, "{field}");
        }
    }
}
