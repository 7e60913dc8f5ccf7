//! Selects the data rows of a block, excluding blank rows, comments and the footer.

use super::column_format::ValueClass;
use super::layout::CsvLayout;
use super::records::{Record, Records, Span};
use crate::CsvOptions;
use crate::text::{Block, format_excerpt};
use crate::{Error, ErrorKind, Message, Result};

const MAX_FOOTER_ROWS: usize = 10;
const TOTAL_LABELS: [&str; 8] =
    ["total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"];

/// The rows of one block, each as wide as the table.
pub(super) struct DataRows {
    records: Records,
    /// The index of each row's first field in `records.fields`.
    first_field_indices: Vec<u32>,
    /// The number of skipped blank rows.
    pub blank_count: u64,
    pub comment_count: u64,
    pub first_comment_line: Option<u64>,
    pub footer_warning: Option<Message>,
}

/// One column of [`DataRows`].
#[derive(Clone, Copy)]
pub(super) struct ColumnFields<'a> {
    records: &'a Records,
    first_field_indices: &'a [u32],
    column: usize,
}

impl<'a> ColumnFields<'a> {
    pub fn len(self) -> usize {
        self.first_field_indices.len()
    }

    /// A field's content, and whether it was quoted.
    #[inline]
    pub fn raw(self, row: usize) -> (&'a [u8], bool) {
        let span = self.records.fields[self.first_field_indices[row] as usize + self.column];
        (self.records.bytes(span), span.is_quoted())
    }

    #[inline]
    pub fn trimmed(self, row: usize) -> &'a [u8] {
        self.raw(row).0.trim_ascii()
    }

    pub fn line(self, row: usize) -> u64 {
        self.records
            .block
            .line_at(self.records.fields[self.first_field_indices[row] as usize].offset())
    }
}

impl DataRows {
    pub fn from_block(block: Block, layout: &CsvLayout, options: &CsvOptions) -> Result<Self> {
        block.check_utf8()?;
        let mut records = Records::split(block, layout.dialect);
        if let Some((offset, quote_error)) = records.quote_error {
            let line = records.block.line_at(offset);
            let message = Message::new(format_args!("line {line}: {quote_error}; "))
                .with_option_value("quote", "none")
                .with_text(" reads quotes as text");
            return Err(Error::from_message(ErrorKind::Invalid, message));
        }
        let (end, footer_warning) = if records.block.is_last {
            find_footer(&records, layout, options)
        } else {
            (records.len(), None)
        };
        let width = layout.names.len();
        let (mut first_field_indices, mut padded) = (Vec::with_capacity(end), Vec::new());
        let (mut blank_count, mut comment_count, mut first_comment_line) = (0, 0, None);
        for record in records.iter().take(end) {
            let is_blank = record.is_blank();
            // Programs write a single-column row with a null as `""`.
            if is_blank && !options.keep_blank_rows && !(width == 1 && record.spans[0].is_quoted())
            {
                blank_count += u64::from(record.width() > 1 || width == 1);
            } else if is_comment(record, layout, options) {
                comment_count += 1;
                first_comment_line.get_or_insert_with(|| record.line());
            } else if record.width() == width
                || (record.width() > width && record.trimmed_width() <= width)
            {
                first_field_indices.push(record.first as u32);
            } else if record.width() < width && (is_blank || options.pad_short_rows) {
                first_field_indices.push((records.fields.len() + padded.len()) as u32);
                padded.extend(record.spans);
                padded.resize(padded.len() + width - record.width(), Span::default());
            } else {
                return Err(make_field_count_error(record, width));
            }
        }
        records.fields.append(&mut padded);
        Ok(Self {
            records,
            first_field_indices,
            blank_count,
            comment_count,
            first_comment_line,
            footer_warning,
        })
    }

    pub fn len(&self) -> usize {
        self.first_field_indices.len()
    }

    pub fn column(&self, column: usize) -> ColumnFields<'_> {
        ColumnFields {
            records: &self.records,
            first_field_indices: &self.first_field_indices,
            column,
        }
    }
}

#[cold]
fn make_field_count_error(record: Record, expected: usize) -> Error {
    let (line, actual, text) = (record.line(), record.width(), format_excerpt(record.text()));
    let message = Message::new(format_args!(
        "line {line}: expected {expected} fields, found {actual} in {text}; "
    ));
    let message = if actual < expected {
        message
            .with_option("pad_short_rows")
            .with_text(" fills such rows, and ")
            .with_option("skip_footer")
            .with_text(" drops rows at the end")
    } else {
        message
            .with_text("quote text that contains the delimiter, or check ")
            .with_option("delimiter")
            .with_text(" and ")
            .with_option("skip_rows")
    };
    Error::from_message(ErrorKind::Invalid, message)
}

