//! Writes a stream of batches in another format, in bounded memory.

mod aligned;
mod formatter;
mod ipc;
#[cfg(feature = "parquet")]
mod parquet;
mod text;

use std::io::{BufWriter, Write};
use std::path::Path;

use flate2::write::GzEncoder;

use super::Format;
use crate::{Batches, Result, parallel};

/// Export options. A [`Format`] converts into this.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExportOptions {
    /// The format. By default a path's extension decides, and a writer gets CSV.
    pub format: Option<Format>,
    /// Starts a CSV file with a byte-order mark, which Excel needs to detect UTF-8.
    pub bom: bool,
    /// Omits the apostrophe before CSV text that a spreadsheet would evaluate, such as `=A1`.
    pub verbatim: bool,
}

impl From<Format> for ExportOptions {
    fn from(format: Format) -> Self {
        Self { format: Some(format), ..Self::default() }
    }
}

/// The counts of a completed export.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExportSummary {
    /// The number of rows.
    pub row_count: u64,
    /// The number of CSV fields that were escaped with an apostrophe to prevent formula evaluation.
    pub escaped_count: u64,
}

/// Writes the batches to `out`.
pub fn export(
    batches: Batches,
    out: &mut (dyn Write + Send),
    options: impl Into<ExportOptions>,
) -> Result<ExportSummary> {
    let options = options.into();
    let schema = batches.schema();
    let mut summary = ExportSummary::default();
    let batches = &mut batches.map(|batch| {
        parallel::check_interrupt()?;
        batch.inspect(|batch| summary.row_count += batch.num_rows() as u64)
    });
    let mut out = BufWriter::with_capacity(1 << 16, out);
    match options.format.unwrap_or(Format::Csv) {
        Format::Csv => {
            summary.escaped_count = text::write_csv(&schema, batches, &mut out, b',', options)?
        }
        Format::Tsv => {
            summary.escaped_count = text::write_csv(&schema, batches, &mut out, b'\t', options)?
        }
        Format::Json => text::write_json_array(batches, &mut out)?,
        Format::JsonLines => text::write_json_lines(batches, &mut out)?,
        #[cfg(not(feature = "parquet"))]
        Format::Parquet => {
            crate::bail!(Unsupported, "writing Parquet requires the `parquet` feature")
        }
        #[cfg(feature = "parquet")]
        Format::Parquet => parquet::write(&schema, batches, &mut out)?,
        Format::Arrow => ipc::write_file(&schema, batches, &mut out)?,
        Format::ArrowStream => ipc::write_stream(&schema, batches, &mut out)?,
        Format::Table => aligned::write(&schema, batches, &mut out)?,
    }
    out.flush()?;
    Ok(summary)
}

type BatchIterator<'a> = &'a mut dyn Iterator<Item = Result<arrow::array::RecordBatch>>;

/// Like [`export`], but compressed if `path`, the name of `file`, ends in `.gz` or `.zst`.
pub fn export_compressed(
    batches: Batches,
    file: &mut (dyn Write + Send),
    path: &Path,
    options: ExportOptions,
) -> Result<ExportSummary> {
    match path.extension().map(|text| text.to_ascii_lowercase()) {
        Some(extension) if extension == "gz" => {
            let mut encoder = GzEncoder::new(file, flate2::Compression::new(3));
            let summary = export(batches, &mut encoder, options)?;
            encoder.finish()?;
            Ok(summary)
        }
        Some(extension) if extension == "zst" => {
            let mut encoder = zstd::Encoder::new(file, 0)?;
            let summary = export(batches, &mut encoder, options)?;
            encoder.finish()?;
            Ok(summary)
        }
        _ => export(batches, file, options),
    }
}
