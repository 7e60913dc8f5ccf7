//! Eliminates candidate formats for each column, and selects one.
//!
//! Where two formats give different values, as for 01/02/2024 or 1.234, the rest of the file must
//! disambiguate them. Otherwise the import fails, naming the option that would.

use super::column_format::{self, ColumnFormat};
use super::number::{self, NumberStyle};
use super::rows::ColumnFields;
use super::temporal;
use crate::text::format_excerpt;
use crate::{CsvOptions, DateOrder};
use crate::{Error, ErrorKind, Message, Result};

/// A field to show in a message.
#[derive(Clone)]
pub(super) struct SampleField {
    pub line: u64,
    pub field: Vec<u8>,
}

/// The inference state of one column.
#[derive(Clone)]
pub(super) struct ColumnProfile {
    /// The formats that match every field so far. If empty, the column is text.
    formats: Vec<ColumnFormat>,
    declared: bool,
    has_value: bool,
    /// A bitmask of the standard null markers seen.
    pub null_markers: u8,
    /// The last field that eliminated a format.
    pub mismatch: Option<SampleField>,
    /// The first field whose value depends on the decimal mark or the date order.
    ambiguous_field: Option<SampleField>,
}

impl ColumnProfile {
    pub fn new(formats: Vec<ColumnFormat>, declared: bool) -> Self {
        Self {
            formats,
            declared,
            has_value: declared,
            null_markers: 0,
            mismatch: None,
            ambiguous_field: None,
        }
    }

    pub fn observe(&mut self, fields: ColumnFields, options: &CsvOptions) {
        let (mut mismatch, mut ambiguous_field) = (None, None);
        for row in 0..fields.len() {
            let (field, previous_count) = (fields.trimmed(row), self.formats.len());
            if previous_count == 0 {
                break;
            }
            if column_format::is_missing(field, options) {
                self.null_markers |= column_format::find_marker_bit(field);
                // A column of nothing but `None` or `-` is text.
                if !field.is_empty()
                    && column_format::find_marker_bit(field) == 0
                    && options.null_values.is_none()
                {
                    self.formats.retain(|&format| format != ColumnFormat::Empty);
                }
                continue;
            }
            self.has_value = true;
            if field.len() < 15
                && number::parse_integer(field, NumberStyle::Plain, false).is_some()
                && !self.declared
            {
                self.formats.retain(|format| format.style().is_some());
            } else {
                self.formats.retain(|format| format.accepts(field, self.declared));
                let is_ambiguous = match self.formats.first() {
                    Some(format) if format.style().is_some() => {
                        field.iter().any(|byte| b".,".contains(byte))
                    }
                    _ => temporal::depends_on_order(field),
                };
                ambiguous_field = ambiguous_field.or(is_ambiguous.then_some(row));
            }
            if self.formats.len() < previous_count {
                mismatch = Some(row);
            }
        }
        let example =
            |row| SampleField { line: fields.line(row), field: fields.trimmed(row).to_vec() };
        self.mismatch = mismatch.map(example).or(self.mismatch.take());
        self.ambiguous_field = self.ambiguous_field.take().or(ambiguous_field.map(example));
    }

    /// Merges `later`, a copy of this profile that observed later rows.
    pub fn merge(&mut self, later: Self) {
        let previous_count = self.formats.len();
        self.formats.retain(|format| later.formats.contains(format));
        if self.formats.len() < previous_count {
            self.mismatch = later.mismatch;
        }
        self.ambiguous_field = self.ambiguous_field.take().or(later.ambiguous_field);
        self.has_value |= later.has_value;
        self.null_markers |= later.null_markers;
    }

    pub fn is_text(&self) -> bool {
        self.formats.is_empty()
    }

    fn find_format(&self, predicate: impl Fn(ColumnFormat) -> bool) -> Option<ColumnFormat> {
        self.formats.iter().copied().find(|&format| predicate(format))
    }

    fn find_point_format(&self) -> Option<ColumnFormat> {
        self.find_format(|format| format.style().is_some_and(|style| style != NumberStyle::Comma))
    }

    fn find_comma_format(&self) -> Option<ColumnFormat> {
        self.find_format(|format| format.style() == Some(NumberStyle::Comma))
    }

    /// The date order, if the fields leave only one.
    fn order(&self) -> Option<DateOrder> {
        let order = self.formats.first()?.order().filter(|_| self.ambiguous_field.is_some())?;
        self.formats.iter().all(|format| format.order() == Some(order)).then_some(order)
    }