/// Unless `options.comment` is set, a line that starts with `#` is a comment only if it cannot be
/// data, as `#ff0000,red` can.
fn is_comment(record: Record, layout: &CsvLayout, options: &CsvOptions) -> bool {
    match &options.comment {
        Some(prefix) => !prefix.is_empty() && record.starts_with(prefix.as_bytes()),
        None if record.first_field().first() != Some(&b'#') || record.spans[0].is_quoted() => {
            layout.classes[0].is_typed() && is_annotation(record, layout, options)
        }
        None => {
            let width = layout.names.len();
            let is_free_text = matches!(record.first_field(), [b'#'] | [b'#', b' ', ..]);
            record.width() < width
                || record.trimmed_width() > width
                || (is_free_text && layout.classes[0].is_typed())
        }
    }
}

/// Whether `record` has only free text in its first field, as in a spreadsheet annotation.
fn is_annotation(record: Record, layout: &CsvLayout, options: &CsvOptions) -> bool {
    record.width() > 1
        && layout.names.len() > 2
        && record.trimmed_width() == 1
        && record.first_field().contains(&b' ')
        && ValueClass::from_field(record.first_field(), options) == ValueClass::Text
}

/// Returns the number of records above the footer, and a warning about the last rows.
fn find_footer(
    records: &Records,
    layout: &CsvLayout,
    options: &CsvOptions,
) -> (usize, Option<Message>) {
    let non_blank = (0..records.len()).rev().filter(|&index| !records.get(index).is_blank());
    if let Some(rows) = options.skip_footer {
        return (non_blank.take(rows).last().unwrap_or(records.len()), None);
    }
    let last: Vec<_> = non_blank.take(MAX_FOOTER_ROWS).collect();
    let follows_blank_line = |index: usize| {
        let mut above = (0..index).rev().take(MAX_FOOTER_ROWS).map(|above| records.get(above));
        above
            .find(|above| above.is_blank() || above.count_non_empty() > 1)
            .is_some_and(Record::is_blank)
    };
    let is_footer = |&&index: &&usize| {
        is_footer(records.get(index), follows_blank_line(index), layout, options)
    };
    if let Some(&first) = last.iter().take_while(is_footer).last() {
        let (line, text) = (records.get(first).line(), format_excerpt(records.get(first).text()));
        let warning = Message::new(format_args!("skipped the footer from line {line}, {text}; "))
            .with_option_value("skip_footer", 0)
            .with_text(" keeps it");
        return (first, Some(warning));
    }
    let total = last
        .first()
        .map(|&index| records.get(index))
        .filter(|row| find_total_label(*row).is_some());
    let warning = |row: Record| {
        Message::new(format_args!("line {} looks like totals; ", row.line()))
            .with_option_value("skip_footer", 1)
            .with_text(" drops it")
    };
    (records.len(), total.map(warning))
}

/// The index of the field that labels `record` as a row of totals.
fn find_total_label(record: Record) -> Option<usize> {
    let (column, label) = record.fields().enumerate().find(|(_, field)| !field.is_empty())?;
    let label = label.strip_suffix(b":").unwrap_or(label);
    TOTAL_LABELS.iter().any(|word| label.eq_ignore_ascii_case(word.as_bytes())).then_some(column)
}

/// Whether a trailing `record` is unambiguously not data. A row that only has a type mismatch is
/// data, and widens its columns or causes an error.
fn is_footer(
    record: Record,
    follows_blank_line: bool,
    layout: &CsvLayout,
    options: &CsvOptions,
) -> bool {
    let width = layout.names.len();
    let is_typed = |column: usize| layout.classes.get(column).is_some_and(|class| class.is_typed());
    if width > 1 && find_total_label(record).is_some_and(is_typed) {
        return true;
    }
    let first = record.first_field();
    if ValueClass::from_field(first, options) != ValueClass::Text || width == 1 {
        return false;
    }
    if record.count_non_empty() == 1 {
        return first == b"```" || (follows_blank_line && (record.width() == 1 || is_typed(0)));
    }
    let repeats =
        record.fields().enumerate().filter(|&(column, field)| is_typed(column) && field == first);
    first.contains(&b' ')
        && repeats.count() > 1
        && record.fields().all(|field| field.is_empty() || field == first)
}
