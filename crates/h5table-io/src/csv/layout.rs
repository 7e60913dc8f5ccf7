//! Locates the table in a CSV file: below titles and comments, with or without a header.
//!
//! A header has text where the rows below have numbers or dates. Lines are skipped only on such
//! evidence, and with a warning.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use arrow::datatypes::Schema;

use super::column_format::ValueClass;
use super::dialect::{self, filter_content, find_dominant_width};
use super::records::{Dialect, Record, Records};
use crate::text::{BLOCK_BYTES, format_excerpt};
use crate::{CsvOptions, Delimiter};
use crate::{Error, ErrorKind, Message, Result, bail};

const MAX_TITLE_ROWS: usize = 100;
const ROWS_TO_CLASSIFY: usize = 200;
const MAX_COLUMNS: usize = 100_000;

/// The dialect, the column names and the offset of the data.
#[derive(Clone)]
pub(super) struct CsvLayout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The most frequent class among the sampled fields of each column.
    pub classes: Vec<ValueClass>,
    /// The offset of the first row.
    pub start: usize,
    /// False if every field is quoted, so that quoting carries no information.
    pub quotes_are_significant: bool,
    pub warnings: Vec<Message>,
}

impl CsvLayout {
    /// Infers the layout from `head`, the first block of a file.
    pub fn infer(head: &[u8], options: &CsvOptions) -> Result<Self> {
        let is_control = |byte: &&u8| matches!(byte, 0..=8 | 14..=26);
        if head.iter().take(4096).filter(is_control).count() > 2 + head.len().min(4096) / 20 {
            let message =
                Message::new("this is not CSV, JSON, Parquet or Arrow; if it is text, give ")
                    .with_option("encoding");
            return Err(Error::from_message(ErrorKind::Invalid, message));
        }
        let (skipped, line, options) = skip_lines(head, options);
        let (text, is_complete) = (&head[skipped..], head.len() < BLOCK_BYTES);
        let dialect = dialect::infer_dialect(text, is_complete, &options);
        let records = dialect::sample_records(text, is_complete, line, dialect);
        let body = filter_content(&records, &options);
        if body.is_empty() {
            bail!(Invalid, "the file has no header and no rows");
        } else if !is_complete && records.len() == 1 {
            bail!(Unsupported, "the first row is longer than {} MiB", BLOCK_BYTES >> 20);
        }
        let sample = TableSample::new(&records, body, &options);
        let (top, is_header) = sample.find_first_record();
        let mut warnings = Vec::new();
        if dialect.delimiter == Delimiter::NONE.0 && options.delimiter.is_none() {
            warnings.push(
                Message::new("read as one column that contains commas; ")
                    .with_option("delimiter")
                    .with_text(" overrides that"),
            );
        }
        if let Some(title) = sample.body.first().filter(|first| first.offset < top.offset) {
            let (line, title) = (top.line(), format_excerpt(title.text()));
            warnings.push(
                Message::new(format_args!(
                    "skipped {title} and all other lines above line {line}; "
                ))
                .with_option("skip_rows")
                .with_text(" overrides that"),
            );
        }
        let mut start = if is_header { top.end } else { top.offset };
        let below: Vec<_> = sample.body.iter().copied().filter(|row| row.offset >= start).collect();
        match (options.header_rows, below.first()) {
            (Some(rows @ 2..), _) => {
                start = below.iter().take(rows - 1).next_back().map_or(start, |row| row.end)
            }
            (None, Some(&row)) if is_header && sample.is_unit_row(row) => {
                warnings.push(
                    Message::new(format_args!("skipped the units on line {}; ", row.line()))
                        .with_option_value("header_rows", 1)
                        .with_text(" keeps them"),
                );
                start = row.end;
            }
            (None, _) if !is_header => {
                warnings.push(
                    Message::new("the first row is read as data; ")
                        .with_option_value("header_rows", 1)
                        .with_text(" makes it the header"),
                );
            }
            _ => {}
        }
        // A trailing delimiter does not add a column.
        let trimmed_width = below.iter().map(|row| row.trimmed_width()).max().unwrap_or(0);
        let width = top.trimmed_width().max(trimmed_width.min(top.width()));
        if width > MAX_COLUMNS {
            bail!(Unsupported, "the file has {width} columns; the limit is {MAX_COLUMNS}");
        }
        let mut fields: Vec<_> =
            top.fields().map(|field| if is_header { field } else { &[][..] }).collect();
        fields.truncate(width);
        if top.starts_with(b"#")
            && records.iter().any(|above| above.offset < top.offset && above.starts_with(b"#"))
        {
            fields[0] = fields[0].strip_prefix(b"#").unwrap_or(fields[0]).trim_ascii();
        }
        if !options.verbatim {
            fields
                .iter_mut()
                .for_each(|field| *field = crate::formula::unescape(field).unwrap_or(field));
        }
        let mut classes = sample.classes;
        classes.resize(width, ValueClass::Missing);
        let has_unquoted_field =
            |row: &Record| row.spans.iter().take(width).any(|span| !span.is_quoted());
        let quotes_are_significant =
            has_unquoted_field(&top) || below.iter().any(has_unquoted_field);
        Ok(Self {
            dialect,
            names: build_column_names(&fields),
            classes,
            start: head.len().min(skipped + start),
            quotes_are_significant,
            warnings,
        })
    }

