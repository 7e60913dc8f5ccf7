//! Infers the delimiter: the one that splits the most lines into the same number of fields.

use std::collections::HashMap;

use super::column_format::ValueClass;
use super::records::{Dialect, Record, Records};
use crate::text::Block;
use crate::{CsvOptions, Delimiter};

/// On a tie the later delimiter is chosen, since commas are the most likely to occur in values.
const DELIMITERS: [u8; 4] = *b",|;\t";
const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_LINES: usize = 200;

/// The first records of `text`, which starts at `line` and is the rest of the file if `is_complete`.
pub(super) fn sample_records(
    text: &[u8],
    is_complete: bool,
    line: u64,
    dialect: Dialect,
) -> Records {
    let lines = memchr::memchr2_iter(b'\n', b'\r', text).nth(SAMPLE_LINES).unwrap_or(text.len());
    let length = lines.max(SAMPLE_BYTES).min(text.len());
    let is_last = is_complete && length == text.len();
    let end = match dialect.find_record_boundary(&text[..length]) {
        whole if whole == 0 || is_last => text.len(),
        whole => whole,
    };
    Records::split(Block { text: text[..end].to_vec(), line, is_last }, dialect)
}

/// The records that are neither blank nor recognizable as comments.
pub(super) fn filter_content<'a>(records: &'a Records, options: &CsvOptions) -> Vec<Record<'a>> {
    let prefix = options.comment.as_deref().unwrap_or("#").as_bytes();
    let mut non_blank: Vec<_> = records.iter().filter(|record| !record.is_blank()).collect();
    let is_comment = |record: &Record| !prefix.is_empty() && record.starts_with(prefix);
    if options.comment.is_some() {
        non_blank.retain(|record| !is_comment(record));
    } else if let Some(first) = non_blank.iter().position(|record| !is_comment(record)) {
        // Below the first other line, `#ff0000` may be a value.
        non_blank.drain(..first);
        non_blank.retain(|record| !record.starts_with(b"# "));
    }
    non_blank
}

/// The record width that accounts for the most fields.
pub(super) fn find_dominant_width(records: &[Record]) -> usize {
    let mut field_counts = HashMap::new();
    for record in records.iter().filter(|record| record.width() > 1) {
        *field_counts.entry(record.width()).or_insert(0) += record.width();
    }
    field_counts
        .into_iter()
        .max_by_key(|&(width, count)| (count, width))
        .map_or(1, |(width, _)| width)
}

pub(super) fn infer_dialect(text: &[u8], is_complete: bool, options: &CsvOptions) -> Dialect {
    let dialect = |delimiter| Dialect { delimiter, quote: options.quote.unwrap_or(Some(b'"')) };
    if let Some(Delimiter(delimiter)) = options.delimiter {
        return dialect(delimiter);
    }
    let score = |delimiter| {
        let records = sample_records(text, is_complete, 1, dialect(delimiter));
        let rows = count_consistent_rows(&filter_content(&records, options), delimiter, options)?;
        Some((rows, records.quote_error.is_none()))
    };
    let scores =
        DELIMITERS.into_iter().filter_map(|delimiter| Some((score(delimiter)?, delimiter)));
    let best = scores.max_by_key(|&(score, _)| score).map(|(_, delimiter)| delimiter);
    let delimiter = best.or_else(|| score(b' ').map(|_| b' ')).unwrap_or(b',');
    let records = sample_records(text, is_complete, 1, dialect(delimiter));
    let body = filter_content(&records, options);
    // A single column keeps the comma delimiter unless its values contain commas, so that a later
    // row with several fields is an error.
    let has_commas = best.is_none() && body.iter().any(|record| record.width() > 1);
    let is_one_column = delimiter == b',' && (has_commas || is_column_of_decimals(&body, options));
    dialect(if is_one_column { Delimiter::NONE.0 } else { delimiter })
}

/// Counts the records of the dominant width, if they form a table of several columns.
fn count_consistent_rows(records: &[Record], delimiter: u8, options: &CsvOptions) -> Option<usize> {
    let width = Some(find_dominant_width(records)).filter(|&width| width > 1)?;
    let first_split_index = records.iter().position(|record| record.width() > 1)?;
    let rows: Vec<_> = records.iter().filter(|record| record.width() == width).collect();
    let last = rows.last()?;
    let typed_count =
        last.fields().filter(|field| ValueClass::from_field(field, options).is_typed()).count();
    let split_count =
        records[first_split_index..].iter().filter(|record| record.width() > 1).count();
    let is_table = if delimiter == b' ' {
        // Spaces occur in any text, so they must split every line, and mostly into numbers.
        records.iter().all(|record| record.trimmed_width() == last.trimmed_width())
            && 2 * typed_count >= last.trimmed_width()
            && rows.len() > 1
    } else {
        2 * split_count >= records.len() - first_split_index
            && (first_split_index == 0
                || (split_count > 1 && (first_split_index < split_count || typed_count > 0)))
    };
    is_table.then_some(rows.len())
}

/// Whether the records are one name above numbers such as 1,5, which commas would split.
fn is_column_of_decimals(records: &[Record], options: &CsvOptions) -> bool {
    let [name, values @ ..] = records else { return false };
    let is_number =
        |value: &Record| ValueClass::from_field(value.text(), options) == ValueClass::Number;
    name.width() == 1
        && values.iter().all(is_number)
        && values.iter().any(|value| value.width() > 1)
}
