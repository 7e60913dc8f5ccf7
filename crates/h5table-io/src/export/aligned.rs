//! Writes a table with aligned columns for display.

use std::io::Write;

use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use super::BatchIterator;
use super::formatter::ValueFormatter;
use crate::Result;

/// The rows that are measured together. Columns widen, if they must, from one page to the next.
const PAGE_ROWS: usize = 2_000;
/// A longer value is written whole, but does not widen its column.
const MAX_WIDTH: usize = 80;

pub(super) fn write(schema: &Schema, batches: BatchIterator, out: &mut dyn Write) -> Result<()> {
    let fields = schema.fields();
    let mut table = AlignedTable {
        widths: vec![0; fields.len()],
        is_right_aligned: fields.iter().map(|field| field.data_type().is_numeric()).collect(),
        page: vec![fields.iter().map(|field| escape_control_characters(field.name())).collect()],
        has_header_separator: false,
    };
    let mut text = String::new();
    for batch in batches {
        let batch = batch?;
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|array| ValueFormatter::new(array))
            .collect::<Result<_>>()?;
        for row in 0..batch.num_rows() {
            let format_value = |formatter: &ValueFormatter| {
                text.clear();
                if formatter.is_null(row) {
                    return Ok("null".to_owned());
                }
                formatter.write_plain(row, &mut text)?;
                Ok(if text == "null" {
                    format!("{text:?}")
                } else {
                    escape_control_characters(&text)
                })
            };
            table.page.push(columns.iter().map(format_value).collect::<Result<_>>()?);
            if table.page.len() == PAGE_ROWS {
                table.flush(out)?;
            }
        }
    }
    table.flush(out)
}

/// Escapes control characters, which would break the layout or act as terminal commands.
fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

struct AlignedTable {
    widths: Vec<usize>,
    is_right_aligned: Vec<bool>,
    page: Vec<Vec<String>>,
    has_header_separator: bool,
}

impl AlignedTable {
    fn flush(&mut self, out: &mut dyn Write) -> Result<()> {
        for (column, width) in self.widths.iter_mut().enumerate() {
            let widths = self.page.iter().map(|row| row[column].width().min(MAX_WIDTH));
            *width = widths.fold(*width, usize::max);
        }
        if !std::mem::replace(&mut self.has_header_separator, true) {
            self.page.insert(1, self.widths.iter().map(|&width| "-".repeat(width)).collect());
        }
        for row in self.page.drain(..) {
            let mut line = String::new();
            for (column, value) in row.iter().enumerate() {
                let padding = " ".repeat(self.widths[column].saturating_sub(value.width()));
                let parts = if self.is_right_aligned[column] {
                    [&padding, value]
                } else {
                    [value, &padding]
                };
                line.extend([parts[0], parts[1], "  "]);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
