//! The formats in which a CSV column can be parsed.

use arrow::datatypes::{DataType, TimeUnit};

use super::number::{self, NumberStyle};
use super::temporal;
use crate::{CsvOptions, DateOrder, DecimalMark};

/// One way to parse the fields of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ColumnFormat {
    /// No field has a value.
    Empty,
    Bool,
    Int(NumberStyle),
    Float(NumberStyle),
    Date(DateOrder),
    Timestamp {
        order: DateOrder,
        zoned: bool,
        unit: TimeUnit,
    },
    Time(TimeUnit),
    Text,
}

const UNITS: [TimeUnit; 2] = [TimeUnit::Microsecond, TimeUnit::Nanosecond];

impl ColumnFormat {
    /// The formats that `options` and the `declared` type allow, in order of preference.
    pub fn candidates(options: &CsvOptions, declared: Option<&DataType>) -> Vec<Self> {
        let styles: &[NumberStyle] = match options.decimal {
            None => &[NumberStyle::Plain, NumberStyle::Point, NumberStyle::Comma],
            Some(DecimalMark::Point) => &[NumberStyle::Plain, NumberStyle::Point],
            Some(DecimalMark::Comma) => &[NumberStyle::Comma],
        };
        let any_order = [DateOrder::YearFirst, DateOrder::DayFirst, DateOrder::MonthFirst];
        let orders =
            if options.date_order.is_some() { options.date_order.as_slice() } else { &any_order };
        let ints = styles.iter().map(|&style| Self::Int(style));
        let floats = styles.iter().map(|&style| Self::Float(style));
        let dates = orders.iter().map(|&order| Self::Date(order));
        let timestamps =
            |zoned, unit| orders.iter().map(move |&order| Self::Timestamp { order, zoned, unit });
        let Some(declared) = declared else {
            let timestamps = UNITS
                .into_iter()
                .flat_map(|unit| timestamps(false, unit).chain(timestamps(true, unit)));
            let others =
                ints.chain(floats).chain(dates).chain(timestamps).chain(UNITS.map(Self::Time));
            return [Self::Empty, Self::Bool].into_iter().chain(others).collect();
        };
        match declared {
            DataType::Null => vec![Self::Empty],
            DataType::Boolean => vec![Self::Bool],
            DataType::Date32 | DataType::Date64 => dates.collect(),
            DataType::Timestamp(unit, None) => timestamps(false, *unit).collect(),
            DataType::Timestamp(unit, _) => {
                timestamps(true, *unit).chain(timestamps(false, *unit)).collect()
            }
            DataType::Time32(unit) | DataType::Time64(unit) => vec![Self::Time(*unit)],
            // Integer columns get float candidates too, so that `1.234` is not silently parsed as
            // 1234.
            number if number.is_numeric() => ints.chain(floats).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether the trimmed `field` parses in this format.
    pub fn accepts(self, field: &[u8], declared: bool) -> bool {
        match self {
            Self::Empty => false,
            Self::Bool => parse_boolean(field, declared).is_some(),
            Self::Int(style) => {
                number::parse_integer(field, style, declared).is_some()
                    && !number::to_plain(field, style).is_some_and(|plain| plain.contains(&b'.'))
            }
            Self::Float(style) => number::parse_float(field, style, declared).is_some(),
            Self::Date(order) => temporal::parse_date(field, order).is_some(),
            Self::Timestamp { order, zoned, unit } => {
                parse_timestamp(field, order, zoned, unit).is_some()
            }
            Self::Time(unit) => parse_time(field, unit).is_some(),
            Self::Text => true,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Empty => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Int(_) => DataType::Int64,
            Self::Float(_) => DataType::Float64,
            Self::Date(_) => DataType::Date32,
            Self::Timestamp { zoned, unit, .. } => {
                DataType::Timestamp(unit, zoned.then(|| "UTC".into()))
            }
            Self::Time(unit @ (TimeUnit::Second | TimeUnit::Millisecond)) => DataType::Time32(unit),
            Self::Time(unit) => DataType::Time64(unit),
            Self::Text => DataType::Utf8,
        }
    }

    pub fn style(self) -> Option<NumberStyle> {
        match self {
            Self::Int(style) | Self::Float(style) => Some(style),
            _ => None,
        }
    }

    pub fn order(self) -> Option<DateOrder> {
        match self {
            Self::Date(order) | Self::Timestamp { order, .. } => Some(order),
            _ => None,
        }
    }
}

fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => temporal::NANOS_PER_SECOND,
    }
}

