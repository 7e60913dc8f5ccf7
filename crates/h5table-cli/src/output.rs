//! Writes results to standard output or a file, and messages to standard error.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, record_batch};
use h5table::io::{self, ExportOptions, Format};
use h5table::{Batches, Message, OptionHint, Result, WriteOptions, error};

use crate::progress::Progress;

/// The options of every subcommand whose result is a table.
#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// table, csv, tsv, json, jsonl, parquet, arrow or arrows [default: a table on a terminal, CSV
    /// in a pipe, or what the extension of OUT names]
    #[arg(long)]
    format: Option<Format>,
    /// Write to this file. A name that ends in .h5 or .hdf5 gets a new table
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Start CSV with a byte-order mark, which Excel needs to detect UTF-8
    #[arg(long)]
    bom: bool,
    /// In CSV, do not escape text that a spreadsheet would evaluate, such as =A1
    #[arg(long)]
    verbatim: bool,
}

impl Output {
    /// The file that `-o` names.
    pub fn path(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    /// Whether the result goes to a terminal and `--format` is not set.
    pub fn is_interactive(&self) -> bool {
        self.format.is_none() && self.path().is_none() && std::io::stdout().is_terminal()
    }

    /// Prints a bare number, or writes it to a file as a table.
    pub fn write_count(&self, count: u64) -> Result<()> {
        match self.path() {
            None => print(count),
            Some(_) => self.write(record_batch!(("count", UInt64, [count]))?),
        }
    }

    pub fn write(&self, batches: impl Into<Batches>) -> Result<()> {
        let format = if self.is_interactive() { Some(Format::Table) } else { self.format };
        let options = ExportOptions { format, bom: self.bom, verbatim: self.verbatim };
        let summary = match self.path() {
            None => io::export(batches.into(), &mut std::io::stdout(), options)?,
            Some(path) => {
                let (progress, batches) = (Progress::rows("writing"), batches.into());
                let (bar, schema) = (progress.bar(), batches.schema());
                let counted = batches.inspect(move |batch| {
                    bar.inc(batch.as_ref().map_or(0, |batch| batch.num_rows() as u64))
                });
                let batches = Batches::new(schema, counted);
                let is_hdf5 = path.extension().is_some_and(|extension| {
                    ["h5", "hdf5"].iter().any(|candidate| extension.eq_ignore_ascii_case(candidate))
                });
                match (is_hdf5, format) {
                    (false, _) => io::export_to_path(batches, path, options)?,
                    (true, None) => {
                        return h5table::write(path, batches, &WriteOptions::default()).map(drop);
                    }
                    (true, Some(_)) => {
                        return Err(error!(
                            Invalid,
                            "the output is an HDF5 file, so --format does not apply"
                        )
                        .in_file(path.display()));
                    }
                }
            }
        };
        if summary.escaped_count > 0 {
            print_note(format_args!(
                "put an apostrophe before fields that a spreadsheet would evaluate: {}; --verbatim omits it",
                summary.escaped_count
            ));
        }
        Ok(())
    }
}

/// Renders `message` with each option as a command-line flag, such as `--skip-rows 2`.
pub fn render_message(message: &Message) -> String {
    message.render(|OptionHint { name, value }| {
        let flag = match *name {
            "null_values" => "null".to_owned(),
            "types" => "type".to_owned(),
            _ => name.replace('_', "-"),
        };
        match value.as_deref() {
            None | Some("true") => format!("--{flag}"),
            Some("") => format!("--{flag} ''"),
            Some(value) => format!("--{flag} {value}"),
        }
    })
}

/// Prints a line of a result.
pub fn print(line: impl Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", replace_control_characters(line))?)
}

/// Prints a message on standard error, if that is still open.
pub fn print_stderr(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", replace_control_characters(message));
}

pub fn print_note(message: impl Display) {
    print_stderr(format_args!("note: {message}"));
}

/// Names from a file may contain control characters, which must not reach a terminal.
fn replace_control_characters(text: impl Display) -> String {
    text.to_string()
        .replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

/// Builds a batch of string columns from `rows`.
pub fn build_text_table<const N: usize>(
    names: [&str; N],
    rows: &[[String; N]],
) -> Result<RecordBatch> {
    let column = |index: usize| {
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[index]))) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter(names.into_iter().zip((0..N).map(column)))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_render_as_flags() {
        let cases = [
            (Message::default().with_option("skip_rows"), "--skip-rows"),
            (Message::default().with_option("null_values"), "--null"),
            (Message::default().with_option("types"), "--type"),
            (Message::default().with_option_value("header_rows", 1), "--header-rows 1"),
            (Message::default().with_option_value("comment", ""), "--comment ''"),
            (Message::default().with_option_value("overwrite", true), "--overwrite"),
            (Message::new("found `skip_rows`"), "found `skip_rows`"),
        ];
        for (message, expected) in cases {
            assert_eq!(render_message(&message), expected);
        }
    }
}