    /// Whether the fields show that the decimal mark is a comma, or show that it is a point.
    fn uses_comma(&self) -> Option<bool> {
        self.ambiguous_field.as_ref()?;
        match (self.find_point_format(), self.find_comma_format()) {
            (Some(_), None) => Some(false),
            (None, Some(ColumnFormat::Float(_))) => Some(true),
            _ => None,
        }
    }
}

/// The file's decimal mark and date order, inferred from its unambiguous columns.
pub(super) struct FileConventions {
    delimiter: u8,
    point: bool,
    comma: bool,
    order: Option<DateOrder>,
    has_explicit_decimal: bool,
}

impl FileConventions {
    pub fn infer(profiles: &[ColumnProfile], delimiter: u8, options: &CsvOptions) -> Self {
        let has_evidence =
            |comma| profiles.iter().any(|profile| profile.uses_comma() == Some(comma));
        let mut orders = profiles.iter().filter_map(ColumnProfile::order);
        let order = orders.next().filter(|&first| orders.all(|order| order == first));
        let has_explicit_decimal = options.decimal.is_some();
        Self {
            delimiter,
            point: has_evidence(false),
            comma: has_evidence(true),
            order,
            has_explicit_decimal,
        }
    }

    /// Selects the format of column `name`, with a warning if the choice relies on convention
    /// alone.
    pub fn resolve_format(
        &self,
        name: &str,
        profile: &ColumnProfile,
    ) -> Result<(ColumnFormat, Option<Message>)> {
        let first = match profile.formats.first() {
            Some(&format) if profile.has_value || format == ColumnFormat::Empty => format,
            _ => return Ok((ColumnFormat::Text, None)),
        };
        let Some(SampleField { line, field }) = &profile.ambiguous_field else {
            return Ok((first, None));
        };
        let context = format!("column {name:?}, line {line}: {}", format_excerpt(field));
        if first.order().is_some() {
            // Dates with periods are never month first.
            let dotted = field.iter().find(|byte| !byte.is_ascii_digit()) == Some(&b'.');
            let orders = [profile.order(), self.order, dotted.then_some(DateOrder::DayFirst)];
            let with_order = |order| profile.find_format(|format| format.order() == Some(order));
            let format = orders.into_iter().flatten().find_map(with_order).ok_or_else(|| {
                let message = Message::new(format_args!("{context} is an ambiguous date; give "))
                    .with_option("date_order")
                    .with_text(" dmy, mdy or ymd");
                Error::from_message(ErrorKind::Invalid, message)
            })?;
            return Ok((format, None));
        }
        let is_comma_delimited = self.delimiter == b',';
        let format = match (profile.find_point_format(), profile.find_comma_format()) {
            _ if self.has_explicit_decimal => first,
            // In a comma-delimited file, "1,2" next to 3.5 is a list, and 10.100.200.201 an
            // address.
            (None, Some(_))
                if is_comma_delimited && (self.point || !self.comma) && !profile.declared =>
            {
                ColumnFormat::Text
            }
            (None, Some(comma)) if is_comma_delimited => {
                let warning =
                    Message::new(format_args!("{context} is read with a decimal comma; "))
                        .with_option("types")
                        .with_text(" overrides that");
                return Ok((comma, Some(warning)));
            }
            (Some(point), Some(_)) if self.point && (is_comma_delimited || !self.comma) => point,
            (Some(_), Some(comma)) if self.comma && !self.point && !is_comma_delimited => comma,
            (Some(point), Some(_))
                if !self.comma && self.delimiter != b';' && !field.contains(&b',') =>
            {
                point
            }
            (Some(point), Some(_)) if !self.comma && is_comma_delimited => {
                let warning = Message::new(format_args!("{context} is read as thousands; "))
                    .with_option_value("decimal", "comma")
                    .with_text(" overrides that");
                return Ok((point, Some(warning)));
            }
            (Some(_), Some(_)) => {
                let message = Message::new(format_args!("{context} is an ambiguous number; give "))
                    .with_option_value("decimal", "point")
                    .with_text(" or ")
                    .with_option_value("decimal", "comma");
                return Err(Error::from_message(ErrorKind::Invalid, message));
            }
            _ => first,
        };
        Ok((format, None))
    }
}
