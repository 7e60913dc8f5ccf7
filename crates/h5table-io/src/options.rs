//! Import options and events.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};

use crate::{Error, Message, Result, bail};

/// A format for tables outside HDF5.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Comma-separated values. On input, any delimiter.
    Csv,
    /// Tab-separated values.
    Tsv,
    /// One JSON array of objects.
    Json,
    /// One JSON object on each line.
    JsonLines,
    /// Apache Parquet.
    Parquet,
    /// The Arrow IPC file format, also called Feather.
    Arrow,
    /// The Arrow IPC stream format.
    ArrowStream,
    /// Aligned columns for display. Output only.
    Table,
}

impl Format {
    /// Infers the format from the extension of `path`, ignoring `.gz` and `.zst`.
    pub fn from_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.to_ascii_lowercase();
        let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
        name.rsplit_once('.')?.1.parse().ok()
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" => Self::Json,
            "jsonl" | "ndjson" => Self::JsonLines,
            "parquet" | "pq" => Self::Parquet,
            "arrow" | "feather" | "ipc" => Self::Arrow,
            "arrows" => Self::ArrowStream,
            "table" => Self::Table,
            _ => bail!(
                Invalid,
                "unknown format {name:?}; use table, csv, tsv, json, jsonl, parquet, arrow or arrows"
            ),
        })
    }
}

/// The field delimiter of a CSV file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delimiter(pub(super) u8);

impl Delimiter {
    /// No delimiter: each line is one field.
    pub const NONE: Self = Self(0xFF);
}

impl FromStr for Delimiter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Self(b'\t')),
            b"space" => Ok(Self(b' ')),
            b"none" => Ok(Self::NONE),
            &[byte] if !b"\r\n\"".contains(&byte) => Ok(Self(byte)),
            _ => bail!(
                Invalid,
                "a delimiter is one ASCII character, tab, space or none, not {text:?}"
            ),
        }
    }
}

/// The character between a number's integer part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl FromStr for DecimalMark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "." | "point" => Ok(Self::Point),
            "," | "comma" => Ok(Self::Comma),
            _ => bail!(Invalid, "the decimal mark is point or comma, not {text:?}"),
        }
    }
}

/// The order of the numbers in a date such as 01/02/03.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// Year, month, day.
    YearFirst,
    /// Day, month, year.
    DayFirst,
    /// Month, day, year.
    MonthFirst,
}

impl FromStr for DateOrder {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "ymd" => Ok(Self::YearFirst),
            "dmy" => Ok(Self::DayFirst),
            "mdy" => Ok(Self::MonthFirst),
            _ => bail!(Invalid, "the date order is dmy, mdy or ymd, not {text:?}"),
        }
    }
}

/// Overrides for CSV inference. A setting that is `None` is inferred from the file.
#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// The field delimiter.
    pub delimiter: Option<Delimiter>,
    /// The quote character, `"` by default. `Some(None)` disables quoting.
    pub quote: Option<Option<u8>>,
    /// The decimal mark.
    pub decimal: Option<DecimalMark>,
    /// The order of day, month and year.
    pub date_order: Option<DateOrder>,
    /// The number of lines above the header.
    pub skip_rows: Option<usize>,
    /// The number of header rows. The first gives the names; 0 means that there are none.
    pub header_rows: Option<usize>,
    /// The number of rows below the data.
    pub skip_footer: Option<usize>,
    /// The prefix of comment lines. An empty prefix disables comments.
    pub comment: Option<String>,
    /// The strings that represent null in every column, in addition to the empty field.
    pub null_values: Option<Vec<String>>,
    /// Keeps the spaces around unquoted text.
    pub keep_spaces: bool,
    /// Keeps the apostrophe that an export puts before text such as `=A1`.
    pub verbatim: bool,
    /// Keeps rows without values, as rows of nulls.
    pub keep_blank_rows: bool,
    /// Fills rows that have too few fields with nulls.
    pub pad_short_rows: bool,
}

/// An event that an import reports to its [`Observer`].
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// More of the input has been read.
    Progress {
        /// The number of bytes read. It restarts from 0 in each pass.
        done: u64,
        /// The size of all sources in bytes.
        total: u64,
    },
    /// An inference to check, such as a skipped title row. Emitted after the import succeeds.
    Warning(Message),
}

/// Receives [`Event`]s, on the thread that pulls the batches.
pub type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// Options for reading sources. By default, every setting is inferred.
#[derive(Clone, Default)]
pub struct ReadOptions {
    /// The format of every source. By default, it is detected from the content.
    pub format: Option<Format>,
    /// The label of a text encoding, such as `windows-1252`.
    pub encoding: Option<String>,
    /// Data types by column name. Each column must exist in a source.
    pub types: Vec<(String, DataType)>,
    /// The schema of the table that the rows are appended to. Text is read as its types.
    pub schema: Option<SchemaRef>,
    /// Options that apply only to CSV.
    pub csv: CsvOptions,
    /// Receives progress and warnings.
    pub observer: Option<Observer>,
}

impl ReadOptions {
    /// The data type that `types` specifies for `column`.
    pub(super) fn explicit_type(&self, column: &str) -> Option<&DataType> {
        self.types.iter().find(|(name, _)| name == column).map(|(_, data_type)| data_type)
    }

    /// The required data type of `column` in a text file, from `types` or else from `schema`.
    pub(super) fn declared_type(&self, column: &str) -> Option<DataType> {
        let from_schema = || match self.schema.as_ref()?.field_with_name(column).ok()?.data_type() {
            DataType::Dictionary(_, value_type) => Some(value_type.as_ref().clone()),
            other => Some(other.clone()),
        };
        self.explicit_type(column).cloned().or_else(from_schema)
    }

    pub(super) fn emit_event(&self, event: Event) {
        if let Some(observer) = &self.observer {
            observer(event);
        }
    }
}