#[inline]
pub(super) fn parse_timestamp(
    field: &[u8],
    order: DateOrder,
    zoned: bool,
    unit: TimeUnit,
) -> Option<i64> {
    temporal::parse_date_time(field, order)
        .filter(|date_time| date_time.zoned == zoned)?
        .to_ticks(ticks_per_second(unit))
}

pub(super) fn parse_time(field: &[u8], unit: TimeUnit) -> Option<i64> {
    temporal::parse_time(field)?.to_ticks(ticks_per_second(unit))
}

/// Single letters and digits are accepted only if `declared`, since `F` and `N` are ambiguous.
pub(super) fn parse_boolean(field: &[u8], declared: bool) -> Option<bool> {
    const WORDS: [(&str, &str); 5] = [
        ("true", "false"),
        ("yes", "no"),
        ("wahr", "falsch"),
        ("vrai", "faux"),
        ("verdadero", "falso"),
    ];
    const SHORT: [(&str, &str); 4] = [("1", "0"), ("t", "f"), ("y", "n"), ("on", "off")];
    let equals = |word: &str| field.eq_ignore_ascii_case(word.as_bytes());
    let mut pairs = WORDS.iter().chain(SHORT.iter().filter(|_| declared));
    pairs.find_map(|(yes, no)| if equals(yes) { Some(true) } else { equals(no).then_some(false) })
}

/// Null markers that programs export. In a text column they are null only if the file also uses
/// them in a non-text column: `NA` may be Namibia.
const STANDARD_NULL_MARKERS: [&[u8]; 4] = [b"NA", b"NULL", b"null", b"\\N"];
/// Null markers that apply only to non-text columns.
const NON_TEXT_NULL_MARKERS: [&str; 12] =
    ["na", "n/a", "n.a.", "#n/a", "<na>", "null", "none", "nat", "-", "--", "\u{2013}", "\u{2014}"];

/// The bit of the entry of `STANDARD_NULL_MARKERS` that equals `field`, or 0.
#[inline]
pub(super) fn find_marker_bit(field: &[u8]) -> u8 {
    STANDARD_NULL_MARKERS.iter().position(|marker| *marker == field).map_or(0, |index| 1 << index)
}

/// Whether a trimmed field means "missing" in a column that is not text.
pub(super) fn is_missing(field: &[u8], options: &CsvOptions) -> bool {
    field.is_empty()
        || match &options.null_values {
            Some(null_markers) => null_markers.iter().any(|marker| marker.as_bytes() == field),
            None => {
                find_marker_bit(field) != 0
                    || NON_TEXT_NULL_MARKERS
                        .iter()
                        .any(|marker| field.eq_ignore_ascii_case(marker.as_bytes()))
            }
        }
}

/// The coarse type of one field, which distinguishes a header or a footer from data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ValueClass {
    Missing,
    Number,
    Temporal,
    Bool,
    Text,
}

impl ValueClass {
    pub fn from_field(field: &[u8], options: &CsvOptions) -> Self {
        let is_number = |style| number::parse_float(field, style, true).is_some();
        let is_date_time = |order| temporal::parse_date_time(field, order).is_some();
        if is_missing(field, options) {
            Self::Missing
        } else if is_number(NumberStyle::Point) || is_number(NumberStyle::Comma) {
            Self::Number
        } else if is_date_time(DateOrder::DayFirst)
            || is_date_time(DateOrder::MonthFirst)
            || temporal::parse_time(field).is_some()
        {
            Self::Temporal
        } else if parse_boolean(field, false).is_some() {
            Self::Bool
        } else {
            Self::Text
        }
    }

    pub fn is_typed(self) -> bool {
        !matches!(self, Self::Missing | Self::Text)
    }
}