    /// Replaces each name that has a unique case-insensitive match in `reference` with that match.
    pub fn match_name_case(&mut self, reference: &Schema) {
        let reference: HashSet<_> = reference.fields().iter().map(|field| field.name()).collect();
        let given: HashSet<_> = self.names.iter().cloned().collect();
        let mut case_variants: HashMap<_, (Vec<_>, Vec<_>)> = HashMap::new();
        for name in self.names.iter_mut().filter(|name| !reference.contains(&**name)) {
            case_variants.entry(name.to_lowercase()).or_default().0.push(name);
        }
        for name in reference.into_iter().filter(|name| !given.contains(*name)) {
            case_variants.entry(name.to_lowercase()).or_default().1.push(name);
        }
        for (mut own_names, reference_names) in case_variants.into_values() {
            if let ([name], [reference_name]) = (&mut own_names[..], &reference_names[..]) {
                name.clone_from(reference_name);
            }
        }
    }
}

/// Skips `skip_rows` lines, or Excel's `sep=;` line. Returns the byte offset, its line number, and
/// `options` with that delimiter.
fn skip_lines(head: &[u8], options: &CsvOptions) -> (usize, u64, CsvOptions) {
    let mut options = options.clone();
    let mut lines = options.skip_rows.unwrap_or(0);
    if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..]
    | [b'"', b's', b'e', b'p', b'=', delimiter, b'"', ..] = *head
        && delimiter.is_ascii()
        && !b"\r\n".contains(&delimiter)
    {
        options.delimiter.get_or_insert(Delimiter(delimiter));
        lines = lines.max(1);
    }
    let ends =
        memchr::memchr2_iter(b'\n', b'\r', head).filter(|&end| !head[end..].starts_with(b"\r\n"));
    let offset = std::iter::once(0).chain(ends.map(|end| end + 1)).nth(lines);
    (offset.unwrap_or(head.len()), (lines as u64).saturating_add(1), options)
}

/// Builds unique, non-empty column names from the header `fields`.
fn build_column_names(fields: &[&[u8]]) -> Vec<String> {
    let given: Vec<_> =
        fields.iter().map(|field| String::from_utf8_lossy(field).into_owned()).collect();
    let mut used_names: HashSet<_> = given.iter().cloned().collect();
    let mut counts = HashMap::new();
    let name = |(index, given): (usize, &String)| {
        let stem = if given.is_empty() { format!("column_{}", index + 1) } else { given.clone() };
        let count: &mut usize = counts.entry(stem.clone()).or_default();
        loop {
            *count += 1;
            let name = if *count == 1 { stem.clone() } else { format!("{stem}_{count}") };
            if name == *given || used_names.insert(name.clone()) {
                return name;
            }
        }
    };
    given.iter().enumerate().map(name).collect()
}

/// The first records of a file, and the class of each column.
struct TableSample<'a> {
    records: &'a Records,
    body: Vec<Record<'a>>,
    width: usize,
    classes: Vec<ValueClass>,
    options: &'a CsvOptions,
}

impl<'a> TableSample<'a> {
    fn new(records: &'a Records, body: Vec<Record<'a>>, options: &'a CsvOptions) -> Self {
        let width = find_dominant_width(&body);
        let complete_rows: Vec<_> =
            body.iter().filter(|row| row.width() == width).take(ROWS_TO_CLASSIFY).collect();
        // The second half is the most likely to be data.
        let rows: Vec<Vec<_>> = complete_rows[complete_rows.len() / 2..]
            .iter()
            .map(|row| row.fields().map(|field| ValueClass::from_field(field, options)).collect())
            .collect();
        let class = |column: usize| {
            let count =
                |class: &ValueClass| rows.iter().filter(|row| row[column] == *class).count();
            let candidates =
                [ValueClass::Text, ValueClass::Bool, ValueClass::Temporal, ValueClass::Number];
            candidates
                .into_iter()
                .filter(|class| count(class) > 0)
                .max_by_key(count)
                .unwrap_or(ValueClass::Missing)
        };
        Self { records, body, width, classes: (0..width).map(class).collect(), options }
    }

    /// Counts the fields of `row` in non-text columns that match, and that do not match, the
    /// column's class.
    fn count_class_matches(&self, row: Record) -> (usize, usize) {
        let typed = row.fields().zip(&self.classes).filter(|(_, class)| class.is_typed());
        typed.fold((0, 0), |(matches, mismatches), (field, &class)| {
            match ValueClass::from_field(field, self.options) {
                ValueClass::Missing => (matches, mismatches),
                actual if actual == class => (matches + 1, mismatches),
                _ => (matches, mismatches + 1),
            }
        })
    }

