//! Writes CSV and JSON, formatting slices of each batch in parallel.
//!
//! The `writer` crate, on which Arrow's CSV writer is built, has one quoting policy for all fields.
//! This writer decides per field, so that `""` and `"NA"` are read back as strings rather than
//! null.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{RecordBatch, StructArray};
use arrow::datatypes::Schema;

use super::formatter::ValueFormatter;
use super::{BatchIterator, ExportOptions};
use crate::formula;
use crate::{Result, parallel};

const FIELDS_PER_SLICE: usize = 1 << 15;

fn write_slices(
    batches: BatchIterator,
    format: &(dyn Fn(&RecordBatch) -> Result<String> + Sync),
    write: &mut dyn FnMut(&str) -> std::io::Result<()>,
) -> Result<()> {
    for batch in batches {
        let batch = batch?;
        let (rows, step) =
            (batch.num_rows(), (FIELDS_PER_SLICE / batch.num_columns().max(1)).max(16));
        let starts: Vec<_> = (0..rows).step_by(step).collect();
        for slice_starts in starts.chunks(4 * parallel::get_thread_count()) {
            let slice = |start: usize| format(&batch.slice(start, step.min(rows - start)));
            parallel::map(slice_starts.to_vec(), slice)?.iter().try_for_each(|text| write(text))?;
        }
    }
    Ok(())
}

fn format_json_rows(batch: &RecordBatch, prefix: &str, suffix: &str) -> Result<String> {
    let rows = StructArray::from(batch.clone());
    let (formatter, mut out) = (ValueFormatter::new(&rows)?, String::new());
    for row in 0..batch.num_rows() {
        out.push_str(prefix);
        formatter.write_json(row, &mut out)?;
        out.push_str(suffix);
    }
    Ok(out)
}

pub(super) fn write_json_lines(batches: BatchIterator, out: &mut dyn Write) -> Result<()> {
    write_slices(batches, &|batch| format_json_rows(batch, "", "\n"), &mut |text| {
        out.write_all(text.as_bytes())
    })
}

pub(super) fn write_json_array(batches: BatchIterator, out: &mut dyn Write) -> Result<()> {
    out.write_all(b"[")?;
    let mut first_comma = 1;
    write_slices(batches, &|batch| format_json_rows(batch, ",\n", ""), &mut |text| {
        out.write_all(&text.as_bytes()[std::mem::take(&mut first_comma)..])
    })?;
    Ok(out.write_all(b"\n]\n")?)
}

/// Writes CSV. Returns the number of fields that were escaped as formulas.
pub(super) fn write_csv(
    schema: &Schema,
    batches: BatchIterator,
    out: &mut dyn Write,
    delimiter: u8,
    options: ExportOptions,
) -> Result<u64> {
    let writer =
        CsvWriter { delimiter, verbatim: options.verbatim, escaped_count: AtomicU64::new(0) };
    let mut header = String::from(if options.bom { "\u{feff}" } else { "" });
    for (column, field) in schema.fields().iter().enumerate() {
        header.extend((column > 0).then_some(char::from(delimiter)));
        let start = header.len();
        header.push_str(field.name());
        writer.escape_field(&mut header, start);
    }
    writeln!(out, "{header}")?;
    write_slices(batches, &|batch| writer.format_rows(batch), &mut |text| {
        out.write_all(text.as_bytes())
    })?;
    Ok(writer.escaped_count.into_inner())
}

struct CsvWriter {
    delimiter: u8,
    verbatim: bool,
    escaped_count: AtomicU64,
}

impl CsvWriter {
    fn format_rows(&self, batch: &RecordBatch) -> Result<String> {
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|array| ValueFormatter::new(array))
            .collect::<Result<_>>()?;
        let mut out = String::with_capacity(8 * batch.num_rows() * columns.len());
        for row in 0..batch.num_rows() {
            for (column, formatter) in columns.iter().enumerate() {
                out.extend((column > 0).then_some(char::from(self.delimiter)));
                let start = out.len();
                if !formatter.is_null(row) {
                    formatter.write_plain(row, &mut out)?;
                    if formatter.is_text() {
                        self.escape_field(&mut out, start);
                    }
                } else if columns.len() == 1 {
                    // Readers skip an empty line.
                    out.push_str("\"\"");
                }
            }
            out.push('\n');
        }
        Ok(out)
    }

    /// Escapes and quotes `out[start..]` if a reader could split it, trim it, evaluate it or parse
    /// it as null.
    fn escape_field(&self, out: &mut String, start: usize) {
        let is_formula = !self.verbatim && formula::needs_escape(&out.as_bytes()[start..]);
        if is_formula {
            out.insert(start, formula::ESCAPE);
            self.escaped_count.fetch_add(1, Ordering::Relaxed);
        }
        let text = &out[start..];
        let is_special = |byte| {
            matches!(byte, b'"' | b'\n' | b'\r' | b';' | b'\t' | b'|') || byte == self.delimiter
        };
        if is_formula
            || matches!(text, "" | "NA" | "NULL" | "null" | "\\N")
            || text.starts_with('#')
            || text.trim_ascii().len() < text.len()
            || text.bytes().any(is_special)
        {
            let text = out.split_off(start).replace('"', "\"\"");
            out.extend(["\"", &text, "\""]);
        }
    }
}