    fn find_record(&self, predicate: impl Fn(&Record) -> bool) -> Option<Record<'a>> {
        self.records.iter().take(10 * MAX_TITLE_ROWS).find(predicate)
    }

    /// Whether a blank line lies above the row, and none below.
    fn is_section_start(&self, row: Record) -> bool {
        self.find_record(|above| above.end == row.offset).is_some_and(Record::is_blank)
            && !self.find_record(|below| below.offset == row.end).is_some_and(Record::is_blank)
    }

    /// The table's first record, and whether that is a header.
    fn find_first_record(&self) -> (Record<'a>, bool) {
        let first = match self.options.skip_rows {
            Some(_) => self.body[0],
            None => {
                match self.find_header_by_type().filter(|_| self.options.header_rows != Some(0)) {
                    Some(header) => return (header, true),
                    None => self.find_first_non_title(),
                }
            }
        };
        let (matches, mismatches) = self.count_class_matches(first);
        let is_data = matches > 0
            && mismatches == 0
            && first.width() == self.width
            && !has_numeric_names(first);
        if self.options.header_rows == Some(0) {
            return (first, false);
        }
        let above = self.find_record(|above| above.end == first.offset).filter(|above| {
            let is_header_like = !above.starts_with(b"# ") && self.width > 1 && mismatches == 0;
            above.starts_with(b"#") && above.width() == self.width && (is_data || is_header_like)
        });
        match above.filter(|_| self.options.comment.is_none()) {
            Some(commented) => (commented, true),
            None => (first, !is_data || self.options.header_rows.is_some()),
        }
    }

    /// Among the text rows above the data, finds the one with the most distinct names.
    fn find_header_by_type(&self) -> Option<Record<'a>> {
        let rows =
            self.body.iter().take(MAX_TITLE_ROWS).map(|&row| (row, self.count_class_matches(row)));
        let is_data = |row: Record, matches: usize, mismatches: usize| {
            matches > 0
                && matches >= mismatches
                && row.width() == self.width
                && 2 * row.count_non_empty() > self.width
        };
        let above =
            rows.take_while(|&(row, (matches, mismatches))| !is_data(row, matches, mismatches));
        let text_rows = above.filter(|&(row, (matches, mismatches))| {
            mismatches > matches && (row.width() > 1 || self.width == 1)
        });
        let best = text_rows.map(|(row, _)| row).max_by_key(|row| {
            // pandas leaves the first name empty.
            let names: HashSet<_> = row
                .fields()
                .enumerate()
                .filter(|(index, field)| *index == 0 || !field.is_empty())
                .map(|(_, field)| field)
                .collect();
            (names.len(), self.is_section_start(*row), Reverse(row.offset))
        });
        best.filter(|header| {
            header.count_non_empty() > 1
                || header.offset == self.find_first_non_title().offset
                || self.width == 1
        })
    }

    /// Without type evidence, a title is a single field, or a narrow row above a blank line.
    fn find_first_non_title(&self) -> Record<'a> {
        let top = || self.body.iter().copied().take(MAX_TITLE_ROWS);
        let is_title = |row: &Record| {
            let is_narrow = row.width() < self.width || self.width > 2;
            row.trimmed_width() == 1
                && is_narrow
                && !ValueClass::from_field(row.first_field(), self.options).is_typed()
        };
        let first_complete = top().find(|row| row.trimmed_width() >= self.width);
        let after_blank_line = first_complete.filter(|&row| {
            let mut above = top().take_while(|above| above.offset < row.offset);
            self.is_section_start(row) && above.all(|above| above.trimmed_width() <= 2)
        });
        after_blank_line.or_else(|| top().find(|row| !is_title(row))).unwrap_or(self.body[0])
    }

    /// Whether `row`, below the header, is a row of units: text only in non-text columns.
    fn is_unit_row(&self, row: Record) -> bool {
        let (matches, mismatches) = self.count_class_matches(row);
        let is_bracketed = |field: &[u8]| matches!(field, [b'(', .., b')'] | [b'[', .., b']']);
        let is_unit_field = |(field, class): (&[u8], &ValueClass)| {
            class.is_typed() || is_bracketed(field) || matches!(field, b"" | b"-")
        };
        let has_short_fields = self.width > 2 && row.fields().all(|field| field.len() <= 4);
        let is_unambiguous = mismatches > 1
            || (mismatches == 1 && (has_short_fields || row.fields().any(is_bracketed)));
        matches == 0 && is_unambiguous && row.fields().zip(&self.classes).all(is_unit_field)
    }
}

/// Whether the numbers in `row` are column names: increasing years, or a data frame's default 0, 1,
/// 2.
fn has_numeric_names(row: Record) -> bool {
    let is_label =
        |field: &&[u8]| !field.first().is_some_and(|byte| byte.is_ascii_digit() || *byte == b'-');
    let numbers =
        row.fields().skip_while(is_label).map(|field| lexical_core::parse::<usize>(field).ok());
    let Some(numbers) = numbers.collect::<Option<Vec<_>>>() else { return false };
    let are_years = numbers.is_sorted_by(|a, b| a < b)
        && numbers.iter().all(|year| (1800..2200).contains(year));
    let are_indices = row.first_field().is_empty() && numbers.iter().copied().eq(0..numbers.len());
    (numbers.len() > 1 && are_years) || (!numbers.is_empty() && are_indices)
}
